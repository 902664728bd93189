//! An undo deletes nothing that its entry did not make.

use super::*;

#[test]
fn a_created_workload_stays_if_it_has_adopted_what_was_there_before() {
    let user = user();
    user.direct("create deployment web --image web:1").ok();
    let set = || user.get("replicasets")["items"][0]["metadata"].clone();
    until("it has its ReplicaSet", || set().is_object());
    user.direct("delete deployment web --cascade=orphan").ok();
    // The cluster's times are whole seconds.
    let made: jiff::Timestamp = set()["creationTimestamp"].as_str().unwrap().parse().unwrap();
    until("the second is over", || jiff::Timestamp::now().as_second() > made.as_second());
    let mut other = deployment("web:1", 1);
    other["metadata"]["name"] = "other".into();
    other["spec"]["selector"]["matchLabels"]["app"] = "other".into();
    other["spec"]["template"]["metadata"]["labels"]["app"] = "other".into();
    user.proxied("create -f -").stdin(list(&[deployment("web:1", 1), other])).ok();
    let is_owned = |set: &Value| set["metadata"]["ownerReferences"].is_array();
    until("each has a ReplicaSet", || {
        user.get("replicasets")["items"].as_array().unwrap().iter().filter(|it| is_owned(it)).count() == 2
    });

    assert_has(&user.undo_ending(1, "--yes"), "conflict: deployment/web: it has adopted replicaset/web-");
    assert_eq!((user.has("deployment/web"), user.has("deployment/other")), (true, false));
    user.undo("--yes --force");
    assert!(!user.has("deployment/web"));
}

#[test]
fn a_create_that_got_no_answer_never_deletes_what_had_the_name_long_before() {
    let user = user();
    user.direct("create cm m").ok();
    let gateway = relay(fully_controlled(), |seen| (seen.method() == "POST").then(|| full(504, "")));
    let proxy = gateway.proxy(WITH_SECRETS);
    let create = proxy.client.call("POST", &user.namespace.path("configmaps"));
    create.json(&config_map("m", json!({}))).send().expect(504);
    // As if the create had been sent an hour later.
    let db = rusqlite::Connection::open(proxy.file("state.db")).unwrap();
    db.execute("UPDATE entries SET created = created + 3600000, updated = updated + 3600000", []).unwrap();
    assert_has(&proxy.tool("kubepawl undo --yes --force").ok().stdout, "already as before");
    assert!(user.has("cm/m"));
}
