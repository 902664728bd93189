//! The plan, the question, and what happens where nobody can be asked.

use super::*;

const ASKED: &str = "Go on? [y/N] ";

/// After an apply of stale files.
fn regretful() -> User {
    let user = user();
    let flags = json!({"a": "1", "b": "1", "c": "1", "d": "1"});
    user.apply(&list(&[deployment("web:2.1", 12), config_map("flags", flags)]).to_string());
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "legacy"}, "spec": {"clusterIP": "None"}});
    let stale = [deployment("web:1.4", 2), config_map("flags", json!({"a": "1"})), service];
    let file = user.home.write("last-month/all.json", list(&stale).to_string());
    user.proxied(&format!("apply -f {file}")).ok();
    user
}

#[test]
fn the_plan_is_shown_and_only_a_yes_carries_it_out() {
    let user = regretful();
    let undo = "kubepawl undo; echo code $?\n";
    let shown = user.types(&[(undo, ASKED), ("n\n", "prompt>")]);
    assert_has(&shown, "entry 1 in lab, ");
    let plan = "last-month/all.json
  deployment/web    image: web:1.4 -> web:2.1; replicas: 2 -> 12
  configmap/flags   3 keys come back
  service/legacy    was created, and will be deleted
Go on? [y/N] n
kubepawl: nothing was undone
code 1";
    assert_has(&shown, plan);
    assert_eq!((user.data("flags"), user.has("svc/legacy")), (json!({"a": "1"}), true));

    let shown = user.types(&[(undo, ASKED), ("y\n", "prompt>")]);
    assert_has(&shown, "changed back in lab: 1 ConfigMap, 1 Deployment\ndeleted in lab: 1 Service\n");
    assert_has(&shown, "code 0");
    assert_eq!((&user.get("deploy web")["spec"]["replicas"], user.has("svc/legacy")), (&json!(12), false));
    assert_eq!(user.data("flags")["d"], "1");
}

#[test]
fn with_no_terminal_only_yes_deletes_and_a_second_undo_does_only_what_is_left() {
    let user = regretful();
    assert_has(&user.undo("--dry-run"), "would delete in lab: 1 Service");
    assert_eq!(user.data("flags"), json!({"a": "1"}));
    assert_has(&user.undo_ending(1, ""), "left: service/legacy: it was created, and with no terminal");
    assert_eq!((&user.data("flags")["d"], user.has("svc/legacy")), (&json!("1"), true));

    // Just what the entry had done, but it is someone else's doing now.
    user.set("flags", json!({"d": null}));
    let told = user.tool("kubepawl undo --yes -o json").json();
    let outcomes: Vec<_> = told["objects"].as_array().unwrap().iter().map(|it| &it["outcome"]).collect();
    assert_eq!(outcomes, ["asBefore", "asBefore", "deleted"]);
    assert_eq!((&user.data("flags")["d"], user.has("svc/legacy")), (&Value::Null, false));
    assert_has(&user.tool("kubepawl undo --yes").fails(), "nothing is left to undo in \"lab\"");
}

#[test]
fn one_object_can_be_picked_or_printed_as_it_was() {
    let user = regretful();
    let manifests = user.undo("-o yaml");
    assert!(manifests.contains("image: web:2.1") || manifests.contains("image: \"web:2.1\""), "{manifests}");
    assert!(!manifests.contains("legacy"), "{manifests}");
    user.undo("cm/flags");
    assert_eq!(
        (&user.data("flags")["d"], &user.get("deploy web")["spec"]["replicas"]),
        (&json!("1"), &json!(2))
    );
    assert_has(&user.tool("kubepawl undo cm/other").fails(), "the entry has no cm/other");
}

#[test]
fn no_value_of_a_secret_is_shown() {
    let user = user();
    let secret = |value| {
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{p: {value}}}}}")
    };
    user.apply(&secret("first-value"));
    user.proxied("apply -f -").stdin(secret("second-value")).ok();
    user.apply(&secret("third-value"));
    let told = user.undo_ending(1, "") + &user.undo("--force");
    assert_has(&told, "conflict: secret/s: data.p has been changed since");
    assert_has(&told, "secret/s   1 key changes back");
    assert!(!told.contains("-value") && !told.contains("dmFsdW") && !told.contains("ZhbHV"), "{told}");
    assert_eq!(user.get("secret s")["data"]["p"], "Zmlyc3QtdmFsdWU=");
}

#[test]
fn an_undo_passes_the_guards_and_asks_as_any_command_does() {
    let user = user();
    let mut guarded = config_map("kept", json!({"a": "1"}));
    guarded["metadata"]["labels"] = json!({"kubepawl/protect": "true"});
    user.proxied("create -f -").stdin(guarded).ok();
    for undo in ["kubepawl undo --yes", "kubepawl run -- kubepawl undo --yes"] {
        let ran = user.tool(undo).run();
        assert_has(&ran.stdout, "FAILED: configmap/kept: ");
        assert_has(&ran.stdout, "guard \"labelled\"");
        assert_eq!((ran.code, user.has("cm/kept")), (1, true));
    }
    let shown = user.types(&[("kubepawl undo\n", ASKED), ("y\n", ASKED), ("y\n", "prompt>")]);
    assert_has(&shown, "this deletes configmap/kept, protected by guard \"labelled\"");
    assert!(!user.has("cm/kept"), "{shown}");
}
