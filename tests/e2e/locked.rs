//! `--read-only` and `--locked`.

use crate::guards::policy;
use crate::support::*;

#[test]
fn read_only_passes_reads_reviews_and_true_dry_runs_and_nothing_lifts_it() {
    let namespace = cluster().namespace();
    let proxy = Proxy::start(
        &cluster().file("admin.kubeconfig"),
        &policy("{name: g}"),
        "--read-only --mode observe",
        &[],
    );
    proxy.tool("kubepawl allow --guard g").ok();
    namespace.config_map("m");
    namespace.pod("p");
    let kubectl = |words: &str| proxy.tool(&format!("kubectl -n {} {words}", namespace.name));
    for words in [
        "get cm",
        "auth can-i delete cm",
        "auth whoami",
        "delete cm m --dry-run=server",
        "create cm n --dry-run=server",
    ] {
        kubectl(words).ok();
    }
    for words in ["delete cm m", "create cm n", "label cm m a=b", "exec p -- true", "cp p:/a /tmp/a"] {
        assert_has(&kubectl(words).fails(), "read-only");
    }
    for (method, path) in [
        ("DELETE", "configmaps/m?dryRun=All"),
        ("POST", "serviceaccounts/default/token?dryRun=All"),
        ("GET", "pods/p/proxy/?dryRun=All"),
        ("GET", "pods/p/log/../exec"),
    ] {
        assert_has(
            &proxy.client.call(method, &namespace.path(path)).json(&json!({})).send().status(403),
            "read-only",
        );
    }
    proxy.client.call("PUT", "/debug/flags/v?dryRun=All").body("9").send().status(403);
    proxy.client.delete(&namespace.path("configmaps/m?dryRun=All")).expect(200);
    assert_has(&proxy.admin("explain DELETE /api/v1/nodes/n").ok().stdout, "readOnly refused");
    assert!(
        cluster().direct.exists(&namespace.path("configmaps/m"))
            && !cluster().direct.exists(&namespace.path("configmaps/n"))
    );
}

#[test]
fn no_dry_run_is_trusted_to_a_server_that_may_ignore_it() {
    let upstream = StandIn::start(|seen| match seen.uri().path() {
        "/apis/a.io/v1" => full(
            200,
            r#"{"resources": [{"name": "stored", "storageVersionHash": "h"}, {"name": "foreign"}]}"#,
        ),
        _ => full(200, r#"{"metadata": {"name": "x", "uid": "1", "finalizers": ["f"]}}"#),
    });
    let read_only = Proxy::start(&upstream.plain_kubeconfig(), "", "--read-only", &[]);
    for proxy in [read_only, upstream.proxy(&policy("{name: g, against: [write]}"))] {
        proxy.client.try_merge("/apis/a.io/v1/stored/x?dryRun=All", &json!({})).expect(200);
        proxy.client.try_merge("/apis/a.io/v1/foreign/x?dryRun=All", &json!({})).status(403);
    }
    let proxy = upstream.proxy(&policy("{name: g, against: [removeFinalizers]}"));
    assert_has(
        &proxy.client.try_merge("/apis/a.io/v1/foreign/x", &json!({})).status(403),
        "may not honour a dry run",
    );
    assert!(upstream.seen("/foreign/x").iter().all(|seen| seen.method() == "GET"));
}

#[test]
fn nothing_inside_a_locked_run_lifts_anything_or_is_told_how_and_a_person_outside_can() {
    let (namespace, home) = (cluster().namespace(), Scratch::new());
    let name = &namespace.name;
    let rules = "rules:
      protect: {guards: [{name: g, match: [{resources: [cm]}]}]}
      deleteBudget: {mode: enforce, limits: [{name: l, max: 1, per: 1h, latch: true, match: [{resources: [pods]}]}]}";
    home.write(".config/kubepawl/policy.yaml", rules);
    namespace.config_map("m");
    ["a", "b"].iter().for_each(|pod| _ = namespace.pod(pod));
    let user = |words: &str| cluster().tool(&format!("kubepawl {words}")).env("HOME", home.path(""));
    let unlocked = cluster().proxy(rules);
    let inside = |script: &str| user("run --locked -- sh -ec").arg(script);
    for script in [
        format!("kubepawl allow cm/m -n {name}"),
        "kubepawl allow --guard g".into(),
        format!("kubepawl allow --guard g --state-dir {}", unlocked.file("")),
        "kubepawl history --purge".into(),
        "kubepawl run -- kubepawl allow --guard g".into(),
        format!("kubepawl allow --guard g --kubeconfig {}", cluster().file("admin.kubeconfig")),
        "echo '{}' | kubepawl policy apply -f -".into(),
        "kubepawl policy reset".into(),
        "kubepawl budget reset l".into(),
    ] {
        assert_has(&inside(&script).fails(), "this proxy is locked");
    }
    let delete = format!("kubectl -n {name} delete --wait=false");
    let told = inside(&format!("{delete} cm/m || {delete} pod/a pod/b || kubepawl status >&2")).ok().stderr;
    assert!(told.contains("guard \"g\"") && told.contains("latched shut"), "{told}");
    assert!(!told.contains("kubepawl allow") && !told.contains("budget reset"), "{told}");
    user(&format!("allow cm/m -n {name}")).ok();
    inside(&format!("kubectl -n {name} delete cm m")).ok();
}

#[test]
fn a_person_outside_a_locked_serve_can_allow_and_reset() {
    let namespace = cluster().namespace();
    let rules = "rules: {protect: {guards: [{name: g}]}, deleteBudget: {limits: [{name: l, max: 1}]}}";
    let proxy = Proxy::start(&cluster().file("admin.kubeconfig"), rules, "--locked", &[]);
    namespace.config_map("m");
    assert_has(&proxy.grpcurl("Allow", &json!({"guard": "g"})).fails(), "PermissionDenied");
    let outside = |words: &str| cluster().tool(&format!("kubepawl {words} --state-dir {}", proxy.file("")));
    outside("allow --guard g").ok();
    proxy.client.delete(&namespace.path("configmaps/m")).expect(200);
    assert_has(&outside("budget reset l").ok().stderr, "the proxy is locked");
    assert_eq!(proxy.status()["limits"][0]["used"], 0);
}
