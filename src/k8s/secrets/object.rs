//! Masks one JSON document: an object, or a list, a table, a row or an event around some. Its other bytes stay.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::holder::Holder;
use super::mask::{ENCODED_MASK, MASK, Undecodable};
use super::{manifest, release};
use crate::k8s::splice::range_in;
use crate::k8s::{helm, json};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The fields that can hold a value. One that is there twice is an error, so none is passed over.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    #[serde(borrow)]
    metadata: Option<Metadata<'a>>,
    data: Option<&'a RawValue>,
    string_data: Option<&'a RawValue>,
    object: Option<&'a RawValue>,
    items: Option<Vec<&'a RawValue>>,
    rows: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
struct Metadata<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    annotations: Option<&'a RawValue>,
}

/// Text that is copied only if it has escapes.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

type Texts<'a> = BTreeMap<Text<'a>, Text<'a>>;

/// Appends the masked document to `out`.
pub fn mask(holder: Holder, document: &[u8], out: &mut Vec<u8>) -> Result<(), Undecodable> {
    let mut edits = Edits { holder, document, list: Vec::new() };
    // Go writes these characters with no escapes.
    if holder == Holder::Secret || memmem::find(document, helm::RECORD_PREFIX.as_bytes()).is_some() {
        edits.find_in(document).ok_or(Undecodable::NOT_OBJECTS)?;
    }
    edits.list.sort_by_key(|(range, _)| range.start);
    let mut copied = 0;
    for (range, new) in edits.list {
        out.extend_from_slice(&document[copied..range.start]);
        out.extend_from_slice(&new);
        copied = range.end;
    }
    out.extend_from_slice(&document[copied..]);
    Ok(())
}

/// The parts of a document to replace, and with what.
struct Edits<'a> {
    holder: Holder,
    document: &'a [u8],
    list: Vec<(Range<usize>, Vec<u8>)>,
}

impl Edits<'_> {
    fn find_in(&mut self, part: &[u8]) -> Option<()> {
        // serde would take an array for a struct too.
        let Fields { metadata, data, string_data, object, items, rows } =
            json::from_slice(part).ok().filter(|_| part.starts_with(b"{"))?;
        for inner in object.into_iter().chain(items.into_iter().chain(rows).flatten()) {
            self.find_in(inner.get().as_bytes())?;
        }
        let Metadata { name, annotations } = metadata.unwrap_or_default();
        let (holder, is_record) = (self.holder, name.starts_with(helm::RECORD_PREFIX));
        if holder == Holder::ConfigMap && !is_record {
            return Some(());
        }
        self.replace(annotations, annotation)?;
        self.replace(string_data, |_, _| Some(MASK.into()))?;
        self.replace(data, |key, value| {
            let release = (is_record && key == "release").then(|| release::masked(holder, value)).flatten();
            Some(release.map_or(ENCODED_MASK.into(), Cow::Owned))
        })
    }

    /// `new` gives `None` for a value that stays.
    fn replace(
        &mut self,
        map: Option<&RawValue>,
        new: impl Fn(&str, &str) -> Option<Cow<'static, str>>,
    ) -> Option<()> {
        let Some(map) = map else { return Some(()) };
        let mut entries = texts(map)?;
        for (key, value) in &mut entries {
            if let Some(new) = new(&key.0, &value.0) {
                value.0 = new;
            }
        }
        self.list.push((range_in(self.document, map.get().as_bytes()), serde_json::to_vec(&entries).ok()?));
        Some(())
    }
}

fn texts(map: &RawValue) -> Option<Texts<'_>> {
    serde_json::from_str(map.get()).ok()
}

/// Tools keep copies in annotations, in forms of their own. To compare one with the values would let a caller who
/// can set it in a dry run spell them out.
fn annotation(key: &str, content: &str) -> Option<Cow<'static, str>> {
    if key == LAST_APPLIED {
        return Some(manifest::last_applied(content).into());
    }
    (!manifest::is_harmless_annotation(key)).then(|| MASK.into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn masked(holder: Holder, document: &str) -> Result<Value, Undecodable> {
        let mut out = Vec::new();
        mask(holder, document.as_bytes(), &mut out).map(|()| serde_json::from_slice(&out).unwrap())
    }

    #[test]
    fn an_annotation_is_shown_only_if_it_is_known_to_be_no_copy() {
        for (key, shown) in [
            ("meta.helm.sh/release-name", "db"),
            ("note", MASK),
            ("kapp.k14s.io/original", MASK),
            (LAST_APPLIED, MASK),
        ] {
            let object = json!({"metadata": {"annotations": {key: "db"}}});
            assert_eq!(
                masked(Holder::Secret, &object.to_string()).unwrap()["metadata"]["annotations"][key],
                shown
            );
        }
    }

    #[test]
    fn what_is_not_shaped_like_an_object_is_an_error() {
        for document in [
            r#"{"data":{"a":"b"},"data":{"a":"b"}}"#,
            r#"{"data":["b"]}"#,
            r#"{"items":[[null,null,null,null,null,null]]}"#,
            r#"{"object":"b"}"#,
            r#"{"data":{"a":"b"}"#,
        ] {
            assert_eq!(masked(Holder::Secret, document), Err(Undecodable::NOT_OBJECTS), "{document}");
        }
    }

    #[test]
    fn of_config_maps_only_helms_records_are_masked() {
        let map = |name| json!({"metadata": {"name": name}, "data": {"release": "b"}});
        let list = json!({"items": [map("plain"), map("sh.helm.release.v1.db.v1")]});
        let shown = masked(Holder::ConfigMap, &list.to_string()).unwrap();
        assert_eq!(
            (&shown["items"][0], &shown["items"][1]["data"]["release"]),
            (&map("plain"), &json!(ENCODED_MASK))
        );
    }
}
