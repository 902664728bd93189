//! What `tail` says of a request, and what it leaves out.

use crate::support::*;

#[test]
fn tail_marks_a_dry_run_names_the_caller_and_leaves_the_routine_out() {
    let namespace = cluster().namespace();
    let policy = "rules: {deleteBudget: {limits: [{name: kept, max: 0, match: [{names: [precious]}]}]}}";
    let traced = [("OTEL_TRACES_EXPORTER", "console")];
    let proxy = Proxy::start(&cluster().file("root.kubeconfig"), policy, "--log-format json", &traced);
    let tails = ["tail", "tail --all", "tail --rule uidPrecondition,deleteBudget", "tail -o json"]
        .map(|words| proxy.admin(words).spawn());
    until("all listen", || tails.iter().all(|tail| tail.stderr().contains("waiting")));
    namespace.config_map("plain");
    namespace.config_map("precious");
    proxy.client.delete(&namespace.path("configmaps/plain")).expect(200);
    let delete = format!("kubectl delete cm precious -n {} --dry-run=server", namespace.name);
    let ran = proxy.tool(&format!("{delete} --as alice --as-group system:masters")).ok();
    assert_has(&ran.stderr, "if it were not a dry run");
    until("all show it", || tails.iter().all(|tail| tail.stdout().contains("has max 0")));

    let [plain, all, by_rule, json] = tails.map(|tail| tail.stdout());
    assert_eq!(plain.lines().count(), 1, "{plain}");
    assert_has(&plain, "by kubectl as alice (200, dry run) deleteBudget would refuse");
    for output in [&all, &by_rule, &json] {
        assert_has(output, "pinned to");
    }
    assert_has(&all, "(200) deleteOptions changed no body");
    assert_has(&json, r#""dryRun":true,"impersonatedUser":"alice""#);
    assert_has(&proxy.logged(r#""dry_run":true"#), r#""impersonated_user":"alice""#);
    proxy.logged("kubepawl.dry_run");
}
