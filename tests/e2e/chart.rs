//! What the chart renders: its schema, its alerts and its dashboard.

use crate::support::*;

fn template(values: &Value) -> Cmd {
    tool("helm template -f - fleet").arg(repository("deploy/chart")).stdin(values)
}

#[test]
fn the_chart_renders_with_no_values_and_with_all_that_is_optional() {
    tool("helm lint --strict").arg(repository("deploy/chart")).ok();
    let on = json!({"enabled": true});
    let all = json!({"certManager": on, "podMonitor": on, "alerts": on, "dashboard": on});
    let [plain, full] = [json!({}), all].map(|values| template(&values).ok().stdout);
    assert_has(&plain, concat!("localhost/kubepawl:", env!("CARGO_PKG_VERSION")));
    let optional = [
        "kind: Certificate",
        "kind: Issuer",
        "inject-ca-from",
        "--external-certificate",
        "kind: PodMonitor",
        "--metrics-port",
        "KubepawlLatchShut",
        "kubepawl.json",
    ];
    for part in optional {
        assert_eq!((plain.contains(part), full.contains(part)), (false, true), "{part}");
    }
}

#[test]
fn each_grant_has_a_role_of_its_own_whatever_the_policy_leaves_empty() {
    let grants =
        ["a", "b"].map(|name| json!({"namespace": "n", "serviceAccounts": [name], "limits": [name]}));
    for policy in [json!({"rules": null}), json!({"rules": {"deleteBudget": null}})] {
        let rendered = template(&json!({"grants": grants, "policy": policy})).ok().stdout;
        for name in ["fleet-sidecar", "fleet-sidecar-1"] {
            assert_has(&rendered, &format!("kind: Role\nmetadata: {{name: {name}, namespace: \"n\""));
        }
        assert_has(&rendered, "- \"kubepawl-b\"\n      - \"kubepawl-b.own\"\n");
    }
}

#[test]
fn a_cluster_with_no_native_sidecars_is_refused() {
    assert_has(&template(&json!({})).arg("--kube-version=1.28.9").fails(), "kubeVersion");
    template(&json!({})).arg("--kube-version=1.29.4-eks-036c24b").ok();
}

#[test]
fn the_schema_refuses_a_mistyped_value() {
    for (values, named) in [
        (json!({"polcy": {}}), "polcy"),
        (json!({"namespacePolicies": "merge"}), "namespacePolicies"),
        (json!({"injector": {"replicas": "two"}}), "replicas"),
        (json!({"grants": [{"limits": ["pods"]}]}), "namespace"),
        (json!({"sidecar": {"env": {"PATH": "/"}}}), "PATH"),
    ] {
        assert_has(&template(&values).fails(), named);
    }
}

#[test]
fn each_alert_fires_for_its_trouble_and_for_no_other() {
    tool("promtool test rules").arg(repository("tests/data/alerts.yaml")).ok();
}

#[test]
fn each_query_parses_and_names_only_metrics_that_a_proxy_serves() {
    let read = |name: &str| std::fs::read_to_string(repository("deploy/chart/files").join(name)).unwrap();
    let (dashboard, files) = (read("dashboard.json"), Scratch::new());
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    let rules = panels.as_array().unwrap().iter().map(|panel| {
        let query = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({"record": format!("panel{}", panel["id"]), "expr": query})
    });
    let groups = json!({"groups": [{"name": "dashboard", "rules": rules.collect::<Value>()}]});
    tool("promtool check rules").arg(files.write("rules.json", groups.to_string())).ok();

    let (server, namespace) = (StandIn::start(|_| full(500, "")), cluster().namespace());
    let (failing, proxy) =
        (server.proxy(""), cluster().proxy("rules: {deleteBudget: {limits: [{name: all, max: 9}]}}"));
    failing.client.get("/api/v1/pods").expect(500);
    namespace.pod("p");
    proxy.client.delete(&namespace.path("pods/p?gracePeriodSeconds=0")).expect(200);
    let text = dashboard + &read("alerts.yaml");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: std::collections::BTreeSet<_> = words.filter(|word| word.starts_with("kubepawl_")).collect();
    assert!(names.len() >= 10);
    // The injector's own are in its tests.
    for name in names.into_iter().filter(|name| !name.starts_with("kubepawl_injector_")) {
        until(&format!("{name} is served"), || {
            let served = [&failing, &proxy].map(|proxy| proxy.probes().get("/metrics").text()).concat();
            served.lines().any(|line| line.split(['{', ' ']).next() == Some(name))
        });
    }
}
