//! The parts that all objects and lists have, as JSON.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::body::{Document, Kind, Schema, field};
use super::encoding::Encoding;
use super::fields::{items, text};
use super::labels::{Labels, add_annotation};

/// An Accept header that asks for metadata only, from servers that can.
pub const ACCEPT_METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const ACCEPT_METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
pub const ACCEPT_JSON: &str = "application/json";

/// Any object, of which only the metadata is read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
}

/// The `metadata` of an object or of a list.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WrittenMetadata")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    /// With the annotations, as [`add_annotation`] puts them.
    pub labels: Labels,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
    /// Lists only: the token for the next page.
    pub r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenMetadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    labels: Option<Labels>,
    annotations: Option<BTreeMap<String, Option<String>>>,
    #[serde(deserialize_with = "super::time::optional")]
    creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "super::time::optional")]
    deletion_timestamp: Option<Timestamp>,
    finalizers: Vec<String>,
    owner_references: Vec<Owner>,
    r#continue: String,
}

impl From<WrittenMetadata> for Metadata {
    fn from(written: WrittenMetadata) -> Self {
        let mut labels = written.labels.unwrap_or_default();
        for (key, value) in written.annotations.unwrap_or_default() {
            add_annotation(&mut labels, &key, value.unwrap_or_default());
        }
        Self {
            name: written.name,
            namespace: written.namespace,
            uid: written.uid,
            resource_version: written.resource_version,
            labels,
            creation_timestamp: written.creation_timestamp,
            deletion_timestamp: written.deletion_timestamp,
            finalizers: written.finalizers,
            owner_references: written.owner_references,
            r#continue: written.r#continue,
        }
    }
}

impl Metadata {
    /// Whether the two agree on the labels that count.
    pub fn has_labels_of(&self, other: &Self, counts: impl Fn(&str) -> bool) -> bool {
        let mut keys = self.labels.keys().chain(other.labels.keys());
        keys.all(|key| !counts(key) || self.labels.get(key) == other.labels.get(key))
    }

    /// Empty if the object has none that can be read.
    pub fn of(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }
}

/// One of an object's `ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
    pub block_owner_deletion: bool,
}

/// A list, or one page of it.
#[derive(Debug, Deserialize)]
pub struct List<T> {
    #[serde(default)]
    pub metadata: Metadata,
    /// Go writes an empty list as null.
    pub items: Option<Vec<T>>,
}

/// The name in the body of a create, unless the server is to generate one.
pub fn created_name(encoding: Option<Encoding>, body: Bytes) -> Option<String> {
    const OBJECT: Schema = &[field(1, "metadata", Kind::Message(&[field(1, "name", Kind::Text)]))];
    let object = Document::read(encoding, body, OBJECT).ok()?;
    object.fields()["metadata"]["name"].as_str().filter(|name| !name.is_empty()).map(String::from)
}

/// The UID in the answer to a delete, which is the object or else a Status.
pub fn deleted_uid(encoding: Option<Encoding>, body: Bytes) -> Option<String> {
    const OBJECT: Schema = &[field(1, "metadata", Kind::Message(&[field(5, "uid", Kind::Text)]))];
    const STATUS: Schema = &[field(5, "details", Kind::Message(&[field(6, "uid", Kind::Text)]))];
    [(OBJECT, "metadata"), (STATUS, "details")].into_iter().find_map(|(schema, part)| {
        let answer = Document::read(encoding, body.clone(), schema).ok()?;
        answer.fields()[part]["uid"].as_str().filter(|uid| !uid.is_empty()).map(String::from)
    })
}

/// The type and message of each condition that has this status.
pub fn conditions<'a>(object: &'a Value, status: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let all = items(&object["status"]["conditions"]).iter();
    all.filter(move |condition| condition["status"] == status)
        .filter_map(|condition| Some((condition["type"].as_str()?, text(&condition["message"]))))
}
