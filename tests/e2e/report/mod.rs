//! The report: each habit is found in a real client, and is told wherever its author looks.

mod brake;
mod quiet;
mod role;

use crate::support::*;

/// Each as `kind object count`.
fn findings(report: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{} {} {}", it["kind"], it["object"], it["count"]).replace('"', "");
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

fn report_of(proxy: &Proxy) -> Value {
    proxy.admin("report -o json").json()
}

fn bad_client(flags: &str, habits: &str) -> Cmd {
    let (script, namespace) = (repository("tests/clients/bad_habits.py"), cluster().namespace().name);
    cluster().tool(&format!("kubepawl run {flags} -- python {} {namespace} {habits}", script.display()))
}

#[test]
fn each_habit_of_a_bad_client_is_found_and_no_content_is_told() {
    let habits =
        "write_loop fight create_flood polling retry_storm big_list watch_churn deprecated_api forbidden";
    let report = bad_client("--report=json", habits).json();
    let expected = [
        "writeLoop configmap/state 39",
        "writeLoop configmap/fought 38",
        "createFlood configmaps 210",
        "polling pods 25",
        "retryStorm configmaps 35",
        "bigList secrets 1",
        "watchChurn serviceaccounts 12",
        "deprecatedApi endpoints 1",
        "forbidden nodes 1",
    ];
    assert_eq!(findings(&report), expected);
    let details = [
        "none changed it",
        "flips",
        "ConfigMap policy",
        "",
        "422",
        "no limit",
        "again",
        "EndpointSlice",
        "not",
    ];
    for (finding, detail) in report["findings"].as_array().unwrap().iter().zip(details) {
        assert_has(finding["detail"].as_str().unwrap(), detail);
        assert_has(finding["userAgent"].as_str().unwrap(), "python");
        assert!(finding["bytes"].as_u64().unwrap() > 0 && finding["cure"] != "", "{finding}");
    }
    assert!(!report.to_string().contains("hunter2") && !report.to_string().contains("aHVudGVy"));
}

#[test]
fn fail_on_fails_only_a_job_that_passed_with_a_finding_of_those_kinds() {
    let run = |flags: &str, script: &str| {
        cluster().tool(&format!("kubepawl run {flags} -- sh -c")).arg(script).run()
    };
    let old_api = "kubectl get endpoints 2>/dev/null";
    let failed = run("--fail-on polling,deprecatedApi", old_api);
    assert_eq!(failed.code, 1);
    assert_has(
        &failed.stderr,
        "deprecatedApi  endpoints in default  by kubectl  1 list, v1 Endpoints is deprecated",
    );
    assert_has(&failed.stderr, "kubepawl: failed on deprecatedApi");
    assert_eq!(run("--fail-on deprecatedApi", &format!("{old_api}; exit 7")).code, 7);
    let passed = run("--fail-on polling", old_api);
    assert_eq!((passed.code, passed.stderr.as_str()), (0, ""));

    let quiet = run("--report", "kubectl get --raw /api/v1/namespaces/default");
    assert_has(&quiet.stderr, "kubepawl: no findings in 1 request (");
    let unknown = run("--fail-on poling", "echo started");
    assert_eq!((unknown.code, unknown.stdout.as_str()), (2, ""));
    assert_has(
        &unknown.stderr,
        "writeLoop, createFlood, polling, retryStorm, bigList, watchChurn, deprecatedApi, forbidden",
    );
}

#[test]
fn a_loop_and_a_big_list_are_found_in_every_encoding_and_under_gzip() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    let client = proxy.client.with("accept-encoding", "gzip");
    let protobuf = "application/vnd.kubernetes.protobuf";
    for (name, accept, size, values) in [
        ("a", protobuf, 1, 1),
        ("b", protobuf, 1, 2),
        ("c", "application/cbor", 1, 1),
        ("d", "application/cbor, application/json", 1, 2),
        ("e", "application/json", 400_000, 1),
        ("f", protobuf, 700_000, 2),
    ] {
        let object = json!({"metadata": {"name": name}, "data": {"padding": "x".repeat(size)}});
        cluster().direct.create(&namespace.path("configmaps"), &object);
        // A large object's content is read from its third write on.
        let unread = if size > 1 && values > 1 { 2 } else { 0 };
        for turn in 0..unread + 20 + values {
            let patch = json!({"data": {"value": (turn % values).to_string()}});
            client.with("accept", accept).merge(&namespace.path(&format!("configmaps/{name}")), &patch);
        }
    }
    let list = client.get(&namespace.path("configmaps"));
    assert!(list.header("content-encoding") == "gzip" && list.body.len() < 100_000);
    let loops = ["a", "b", "c", "d", "e", "f"].map(|name| format!("writeLoop configmap/{name} 20"));
    assert_eq!(findings(&report_of(&proxy)), [&loops[..], &["bigList configmaps 1".into()]].concat());
}

#[test]
fn findings_are_in_grpc_in_metrics_and_on_the_spans_that_caused_them() {
    let (namespace, exporter) = (cluster().namespace(), [("OTEL_TRACES_EXPORTER", "console")]);
    let proxy = Proxy::start(&cluster().file("admin.kubeconfig"), "", "", &exporter);
    namespace.config_map("c");
    let (url, patch) = (namespace.path("configmaps/c"), json!({"data": {"a": "b"}}));
    proxy.client.get(&url);
    let replies: Vec<_> = (0..21).map(|_| proxy.client.merge(&url, &patch)).collect();
    let list = proxy
        .client
        .get(&namespace.path("configmaps?limit=7&labelSelector=!a&fieldSelector=metadata.name%3Dc"));

    let span = |reply: &Reply| {
        let is_its = |line: &&str| line.contains("span server") && line.contains(&reply.header("audit-id"));
        eventually("its span is printed", || proxy.process.stderr().lines().find(is_its).map(String::from))
    };
    assert_has(&span(&replies[0]), "kubepawl.changed=true");
    assert!(span(&replies[1]).contains("kubepawl.changed=false") && !span(&replies[1]).contains("finding"));
    assert_has(&span(&replies[20]), "kubepawl.finding=\"writeLoop\"");
    assert_has(&span(&replies[20]), &format!("http.request.body.size={} ", patch.to_string().len()));
    let level =
        cluster().direct.get("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations/exempt");
    for attribute in [
        format!("http.response.body.size={} kubepawl.objects=1 kubepawl.limit=7", list.body.len()),
        "kubepawl.label_selector=\"!a\" kubepawl.field_selector=\"metadata.name=c\"".into(),
        format!("kubepawl.priority_level={}", level.json()["metadata"]["uid"]),
    ] {
        assert_has(&span(&list), &attribute);
    }

    let answer = proxy.grpcurl("GetReport", &json!({})).json();
    assert_eq!(findings(&answer), ["FINDING_KIND_WRITE_LOOP configmap/c 20"]);
    assert_eq!(answer["requests"], "23");
    assert_has(&proxy.grpcurl("GetReport", &json!({"context": "other"})).fails(), "NotFound");
    let metrics =
        ["findings_total", "finding_requests_total{kind=\"writeLoop\"}"].map(|name| proxy.metric(name));
    assert_eq!(metrics, [1.0, 20.0]);
    assert_has(&proxy.admin("report").ok().stdout, &format!("writeLoop  configmap/c in {}", namespace.name));
    // It has made no request of its own.
    assert!(!proxy.process.stderr().contains("kubepawl.lookup"));
}

#[test]
fn the_page_on_the_report_works_as_written() {
    let own = Cluster::start(&[], "");
    Page::read("docs/report.md").follow(own.tool("bash"), &Scratch::new().path(""));
}
