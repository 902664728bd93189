//! What a delete finds though it lists only some types, each time in a new process.

use super::*;

fn is_refused(user: &User<'_>, object: &str) -> bool {
    let ran = user.behind(&format!("kubectl delete {object}")).run();
    assert!(ran.code == 0 || ran.stderr.contains("guard \"labelled\""), "{ran:?}");
    ran.code != 0
}

fn store(user: &User<'_>) -> rusqlite::Connection {
    rusqlite::Connection::open(user.home.path(".local/state/kubepawl/state.db")).unwrap()
}

fn notes_of(user: &User<'_>) -> String {
    let query = "SELECT notes FROM type_notes WHERE place = ?";
    store(user).query_row(query, [&user.namespace.name], |row| row.get(0)).unwrap()
}

fn set_notes(user: &User<'_>, notes: &str) {
    let update = "UPDATE type_notes SET notes = ? WHERE place = ?";
    assert_eq!(store(user).execute(update, [notes, &user.namespace.name]).unwrap(), 1);
}

#[test]
fn a_write_through_any_proxy_a_new_crd_and_a_claim_are_seen_at_once() {
    let (user, direct) = (User::admin(cluster()), &cluster().direct);
    let under = |owner| guarded_under(owner, &user.namespace.config_map(owner));
    user.deletes_a_config_map();

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": under("a")});
    user.behind("kubectl create -f -").stdin(secret).ok();
    direct.create(&user.namespace.path("persistentvolumeclaims"), &claim(under("b"), ""));
    let group = format!("{}.example.com", user.namespace.name);
    cluster().define(&group, "Late", "Namespaced");
    let late = json!({"apiVersion": format!("{group}/v1"), "kind": "Late", "metadata": under("c")});
    direct.create(&user.namespace.group_path(&format!("{group}/v1"), "lates"), &late);
    until("discovery has it", || user.tool("kubectl api-resources").run().stdout.contains(&group));

    // A refusal lists every type, so each case starts from the notes of the first delete.
    let first = notes_of(&user);
    assert!(first.contains("configmaps") && !first.contains("gone"), "{first}");
    for owner in ["a", "b", "c"] {
        set_notes(&user, &first);
        assert!(is_refused(&user, &format!("configmap {owner}")), "{owner}");
    }
}

#[test]
fn what_came_around_the_proxy_in_an_unexpected_type_is_seen_after_the_hour_by_others_and_in_a_namespace() {
    let user = User::admin(cluster());
    user.deletes_a_config_map();
    let secret = json!({"metadata": guarded_under("a", &user.namespace.config_map("a"))});
    cluster().direct.create(&user.namespace.path("secrets"), &secret);
    // This is the miss that the manual describes. A dry run is warned of what the real delete would meet.
    let is_seen = |words: &str| {
        user.behind(&format!("kubectl delete --dry-run=server {words}")).ok().stderr.contains("labelled")
    };
    assert!(!is_seen("configmap a"));
    assert!(is_seen("configmap a --as other --as-group system:masters"));
    assert!(is_seen(&format!("namespace {}", user.namespace.name)));
    assert!(!is_seen("configmap a"));
    store(&user).execute("UPDATE type_notes SET expires = expires - 3600000", []).unwrap();
    assert!(is_seen("configmap a"));
}

#[test]
fn what_a_controller_or_an_operator_has_made_since_the_notes_is_found() {
    let (user, direct) = (User::admin(fully_controlled()), &fully_controlled().direct);
    let group = format!("{}.example.com", user.namespace.name);
    fully_controlled().define(&group, "Base", "Namespaced");
    until("discovery has it", || user.tool("kubectl api-resources").run().stdout.contains(&group));
    user.deletes_a_config_map();

    user.install("web", 1);
    user.as_root("label pods --all kubepawl/protect=true");
    let base = json!({"apiVersion": format!("{group}/v1"), "kind": "Base", "metadata": {"name": "db"}});
    let uid = direct.create(&user.namespace.group_path(&format!("{group}/v1"), "bases"), &base);
    let owners = json!([{"apiVersion": format!("{group}/v1"), "kind": "Base", "name": "db", "uid": uid}]);
    direct.create(
        &user.namespace.path("limitranges"),
        &json!({"metadata": {"name": "db", "ownerReferences": owners}}),
    );

    let notes = notes_of(&user);
    assert!(!is_refused(&user, &format!("bases.{group} db")));
    assert_has(&user.last_entry()["summary"].to_string(), "1 LimitRange");
    set_notes(&user, &notes);
    assert!(is_refused(&user, "deployment web-0"));
}

#[test]
fn what_one_user_of_a_plugin_may_not_list_is_not_hidden_from_another_and_a_named_type_from_nobody() {
    let (user, namespace) = (User::without_rights(cluster()), cluster().namespace());
    namespace.allow("--user alice", "get,list,delete", "configmaps");
    let version = "client.authentication.k8s.io/v1";
    let plugin =
        json!({"apiVersion": version, "interactiveMode": "Never", "command": "printenv", "args": ["LOGIN"]});
    let config = cluster().tool("kubectl config view --raw --minify --flatten -o json").json();
    let config = json!({
        "clusters": config["clusters"], "users": [{"name": "sso", "user": {"exec": plugin}}], "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": config["clusters"][0]["name"], "user": "sso"}}],
    });
    user.home.write(".kube/config", config.to_string());
    let delete_as = |token: &str, name: &str| {
        let login = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
        let command = user.behind(&format!("kubectl -n {} delete configmap {name}", namespace.name));
        command.env("LOGIN", login.to_string())
    };
    let guarded = |resource: &str, owner: &str| {
        let object = json!({"metadata": guarded_under(owner, &namespace.config_map(owner))});
        cluster().direct.create(&namespace.path(resource), &object);
    };
    guarded("secrets", "a");
    namespace.config_map("first");
    delete_as("alice-token", "first").ok();
    assert_has(&delete_as("root-token", "a").fails(), "secret/of-a");

    guarded("limitranges", "b");
    let guard = "{name: exact, match: [{resources: [limitranges], labels: [kubepawl/protect=true]}]}";
    user.home.write(".config/kubepawl/policy.yaml", format!("rules: {{protect: {{guards: [{guard}]}}}}"));
    assert_has(&delete_as("root-token", "b").fails(), "limitrange/of-b");
}
