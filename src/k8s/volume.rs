//! What becomes of a volume's data when its claim goes.

use serde_json::Value;

use super::discovery::CLAIMS;
use super::fields::text;
use super::request::Resource;

/// The claim that a volume names, and that claim's UID. Without one, the volume only waits for a claim of that name.
pub fn claim_of(volume: &Value) -> (Resource<'_>, &str) {
    let [namespace, name, uid] =
        ["namespace", "name", "uid"].map(|key| text(&volume["spec"]["claimRef"][key]));
    (Resource::of(CLAIMS, namespace, name), uid)
}

/// Whether the volume is bound to the claim with this UID, and loses its data when that goes.
pub fn is_erased_with(volume: &Value, claim_uid: &str) -> bool {
    !claim_uid.is_empty() && claim_of(volume).1 == claim_uid && goes_with_claim(volume)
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
