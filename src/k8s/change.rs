//! Which parts of an object a write can change, as far as its decoded body tells.
//!
//! This only spares lookups. Where it matters, the apiserver's dry run shows what the write really does.

use bytes::Bytes;
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::body::{Document, Kind, Schema, Unreadable, field};
use super::encoding::{Encoding, Patch};
use super::json;
use super::object::Metadata;
use super::request::Verb;

const OWNER: Schema = &[
    field(1, "kind", Kind::Text),
    field(3, "name", Kind::Text),
    field(4, "uid", Kind::Text),
    field(5, "apiVersion", Kind::Text),
];
const METADATA: Schema =
    &[field(11, "labels", Kind::TextMap), field(13, "ownerReferences", Kind::Messages(OWNER))];
const OBJECT: Schema = &[field(1, "metadata", Kind::Message(METADATA))];
const REPLICAS: Schema = &[field(2, "spec", Kind::Message(&[field(1, "replicas", Kind::Int)]))];
const VERSION: Schema = &[field(1, "metadata", Kind::Message(&[field(6, "resourceVersion", Kind::Text)]))];

/// What a create, an update or a patch may change.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub labels: bool,
    pub owners: bool,
    /// The spec, or the annotations, which some controllers read as one.
    pub spec: bool,
    /// The labels and owners in a body that is a manifest. Other patches state none.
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
        let change = read.unwrap_or(Self { labels: true, owners: true, spec: true, ..Self::default() });
        // Other subresources keep the spec, but many take the metadata that comes with them.
        Self { spec: change.spec && subresource.is_empty(), ..change }
    }

    fn of_manifest(verb: Verb, encoding: Option<Encoding>, body: &Bytes) -> Option<Self> {
        let read = |schema| Document::read(encoding, body.clone(), schema).ok();
        let stated = Metadata::of(read(OBJECT)?.fields());
        // An apply also takes out what its manager stated before. An update with no owners leaves none.
        let owners = verb == Verb::Patch || !stated.owner_references.is_empty();
        let states_no_replicas =
            verb != Verb::Update && read(REPLICAS).is_some_and(|it| it.fields()["spec"]["replicas"] == 0);
        Some(Self { labels: true, owners, spec: true, stated: Some(stated), states_no_replicas })
    }

    fn of_merge_patch(body: &[u8]) -> Option<Self> {
        let mut change = Self::default();
        for (key, value) in json::from_slice::<Map<String, Value>>(body).ok()? {
            match value.as_object().filter(|_| key == "metadata") {
                Some(metadata) => metadata.keys().for_each(|inner| change.add(Some(&key), Some(inner))),
                None => change.add(Some(&key), None),
            }
        }
        Some(change)
    }

    fn of_json_patch(body: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Operation {
            op: String,
            path: String,
            from: Option<String>,
        }
        let mut change = Self::default();
        for Operation { op, path, from } in json::from_slice::<Vec<Operation>>(body).ok()? {
            for pointer in from.iter().filter(|_| op == "move").chain((op != "test").then_some(&path)) {
                // The apiserver disregards whatever stands before the first slash.
                let mut keys = pointer.split('/').skip(1);
                change.add(keys.next(), keys.next());
            }
        }
        Some(change)
    }

    /// Takes the first two keys of a changed path. A strategic patch's `$` keys act on all that is beside them.
    fn add(&mut self, first: Option<&str>, second: Option<&str>) {
        let covers = |key: Option<&str>, name| key.is_none_or(|key| key == name || key.starts_with('$'));
        let in_metadata = |name| covers(first, "metadata") && covers(second, name);
        self.labels |= in_metadata("labels");
        self.owners |= in_metadata("ownerReferences");
        self.spec |= covers(first, "spec") || in_metadata("annotations");
    }

    /// Whether an object that is so now may have other owners afterwards.
    pub fn may_change_owners_of(&self, live: &Metadata) -> bool {
        let keys = |of: &Metadata| -> Vec<_> {
            let owners = of.owner_references.iter();
            owners.map(|it| [&it.api_version, &it.kind, &it.name, &it.uid].map(String::clone)).collect()
        };
        self.owners && self.stated.as_ref().is_none_or(|stated| keys(stated) != keys(live))
    }

    pub fn may_change_labels_of(&self, live: &Metadata) -> bool {
        self.labels && self.stated.as_ref().is_none_or(|stated| stated.labels != live.labels)
    }
}

/// The body of an update or a patch that applies to one version alone. A version of the caller's own wins.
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
            (Verb::Patch, merge, "", r#"{"metadata": null}"#, "labels owners spec"),
            (Verb::Patch, merge, "", "cut sh", "labels owners spec"),
            (Verb::Patch, strategic, "", r#"{"$patch": "replace"}"#, "labels owners spec"),
            (Verb::Patch, strategic, "", r#"{"metadata": {"$retainKeys": []}}"#, "labels owners spec"),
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
