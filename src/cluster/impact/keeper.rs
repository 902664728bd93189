//! Whether an owner outside a delete will stay, and so keep the garbage collector from removing its dependents.

use super::lister::Lister;
use super::throttle::throttled;
use crate::cluster::client::Failure;
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::object::{Metadata, Owner};

/// How many levels of owners are read. Beyond that, as in a cycle, an object is taken to stay.
const MAX_DEPTH: usize = 6;

/// False if the object is terminating, or if it has owners and none of them stays.
pub async fn stays(lister: &Lister<'_>, kinds: &Kinds, object: &Metadata, depth: usize) -> bool {
    if object.deletion_timestamp.is_some() {
        return false;
    }
    for owner in &object.owner_references {
        if depth == MAX_DEPTH || Box::pin(keeps(lister, kinds, owner, &object.namespace, depth + 1)).await {
            return true;
        }
    }
    object.owner_references.is_empty()
}

async fn keeps(lister: &Lister<'_>, kinds: &Kinds, owner: &Owner, namespace: &str, depth: usize) -> bool {
    // The garbage collector leaves an object whose owner it cannot resolve: one of an unknown type, or a namespaced
    // owner of a cluster-scoped object.
    let Some(kind) = kinds.of_owner(owner).filter(|kind| !kind.namespaced || !namespace.is_empty()) else {
        return true;
    };
    owner_stays(lister, kinds, owner, &kind.url(namespace, &owner.name), depth).await.unwrap_or(true)
}

/// Reads the owner at `url`. One that is missing, or whose name another has taken, does not stay.
pub async fn owner_stays(
    lister: &Lister<'_>,
    kinds: &Kinds,
    owner: &Owner,
    url: &str,
    depth: usize,
) -> Result<bool, Failure> {
    match throttled(|| lister.client.metadata(url)).await {
        Ok(metadata) => Ok(metadata.uid == owner.uid && stays(lister, kinds, &metadata, depth).await),
        Err(Failure::NOT_FOUND) => Ok(false),
        Err(failure) => Err(failure),
    }
}
