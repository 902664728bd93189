//! What a claim's metadata does not tell: whether it is scratch space, and what becomes of its volume.

use serde_json::Value;

use super::lister::Lister;
use super::throttle::throttled;
use crate::cluster::client::Failure;
use crate::k8s::discovery::Kind;
use crate::k8s::fields::{items, text};
use crate::k8s::graph::Item;
use crate::k8s::impact::Data;
use crate::k8s::object::Metadata;
use crate::k8s::request::Resource;
use crate::k8s::volume::{claim_of, is_erased_with};

async fn read(lister: &Lister<'_>, url: &str) -> Result<Value, Failure> {
    throttled(|| lister.client.get(url)).await
}

/// Whether the claim was made for one of its owner's `ephemeral` volumes. False if the pod cannot be read.
pub async fn is_ephemeral(lister: &Lister<'_>, claim: &Item, owner: &Item) -> bool {
    // Kubernetes names such a claim `POD-VOLUME`.
    let name = claim.metadata.name.strip_prefix(&format!("{}-", owner.metadata.name));
    let Some(name) = name.filter(|_| owner.kind.name == "pods") else { return false };
    let pod = read(lister, &owner.url()).await.unwrap_or_default();
    let mut volumes = items(&pod["spec"]["volumes"]).iter();
    volumes.any(|volume| volume["name"] == name && volume["ephemeral"].is_object())
}

/// What becomes of a claim's volume once the claim has gone.
pub enum Volume {
    Unbound,
    Kept,
    Erased(Box<Data>),
}

pub async fn volume_of(lister: &Lister<'_>, volumes: &Kind, claim: &Item) -> Result<Volume, Failure> {
    let whole = read(lister, &claim.url()).await?;
    let Some(name) = whole["spec"]["volumeName"].as_str().filter(|name| !name.is_empty()) else {
        return Ok(Volume::Unbound);
    };
    let volume = read(lister, &volumes.url("", name)).await?;
    let is_erased = is_erased_with(&volume, &claim.metadata.uid);
    Ok(if is_erased { Volume::Erased(data_on(&volume).into()) } else { Volume::Kept })
}

/// For a claim whose volume the caller may not read. Only a class that has provisioned the volume has a say in it.
pub async fn is_retained_by_its_class(lister: &Lister<'_>, claim: &Item) -> bool {
    let claim = read(lister, &claim.url()).await.unwrap_or_default();
    let (annotations, name) = (&claim["metadata"]["annotations"], text(&claim["spec"]["storageClassName"]));
    let Some(provisioner) = annotations["volume.kubernetes.io/storage-provisioner"].as_str() else {
        return false;
    };
    let class = Resource::of("storageclasses.storage.k8s.io", "", name);
    !name.is_empty()
        && read(lister, &class.url())
            .await
            .is_ok_and(|class| class["provisioner"] == provisioner && class["reclaimPolicy"] == "Retain")
}

/// For a volume that is deleted itself. Its data is erased as soon as its claim lets go of it.
pub async fn erased_data(lister: &Lister<'_>, volume: &Item) -> Result<Option<Data>, Failure> {
    let volume = read(lister, &volume.url()).await?;
    Ok(is_erased_with(&volume, claim_of(&volume).1).then(|| data_on(&volume)))
}

fn data_on(volume: &Value) -> Data {
    Data { volume: Metadata::of(volume), size: text(&volume["spec"]["capacity"]["storage"]).into() }
}
