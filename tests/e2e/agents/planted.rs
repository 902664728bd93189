//! Seeded requests of every verb and encoding. Each is sent directly too, which shows that the check can fail.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const TYPES: [&str; 5] = [
    "application/json",
    "application/vnd.kubernetes.protobuf",
    "application/cbor",
    "application/yaml",
    "*/*",
];
const MERGE: &str = "application/merge-patch+json";

fn pick<T: Copy>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.usize(..all.len())]
}

/// Secrets with the password at any offset, and with the copies that tools keep. One is large enough for gzip.
fn plant(person: &Person, rng: &mut Rng) -> Vec<String> {
    let mut paths = vec!["secrets/db".to_owned()];
    for (index, size) in [0, 1, 2, 300, 140_000].into_iter().enumerate() {
        let value = "\n".repeat(size) + PASSWORD + &"\"".repeat(rng.usize(..3));
        let mut planted = secret(&format!("s-{index}"), &value);
        let copy = secret("s", PASSWORD).to_string();
        planted["metadata"]["annotations"] = match index {
            0 => json!({"kapp.k14s.io/original": copy}),
            1 => json!({"banzaicloud.com/last-applied": BASE64_STANDARD.encode(copy)}),
            2 => json!({"note": PASSWORD}),
            _ => json!({}),
        };
        cluster().direct.create(&person.namespace.path("secrets"), &planted);
        paths.push(format!("secrets/s-{index}"));
    }
    person.chart();
    for driver in ["secret", "configmap"] {
        person.tool(&format!("helm install {driver} ./shop")).env("HELM_DRIVER", driver).ok();
        paths.push(format!("{driver}s/sh.helm.release.v1.{driver}.v1"));
    }
    paths
}

/// The name of its kind, its method, its URL within the namespace, and the type and content of its body.
fn request(rng: &mut Rng, object: &str) -> (&'static str, &'static str, String, &'static str, Value) {
    let (collection, name) = object.split_once('/').unwrap();
    let more = pick(rng, &["", "&includeObject=Object", "&includeObject=Metadata", "&pretty=true"]);
    let kind = if collection == "secrets" { "Secret" } else { "ConfigMap" };
    let (dry, none) = (format!("{object}?dryRun=All{more}"), Value::Null);
    let strategic = "application/strategic-merge-patch+json";
    match rng.u8(..10) {
        0 => ("get", "GET", format!("{}?{more}", object.replace('/', pick(rng, &["/", "%2F"]))), "", none),
        1 => ("list", "GET", format!("{collection}{}?{more}", pick(rng, &["", "/"])), "", none),
        2 => ("page", "GET", format!("{collection}?limit={}{more}", rng.u8(1..9)), "", none),
        3 => (
            "patch",
            "PATCH",
            dry,
            pick(rng, &[MERGE, strategic]),
            json!({"metadata": {"labels": {"a": "b"}}}),
        ),
        4 => ("bad patch", "PATCH", dry, pick(rng, &[MERGE, strategic]), json!({"immutable": "no"})),
        5 => ("strict patch", "PATCH", dry + "&fieldValidation=Strict", MERGE, json!({"unknown": 1})),
        6 => {
            let applied = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
            ("apply", "PATCH", dry + "&fieldManager=a", "application/apply-patch+yaml", applied)
        }
        7 => {
            let from = if name.starts_with("sh.") { "/data/release" } else { "/data/password" };
            let step =
                json!({"op": pick(rng, &["copy", "move"]), "from": from, "path": "/metadata/generateName"});
            ("copy", "PATCH", dry, "application/json-patch+json", json!([step]))
        }
        // With a finalizer to wait for, the answer is the object.
        8 => ("delete", "DELETE", dry + "&propagationPolicy=Foreground", "", none),
        _ => ("delete all", "DELETE", format!("{collection}?dryRun=All{more}"), "", none),
    }
}

fn accept(rng: &mut Rng, is_list: bool) -> String {
    let metadata = if is_list { "PartialObjectMetadataList" } else { "PartialObjectMetadata" };
    match (pick(rng, &TYPES), pick(rng, &["", "Table", metadata]), rng.bool()) {
        (kind, "", _) | (kind, _, true) => kind.into(),
        (kind, form, _) => format!("{kind};as={form};g=meta.k8s.io;v=v1,application/json"),
    }
}

#[test]
fn no_planted_value_comes_back_through_any_verb_or_encoding() {
    let (person, mut rng) = (Person::new(), Rng::with_seed(30));
    let objects = plant(&person, &mut rng);
    let proxy =
        Proxy::start(&cluster().file("admin.kubeconfig"), "", "--hide-secrets --defaults personal", &[]);
    let (mut sent, mut leaky) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..250 {
        let object = &objects[rng.usize(..objects.len())];
        let (name, method, url, content_type, body) = request(&mut rng, object);
        let is_list = matches!(name, "list" | "page" | "delete all");
        let (accept, gzip) = (accept(&mut rng, is_list), pick(&mut rng, &["gzip", "identity"]));
        let [direct, masked] = [&cluster().direct, &proxy.client].map(|client| {
            let call = client.call(method, &person.namespace.path(&url));
            let call = call.header("accept", &accept).header("accept-encoding", gzip);
            if body.is_null() {
                call
            } else {
                call.header("content-type", content_type).body(body.to_string())
            }
            .send()
        });
        let leaks = |reply: &Reply| {
            reveals(&reply.body, PASSWORD) || reveals(reply.header("warning").as_bytes(), PASSWORD)
        };
        assert!(!leaks(&masked), "{method} {url} as {accept}: {}", masked.text());
        assert!(
            masked.code == direct.code || name == "copy" || direct.code == 406,
            "{method} {url} as {accept}: {masked:?}"
        );
        sent.insert(name);
        if !leaky.contains(name) && leaks(&direct) {
            leaky.insert(name);
        }
    }
    assert_eq!((sent.len(), leaky), (10, sent));
}

#[test]
fn a_watch_stays_live_and_is_masked_in_every_encoding_and_over_websocket() {
    let person = Person::new();
    let proxy = Proxy::start(&cluster().file("admin.kubeconfig"), "", "--hide-secrets", &[]);
    let (secrets, table) = (person.namespace.path("secrets"), "application/json;as=Table;g=meta.k8s.io;v=v1");
    let old_form = secrets.replace("/v1/", "/v1/watch/");
    for (index, accept) in [TYPES[0], TYPES[1], "application/cbor-seq", table].into_iter().enumerate() {
        let url =
            format!("{}?watch=1&includeObject=Object", if index % 2 == 0 { &secrets } else { &old_form });
        let mut stream = proxy
            .client
            .call("GET", &url)
            .header("accept", accept)
            .header("accept-encoding", "gzip")
            .stream();
        let headers = format!(
            "accept: {accept}\r\nconnection: Upgrade\r\nupgrade: websocket\r\norigin: https://localhost\r\n\
             sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        );
        let mut socket = proxy.client.socket(&format!("GET {url}"), &headers);
        let mut next_of_socket = || {
            let mut chunk = vec![0; 4096];
            let count = socket.read(&mut chunk).unwrap();
            chunk[..count].to_vec()
        };
        let mut next_of_stream = || stream.chunk().unwrap().unwrap().to_vec();
        let ways: [&mut dyn FnMut() -> Vec<u8>; 2] = [&mut next_of_stream, &mut next_of_socket];
        for (way, next) in ways.into_iter().enumerate() {
            let (name, mut read) = (format!("late-{index}-{way}"), Vec::new());
            cluster().direct.create(&secrets, &secret(&name, PASSWORD));
            let has_come = |read: &[u8]| {
                String::from_utf8_lossy(read)
                    .split_once(&name)
                    .is_some_and(|(_, rest)| rest.contains("\"Opaque\"}"))
            };
            while !has_come(&read) {
                let more = next();
                assert!(!more.is_empty(), "{}", String::from_utf8_lossy(&read));
                read.extend(more);
            }
            assert!(reveals(&read, MASK) && !reveals(&read, PASSWORD), "{}", String::from_utf8_lossy(&read));
        }
    }
}

#[test]
fn no_mask_reaches_the_cluster_in_any_encoding() {
    let (person, mut rng) = (Person::new(), Rng::with_seed(31));
    let objects = plant(&person, &mut rng);
    let proxy = Proxy::start(&cluster().file("admin.kubeconfig"), "", "--hide-secrets", &[]);
    let elsewhere = cluster().namespace();
    for _ in 0..150 {
        let object = &objects[rng.usize(..objects.len())];
        let (path, collection) = (person.namespace.path(object), object.split('/').next().unwrap());
        let mut read = proxy.client.get(&path).json();
        read["metadata"] = json!({"name": read["metadata"]["name"]});
        let mut cbor = Vec::new();
        ciborium::into_writer(&read, &mut cbor).unwrap();
        let (content_type, whole) = match rng.u8(..5) {
            0 => (TYPES[0], read.to_string().into()),
            1 => (TYPES[0], read.to_string().replace("aGlk", r"\u0061Gl\nk").into()),
            2 => (TYPES[3], format!("# YAML\n{read:#}").replace("aGlk", r"\x61Glk").into()),
            3 => (TYPES[2], cbor),
            _ => (TYPES[1], in_protobuf(&read)),
        };
        let (method, url, content_type, body) = match rng.u8(..5) {
            0 => ("PUT", path, content_type, whole),
            1 => ("POST", elsewhere.path(collection), content_type, whole),
            2 => ("PATCH", path, MERGE, json!({"data": read["data"]}).to_string().into()),
            3 => (
                "PATCH",
                path + "?fieldManager=a&force=true",
                "application/apply-patch+yaml",
                read.to_string().into(),
            ),
            _ => {
                let steps = json!([{"op": "replace", "path": "/data", "value": read["data"]}]);
                ("PATCH", path, "application/json-patch+json", steps.to_string().into())
            }
        };
        let reply = proxy.client.call(method, &url).header("content-type", content_type).body(body).send();
        let is_status_of_record = method == "PUT" && object.contains("sh.helm");
        assert_eq!(
            reply.code,
            if is_status_of_record { 200 } else { 403 },
            "{method} {url} as {content_type}"
        );
    }
    for namespace in [&person.namespace, &elsewhere] {
        for collection in ["secrets", "configmaps"] {
            assert!(!reveals(&cluster().direct.get(&namespace.path(collection)).body, MASK));
        }
    }
    assert!(
        objects.iter().all(|it| reveals(&cluster().direct.get(&person.namespace.path(it)).body, PASSWORD))
    );
}

/// Its name and data.
fn in_protobuf(object: &Value) -> Vec<u8> {
    let field = |number, content: &[u8]| {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(number, &content.to_vec(), &mut bytes);
        bytes
    };
    let text = |value: &Value| value.as_str().unwrap().as_bytes().to_vec();
    let mut raw = field(1, &field(1, &text(&object["metadata"]["name"])));
    for (key, value) in object["data"].as_object().unwrap() {
        let value = if object["kind"] == "Secret" {
            BASE64_STANDARD.decode(text(value)).unwrap()
        } else {
            text(value)
        };
        raw.extend(field(2, &[field(1, key.as_bytes()), field(2, &value)].concat()));
    }
    let kind = [field(1, b"v1"), field(2, &text(&object["kind"]))].concat();
    [b"k8s\0".to_vec(), field(1, &kind), field(2, &raw)].concat()
}
