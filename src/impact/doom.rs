//! Whether an update leaves an object for the cluster's controllers to delete, as an old manifest can.

use serde_json::Value;

use super::keeper;
use super::lister::Lister;
use crate::k8s::discovery::{CLAIMS, Kind};
use crate::k8s::object::{ACCEPT_METADATA, Metadata, Object};
use crate::k8s::request::Resource;
use crate::upstream::lookup::Failure;

/// Says what would follow. `None` too if that cannot be told, or would follow without the update.
pub async fn doom(lister: &Lister<'_>, before: &Value, after: &Value) -> Option<&'static str> {
    if is_erased(lister, after).await && !is_erased(lister, before).await {
        return Some("it would be erased, since its claim is gone and its reclaim policy is not Retain");
    }
    let (before, after) = (Metadata::of(before), Metadata::of(after));
    if before.owner_references == after.owner_references {
        return None;
    }
    let kinds = lister.kinds().await.ok()?;
    let stays = async |object| keeper::stays(lister, &kinds, object, 0).await;
    (!stays(&after).await && stays(&before).await)
        .then_some("it would be deleted, since all of its owners are gone")
}

/// Whether a volume's data goes with its claim. A recycled volume stays, but empty.
pub fn goes_with_claim(volume: &Value) -> bool {
    matches!(volume["spec"]["persistentVolumeReclaimPolicy"].as_str(), Some("Delete" | "Recycle"))
}

async fn is_erased(lister: &Lister<'_>, volume: &Value) -> bool {
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|key| volume["spec"]["claimRef"][key].as_str().unwrap_or(""));
    // Without a UID, the volume only waits for a claim of that name.
    if volume["kind"] != "PersistentVolume" || !goes_with_claim(volume) || uid.is_empty() {
        return false;
    }
    let claim = Resource { version: "v1", resource: CLAIMS, namespace, ..Resource::default() };
    match lister.lookup.json::<Object>(&Kind::assumed(claim).url(namespace, name), ACCEPT_METADATA).await {
        Ok((claim, _)) => claim.metadata.uid != uid,
        Err(failure) => failure == Failure::NOT_FOUND || volume["status"]["phase"] == "Released",
    }
}
