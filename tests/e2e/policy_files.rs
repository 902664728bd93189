//! Policy files that would guard less than they seem to.

use crate::support::*;

#[test]
fn the_built_in_policy_guards_a_context_whose_namespace_or_user_only_looks_local() {
    let (real, files) = (std::fs::read_to_string(cluster().file("root.kubeconfig")).unwrap(), Scratch::new());
    for (context, is_guarded) in
        [("kind-x/api-prod:6443/admin", true), ("kind-admin@prod", true), ("kind-x", false)]
    {
        let renamed = real
            .replace("current-context: lab", &format!("current-context: '{context}'"))
            .replace("contexts: [{name: lab", &format!("contexts: [{{name: '{context}'"));
        let namespace = cluster().namespace();
        namespace.config_map("kept");
        let delete = format!("run -- kubectl delete namespace {} --wait=false", namespace.name);
        let ran = kubepawl(&delete).env("KUBECONFIG", files.write("kubeconfig", renamed)).run();
        assert_eq!(
            (ran.code != 0, ran.stderr.contains("kubepawl allow")),
            (is_guarded, is_guarded),
            "{ran:?}"
        );
    }
}

#[test]
fn a_policy_that_would_guard_nothing_is_refused_by_check_and_by_run() {
    let (upstream, files) = (StandIn::agreeable(), Scratch::new());
    for (content, expected) in [
        ("", "the file is empty"),
        ("rules: {protect: {guards: [{name: g, match: [{names: ['a, b']}]}]}}", "an item of its own"),
    ] {
        let file = files.write("policy.yaml", content);
        assert_has(&kubepawl(&format!("policy check -f {file}")).fails(), expected);
        let run = format!("run --kubeconfig {} --policy {file} -- true", upstream.plain_kubeconfig());
        assert_has(&kubepawl(&run).fails(), expected);
    }
}

#[test]
fn a_guard_whose_exception_cancels_its_match_is_warned_of() {
    let guard = "rules: {protect: {guards: [{name: g, match: [{names: [db]}], except: [{names: [db]}]}]}}";
    let ran = kubepawl("policy check -f -").stdin(guard).ok();
    assert_has(&(ran.stdout + &ran.stderr), "guards[0].match[0]: it is under except too");
}
