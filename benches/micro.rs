//! Classification, rewriting and scanning, each beside a full parse by serde_json as its peer.
#![expect(clippy::unwrap_used, reason = "the inputs are fixed")]

// These modules are pure and import nothing else from the crate, so they need no public door.
#[path = "../src/k8s/mod.rs"]
#[allow(unused, reason = "only some of it is measured")]
mod k8s;
#[path = "../src/text/mod.rs"]
#[allow(unused, reason = "k8s needs only some of it")]
mod text;

use std::hint::black_box;
use std::io::Write;

use bytes::Bytes;
use divan::Bencher;
use divan::counter::BytesCount;
use serde_json::{Value, json};

use crate::k8s::arbitrary::{cbor, envelope, field};
use crate::k8s::delete::Delete;
use crate::k8s::encoding::Encoding::{self, Cbor, Json, Protobuf, Yaml};
use crate::k8s::request::{Removal, RequestInfo};
use crate::k8s::scan::{Scanner, Shape};

const PODS: usize = 300;
const FORCE: &str = r#"{"gracePeriodSeconds":0,"propagationPolicy":"Background"}"#;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}

#[divan::bench(args = ["/version", "/apis/apps/v1/namespaces/shop/deployments/web", "/api/v1/pods?watch=true"])]
fn classify(bencher: Bencher<'_, '_>, url: &str) {
    let uri = url.parse().unwrap();
    bencher.bench(|| RequestInfo::new(&http::Method::GET, black_box(&uri)));
}

#[divan::bench(args = [Json, Yaml, Cbor, Protobuf])]
fn rewrite(bencher: Bencher<'_, '_>, encoding: Encoding) {
    let body = Bytes::from(match encoding {
        Json | Yaml => FORCE.into(),
        Cbor => cbor(&serde_json::from_str(FORCE).unwrap()),
        Protobuf => envelope(&[vec![8, 0], field(4, "Background")].concat()),
    });
    bencher.bench(|| {
        let mut delete = Delete::read(Removal::Object, "", Some(encoding), body.clone()).unwrap();
        delete
            .set_grace_period(1)
            .and_then(|()| delete.set_uid("e3e777d1-0a8d-4768-9aee-38b7f0012cd0"))
            .unwrap();
        delete
    });
}

#[divan::bench]
fn rewrite_peer_serde_json() -> String {
    let mut options: Value = serde_json::from_str(black_box(FORCE)).unwrap();
    (options["gracePeriodSeconds"], options["preconditions"]) =
        (1.into(), json!({"uid": "e3e777d1-0a8d-4768-9aee-38b7f0012cd0"}));
    options.to_string()
}

fn list(encoding: Encoding) -> Vec<u8> {
    let env: Value =
        (0..20).map(|n| json!({"name": format!("SETTING_{n}"), "value": format!("value-{n}")})).collect();
    let owned: Value =
        (0..20).map(|n| (format!(r#"k:{{"name":"SETTING_{n}"}}"#), json!({".": {}, "f:name": {}}))).collect();
    let pod = json!({"metadata": {"name": "web", "uid": "u", "managedFields": [owned]}, "spec": {"containers": [{"env": env}]}});
    match encoding {
        Cbor => cbor(&json!({"items": vec![pod; PODS]})),
        Protobuf => envelope(
            &field(
                2,
                [field(1, [field(1, "web"), field(5, "u")].concat()), field(2, pod.to_string())].concat(),
            )
            .repeat(PODS),
        ),
        Json | Yaml => json!({"items": vec![pod; PODS]}).to_string().into(),
    }
}

#[divan::bench(args = [(Json, false), (Json, true), (Cbor, false), (Protobuf, false)])]
fn scan(bencher: Bencher<'_, '_>, (encoding, gzipped): (Encoding, bool)) {
    let plain = list(encoding);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let wire =
        if gzipped { gzip.write_all(&plain).and_then(|()| gzip.finish()).unwrap() } else { plain.clone() };
    bencher.counter(BytesCount::of_slice(&plain)).bench(|| {
        let (mut scanner, mut found) =
            (Scanner::new(Shape { list: true, ..Shape::default() }, encoding, gzipped).unwrap(), 0);
        wire.chunks(16 << 10).for_each(|chunk| scanner.feed(chunk, &mut |_| found += 1).unwrap());
        assert_eq!(found, PODS);
    });
}

#[divan::bench]
fn scan_peer_serde_json(bencher: Bencher<'_, '_>) {
    let plain = list(Json);
    bencher
        .counter(BytesCount::of_slice(&plain))
        .bench(|| serde_json::from_slice::<k8s::object::List<k8s::object::Object>>(&plain).unwrap());
}
