//! The one place that decides whether a server is trusted with a dry run.

use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::GroupVersion;
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::query::escape;
use crate::k8s::request::Resource;
use crate::upstream::lookup::Lookup;

/// The apiserver only passes `dryRun` on to an aggregated server, which may make the change all the same. A
/// group's name tells nothing. But a type with a storage version hash is stored by the apiserver's own library,
/// as every CRD's is, and that honours dry runs and preconditions.
pub async fn honours_dry_run(lookup: &Lookup<'_>, target: Resource<'_>) -> bool {
    if Catalog::built_in().has(target) {
        return true;
    }
    let url = format!("/apis/{}/{}", escape(target.group), escape(target.version));
    let Ok((document, _)) = lookup.json::<GroupVersion>(&url, ACCEPT_JSON).await else { return false };
    document
        .resources
        .iter()
        .any(|listed| listed.name == target.resource && !listed.storage_version_hash.is_empty())
}
