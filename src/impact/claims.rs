//! What a claim's metadata does not tell: whether it is scratch space, and what becomes of its volume.

use serde_json::Value;

use super::lister::{Lister, in_turn};
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::object::{ACCEPT_JSON, Metadata};
use crate::upstream::lookup::Failure;

async fn read(lister: &Lister<'_>, url: &str) -> Result<Value, Failure> {
    in_turn(|| lister.lookup.json(url, ACCEPT_JSON)).await.map(|(object, _)| object)
}

/// Whether the claim was made for one of its owner's `ephemeral` volumes. Not if the pod cannot be read.
pub async fn is_ephemeral(lister: &Lister<'_>, claim: &Item, owner: &Item) -> bool {
    let name = claim.metadata.name.strip_prefix(&format!("{}-", owner.metadata.name));
    let Some(name) = name.filter(|_| owner.kind.name == "pods") else { return false };
    let pod = read(lister, &owner.url()).await.unwrap_or_default();
    let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.any(|volume| volume["name"] == name && volume["ephemeral"].is_object())
}

/// Whether a volume's data goes with its claim. A recycled volume stays, but empty. Where nothing can carry its
/// reclaim policy out, the volume is only marked as Failed.
pub fn goes_with_claim(volume: &Value) -> bool {
    let is_any_of = |sources: &[&str]| sources.iter().any(|source| volume["spec"][source].is_object());
    let has_provisioner = volume["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"].is_string();
    match volume["spec"]["persistentVolumeReclaimPolicy"].as_str() {
        // Kubernetes has no code of its own to delete these.
        Some("Delete") => {
            has_provisioner || !is_any_of(&["nfs", "local", "iscsi", "fc", "cephfs", "flexVolume"])
        }
        Some("Recycle") => is_any_of(&["nfs", "hostPath"]),
        _ => false,
    }
}

/// The claim's volume, if its data is erased once the claim has gone.
pub async fn erased_volume(
    lister: &Lister<'_>,
    volumes: &Kind,
    claim: &Item,
) -> Result<Option<Metadata>, Failure> {
    let whole = read(lister, &claim.url()).await?;
    let Some(name) = whole["spec"]["volumeName"].as_str().filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    let volume = read(lister, &volumes.url("", name)).await?;
    let is_erased = volume["spec"]["claimRef"]["uid"] == claim.metadata.uid && goes_with_claim(&volume);
    Ok(is_erased.then(|| Metadata::of(&volume)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_volume_is_erased_only_if_something_carries_its_policy_out() {
        for (policy, source, provisioner, expected) in [
            ("Delete", "csi", None, true),
            ("Delete", "nfs", None, false),
            ("Delete", "local", None, false),
            ("Delete", "nfs", Some("example.com/nfs"), true),
            ("Recycle", "nfs", None, true),
            ("Recycle", "csi", None, false),
            ("Retain", "csi", Some("example.com/disk"), false),
        ] {
            let volume = json!({
                "metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": provisioner}},
                "spec": {"persistentVolumeReclaimPolicy": policy, source: {}},
            });
            assert_eq!(goes_with_claim(&volume), expected, "{policy} {source} {provisioner:?}");
        }
    }
}
