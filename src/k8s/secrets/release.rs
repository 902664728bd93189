//! helm's record of a release, with what `helm list` and `helm status` need and no value of a Secret.
//!
//! A Secret's values are in the manifest, and also wherever they came from or went: the release's values, the chart's
//! own values and files, and the notes.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::holder::Holder;
use super::manifest;
use super::mask::{self, ENCODED_MASK, MASK};
use crate::k8s::{helm, json};

/// How a record's gzip begins, in base64 once and twice.
const STARTS: [&str; 2] = ["H4sI", "SDRzSU"];
/// A body has one record, and perhaps kubectl's copy of it.
const MAX_RECORDS: usize = 4;

fn decode(record: &[u8]) -> Option<Value> {
    json::from_slice(&helm::release_json(record)?).ok().filter(Value::is_object)
}

/// As JSON has it in `data.release`.
fn encode(holder: Holder, release: &Value) -> Option<String> {
    let mut zipper = GzEncoder::new(Vec::new(), Compression::default());
    zipper.write_all(release.to_string().as_bytes()).ok()?;
    let once = BASE64_STANDARD.encode(zipper.finish().ok()?);
    Some(if holder == Holder::Secret { BASE64_STANDARD.encode(once) } else { once })
}

/// `None` if it is not a release, which is then masked like any other value.
pub(super) fn masked(holder: Holder, record: &str) -> Option<String> {
    let mut release = decode(record.as_bytes())?;
    // What a later helm adds is left out, since it may be one more copy.
    release.as_object_mut()?.retain(|key, field| {
        match key.as_str() {
            "name" | "namespace" | "version" | "apply_method" => {}
            "info" => mask_info(field),
            "chart" => mask_chart(field),
            "config" => mask::all_of(field, MASK),
            "manifest" => mask_documents(field),
            "hooks" => each(field, "manifest", mask_documents),
            _ => return false,
        }
        true
    });
    encode(holder, &release)
}

fn each(list: &mut Value, key: &str, mask: impl Fn(&mut Value)) {
    list.as_array_mut().into_iter().flatten().filter_map(|item| item.get_mut(key)).for_each(mask);
}

fn mask_documents(field: &mut Value) {
    *field = manifest::documents(field.as_str().unwrap_or("")).into();
}

fn mask_info(info: &mut Value) {
    let Some(info) = info.as_object_mut() else { return };
    info.retain(|key, field| {
        match key.as_str() {
            "first_deployed" | "last_deployed" | "deleted" | "status" => {}
            // That of a failure quotes the apiserver.
            "description" if !field.to_string().to_lowercase().contains("secret") => {}
            "description" | "notes" => mask::all_of(field, MASK),
            _ => return false,
        }
        true
    });
}

fn mask_chart(chart: &mut Value) {
    let Some(chart) = chart.as_object_mut() else { return };
    chart.retain(|key, field| {
        match key.as_str() {
            "metadata" | "lock" => {}
            "values" => mask::all_of(field, MASK),
            "templates" | "files" => each(field, "data", |data| mask::all_of(data, ENCODED_MASK)),
            _ => return false,
        }
        true
    });
}

/// The releases in a request's body, whatever its encoding: each has their base64 as it is.
fn within(body: &[u8]) -> impl Iterator<Item = Value> {
    let runs = body.split(|byte| !is_base64(byte));
    // In protobuf and CBOR, the end of the length before it may look like base64 too.
    let records = runs.filter_map(|run| {
        let mut ends = (0..5).filter_map(|skipped| run.get(skipped..));
        ends.find(|rest| STARTS.iter().any(|start| rest.starts_with(start.as_bytes())))
    });
    records.take(MAX_RECORDS).filter_map(|record| {
        let is_twice = record.starts_with(STARTS[1].as_bytes());
        let once =
            if is_twice { BASE64_STANDARD.decode(leading_base64(record)).ok()? } else { record.into() };
        decode(&leading_base64(&once))
    })
}

/// What follows a record may look like base64 too. It only adds bytes after the gzip's end, as filling up does.
fn leading_base64(bytes: &[u8]) -> Vec<u8> {
    let mut text: Vec<_> = bytes.iter().copied().take_while(is_base64).collect();
    text.resize(text.len().next_multiple_of(4), b'A');
    text
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/".contains(byte)
}

/// The release in a body, if it has a mask inside its gzip.
pub fn masked_within(body: &[u8]) -> Option<Value> {
    within(body).find(mask::is_in_value)
}

/// The stored record, with the status of one that helm has read masked. helm changes nothing else in an old revision.
pub fn with_status_of(holder: Holder, stored: &str, written: &Value) -> Option<String> {
    let mut release = decode(stored.as_bytes())?;
    let info = release.get_mut("info")?.as_object_mut()?;
    let unmasked = written["info"].as_object()?.iter().filter(|(_, field)| !mask::is_in_value(field));
    info.extend(unmasked.map(|(key, field)| (key.clone(), field.clone())));
    encode(holder, &release)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_release_loses_every_copy_and_gets_them_back_with_its_new_status() {
        let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {a: hunter2}\n";
        let mut release = json!({
            "name": "db", "manifest": secret, "hooks": [{"name": "h", "manifest": secret}], "later": "hunter2",
            "config": {"a": ["hunter2"]},
            "info": {"status": "deployed", "notes": "hunter2", "description": "Secret db: hunter2", "resources": "hunter2"},
            "chart": {"metadata": {"name": "c"}, "values": {"a": "hunter2"}, "files": [{"data": "hunter2"}], "schema": "hunter2"},
        });
        let stored = [Holder::Secret, Holder::ConfigMap].map(|it| (it, encode(it, &release).unwrap()));
        release["info"]["status"] = "superseded".into();
        for (holder, stored) in stored {
            let body = format!("\x12\u{80}A{}dtypea\0", masked(holder, &stored).unwrap());
            let mut shown = masked_within(body.as_bytes()).unwrap();
            assert!(!shown.to_string().contains("hunter2") && shown["chart"]["metadata"]["name"] == "c");
            assert_eq!(masked_within(stored.as_bytes()), None);
            shown["info"]["status"] = "superseded".into();
            assert_eq!(decode(with_status_of(holder, &stored, &shown).unwrap().as_bytes()).unwrap(), release);
        }
    }
}
