//! Which parts of an object a write can change, as far as its decoded body tells.
//!
//! This only spares lookups. Where it matters, the apiserver's dry run shows what the write really does.

use bytes::Bytes;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::Value;

use super::body::{Document, Kind, Schema, Unreadable, field};
use super::encoding::{Encoding, Patch};
use super::json;
use super::labels::annotation_key;
use super::object::Metadata;
use super::request::Verb;

const OWNER: Schema = &[
    field(1, "kind", Kind::Text),
    field(3, "name", Kind::Text),
    field(4, "uid", Kind::Text),
    field(5, "apiVersion", Kind::Text),
];
const METADATA: Schema = &[
    field(6, "resourceVersion", Kind::Text),
    field(11, "labels", Kind::TextMap),
    field(12, "annotations", Kind::TextMap),
    field(13, "ownerReferences", Kind::Messages(OWNER)),
];
const OBJECT: Schema = &[field(1, "metadata", Kind::Message(METADATA))];
const REPLICAS: Schema = &[field(2, "spec", Kind::Message(&[field(1, "replicas", Kind::Int)]))];
const VERSION: Schema = &[field(1, "metadata", Kind::Message(&[field(6, "resourceVersion", Kind::Text)]))];

/// What a create, an update or a patch may change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub labels: bool,
    /// The keys of the labels and annotations that a patch changes, as [`Metadata`] has them. `None` if it may change any.
    pub label_keys: Option<Vec<String>>,
    pub owners: bool,
    pub spec: bool,
    pub annotations: bool,
    /// The labels, owners and version in a body that is a manifest. Other patches state none.
    pub stated: Option<Metadata>,
    pub states_no_replicas: bool,
}

impl Change {
    pub fn read(verb: Verb, subresource: &str, headers: &HeaderMap, body: &Bytes) -> Self {
        if subresource == "scale" {
            return Self { spec: true, ..Self::default() };
        }
        let read = match Patch::of(headers).filter(|_| verb == Verb::Patch) {
            Some(Patch::Json) => Self::of_json_patch(body),
            Some(Patch::Merge) => Self::of_merge_patch(body),
            Some(Patch::Apply) | None => Self::of_manifest(verb, Encoding::of(headers), body),
        };
        let change = read.unwrap_or_else(Self::anything);
        // Other subresources keep the spec, but many take the metadata that comes with them.
        Self { spec: change.spec && subresource.is_empty(), ..change }
    }

    fn anything() -> Self {
        Self { labels: true, owners: true, spec: true, annotations: true, ..Self::default() }
    }

    fn nothing() -> Self {
        Self { label_keys: Some(Vec::new()), ..Self::default() }
    }

    fn of_manifest(verb: Verb, encoding: Option<Encoding>, body: &Bytes) -> Option<Self> {
        let read = |schema| Document::read(encoding, body.clone(), schema).ok();
        let stated = Metadata::of(read(OBJECT)?.fields());
        // An apply also takes out what its manager stated before. An update with no owners leaves none.
        let owners = verb == Verb::Patch || !stated.owner_references.is_empty();
        let states_no_replicas =
            verb != Verb::Update && read(REPLICAS).is_some_and(|it| it.fields()["spec"]["replicas"] == 0);
        Some(Self { owners, stated: Some(stated), states_no_replicas, ..Self::anything() })
    }

    fn of_merge_patch(body: &[u8]) -> Option<Self> {
        let mut change = Self::nothing();
        change.add_merged(&[], &json::from_slice::<Value>(body).ok()?);
        Some(change)
    }

    fn add_merged(&mut self, path: &[&str], patch: &Value) {
        let is_a_map_of_ours = matches!(path, [] | ["metadata"] | ["metadata", "labels" | "annotations"]);
        match patch.as_object().filter(|_| is_a_map_of_ours) {
            Some(fields) => {
                fields.iter().for_each(|(key, inner)| self.add_merged(&[path, &[key]].concat(), inner))
            }
            None => self.add(path),
        }
    }

    fn of_json_patch(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Operation {
            op: String,
            path: String,
            from: Option<String>,
        }
        let mut change = Self::nothing();
        for Operation { op, path, from } in json::from_slice::<Vec<Operation>>(body).ok()? {
            // A `move` changes its source too, and a `test` changes nothing.
            for pointer in from.iter().filter(|_| op == "move").chain((op != "test").then_some(&path)) {
                // The apiserver disregards whatever stands before the first slash.
                let keys =
                    pointer.split('/').skip(1).take(3).map(|key| key.replace("~1", "/").replace("~0", "~"));
                change.add(&keys.collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>());
            }
        }
        Some(change)
    }

    /// Notes a changed path. A strategic patch's `$` keys, such as `$patch`, act on the whole map that they are in.
    fn add(&mut self, path: &[&str]) {
        let path = &path[..path.iter().position(|key| key.starts_with('$')).unwrap_or(path.len())];
        let reaches = |field: &[&str]| path.iter().zip(field).all(|(own, wanted)| own == wanted);
        self.owners |= reaches(&["metadata", "ownerReferences"]);
        self.spec |= reaches(&["spec"]);
        let (labels, annotations) = (reaches(&["metadata", "labels"]), reaches(&["metadata", "annotations"]));
        self.labels |= labels;
        self.annotations |= annotations;
        if labels || annotations {
            self.label_keys = self.label_keys.take().zip(path.get(2)).map(|(mut keys, key)| {
                keys.push(if labels { (*key).into() } else { annotation_key(key) });
                keys
            });
        }
    }

    /// Whether it may change one of the labels or annotations that count.
    pub fn may_change_label(&self, counts: impl Fn(&str) -> bool) -> bool {
        (self.labels || self.annotations)
            && self.label_keys.as_ref().is_none_or(|keys| keys.iter().any(|key| counts(key)))
    }

    /// Whether the write may give the `live` object other owners.
    pub fn may_change_owners_of(&self, live: &Metadata) -> bool {
        let keys = |of: &Metadata| -> Vec<_> {
            let owners = of.owner_references.iter();
            owners.map(|it| [&it.api_version, &it.kind, &it.name, &it.uid].map(String::clone)).collect()
        };
        self.owners && self.stated.as_ref().is_none_or(|stated| keys(stated) != keys(live))
    }

    /// Whether the write may change one of the `live` object's labels that count.
    pub fn may_change_label_of(&self, live: &Metadata, counts: impl Fn(&str) -> bool) -> bool {
        self.may_change_label(&counts)
            && self.stated.as_ref().is_none_or(|stated| !stated.has_labels_of(live, &counts))
    }
}

/// The body of an update or a patch, made to fail unless the object has this resourceVersion. If the caller has set a
/// version itself, that wins.
pub fn for_version(headers: &HeaderMap, body: &Bytes, version: &str) -> Result<Bytes, Unreadable> {
    let encoding = match Patch::of(headers) {
        Some(Patch::Json) => {
            let first =
                serde_json::json!({"op": "add", "path": "/metadata/resourceVersion", "value": version});
            let rest = body.trim_ascii_start().strip_prefix(b"[");
            let rest = rest.filter(|rest| rest.trim_ascii_start().starts_with(b"{"));
            let rest = rest.ok_or(Unreadable::new("the patch has no operation"))?;
            return Ok([format!("[{first},").as_bytes(), rest].concat().into());
        }
        Some(Patch::Merge) => Some(Encoding::Json),
        Some(Patch::Apply) | None => Encoding::of(headers),
    };
    let mut document = Document::read(encoding, body.clone(), VERSION)?;
    let metadata = &document.fields()["metadata"];
    if metadata["resourceVersion"].as_str().is_none_or(str::is_empty) {
        document.set(&["metadata", "resourceVersion"], version.into())?;
    }
    Ok(document.bytes().clone())
}

#[cfg(test)]
mod tests {
    use http::header::CONTENT_TYPE;

    use super::*;

    fn headers(media_type: &str) -> HeaderMap {
        [(CONTENT_TYPE, format!("application/{media_type}").parse().unwrap())].into_iter().collect()
    }

    #[test]
    fn what_a_write_can_change_comes_from_its_decoded_body() {
        let (merge, strategic, json) = ("merge-patch+json", "strategic-merge-patch+json", "json-patch+json");
        for (verb, media_type, subresource, body, expected) in [
            (Verb::Patch, merge, "", r#"{"data": {"a": "ownerReferences"}}"#, ""),
            (Verb::Patch, merge, "", r#"{"metadata": {"labels": {"keep": null}}}"#, "labels"),
            (Verb::Patch, merge, "status", r#"{"metadata": {"\u006fwnerReferences": []}}"#, "owners"),
            (Verb::Patch, merge, "status", r#"{"spec": {}, "status": {}}"#, ""),
            (Verb::Patch, merge, "scale", "{}", "spec"),
            (Verb::Patch, merge, "", r#"{"metadata": null}"#, "labels owners"),
            (Verb::Patch, merge, "", "cut sh", "labels owners spec"),
            (Verb::Patch, strategic, "", r#"{"$patch": "replace"}"#, "labels owners spec"),
            (Verb::Patch, strategic, "", r#"{"metadata": {"$retainKeys": []}}"#, "labels owners"),
            (Verb::Patch, json, "", r#"[{"op": "test", "path": "/metadata"}]"#, ""),
            (Verb::Patch, json, "", r#"[{"op": "remove", "path": "x/metadata/labels/keep"}]"#, "labels"),
            (
                Verb::Patch,
                json,
                "",
                r#"[{"op": "move", "from": "/metadata/labels", "path": "/data"}]"#,
                "labels",
            ),
            (Verb::Patch, json, "", r#"[{"op": "replace", "path": "", "value": {}}]"#, "labels owners spec"),
            (Verb::Patch, "apply-patch+yaml", "", "kind: Pod", "labels owners spec"),
            (Verb::Update, "json", "status", "{}", "labels"),
            (Verb::Create, "yaml", "", "metadata: {ownerReferences: [{uid: u}]}", "labels owners spec"),
        ] {
            let Change { labels, owners, spec, .. } =
                Change::read(verb, subresource, &headers(media_type), &body.into());
            let parts = [(labels, "labels"), (owners, "owners"), (spec, "spec")];
            let parts: Vec<_> = parts.into_iter().filter(|(is, _)| *is).map(|(_, name)| name).collect();
            assert_eq!(parts.join(" "), expected, "{media_type} {subresource} {body}");
        }
    }

    #[test]
    fn a_patch_that_names_its_labels_changes_no_other() {
        for (media_type, body, may_change_it) in [
            ("merge-patch+json", r#"{"metadata": {"labels": {"team": "a"}}}"#, false),
            ("merge-patch+json", r#"{"metadata": {"labels": {"a/keep": null}}}"#, true),
            ("merge-patch+json", r#"{"metadata": {"labels": null}}"#, true),
            ("strategic-merge-patch+json", r#"{"metadata": {"labels": {"$patch": "replace"}}}"#, true),
            ("json-patch+json", r#"[{"op": "remove", "path": "/metadata/labels/team"}]"#, false),
            ("json-patch+json", r#"[{"op": "remove", "path": "/metadata/labels/a~1keep"}]"#, true),
            ("json-patch+json", r#"[{"op": "add", "path": "/metadata/labels", "value": {}}]"#, true),
        ] {
            let change = Change::read(Verb::Patch, "", &headers(media_type), &body.into());
            assert_eq!(change.may_change_label(|key| key == "a/keep"), may_change_it, "{body}");
        }
    }

    #[test]
    fn labels_and_owners_are_read_from_protobuf_which_has_no_field_names() {
        let metadata = b"\x5a\x06\x0a\x01k\x12\x01v\x5a\x03\x0a\x01e\x6a\x03\x22\x01u\x6a\x03\x22\x01w";
        let size = metadata.len() as u8;
        let body = [b"k8s\0\x12".as_slice(), &[size + 2, 0x0a, size], metadata].concat();
        let change = Change::read(Verb::Update, "", &headers("vnd.kubernetes.protobuf"), &body.into());
        let Metadata { labels, owner_references, .. } = change.stated.unwrap();
        assert_eq!(serde_json::json!(labels), serde_json::json!({"k": "v", "e": ""}));
        assert_eq!(owner_references.iter().map(|it| &it.uid).collect::<Vec<_>>(), ["u", "w"]);
    }

    #[test]
    fn a_write_is_tied_to_a_version_unless_it_has_one() {
        for (media_type, body, expected) in [
            ("merge-patch+json", r#"{"a":1}"#, r#"{"a":1,"metadata":{"resourceVersion":"7"}}"#),
            ("json", r#"{"metadata":{"resourceVersion":"3"}}"#, r#"{"metadata":{"resourceVersion":"3"}}"#),
            (
                "json-patch+json",
                r#" [{"op":"x"}]"#,
                r#"[{"op":"add","path":"/metadata/resourceVersion","value":"7"},{"op":"x"}]"#,
            ),
        ] {
            assert_eq!(for_version(&headers(media_type), &body.into(), "7").unwrap(), expected);
        }
    }
}
