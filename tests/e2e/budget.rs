//! The delete budget.

use crate::support::*;

pub fn policy(limit: &str) -> String {
    format!("rules: {{deleteBudget: {{limits: [{{name: few, per: 1h, {limit}}}]}}}}")
}

pub fn proxy(limit: &str) -> Proxy {
    cluster().proxy(&policy(limit))
}

fn remaining(namespace: &Namespace<'_>) -> usize {
    cluster().direct.get(&namespace.path("configmaps")).json()["items"].as_array().unwrap().len()
}

#[test]
fn of_500_concurrent_deletes_exactly_10_are_applied_and_the_latch_survives_sigkill() {
    let (namespace, mut proxy) = (cluster().namespace(), proxy("max: 10, latch: true"));
    (0..500).for_each(|n| {
        _ = cluster()
            .direct
            .create(&namespace.path("configmaps"), &json!({"metadata": {"name": format!("c{n}")}}))
    });
    let codes = concurrently(500, |n| proxy.client.delete(&namespace.path(&format!("configmaps/c{n}"))).code);
    assert_eq!([200, 403].map(|code| codes.iter().filter(|other| **other == code).count()), [10, 490]);
    assert_eq!(remaining(&namespace), 490);

    proxy.restart(|_| {});
    let url = namespace.path("configmaps/new");
    proxy.client.create(&namespace.path("configmaps"), &json!({"metadata": {"name": "new"}}));
    assert_has(&proxy.client.delete(&url).status(403), "kubepawl budget reset few");
    proxy.client.create(
        &namespace.group_path("coordination.k8s.io/v1", "leases"),
        &json!({"metadata": {"name": "l"}}),
    );
    proxy.client.merge(
        &namespace.group_path("coordination.k8s.io/v1", "leases/l"),
        &json!({"spec": {"holderIdentity": "me"}}),
    );
    assert_eq!(proxy.metric("budget_latched{limit=\"few\"}"), 1.0);
    assert_has(&proxy.admin("status").ok().stdout, "LATCHED");
    assert_has(&proxy.admin("budget reset other").fails(), "no limit \"other\"");
    proxy.admin("budget reset few").ok();
    proxy.client.delete(&url).expect(200);
}

#[test]
fn dry_runs_refusals_and_repeats_are_free_and_evictions_are_not() {
    let (namespace, proxy) = (cluster().namespace(), proxy("max: 2"));
    let [_, _, _] = ["p", "q", "r"].map(|name| namespace.pod(name));
    for (url, code) in [
        ("pods/r?dryRun=All", 200),
        ("pods/none", 404),
        ("pods/r?uid=x", 409),
        ("pods/p", 200),
        ("pods/p", 200),
    ] {
        proxy.client.delete(&namespace.path(url)).expect(code);
    }
    proxy.client.create(&namespace.path("pods/q/eviction"), &json!({"metadata": {"name": "q"}}));
    let refused = proxy.client.delete(&namespace.path("pods/r"));
    assert_has(&refused.status(429), "\"few\" (2 per 1h)");
    assert_has(&refused.status(429), "; wait ");
    assert_eq!(refused.header("retry-after"), "", "client-go would sleep on it in silence");
    proxy.client.delete(&namespace.path("pods/p")).expect(200);
    proxy.client.delete(&namespace.path("pods/none")).expect(404);
}

#[test]
fn each_object_of_a_collection_counts_and_the_window_slides() {
    let (namespace, proxy) = (cluster().namespace(), proxy("max: 2"));
    let [_, _, _] = ["a", "b", "c"].map(|name| namespace.config_map(name));
    assert_has(&proxy.client.delete(&namespace.path("configmaps")).status(429), "no room for 3 more");
    proxy.client.delete(&namespace.path("configmaps?fieldSelector=metadata.name!%3Da")).expect(200);
    proxy.client.delete(&namespace.path("configmaps/a")).expect(429);
    proxy
        .admin("policy apply -f -")
        .stdin("rules: {deleteBudget: {limits: [{name: few, max: 2, per: 1s}]}}")
        .ok();
    until("there is room", || proxy.client.delete(&namespace.path("configmaps/a")).code == 200);
}

#[test]
fn max_0_protects_a_name_from_every_kind_of_delete() {
    let (namespace, proxy) =
        (cluster().namespace(), proxy("max: 0, match: [{resources: [configmaps], names: [precious]}]"));
    let [_, _, _] = ["precious", "a", "b"].map(|name| namespace.config_map(name));
    for url in ["configmaps/precious", "configmaps%2Fprecious/", "configmaps", "configmaps/"] {
        assert_has(&proxy.client.delete(&namespace.path(url)).status(403), "max 0");
    }
    let unreadable = proxy
        .client
        .call("DELETE", &namespace.path("configmaps/precious"))
        .header("content-type", "application/yaml")
        .body("# nothing");
    unreadable.send().expect(403);
    namespace.allow("--user bob", "deletecollection", "configmaps");
    assert_has(
        &proxy.client.with("impersonate-user", "bob").delete(&namespace.path("configmaps")).status(403),
        "cannot count",
    );
    proxy.client.delete(&namespace.path("configmaps?fieldSelector=metadata.name!%3Dprecious")).expect(200);
    assert_eq!(remaining(&namespace), 1);
}
