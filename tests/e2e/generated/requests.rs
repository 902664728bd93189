//! Odd deletes, made from a seed. `NS` in a URL stands for the namespace.

use fastrand::Rng;

use crate::support::*;

const PATHS: &[&str] = &[
    "/api/v1/namespaces/NS/pods/p",
    "/api/v1/namespaces/NS/pods",
    "/api/v1/namespaces/NS/pods/p/eviction",
    "/api/v1/namespaces/NS/configmaps/a",
    "/api/v1/namespaces/NS/configmaps",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/NS/roles/a#2",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/NS/roles/a",
    "/apis/odd.test/v1/namespaces/NS/widgets/a",
    "/apis/odd.test/v1/namespaces/NS/widgets",
    "/apis/odd.test/v1/things/a",
    "/apis/odd.test/v1/namespaces//things/a",
    "/apis/odd.test/v1/things",
];
const SEGMENTS: &[&str] = &[
    "",
    "",
    ".",
    "..",
    "%2e%2E",
    "#",
    "#x",
    "a",
    "b",
    "watch",
    "proxy",
    "status",
    "namespaces",
    "NS",
    "%20",
];
const BYTES: &[&[u8]] = &[
    b"#",
    b"#",
    b"/",
    b"%2F",
    b"%23",
    b"%3F",
    b"?",
    b"%",
    b"%zz",
    b"%00",
    b"%25",
    b";",
    b"&",
    b"+",
    b" ",
    b"\\",
    b"<",
    b"\"",
    b"`",
    b"{",
    b"\xff",
    b"\xc3\xa9",
    b"\t",
    b"=",
];
const PAIRS: &[&str] = &[
    "dryRun=All",
    "dryRun=",
    "dryRun=all",
    "dry%52un=All",
    "gracePeriodSeconds=0",
    "gracePeriodSeconds=-0",
    "gracePeriodSeconds=5",
    "gracePeriodSeconds=0.0",
    "gracePeriodSeconds=9223372036854775808",
    "propagationPolicy=Orphan",
    "propagationPolicy=Background",
    "propagationPolicy=x",
    "orphanDependents=0",
    "orphanDependents",
    "uid=other",
    "uid=",
    "resourceVersion=1",
    "labelSelector=name%3Da",
    "labelSelector=name!=a",
    "labelSelector=(",
    "fieldSelector=metadata.name=b",
    "fieldSelector=",
    "limit=1",
    "limit=x",
    "continue=x",
    "watch=1",
    "timeout=x",
    "note=a#b",
    "pretty=1",
    "ignoreStoreReadErrorWithClusterBreakingPotential=true",
];
const JSON_FIELDS: &[&str] = &[
    r#""gracePeriodSeconds":0"#,
    r#""gracePeriodSeconds":-1"#,
    r#""gracePeriodSeconds":null"#,
    r#""gracePeriodSeconds":0.0"#,
    r#""dryRun":["All"]"#,
    r#""dryRun":[]"#,
    r#""dryRun":null"#,
    r#""dryRun":[null]"#,
    r#""DryRun":["All"]"#,
    r#""preconditions":{"uid":"other"}"#,
    r#""preconditions":{"resourceVersion":"1"}"#,
    r#""preconditions":{"uid":null}"#,
    r#""preconditions":null"#,
    r#""preconditions":7"#,
    r#""propagationPolicy":"Foreground""#,
    r#""orphanDependents":true"#,
    r#""kind":"DeleteOptions""#,
    r#""kind":"Pod""#,
    r#""apiVersion":"v1""#,
    r#""apiVersion":"a/b/c""#,
    r#""x":"\ud800""#,
];
const YAML_LINES: &[&str] = &[
    "gracePeriodSeconds: 0",
    "gracePeriodSeconds: 0x0",
    "gracePeriodSeconds: &g 0",
    "gracePeriodSeconds: no",
    "dryRun: [All]",
    "dryRun:\n- All",
    "dryRun:",
    "<<: {dryRun: [All]}",
    "<<: {preconditions: {uid: other}}",
    "preconditions: {uid: other}",
    "preconditions:",
    "preconditions:\n  resourceVersion: '1'",
    "kind: DeleteOptions",
    "# note",
    "---",
    "...",
];
const PROTOBUF_FIELDS: &[&[u8]] = &[
    b"\x08\0",
    b"\x08\x05",
    b"\x2a\x03All",
    b"\x2a\0",
    b"\x12\x03\x0a\x01x",
    b"\x12\0",
    b"\x18\x01",
    b"\x78\x01",
];
const CBOR_ENTRIES: &[&[u8]] = &[
    b"\x72gracePeriodSeconds\0",
    b"\x52gracePeriodSeconds\x18\0",
    b"\x66dryRun\x81\x63All",
    b"\x66dryRun\xf6",
    b"\x6dpreconditions\xa1\x63uid\x61x",
    b"\x6dpreconditions\xf7",
];
const CONTENT_TYPES: &[&str] =
    &["", "text/plain", "APPLICATION/JSON; x=\"é\"", "application/json;;", "application/yaml", "*/*"];
const HEADERS: &[(&str, &str)] = &[
    ("accept", "text/html"),
    ("accept", "application/vnd.kubernetes.protobuf"),
    ("accept", "application/yaml"),
    ("content-encoding", "gzip"),
    ("x-http-method-override", "GET"),
    ("impersonate-user", "bob"),
    ("impersonate-group", "none"),
];
const HTTP1_HEADERS: &[(&str, &str)] = &[
    ("transfer-encoding", "chunked"),
    ("transfer-encoding", "chunked"),
    ("transfer-encoding", "gzip, chunked"),
    ("host", "a b"),
    ("expect", "nothing"),
    ("connection", "accept, content-type, impersonate-user"),
    ("upgrade", "websocket"),
];

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

fn some<T: Copy>(rng: &mut Rng, all: &[T], at_most: usize) -> Vec<T> {
    (0..rng.usize(..=at_most)).map(|_| pick(rng, all)).collect()
}

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

pub fn request(rng: &mut Rng, http2: bool) -> RawRequest {
    let path = pick(rng, PATHS);
    let is_eviction = path.ends_with("eviction");
    let mut request = RawRequest { url: url(rng, path), ..RawRequest::default() };
    request.method = if is_eviction { "POST" } else { "DELETE" }.into();
    if one_in(rng, 40) {
        request.method = pick(rng, &["delete", "DELETE", "POST"]).into();
    }
    if is_eviction || rng.bool() {
        let (content_type, body) = if is_eviction { eviction(rng) } else { options(rng) };
        let content_type = if one_in(rng, 8) { pick(rng, CONTENT_TYPES) } else { content_type };
        request.headers.push(("content-type", content_type.into()));
        request.body = body;
    }
    if !request.body.is_empty() && one_in(rng, 8) {
        let at = rng.usize(..request.body.len());
        request.body[at] = rng.u8(..);
    }
    let mut headers = if one_in(rng, 4) { some(rng, HEADERS, 2) } else { Vec::new() };
    if !http2 && one_in(rng, 3) {
        headers.extend(some(rng, HTTP1_HEADERS, 2));
    }
    request.headers.extend(headers.into_iter().map(|(name, value)| (name, value.into())));
    request
}

fn url(rng: &mut Rng, path: &str) -> Vec<u8> {
    let mut segments: Vec<_> = path.split('/').collect();
    while one_in(rng, 3) {
        // Mostly near the end, where a change is likeliest to reach a handler.
        let at = segments.len() - rng.usize(..segments.len()).min(rng.usize(..4));
        match rng.u8(..4) {
            0 if at < segments.len() => segments[at] = pick(rng, SEGMENTS),
            1 if at < segments.len() && segments.len() > 4 => _ = segments.remove(at),
            _ => segments.insert(at, pick(rng, SEGMENTS)),
        }
    }
    let mut url = segments.join("/").into_bytes();
    let query = some(rng, PAIRS, 2);
    if !query.is_empty() {
        url.extend(format!("?{}", query.join(pick(rng, &["&", "&", "&", "&&", ";", "#&"]))).bytes());
    }
    while one_in(rng, 5) {
        let at = url.len() - rng.usize(..url.len()).min(rng.usize(..30));
        url.splice(at..at, pick(rng, BYTES).iter().copied());
    }
    url
}

fn options(rng: &mut Rng) -> (&'static str, Vec<u8>) {
    match rng.u8(..6) {
        0 => ("application/yaml", some(rng, YAML_LINES, 3).join("\n").into()),
        1 => {
            let fields = some(rng, PROTOBUF_FIELDS, 3).concat();
            (
                "application/vnd.kubernetes.protobuf",
                [b"k8s\0\x12", &[fields.len() as u8][..], &fields].concat(),
            )
        }
        2 => {
            let entries = some(rng, CBOR_ENTRIES, 2);
            ("application/cbor", [vec![0xa0 + entries.len() as u8], entries.concat()].concat())
        }
        _ => ("application/json", format!("{{{}}}", some(rng, JSON_FIELDS, 3).join(",")).into()),
    }
}

fn eviction(rng: &mut Rng) -> (&'static str, Vec<u8>) {
    // The apiserver would retry an eviction's UID conflict for ten seconds.
    let options = some(rng, JSON_FIELDS, 2)
        .join(",")
        .replace(r#""uid":"other""#, r#""uid":"other","resourceVersion":"1""#);
    let key = pick(rng, &["deleteOptions", "deleteOptions", "delete_options"]);
    let body = format!(r#"{{"metadata":{{"name":"p"}},"{key}":{{{options}}}}}"#);
    (pick(rng, &["application/json", "application/yaml"]), body.into())
}
