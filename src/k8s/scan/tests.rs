use std::io::Write;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::*;
use crate::k8s::arbitrary::{self, cbor, envelope, field};

type Found = (String, String, String, bool);

const LIST: Shape = Shape { list: true, watch: false, table: false };
const WATCH: Shape = Shape { list: false, watch: true, table: false };

fn scan(shape: Shape, encoding: Encoding, gzipped: bool, chunks: &[&[u8]]) -> Result<Vec<Found>, Lost> {
    let mut scanner = Scanner::new(shape, encoding, gzipped)?;
    let mut found = Vec::new();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    for chunk in chunks {
        scanner
            .feed(chunk, &mut |s| found.push((text(s.namespace), text(s.name), text(s.uid), s.deleted)))?;
    }
    Ok(found)
}

fn split<'a>(bytes: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut at: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).chain([0, bytes.len()]).collect();
    at.sort_unstable();
    at.windows(2).map(|pair| &bytes[pair[0]..pair[1]]).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// An object with decoys before and after its own name and UID.
fn object() -> impl Strategy<Value = Value> {
    (r#"[a-z<"\\é]{1,9}"#, "[a-z]{0,3}", "[0-9a-f]{1,36}", arbitrary::json()).prop_map(
        |(name, namespace, uid, junk)| {
            let decoy = json!({"name": "decoy", "uid": "decoy", "junk": junk});
            json!({
                "items": [{"metadata": decoy}], "name": junk,
                "metadata": {
                    "ownerReferences": [decoy], "uid": uid, "junk": junk, "name": name,
                    "annotations": decoy, "namespace": namespace, "generation": -1,
                },
                "spec": {"metadata": decoy}, "uid": junk,
            })
        },
    )
}

fn protobuf(object: &Value) -> Vec<u8> {
    let own = |number, key: &str| field(number, object["metadata"][key].as_str().unwrap());
    let decoy = [field(1, "decoy"), field(5, "decoy")].concat();
    let metadata =
        [own(1, "name"), own(3, "namespace"), own(5, "uid"), vec![56, 0x81, 1], field(13, &decoy)].concat();
    [field(1, metadata), field(2, field(1, decoy)), field(3, object.to_string())].concat()
}

fn full_parse(object: &Value, deleted: bool) -> Found {
    let text = |key: &str| object["metadata"][key].as_str().unwrap().to_owned();
    (text("namespace"), text("name"), text("uid"), deleted)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..arbitrary::seeded() })]

    #[test]
    fn agrees_with_a_full_parse_however_the_answer_is_split(
        objects in prop::collection::vec(object(), 1..4), cuts in prop::collection::vec(any::<Index>(), 0..60),
    ) {
        let table = |objects: &[Value]| {
            json!({"metadata": {}, "rows": objects.iter().map(|o| json!({"cells": ["x"], "object": o})).collect::<Value>()})
        };
        let events = |wrap: &dyn Fn(&Value) -> Value| {
            objects.iter().flat_map(|o| [json!({"type": "ADDED", "object": wrap(o)}), json!({"object": wrap(o), "type": "DELETED"})]).collect()
        };
        let frame = |kind, object| {
            let event = [field(1, kind), field(2, field(1, envelope(&protobuf(object))))].concat();
            [(event.len() as u32).to_be_bytes().to_vec(), event].concat()
        };
        let all: Vec<_> = objects.iter().map(|o| full_parse(o, false)).collect();
        let watched: Vec<_> = objects.iter().flat_map(|o| [full_parse(o, false), full_parse(o, true)]).collect();
        let items: Vec<_> = objects.iter().flat_map(|o| field(2, protobuf(o))).collect();
        let frames = objects.iter().flat_map(|o| [frame("ADDED", o), frame("DELETED", o)].concat()).collect();
        for (shape, documents, proto, expected) in [
            (Shape::default(), vec![objects[0].clone()], Some(envelope(&protobuf(&objects[0]))), &all[..1]),
            (Shape { table: true, ..Shape::default() }, vec![table(&objects[..1])], None, &all[..1]),
            (LIST, vec![json!({"metadata": {"continue": "x"}, "items": objects})], Some(envelope(&items)), &all),
            (Shape { table: true, ..LIST }, vec![table(&objects)], None, &all),
            (WATCH, events(&Value::clone), Some(frames), &watched),
            (Shape { table: true, ..WATCH }, events(&|o| table(std::slice::from_ref(o))), None, &watched),
        ] {
            let answers = [
                (Encoding::Json, documents.iter().flat_map(|d| format!("{d}\n").into_bytes()).collect()),
                (Encoding::Json, documents.iter().flat_map(|d| format!("{d:#}").into_bytes()).collect()),
                (Encoding::Cbor, documents.iter().flat_map(cbor).collect()),
            ];
            for (encoding, bytes) in answers.into_iter().chain(proto.map(|bytes| (Encoding::Protobuf, bytes))) {
                let members: Vec<u8> = bytes.chunks(bytes.len() / 2 + 1).flat_map(gzip).collect();
                for (gzipped, chunks) in [(false, split(&bytes, &cuts)), (false, bytes.chunks(1).collect()), (true, split(&members, &cuts))] {
                    prop_assert_eq!(scan(shape, encoding, gzipped, &chunks), Ok(expected.to_vec()), "{:?} {:?}", shape, encoding);
                }
            }
        }
    }
}

#[test]
fn what_cannot_be_followed_is_reported() {
    let table = Shape { table: true, ..LIST };
    assert_eq!(scan(LIST, Encoding::Json, false, &[b"<html>"]), Err(Lost));
    assert_eq!(scan(LIST, Encoding::Json, true, &[b"{} is not gzip"]), Err(Lost));
    assert_eq!(scan(LIST, Encoding::Protobuf, false, &[b"k9s\0"]), Err(Lost));
    assert_eq!(scan(LIST, Encoding::Cbor, false, &[b"\x01"]), Err(Lost));
    assert_eq!(
        scan(table, Encoding::Json, false, &[br#"{"rows":[{"cells":["a"],"object":null}]}"#]),
        Err(Lost)
    );
}

#[test]
fn bookmarks_and_empty_lists_show_nothing() {
    let bookmark = br#"{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"1"}}}"#;
    assert_eq!(scan(WATCH, Encoding::Json, false, &[bookmark]), Ok(vec![]));
    assert_eq!(scan(LIST, Encoding::Json, false, &[br#"{"items":null}"#]), Ok(vec![]));
}
