//! What a refusal or a warning says: only text, and only what happened.

use crate::support::*;

const BY_LABEL: &str = "guards: [{name: g, match: [{labels: [keep]}], message: 'Demandez à Zoé, 名'}]";

#[test]
fn a_name_that_would_act_on_a_terminal_stays_text_and_its_allow_command_works() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy(&format!("rules: {{protect: {{{BY_LABEL}}}}}")));
    let roles = namespace.group_path("rbac.authorization.k8s.io/v1", "roles");
    for (shell, end) in [("sh", "a"), ("fish", "b"), ("zsh", "c\n"), ("bash", "d\n")] {
        let name = format!("é\x1b[2J\nforged: '$x\" \u{202e}{end}");
        cluster().direct.create(&roles, &json!({"metadata": {"name": name, "labels": {"keep": "1"}}}));
        let delete = || proxy.tool(&format!("kubectl delete role -n {}", namespace.name)).arg(&name);
        let refusal = delete().fails();
        assert_has(&refusal, r"é\u{1b}[2J\nforged");
        assert!(!refusal.trim_end().contains(['\x1b', '\n', '\u{202e}']), "{refusal:?}");
        let allow = refusal.split_once("To go ahead: ").unwrap().1;
        let allowed = proxy.tool(&format!("{shell} -c")).arg(allow).ok();
        assert!(!allowed.stdout.contains(['\x1b', '\u{202e}']) && !allowed.stdout.contains("\nforged"));
        delete().ok();
    }
    let error = proxy.tool(&format!("kubepawl why -n {} role", namespace.name)).arg("a\nforged\x1b").fails();
    assert!(!error.trim_end().contains(['\x1b', '\n']), "{error:?}");
}

#[test]
fn kubectl_shows_a_warning_in_any_script_as_it_was_written() {
    let namespace = cluster().namespace();
    let proxy = cluster().proxy(&format!("rules: {{protect: {{mode: warn, {BY_LABEL}}}}}"));
    let kept = json!({"metadata": {"name": "kept", "labels": {"keep": "1"}}});
    cluster().direct.create(&namespace.path("configmaps"), &kept);
    let deleted = proxy.tool(&format!("kubectl delete configmap kept -n {}", namespace.name)).ok();
    assert_has(&deleted.stderr, "Demandez à Zoé, 名");
}

#[test]
fn a_refused_request_is_not_counted_logged_or_warned_of_as_changed() {
    for refusing in [
        "protect: {guards: [{name: g, match: [{resources: [pods]}]}]}",
        "deleteBudget: {limits: [{name: none, max: 0}]}",
        // This one refuses after the rules have let the request through.
        "undo: {mode: enforce, onFailure: deny, maxBytes: 1}",
    ] {
        let (namespace, proxy) = (cluster().namespace(), cluster().proxy(&format!("rules: {{{refusing}}}")));
        namespace.pod("p");
        let reply = proxy.client.delete(&namespace.path("pods/p?gracePeriodSeconds=0"));
        assert!(reply.code >= 400 && !reply.header("warning").contains("changed"), "{refusing}");
        let status = proxy.status();
        let total =
            |key| status["rules"].as_array().unwrap().iter().flat_map(|rule| rule[key].as_u64()).sum();
        assert_eq!((total("changed"), total("refused")), (0_u64, 1), "{refusing}");
        proxy.logged(r#"outcome="refused""#);
        assert!(!proxy.process.stderr().contains(r#"outcome="changed""#), "{refusing}");
    }
}
