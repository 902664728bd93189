//! Whether an update leaves an object for the cluster's controllers to delete, as an old manifest can.

use serde_json::Value;

use super::claims::goes_with_claim;
use super::keeper;
use super::lister::Lister;
use crate::k8s::discovery::{CLAIMS, Kind};
use crate::k8s::object::{ACCEPT_METADATA, Metadata, Object};
use crate::k8s::request::Resource;
use crate::upstream::lookup::Failure;

/// Says what would follow. `None` too if that cannot be told, or would follow without the update.
pub async fn doom(lister: &Lister<'_>, before: &Value, after: &Value) -> Option<&'static str> {
    let claim_uid = |volume: &Value| volume["spec"]["claimRef"]["uid"].as_str().map(String::from);
    let is_rebound = claim_uid(before).is_some() && claim_uid(before) != claim_uid(after);
    if is_erased(lister, after, is_rebound).await && !is_erased(lister, before, false).await {
        return Some("it would be erased, since its claim is gone and its reclaim policy is not Retain");
    }
    let (before, after) = (Metadata::of(before), Metadata::of(after));
    if before.owner_references == after.owner_references {
        return None;
    }
    let kinds = lister.kinds().await.ok()?;
    let stays = async |object| keeper::stays(lister, &kinds, object, 0).await;
    (!stays(&after).await && stays(&before).await)
        .then_some("it would be deleted, since all of its owners are gone or going")
}

/// Where the claim cannot be read, a volume that `is_rebound` is taken to have lost it.
async fn is_erased(lister: &Lister<'_>, volume: &Value, is_rebound: bool) -> bool {
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|key| volume["spec"]["claimRef"][key].as_str().unwrap_or(""));
    // Without a UID, the volume only waits for a claim of that name.
    if volume["kind"] != "PersistentVolume" || !goes_with_claim(volume) || uid.is_empty() {
        return false;
    }
    let claim = Resource { version: "v1", resource: CLAIMS, namespace, ..Resource::default() };
    match lister.lookup.json::<Object>(&Kind::assumed(claim).url(namespace, name), ACCEPT_METADATA).await {
        Ok((claim, _)) => claim.metadata.uid != uid,
        Err(failure) => {
            failure == Failure::NOT_FOUND || is_rebound || volume["status"]["phase"] == "Released"
        }
    }
}
