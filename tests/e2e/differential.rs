//! Each delete is sent directly and through the proxy. Only the documented changes may differ.

use base64::Engine;

use crate::support::*;

#[derive(Clone, Debug, Default)]
struct Case {
    method: String,
    /// With `NS` for the namespace and `LATEST` for the newest resourceVersion. The pods `p` and `q` and the ConfigMap `c` exist.
    url: String,
    content_type: Option<String>,
    accept: Option<String>,
    body: Vec<u8>,
}

/// The status, and what became of each object.
fn outcome(client: &Client, case: &Case) -> (u16, Vec<String>) {
    let (direct, namespace) = (&cluster().direct, cluster().namespace());
    for (resource, name) in [("pods", "p"), ("pods", "q"), ("configmaps", "c")] {
        let mut object = if resource == "pods" { pod(name) } else { json!({"metadata": {"name": name}}) };
        object["metadata"]["labels"] = json!({"a": if name == "p" { "none" } else { "some" }});
        direct.create(&namespace.path(resource), &object);
    }
    let latest = direct.get(&namespace.path("configmaps/c")).json()["metadata"]["resourceVersion"].take();
    let url = case.url.replace("NS", &namespace.name).replace("LATEST", latest.as_str().unwrap());
    let call = client.call(&case.method, &url).body(case.body.clone());
    let headers = [("content-type", &case.content_type), ("accept", &case.accept)];
    let code = headers
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.as_ref()?)))
        .fold(call, |call, (n, v)| call.header(n, v))
        .send()
        .code;
    let fate = |object: &str| match direct.get(&namespace.path(object)) {
        reply if reply.code == 404 => "gone".into(),
        reply => match &reply.json()["metadata"] {
            metadata if metadata["deletionTimestamp"].is_null() => "untouched".into(),
            metadata => {
                format!("grace {} {}", metadata["deletionGracePeriodSeconds"], metadata["finalizers"])
            }
        },
    };
    (code, ["pods/p", "pods/q", "configmaps/c"].map(fate).into())
}

/// Returns what happened directly.
fn compare(proxy: &Proxy, case: &Case) -> (u16, Vec<String>) {
    let (direct, proxied) = (outcome(&cluster().direct, case), outcome(&proxy.client, case));
    let mut expected = direct.clone();
    for (fate, is_pod) in expected.1.iter_mut().zip([true, true, false]) {
        if case.url.contains("dryRun=All") {
            *fate = "untouched".into();
        } else if is_pod && fate == "gone" {
            *fate = "grace 1 null".into();
        }
    }
    assert_eq!(proxied, expected, "{case:?} {}", String::from_utf8_lossy(&case.body));
    direct
}

/// It carries no force through while an outcome is being looked at.
fn patient_proxy() -> Proxy {
    // An empty name is refused on purpose, which is not what is compared here.
    cluster().proxy("rules: {gracePeriod: {stuckAfter: 1h}, emptyName: {mode: warn}}")
}

#[test]
fn deletes_as_real_clients_send_them() {
    let proxy = patient_proxy();
    let mut forced = 0;
    for line in include_str!("../data/client-deletes.jsonl").lines() {
        let sent: Value = serde_json::from_str(line).unwrap();
        let text = |key: &str| sent[key].as_str().map(String::from);
        let mut body = base64::engine::general_purpose::STANDARD.decode(text("body_b64").unwrap()).unwrap();
        let path = text("path").unwrap();
        let (root, rest) = path.split_once("/namespaces/").unwrap();
        let mut segments: Vec<_> = rest.split('/').collect();
        if segments.last() == Some(&"eviction") {
            let named = String::from_utf8(body).unwrap().replace(&format!("\"{}\"", segments[2]), "\"p\"");
            body = named.replace(r#","namespace":"u""#, "").into();
        }
        segments[0] = "NS";
        if segments.len() > 2 {
            segments[2] = if segments[1] == "pods" { "p" } else { "c" };
        }
        let url = format!("{root}/namespaces/{}?{}", segments.join("/"), text("query").unwrap());
        let case = Case {
            method: text("method").unwrap(),
            url,
            content_type: text("content_type"),
            accept: text("accept"),
            body,
        };
        forced += usize::from(compare(&proxy, &case).1[0] == "gone");
    }
    assert!(forced >= 15, "{forced}");
}

fn check(proxy: &Proxy, url: &str, content_type: &str, body: &[u8], code: u16, fate: &str) {
    let method = if url.contains("eviction") { "POST" } else { "DELETE" };
    let content_type = Some(content_type.to_owned()).filter(|text| !text.is_empty());
    let case = Case {
        method: method.into(),
        url: format!("/api/v1/namespaces/NS/{url}"),
        content_type,
        accept: None,
        body: body.into(),
    };
    let (direct, fates) = compare(proxy, &case);
    let of_target = &fates[if url.starts_with("config") { 2 } else { 0 }];
    // The table has the newest apiserver's answers. The oldest has no CBOR, and is only compared with itself.
    assert!(
        is_oldest_version() || direct == code && of_target.starts_with(fate),
        "directly: {direct} {fates:?} for {case:?}"
    );
}

#[test]
fn queries_and_paths_as_the_apiserver_reads_them() {
    let proxy = patient_proxy();
    for (url, code, fate) in [
        ("pods/p", 200, "grace 30"),
        ("pods/p?dryRun=All", 200, "untouched"),
        ("pods/p?dryRun=All&gracePeriodSeconds=0&dryRun=All", 200, "untouched"),
        ("pods/p?dry%52un=All", 200, "untouched"),
        ("pods/p?dryrun=All", 200, "grace 30"),
        ("pods/p?x=1;dryRun=%41ll", 200, "grace 30"),
        ("pods/p?dryRun=%zz", 200, "grace 30"),
        ("pods/p?dryRun=", 422, "untouched"),
        ("pods/p?dryRun=all", 422, "untouched"),
        ("pods/p?dryRun=All&dryRun=x", 422, "untouched"),
        ("pods/p?gracePeriodSeconds=-0", 200, "gone"),
        ("pods/p?gracePeriodSeconds=00", 200, "gone"),
        ("pods/p?gracePeriodSeconds=%2B0", 200, "gone"),
        ("pods/p?gracePeriodSeconds=0&gracePeriodSeconds=5", 200, "gone"),
        ("pods/p?gracePeriodSeconds=5&gracePeriodSeconds=0", 200, "grace 5"),
        ("pods/p?gracePeriodSeconds=-3", 200, "grace 1"),
        ("pods/p?gracePeriodSeconds=", 400, "untouched"),
        ("pods/p?gracePeriodSeconds=0.0", 400, "untouched"),
        ("pods/p?propagationPolicy=Foreground", 200, r#"grace 30 ["foregroundDeletion"]"#),
        ("pods/p?propagationPolicy=", 422, "untouched"),
        ("pods/p?propagationPolicy=orphan", 422, "untouched"),
        ("pods/p?orphanDependents=no", 200, r#"grace 30 ["orphan"]"#),
        ("pods/p?orphanDependents=", 200, r#"grace 30 ["orphan"]"#),
        ("pods/p?orphanDependents=FALSE", 202, "grace 30 null"),
        ("pods/p?orphanDependents=0&propagationPolicy=Orphan", 422, "untouched"),
        ("pods/p?uid=other", 409, "untouched"),
        ("pods/p?uid=&resourceVersion=", 200, "grace 30"),
        ("pods/p?resourceVersion=1", 409, "untouched"),
        ("pods/p?ignoreStoreReadErrorWithClusterBreakingPotential=false", 200, "grace 30"),
        ("pods/missing", 404, "untouched"),
        ("pods%2Fp?gracePeriodSeconds=0", 200, "gone"),
        ("pods/p/?gracePeriodSeconds=0", 200, "gone"),
        ("pods?gracePeriodSeconds=0&labelSelector=a%3Dnone", 200, "gone"),
        ("pods/p/status", 405, "untouched"),
        ("configmaps/", 200, "gone"),
        ("pods?resourceVersion=LATEST", 409, "untouched"),
        ("configmaps?uid=other", 409, "untouched"),
        ("configmaps//c", 404, "untouched"),
        ("configmaps/x/../c", 404, "untouched"),
    ] {
        check(&proxy, url, "", b"", code, fate);
    }
}

#[test]
fn bodies_as_the_apiserver_reads_them() {
    const YAML: &str = "application/yaml";
    const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
    let proxy = patient_proxy();
    let zero = br#"{"gracePeriodSeconds":0}"#;
    // Kubernetes 1.34 answers a body that it cannot decode with 500.
    let cases: &[(&str, &str, &[u8], u16, &str)] = &[
        ("?dryRun=All", "", b"{}", 200, "grace 30"),
        ("?dryRun=All", "", b"null", 200, "grace 30"),
        ("?dryRun=All", "", br#"{"dryRun":[]}"#, 200, "grace 30"),
        ("?dryRun=All", YAML, b"kind: DeleteOptions", 200, "grace 30"),
        ("?dryRun=All", "application/cbor", b"\xa0", 200, "grace 30"),
        ("?dryRun=All", PROTOBUF, b"k8s\0\x12\0", 200, "grace 30"),
        ("?dryRun=All", "text/plain", b"", 200, "untouched"),
        ("?gracePeriodSeconds=0", "", b"{}", 200, "grace 30"),
        ("", "Application/JSON; charset=utf-8", zero, 200, "gone"),
        ("", "text/plain", zero, 415, "untouched"),
        ("", "application/x-www-form-urlencoded", zero, 415, "untouched"),
        ("", "application/apply-patch+yaml", zero, 415, "untouched"),
        ("", "", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0", 500, "untouched"),
        ("", "", b" ", 500, "untouched"),
        ("", "", br#"{"gracePeriodSeconds":null}"#, 200, "grace 30"),
        ("", "", br#"{"gracePeriodSeconds":-0}"#, 200, "gone"),
        ("", "", br#"{"gracePeriodSecond\u0073":0}"#, 200, "gone"),
        ("", "", br#"{"gracePeriodSeconds":0.0}"#, 500, "untouched"),
        ("", "", br#"{"gracePeriodSeconds":"0"}"#, 500, "untouched"),
        ("", "", br#"{"gracePeriodSeconds":"x","gracePeriodSeconds":0}"#, 500, "untouched"),
        ("", "", br#"{"GracePeriodSeconds":0,"unknown":[1]}"#, 200, "grace 30"),
        ("", "", br#"{"gracePeriodSeconds":9,"gracePeriodSeconds":0}"#, 200, "gone"),
        ("", "", br#"{"preconditions":{"uid":"other"},"preconditions":{}}"#, 409, "untouched"),
        ("", "", br#"{"preconditions":{"resourceVersion":"1"},"preconditions":{}}"#, 409, "untouched"),
        ("", "", br#"{"preconditions":{"uid":"other"},"preconditions":null}"#, 200, "grace 30"),
        ("", "", br#"{"preconditions":{"uid":""}}"#, 409, "untouched"),
        ("", "", br#"{"apiVersion":"any/v9","kind":"DeleteOptions","gracePeriodSeconds":0}"#, 200, "gone"),
        ("", "", br#"{"apiVersion":"v1","kind":"Pod","gracePeriodSeconds":0}"#, 500, "untouched"),
        ("", "", br#"{"orphanDependents":true,"propagationPolicy":"Orphan"}"#, 422, "untouched"),
        ("", YAML, b"gracePeriodSeconds: 0.0", 200, "gone"),
        ("", YAML, b"---\r\ngracePeriodSeconds: 0x0 # now\r\n", 200, "gone"),
        ("", YAML, b"\xef\xbb\xbfgracePeriodSeconds: 0", 200, "gone"),
        ("", YAML, b"gracePeriodSeconds: 0\ndryRun:\n- All", 200, "untouched"),
        ("", YAML, b"gracePeriodSeconds: '0'", 500, "untouched"),
        ("", "application/cbor", b"\xd9\xd9\xf7\xa1\x52gracePeriodSeconds\0", 200, "gone"),
        ("", "application/cbor", b"\xa1\x72gracePeriodSeconds\0", 200, "gone"),
        ("", "application/cbor", b"\xa2\x72gracePeriodSeconds\0\x72gracePeriodSeconds\0", 500, "untouched"),
        ("", PROTOBUF, b"k8s\0\x12\x05\x08\0\xf8\x01\x07", 200, "gone"),
        ("", PROTOBUF, b"k8s\0\x12\x07\x08\0\x2a\x03All", 200, "untouched"),
        ("", PROTOBUF, b"k8s\0", 500, "untouched"),
        ("", "", &[b' '; (3 << 20) + 1], 413, "untouched"),
        ("/eviction?gracePeriodSeconds=0", "", br#"{"metadata":{"name":"p"}}"#, 201, "grace 30"),
        (
            "/eviction?dryRun=All",
            "",
            br#"{"metadata":{"name":"p"},"deleteOptions":{"gracePeriodSeconds":0}}"#,
            201,
            "untouched",
        ),
        ("/eviction", YAML, b"metadata: {name: p}\ndeleteOptions:\n  gracePeriodSeconds: 0", 201, "gone"),
        (
            "/eviction",
            PROTOBUF,
            b"k8s\0\x0a\x15\x0a\x09policy/v1\x12\x08Eviction\x12\x09\x0a\x03\x0a\x01p\x12\x02\x08\0",
            201,
            "gone",
        ),
    ];
    for (url, content_type, body, code, fate) in cases {
        check(&proxy, &format!("pods/p{url}"), content_type, body, *code, fate);
    }
}
