//! The parts that all objects and lists have, as JSON.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

/// An Accept header that asks for metadata only, from servers that can.
pub const ACCEPT_METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const ACCEPT_METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
pub const ACCEPT_JSON: &str = "application/json";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
    /// Lists only: the token for the next page.
    pub r#continue: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub uid: String,
    pub block_owner_deletion: bool,
}

#[derive(Debug, Deserialize)]
pub struct List<T> {
    #[serde(default)]
    pub metadata: Metadata,
    /// Go writes an empty list as null.
    pub items: Option<Vec<T>>,
}

/// The type and message of each condition that has this status.
pub fn conditions<'a>(object: &'a Value, status: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.filter(move |condition| condition["status"] == status).filter_map(|condition| {
        Some((condition["type"].as_str()?, condition["message"].as_str().unwrap_or("")))
    })
}
