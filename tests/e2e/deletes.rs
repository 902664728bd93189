//! The three rules that rewrite a delete, as the apiserver's audit log saw them.

use crate::support::*;

const FORCE: &str = "pods/p?gracePeriodSeconds=0";

#[test]
fn a_forced_delete_is_clamped_pinned_and_explained() {
    let namespace = cluster().namespace();
    let uid = namespace.pod("web-0");
    let ran = cluster()
        .tool(&format!("kubepawl run -- kubectl -n {} delete pod web-0 --force --wait=false", namespace.name))
        .ok();
    assert_has(&ran.stderr, "Warning: kubepawl: changed gracePeriodSeconds=0 to gracePeriodSeconds=1");
    let sent = &eventually("it is audited", || namespace.deletes_by("kubectl").pop())["requestObject"];
    assert_eq!((&sent["gracePeriodSeconds"], &sent["preconditions"]["uid"]), (&json!(1), &json!(uid)));
}

#[test]
fn a_delete_with_no_body_gets_one_silently_and_no_default_is_invented() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    let uid = namespace.config_map("c");
    let reply = proxy.client.delete(&namespace.path("configmaps/c")).expect(200);
    let sent = cluster().received(&reply);
    assert_eq!(
        sent,
        json!({"kind": "DeleteOptions", "apiVersion": sent["apiVersion"], "preconditions": {"uid": uid}})
    );
    assert_eq!(reply.header("warning"), "");
}

#[test]
fn ignored_query_options_are_named_unless_warnings_are_off() {
    let namespace = cluster().namespace();
    for (policy, warned) in [("", true), ("warnings: false", false)] {
        namespace.config_map("c");
        let url = namespace.path("configmaps/c?propagationPolicy=Orphan");
        let reply = cluster().proxy(policy).client.call("DELETE", &url).body("{}").send().expect(200);
        assert_eq!(reply.header("warning").contains("ignores propagationPolicy"), warned);
    }
}

#[test]
fn repeating_a_force_does_not_defeat_the_clamp_but_a_stopped_pod_goes() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    namespace.pod("p");
    for _ in 0..3 {
        assert_has(
            &proxy.client.delete(&namespace.path(FORCE)).expect(200).header("warning"),
            "it can be forced",
        );
    }
    cluster().direct.merge(&namespace.path("pods/p/status"), &json!({"status": {"phase": "Failed"}}));
    assert_eq!(proxy.client.delete(&namespace.path(FORCE)).expect(200).header("warning"), "");
    assert!(!cluster().direct.exists(&namespace.path("pods/p")));
}

#[test]
fn every_way_of_forcing_finishes_off_a_stuck_pod() {
    let proxy = cluster().passthrough("rules: {gracePeriod: {stuckAfter: 1s}}");
    let blind = proxy.client.token("alice-token");
    let eviction = json!({"metadata": {"name": "p"}, "deleteOptions": {"gracePeriodSeconds": 0}});
    concurrently(5, |way| {
        let namespace = cluster().namespace();
        namespace.pod("p");
        namespace.allow("--user alice", "delete", "pods");
        let force = || match way {
            0 => proxy.client.delete(&namespace.path(FORCE)),
            1 => proxy.client.delete(&namespace.path("pods?gracePeriodSeconds=0")),
            2 => proxy.client.call("POST", &namespace.path("pods/p/eviction")).json(&eviction).send(),
            3 => blind.delete(&namespace.path(FORCE)),
            _ => blind.with("accept", "application/vnd.kubernetes.protobuf").delete(&namespace.path(FORCE)),
        };
        until("it is clamped", || force().header("warning").contains("gracePeriodSeconds=1"));
        assert!(cluster().direct.exists(&namespace.path("pods/p")));
        until("it is forced", || {
            matches!(force().code, 200 | 201 | 404) && !cluster().direct.exists(&namespace.path("pods/p"))
        });
    });
}

#[test]
fn modes_and_scopes_decide_what_is_changed() {
    for (policy, flags, gone, warning) in [
        ("{}", "--mode observe", true, ""),
        ("{}", "--mode warn", true, "would change gracePeriodSeconds=0"),
        ("rules: {gracePeriod: {mode: disabled}}", "--mode enforce", true, ""),
        ("rules: {gracePeriod: {except: [{namespaces: ['test-*']}]}}", "", true, ""),
        ("rules: {gracePeriod: {match: [{names: [other]}]}}", "", true, ""),
        ("rules: {gracePeriod: {allowKubectlForce: true}}", "", true, ""),
        (
            "rules: {gracePeriod: {minSeconds: 7, match: [{userAgents: ['kubectl/*']}]}}",
            "",
            false,
            "gracePeriodSeconds=7",
        ),
    ] {
        let (namespace, proxy) =
            (cluster().namespace(), Proxy::start(&cluster().file("admin.kubeconfig"), policy, flags, &[]));
        namespace.pod("p");
        let kubectl = proxy.client.with("user-agent", "kubectl/v1").with("kubectl-command", "kubectl delete");
        let told = kubectl.delete(&namespace.path(FORCE)).expect(200).header("warning");
        assert!(told.contains(warning) && told.is_empty() == warning.is_empty(), "{policy} {flags}: {told}");
        assert_eq!(!cluster().direct.exists(&namespace.path("pods/p")), gone, "{policy} {flags}");
    }
}

#[test]
fn a_lookup_has_the_callers_rights_and_no_more() {
    let namespace = cluster().namespace();
    namespace.allow("--user bob", "delete", "configmaps");
    namespace.config_map("c");
    let (url, lenient, strict) = (
        namespace.path("configmaps/c"),
        cluster().proxy(""),
        cluster().proxy("rules: {uidPrecondition: {onUnknown: deny}}"),
    );
    assert_has(&strict.client.with("impersonate-user", "bob").delete(&url).status(403), "onUnknown is deny");
    let reply = eventually("bob may delete", || {
        Some(lenient.client.with("impersonate-user", "bob").delete(&url)).filter(|reply| reply.code == 200)
    });
    assert_eq!(cluster().received(&reply)["preconditions"], Value::Null);
    lenient.logged("not pinned: the lookup got 403");
    assert!(!strict.client.delete(&url).status(404).contains("kubepawl"));
}

#[test]
fn a_namesake_created_after_the_lookup_survives() {
    let upstream = StandIn::start(|request| match request.method().as_str() {
        "GET" => full(200, r#"{"metadata":{"uid":"first"}}"#),
        _ => full(
            409,
            r#"{"message":"Precondition failed: UID in precondition: first, UID in object meta: second"}"#,
        ),
    });
    let proxy = upstream.proxy("");
    let reply = proxy.client.with("audit-id", "mine").delete("/api/v1/nodes/n").expect(409);
    assert_has(&reply.header("warning"), "nodes/n has been replaced");
    proxy.client.delete("/api/v1/nodes/n").expect(409);
    let seen = upstream.seen("/n");
    assert_eq!(
        seen.iter().map(|request| request.method().as_str()).collect::<Vec<_>>(),
        ["GET", "DELETE", "GET", "DELETE"]
    );
    assert!(
        !seen[0].headers().contains_key("audit-id")
            && seen[0].headers()["accept"].to_str().unwrap().contains("PartialObjectMetadata")
    );
}

#[test]
fn an_empty_name_is_refused_or_warned_of() {
    let namespace = cluster().namespace();
    namespace.config_map("c");
    let url = namespace.path("configmaps") + "/";
    let strict = cluster().proxy("");
    assert_has(&strict.client.delete(&url).status(403), "deletes all configmaps");
    strict.client.delete(&format!("{url}?labelSelector=none")).expect(200);
    assert!(cluster().direct.exists(&namespace.path("configmaps/c")));
    assert_has(
        &cluster()
            .proxy("rules: {emptyName: {mode: warn}}")
            .client
            .delete(&url)
            .expect(200)
            .header("warning"),
        "deletes all configmaps",
    );
    assert!(!cluster().direct.exists(&namespace.path("configmaps/c")));
}

#[test]
fn the_delete_of_a_corrupt_object_is_not_pinned() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    namespace.config_map("c");
    let (url, options) =
        (namespace.path("configmaps/c"), json!({"ignoreStoreReadErrorWithClusterBreakingPotential": true}));
    proxy.client.get(&url).expect(200);
    let reply = proxy.client.call("DELETE", &url).json(&options).send().expect(200);
    assert_eq!(cluster().received(&reply)["preconditions"], Value::Null);
}
