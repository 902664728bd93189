//! Whether an owner that a delete does not reach will go on keeping its dependents.

use super::lister::{Lister, throttled};
use crate::cluster::client::Failure;
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::object::{Metadata, Owner};

/// How many owners up the answer is looked for. Beyond that, as in a cycle, they stay.
const MAX_DEPTH: usize = 6;

/// Not if it is terminating, or if it only waits for the garbage collector.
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
