//! Generators that the property tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    }
}

/// Any JSON, rich in the keys and characters that could mislead a reader.
pub fn json() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof![
            "name|uid|namespace|metadata|items|rows|object|type|dryRun|gracePeriodSeconds|no|0755|1e3|<<|30s",
            r#"[\\"{}\[\],:a \n#]{0,80}"#,
            r"[a-z \n]{0,12}",
            "(?s).{0,6}",
        ]
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        Just(Value::from(1.5)),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

pub fn cbor(value: &Value) -> Vec<u8> {
    let mut bytes = vec![0xd9, 0xd9, 0xf7];
    ciborium::into_writer(value, &mut bytes).unwrap();
    bytes
}

/// A length-delimited protobuf field.
pub fn field(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut bytes);
    bytes
}

pub fn envelope(raw: &[u8]) -> Vec<u8> {
    [b"k8s\0".to_vec(), field(1, field(1, "v1")), field(2, raw), field(3, ""), field(4, "")].concat()
}

/// A delete's body in each encoding, with a field that no schema has, and its Content-Type.
pub fn delete_bodies(options: &Value, unknown: &Value) -> [(&'static str, Vec<u8>); 4] {
    let mut whole = options.clone();
    whole["unknown"] = unknown.clone();
    let mut raw = field(99, unknown.to_string());
    raw.extend(options["gracePeriodSeconds"].as_u64().iter().flat_map(|&seconds| [8, seconds as u8]));
    raw.extend(options["dryRun"].get(0).iter().flat_map(|_| field(5, "All")));
    [
        ("application/json", whole.to_string().into()),
        ("application/yaml", super::yaml::to_string(&whole).into()),
        ("application/cbor", cbor(&whole)),
        ("application/vnd.kubernetes.protobuf", envelope(&raw)),
    ]
}

/// Whether one of [`delete_bodies`] still has its unknown field.
pub fn keeps_unknown(content_type: &str, body: &[u8], unknown: &Value) -> bool {
    let whole: Value = match content_type {
        "application/json" => serde_json::from_slice(body).unwrap(),
        "application/yaml" => super::yaml::parse(str::from_utf8(body).unwrap()).unwrap()[0].to_json(),
        "application/cbor" => ciborium::from_reader(&body[3..]).unwrap(),
        _ => return memchr::memmem::find(body, &field(99, unknown.to_string())).is_some(),
    };
    whole["unknown"] == *unknown
}
