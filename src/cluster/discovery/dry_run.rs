//! The one place that decides whether a server is trusted with a dry run.

use super::kinds::group_version;
use crate::cluster::client::Client;
use crate::k8s::catalog::Catalog;
use crate::k8s::request::Resource;

/// The apiserver only passes `dryRun` on to an aggregated server, which may make the change all the same. A
/// group's name tells nothing. But a type with a storage version hash is stored by the apiserver's own library,
/// as every CRD's is, and that honours dry runs and preconditions.
pub async fn honours_dry_run(client: &Client<'_>, target: Resource<'_>) -> bool {
    if Catalog::built_in().has(target) {
        return true;
    }
    let Ok(document) = group_version(client, target.group, target.version).await else { return false };
    document
        .resources
        .iter()
        .any(|listed| listed.name == target.resource && !listed.storage_version_hash.is_empty())
}
