//! After an undo, the next apply does what it does to a twin that never had the change.

use super::*;

fn url(user: &User) -> String {
    user.namespace.group_path("apps/v1", "deployments/web")
}

/// Its fields and their managers, without what differs between twins or counts rollouts.
fn state(user: &User) -> Value {
    let mut object = user.cluster.direct.get(&url(user)).json();
    let managers = object["metadata"]["managedFields"].as_array().unwrap().iter();
    let mut managers: Vec<_> = managers
        .filter(|it| it["manager"] != "kube-controller-manager")
        .map(|it| json!([it["manager"], it["operation"], it["subresource"], it["fieldsV1"]]))
        .collect();
    managers.sort_by_key(Value::to_string);
    let applied = &object["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"];
    let applied = applied.as_str().map(|text| text.replace(&user.namespace.name, ""));
    json!([object["spec"].take(), object["metadata"]["labels"], applied, managers])
}

fn manifest(image: &str, replicas: u32, label: &str) -> Value {
    let mut object = deployment(image, replicas);
    object["metadata"]["labels"] = json!({label: "1"});
    object["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": label, "value": "1"}]);
    object
}

#[test]
fn the_next_apply_of_either_kind_acts_as_if_the_change_had_never_been_made() {
    let (client_side, server_side) = ("apply -f -", "apply -f - --server-side");
    let by_another = "apply -f - --server-side --field-manager ci --force-conflicts";
    let (first, stale) = (manifest("web:2", 1, "a"), manifest("web:1", 0, "b"));
    for (usual, regretted, input) in [
        (client_side, client_side, &stale),
        (client_side, server_side, &stale),
        (server_side, server_side, &stale),
        (server_side, client_side, &stale),
        (server_side, by_another, &stale),
        // It changes nothing but who owns the fields.
        (server_side, by_another, &first),
        (server_side, "replace -f -", &stale),
        (server_side, "scale deploy web --replicas 0", &stale),
    ] {
        let [user, twin] = [user(), user()];
        for user in [&user, &twin] {
            user.direct(usual).stdin(&first).ok();
            // Whoever writes the first annotation owns their map, so let that be the same in both.
            until("its controller has written it", || {
                user.cluster.direct.get(&url(user)).json()["status"]["observedGeneration"] == 1
            });
        }
        user.proxied(regretted).stdin(input).ok();
        let theirs = json!({"metadata": {"labels": {"theirs": "1"}}});
        [&user, &twin].iter().for_each(|user| _ = user.cluster.direct.merge(&url(user), &theirs));
        user.undo("");
        assert_eq!(state(&user), state(&twin), "{usual}, then {regretted}");
        [&user, &twin].iter().for_each(|user| _ = user.direct(usual).stdin(manifest("web:3", 2, "c")).ok());
        assert_eq!(state(&user), state(&twin), "{usual}, after {regretted}");
    }
}

#[test]
fn a_later_apply_of_other_fields_stays_and_the_next_one_still_removes_what_its_file_drops() {
    let user = user();
    user.direct("apply -f -").stdin(config_map("m", json!({"a": "1", "b": "1"}))).ok();
    user.proxied("apply -f -").stdin(config_map("m", json!({"b": "1"}))).ok();
    user.direct("apply -f -").stdin(config_map("m", json!({"b": "2"}))).ok();
    user.undo("");
    assert_eq!(user.data("m"), json!({"a": "1", "b": "2"}));
    user.direct("apply -f -").stdin(config_map("m", json!({"b": "2"}))).ok();
    assert_eq!(user.data("m"), json!({"b": "2"}));
}

#[test]
fn an_undo_that_was_interrupted_between_its_two_writes_is_finished_by_the_next() {
    let user = user();
    user.direct("apply --server-side -f -").stdin(config_map("m", json!({"v": "old"}))).ok();
    user.proxied(r#"patch cm m -p '{"data":{"v":"new"}}'"#).ok();
    user.direct(r#"patch cm m -p '{"data":{"v":"old"}}' --field-manager kubepawl-undo"#).ok();
    let next = || user.direct("apply --server-side -f -").stdin(config_map("m", json!({"v": "next"})));
    assert_has(&next().fails(), "conflict with \"kubepawl-undo\"");
    assert_has(&user.undo(""), "its field managers change back");
    next().ok();
}
