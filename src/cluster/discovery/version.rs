//! The API version in which an object is read with none of its fields lost.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::kinds::group_version;
use crate::cluster::client::{Client, Failure};
use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::Kind;

/// A built-in type's preferred version has every field. A custom object is pruned to the schema of the version that is
/// asked for, so only its storage version is safe. If that is not served, `kind` is returned as it is.
pub async fn lossless(client: &Client<'_>, kind: &Arc<Kind>) -> Result<Arc<Kind>, Failure> {
    if kind.other_versions.is_empty() || Catalog::built_in().has(kind.resource("", "")) {
        return Ok(kind.clone());
    }
    // Anyone may read discovery, and few may read CRDs. The aggregated form has no hash.
    let document = group_version(client, &kind.group, &kind.version).await?;
    let listed = document.resources.iter().find(|listed| listed.name == kind.plural);
    Ok(match listed.and_then(|listed| version_with_hash(kind, &listed.storage_version_hash)) {
        Some(version) => Arc::new(Kind { version: version.clone(), ..Kind::clone(kind) }),
        None => kind.clone(),
    })
}

/// The hash is that of `StorageVersionHash` in k8s.io/apiserver.
fn version_with_hash<'a>(kind: &'a Kind, hash: &str) -> Option<&'a String> {
    kind.other_versions.iter().find(|version| {
        let name = format!("{}/{version}/{}", kind.group, kind.kind);
        BASE64_STANDARD.encode(&digest(&SHA256, name.as_bytes()).as_ref()[..8]) == hash
    })
}
