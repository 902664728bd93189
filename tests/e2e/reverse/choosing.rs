//! Which entries an undo takes.

use super::*;

impl User {
    fn writes(&self, value: &str) {
        self.proxied(&format!("patch cm m -p '{}'", json!({"data": {"v": value}}))).ok();
    }
}

#[test]
fn bare_undos_go_back_through_the_history_and_an_undo_is_undone_by_its_id() {
    let user = user();
    user.direct("create cm m --from-literal v=0").ok();
    ["1", "2"].iter().for_each(|value| user.writes(value));
    for expected in ["1", "0"] {
        user.undo("");
        assert_eq!(user.data("m")["v"], expected);
    }
    let entries = user.entries();
    assert_eq!((entries.len(), &entries[0]["client"]), (4, &json!("kubepawl undo")));
    user.undo(&entries[0]["id"].to_string());
    assert_eq!(user.data("m")["v"], "1");
    user.undo("");
    assert_eq!(user.data("m")["v"], "0");
}

#[test]
fn one_undo_too_many_does_not_bring_back_what_the_undo_before_deleted() {
    let user = user();
    user.proxied("create cm m").ok();
    user.proxied("delete cm m").ok();
    (0..2).for_each(|_| _ = user.undo("--yes"));
    assert_has(&user.tool("kubepawl undo").fails(), "nothing is left to undo");
    assert!(!user.has("cm/m"));
}

#[test]
fn a_bare_undo_keeps_to_the_current_context_even_in_one_cluster() {
    let user = user();
    let kubeconfig = user.home.write("config", std::fs::read(user.cluster.file("root.kubeconfig")).unwrap());
    let tool = |words: &str| user.tool(words).env("KUBECONFIG", &kubeconfig);
    let own = tool("kubectl config view -o json").json()["contexts"][0]["context"].take();
    let [cluster, login] = ["cluster", "user"].map(|key| own[key].as_str().unwrap());
    tool(&format!("kubectl config set-context other --cluster {cluster} --user {login}")).ok();
    for context in ["lab", "other"] {
        tool(&format!("kubepawl run -- kubectl --context {context} -n NS create cm {context}")).ok();
    }
    assert_has(&tool("kubepawl undo --yes").ok().stderr, "entry 2 in \"other\" is later");
    assert_has(&tool("kubepawl undo --yes").fails(), "nothing is left to undo in \"lab\"");
    assert_eq!((user.has("cm/lab"), user.has("cm/other")), (false, true));
}

#[test]
fn a_session_is_undone_newest_first_from_outside_or_inside_and_no_earlier_one_with_it() {
    let user = user();
    user.proxied("create cm m --from-literal v=0").ok();
    user.direct("create cm old --from-literal v=0").ok();
    // The last two come back with new UIDs, and are still the objects that the earlier entries wrote.
    let script = r#"k() { kubectl -n NS "$@"; }; k patch cm m -p '{"data":{"v":"1"}}'; k patch cm m -p '{"data":{"v":"2"}}'
        k create cm new; k patch cm old -p '{"data":{"v":"1"}}'; k delete cm old new"#
        .replace("NS", &user.namespace.name);
    for inside in ["", "; kubepawl undo --session --yes"] {
        user.tool("kubepawl run -- bash -ec").arg(format!("{script}{inside}")).ok();
        if inside.is_empty() {
            let told = user.undo("--session --yes");
            assert_eq!(told.lines().filter(|line| line.starts_with("entry ")).count(), 5, "{told}");
        }
        assert_eq!(
            (user.data("m"), user.data("old"), user.has("cm/new")),
            (json!({"v": "0"}), json!({"v": "0"}), false)
        );
        assert_has(&user.tool("kubepawl undo --session --yes").fails(), "has left nothing to undo");
    }
}

#[test]
fn what_one_command_changed_and_then_deleted_comes_back_unchanged_and_what_it_made_and_deleted_does_not() {
    let (user, proxy) = (user(), fully_controlled().proxy(WITH_SECRETS));
    user.direct("create cm m --from-literal v=0").ok();
    let (client, url) = (proxy.client.with("kubectl-session", "one"), |name: &str| {
        user.namespace.path(&format!("configmaps/{name}"))
    });
    client.merge(&url("m"), &json!({"data": {"v": "1"}}));
    client.create(&url(""), &config_map("brief", json!({})));
    ["m", "brief"].iter().for_each(|name| _ = client.delete(&url(name)).expect(200));
    assert_eq!(proxy.tool("kubepawl undo").ok().stdout, "restored configmap/m in lab\n");
    assert_eq!((user.data("m"), user.has("cm/brief")), (json!({"v": "0"}), false));
}
