//! A policy that looks right protects: what `resources` takes, and selectors with nothing in them.

use crate::support::*;

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/a/deployments/web";

fn protecting(scope: &str) -> String {
    format!("rules: {{deleteBudget: {{limits: [{{name: kept, max: 0, {scope}}}]}}}}")
}

fn resources(entries: &str) -> String {
    protecting(&format!("match: [{{resources: [{entries}]}}]"))
}

fn without_discovery() -> StandIn {
    StandIn::start(|seen| full(if seen.uri().path().contains("/namespaces/") { 200 } else { 503 }, "{}"))
}

/// Defines a CRD with a short name, and returns the URL of one of its objects.
fn define(namespace: &Namespace<'_>, kind: &str, short_name: &str) -> String {
    let (group, plural) = (format!("{}.test", namespace.name), format!("{}s", kind.to_lowercase()));
    cluster().define(&group, kind, "Namespaced");
    let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}");
    cluster().direct.merge(&crd, &json!({"spec": {"names": {"shortNames": [short_name]}}}));
    until("discovery has the short name", || {
        cluster().tool(&format!("kubectl get {short_name}")).run().code == 0
    });
    let collection = namespace.group_path(&format!("{group}/v1"), &plural);
    let object = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "a"}});
    cluster().direct.create(&collection, &object);
    format!("{collection}/a")
}

#[test]
fn the_table_of_built_in_types_agrees_with_the_apiserver() {
    let table = std::fs::read_to_string(repository("src/k8s/built_in_types.txt")).unwrap();
    let listed = cluster().tool("kubectl api-resources -o json").run().stdout;
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let column = |list: &Value| {
        let words: Vec<_> = list.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        if words.is_empty() { "-".into() } else { words.join(",") }
    };
    let mut served = Vec::new();
    for found in listed["resources"].as_array().unwrap() {
        let [name, group, kind] = ["name", "group", "kind"].map(|key| found[key].as_str().unwrap_or(""));
        // The other groups are those of other tests.
        if !group.contains('.') || group.ends_with(".k8s.io") {
            let (short_names, categories) = (column(&found["shortNames"]), column(&found["categories"]));
            let name = format!("{name}.{group}");
            let scope = if found["namespaced"] == true { "namespaced" } else { "cluster" };
            served.push(format!("{} {kind} {short_names} {categories} {scope}", name.trim_end_matches('.')));
        }
    }
    let rows: Vec<_> = table.lines().filter(|row| !row.starts_with('#')).collect();
    let missing: Vec<_> = served.iter().filter(|row| !rows.contains(&row.as_str())).collect();
    assert!(missing.is_empty(), "{missing:?}");
    assert!(is_oldest_version() || served.len() == rows.len(), "{served:#?}");
}

#[test]
fn a_type_of_a_newer_kubernetes_is_no_typo_but_is_reported_where_it_is_missing() {
    let policy = resources("evictionrequests, MutatingAdmissionPolicy, podgroups.scheduling.k8s.io");
    assert_eq!(kubepawl("policy check -f - -o json").stdin(&policy).json()["warnings"], json!([]));
    let proxy = Proxy::start(&cluster().file("root.kubeconfig"), &policy, "", &[]);
    proxy.logged("fits no resource type in the cluster");
}

#[test]
fn built_in_names_protect_with_no_lookup() {
    let upstream = without_discovery();
    let proxy = upstream.proxy(&resources("pvc, ns, crd, Deployment.v1.apps, '*.batch'"));
    for path in [
        DEPLOYMENT,
        "/api/v1/namespaces/a/persistentvolumeclaims/data",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/a.b.test",
        "/apis/batch/v1/namespaces/a/jobs/once",
    ] {
        proxy.client.delete(path).expect(403);
    }
    proxy.client.delete("/apis/b.test/v1/namespaces/a/widgets/w").expect(200);
    assert_eq!(proxy.status()["policyWarnings"], json!([]));
    assert_eq!((upstream.begun("/apis"), upstream.begun("/apis/b.test/v1")), (0, 0));
    // Last, because another rule reads discovery to see whether a namespace would get stuck.
    proxy.client.delete("/api/v1/namespaces/a").expect(403);
}

#[test]
fn the_names_of_a_crd_that_comes_later_protect_it_whoever_holds_the_credentials() {
    let (namespace, policy) = (cluster().namespace(), resources("spk"));
    let proxies = [cluster().proxy(&policy), cluster().passthrough(&policy)];
    for proxy in &proxies {
        proxy.client.delete(&namespace.path("configmaps/none")).expect(404);
        assert_has(&proxy.admin("status").ok().stdout, "\"spk\" fits no resource type in the cluster");
        proxy.logged("fits no resource type");
    }
    let (sprocket, other) = (define(&namespace, "Sprocket", "spk"), define(&namespace, "Flange", "flg"));
    for proxy in &proxies {
        assert!(!proxy.client.delete(&sprocket).status(403).contains("discovery"));
        proxy.client.delete(&format!("{other}?dryRun=All")).expect(200);
        assert_eq!(proxy.process.stderr().matches("fits no resource type").count(), 1);
        for (url, is_refused) in [(&sprocket, true), (&other, false)] {
            let request = json!({"request": {"method": "DELETE", "url": url}});
            assert_eq!(proxy.grpcurl("Explain", &request).json()["refusal"].is_object(), is_refused);
        }
    }
    until("the warning goes", || proxies[0].status()["policyWarnings"] == json!([]));

    let file = proxies[0].files.write("short-run.yaml", resources("Sprocket"));
    let run = cluster().tool(&format!("kubepawl run --policy {file} -- kubectl delete --raw {sprocket}"));
    assert_has(&run.fails(), "has max 0");
    let excepting = cluster().passthrough(&protecting("except: [{resources: [FLG]}]"));
    excepting.client.delete(&sprocket).expect(403);
    excepting.client.delete(&other).expect(200);
}

#[test]
fn a_stream_of_decisions_selects_by_short_name() {
    let (namespace, proxy) = (cluster().namespace(), cluster().passthrough(""));
    let (wanted, other) = (define(&namespace, "Grommet", "gmt"), define(&namespace, "Washer", "wsh"));
    let stream = proxy.grpcurl("WatchDecisions", &json!({"selector": {"resources": ["gmt"]}})).spawn();
    until("a decision is sent", || {
        proxy.client.delete(&format!("{wanted}?dryRun=All")).expect(200);
        stream.stdout().contains("grommets")
    });
    proxy.client.delete(&other).expect(200);
    proxy.client.with("user-agent", "last").delete(&wanted).expect(200);
    until("the last is sent", || stream.stdout().contains("\"last\""));
    assert!(!stream.stdout().contains("washers"));
}

#[test]
fn without_discovery_a_limit_protects_and_says_why() {
    let upstream = without_discovery();
    for policy in [resources("wd"), protecting("except: [{resources: [wd]}]")] {
        let proxy = upstream.proxy(&policy);
        let refusal = proxy.client.delete("/apis/b.test/v1/namespaces/a/widgets/w").status(403);
        assert_has(&refusal, "discovery did not tell whether wd means widgets.b.test");
        assert_has(&proxy.admin("status").ok().stdout, "was not checked against a cluster");
    }
    upstream.proxy(&resources("wd")).client.delete(DEPLOYMENT).expect(200);
}

#[test]
fn check_warns_of_a_name_that_it_does_not_know() {
    let ran = kubepawl("policy check -o json -f -").stdin(resources("pvc, Deployment, secrest")).ok();
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((&report["valid"], report["warnings"].as_array().unwrap().len()), (&json!(true), 1));
    assert_has(&ran.stderr, report["warnings"][0].as_str().unwrap());
    assert_has(&ran.stderr, "did you mean secret");
}

#[test]
fn an_empty_exception_excepts_nothing_even_after_get_and_apply() {
    let upstream = StandIn::agreeable();
    for selector in ["{namespaces: []}", "{}", "{names: }", "null", "{namespaces: [], resources: [deploy]}"] {
        let policy = protecting(&format!("except: [{selector}]"));
        assert_has(&kubepawl("policy check -f -").stdin(&policy).ok().stderr, "excepts nothing");
        let proxy = upstream.proxy(&policy);
        proxy.logged("excepts nothing");
        proxy.client.delete(DEPLOYMENT).expect(403);
        proxy.admin("policy apply -f -").stdin(proxy.admin("policy get").ok().stdout).ok();
        proxy.client.delete(DEPLOYMENT).expect(403);
        assert_has(&proxy.admin("status").ok().stdout, "limits[0].except[0]");
    }
}

#[test]
fn an_empty_list_in_a_match_still_protects() {
    let upstream = StandIn::agreeable();
    let proxy = upstream.proxy(&protecting("match: [{namespaces: [], resources: [deploy]}]"));
    proxy.logged("narrows nothing");
    proxy.client.delete(DEPLOYMENT).expect(403);
}

#[test]
fn a_stored_policy_with_an_empty_exception_loads_and_protects() {
    let upstream = StandIn::agreeable();
    let mut proxy = upstream.proxy("");
    let policy = json!({"rules": {"deleteBudget": {"limits": [{"name": "kept", "max": 0, "except": [{}]}]}}});
    let stored = json!({"version": 1, "fileDigest": null, "applied": [{"policy": policy, "expires": null}]});
    proxy.restart(|files| _ = files.write("state/policy.json", stored.to_string()));
    proxy.logged("excepts nothing");
    proxy.client.delete(DEPLOYMENT).expect(403);
    assert_eq!(proxy.status()["damagedFiles"], json!([]));
}
