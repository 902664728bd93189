//! Finalizers that protect an object in use, and what uses it. Each mirrors the controller that removes it.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;

use super::cluster::{Cluster, FullObject};
use crate::k8s::discovery::{CLAIMS, VOLUMES};
use crate::k8s::fields::{items, text};
use crate::k8s::graph::Item;
use crate::k8s::volume::goes_with_claim;

pub const ATTACHMENTS: &str = "volumeattachments.storage.k8s.io";

/// What a finalizer waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Protection {
    PodsOfClaim,
    ClaimOfVolume,
    AttachmentsOfVolume,
    UsersOfClass,
    ConsumersOfDevices,
    ServicesInRange,
}

/// An object that keeps another from going.
pub struct Holder {
    pub item: Arc<Item>,
    pub how: String,
    /// What deleting it risks. `None` if that is not the way to make it let go.
    pub risk: Option<&'static str>,
}

/// Whether Kubernetes itself removes this finalizer as soon as that is safe, so that nobody else should.
pub fn is_built_in(finalizer: &str) -> bool {
    [
        "kubernetes.io/pvc-protection",
        "kubernetes.io/pv-protection",
        "kubernetes.io/vac-protection",
        "resource.kubernetes.io/delete-protection",
        "networking.k8s.io/service-cidr-finalizer",
    ]
    .contains(&finalizer)
}

impl Protection {
    pub fn of(item: &Item, finalizer: &str) -> Option<Self> {
        Some(match (item.kind.name.as_str(), finalizer) {
            (CLAIMS, "kubernetes.io/pvc-protection") => Self::PodsOfClaim,
            (
                VOLUMES,
                "kubernetes.io/pv-protection"
                | "kubernetes.io/pv-controller"
                | "external-provisioner.volume.kubernetes.io/finalizer",
            ) => Self::ClaimOfVolume,
            (VOLUMES, name) if name.starts_with("external-attacher/") => Self::AttachmentsOfVolume,
            ("volumeattributesclasses.storage.k8s.io", "kubernetes.io/vac-protection") => Self::UsersOfClass,
            ("resourceclaims.resource.k8s.io", "resource.kubernetes.io/delete-protection") => {
                Self::ConsumersOfDevices
            }
            ("servicecidrs.networking.k8s.io", "networking.k8s.io/service-cidr-finalizer") => {
                Self::ServicesInRange
            }
            _ => return None,
        })
    }

    /// `None` if they could not be seen.
    pub async fn holders(self, cluster: &Cluster<'_>, item: &Item) -> Option<Vec<Holder>> {
        match self {
            Self::PodsOfClaim => pods_of_claim(cluster, item).await,
            Self::ClaimOfVolume => claim_of_volume(cluster, item).await,
            Self::AttachmentsOfVolume => attachments_of_volume(cluster, item).await,
            Self::UsersOfClass => users_of_class(cluster, item).await,
            Self::ConsumersOfDevices => consumers_of_devices(cluster, item).await,
            Self::ServicesInRange => services_in_range(cluster, item).await,
        }
    }
}

fn pod_holder(pod: &FullObject, what: &str) -> Holder {
    let phase = text(&pod.body["status"]["phase"]);
    let risk = match phase {
        "Succeeded" | "Failed" => "it has ended, so only its logs are lost",
        _ => "its containers are stopped, and a pod that replaces it cannot use what is being deleted",
    };
    Holder { item: pod.item.clone(), how: format!("it is {phase}, and uses {what}"), risk: Some(risk) }
}

/// A pod holds its claims from when it is scheduled until it is removed, even if it has ended.
async fn pods_of_claim(cluster: &Cluster<'_>, claim: &Item) -> Option<Vec<Holder>> {
    let name = claim.metadata.name.as_str();
    let uses = |pod: &&FullObject| {
        let owns = claim.metadata.owner_references.iter().any(|owner| owner.uid == pod.item.metadata.uid);
        let is_shut_down = pod.body["metadata"]["deletionGracePeriodSeconds"] == 0;
        let is_it = |volume: &Value| {
            let is_ephemeral = volume["ephemeral"].is_object()
                && format!("{}-{}", pod.item.metadata.name, text(&volume["name"])) == name;
            volume["persistentVolumeClaim"]["claimName"] == name || (is_ephemeral && owns && !is_shut_down)
        };
        pod.body["spec"]["nodeName"].is_string() && items(&pod.body["spec"]["volumes"]).iter().any(is_it)
    };
    let pods = cluster.list("pods", &claim.metadata.namespace).await?;
    Some(pods.values().filter(uses).map(|pod| pod_holder(pod, "the claim")).collect())
}

async fn claim_of_volume(cluster: &Cluster<'_>, volume: &Item) -> Option<Vec<Holder>> {
    let whole = cluster.whole(volume).await?;
    let reference = &whole["spec"]["claimRef"];
    if !reference["uid"].is_string() {
        return Some(Vec::new());
    }
    let risk = if goes_with_claim(&whole) {
        "the volume's data is erased, unless it was set to Retain first"
    } else {
        "whatever uses the claim loses its storage; the data is retained"
    };
    let claims = cluster.list(CLAIMS, text(&reference["namespace"])).await?;
    let bound = claims.values().filter(|claim| reference["uid"] == *claim.item.metadata.uid);
    let how = "it is bound to the volume";
    Some(bound.map(|claim| Holder { item: claim.item.clone(), how: how.into(), risk: Some(risk) }).collect())
}

async fn attachments_of_volume(cluster: &Cluster<'_>, volume: &Item) -> Option<Vec<Holder>> {
    let all = cluster.list(ATTACHMENTS, "").await?;
    let own =
        all.values().filter(|it| it.body["spec"]["source"]["persistentVolumeName"] == *volume.metadata.name);
    let holder = |attachment: &FullObject| Holder {
        item: attachment.item.clone(),
        how: format!("it attaches the volume to node {}", text(&attachment.body["spec"]["nodeName"])),
        risk: Some("the volume is detached, and a pod that still writes to it loses data"),
    };
    Some(own.map(holder).collect())
}

async fn users_of_class(cluster: &Cluster<'_>, class: &Item) -> Option<Vec<Holder>> {
    const FIELDS: [&str; 3] = [
        "/spec/volumeAttributesClassName",
        "/status/currentVolumeAttributesClassName",
        "/status/modifyVolumeStatus/targetVolumeAttributesClassName",
    ];
    let (claims, volumes) = (cluster.list(CLAIMS, "").await?, cluster.list(VOLUMES, "").await?);
    let uses = |user: &&FullObject| {
        FIELDS.iter().filter_map(|field| user.body.pointer(field)).any(|name| *name == *class.metadata.name)
    };
    let holder =
        |user: &FullObject| Holder { item: user.item.clone(), how: "it has the class".into(), risk: None };
    Some(claims.values().chain(volumes.values()).filter(uses).map(holder).collect())
}

async fn consumers_of_devices(cluster: &Cluster<'_>, claim: &Item) -> Option<Vec<Holder>> {
    let whole = cluster.whole(claim).await?;
    let mut holders = Vec::new();
    for consumer in items(&whole["status"]["reservedFor"]) {
        let kind = format!("{}.{}", text(&consumer["resource"]), text(&consumer["apiGroup"]));
        let all = cluster.list(kind.trim_end_matches('.'), &claim.metadata.namespace).await?;
        holders.extend(all.values().find(|user| consumer["uid"] == *user.item.metadata.uid).map(|user| {
            match user.item.kind.name.as_str() {
                "pods" => pod_holder(user, "the claim's devices"),
                _ => {
                    Holder { item: user.item.clone(), how: "the claim is reserved for it".into(), risk: None }
                }
            }
        }));
    }
    Some(holders)
}

/// The Services that keep a ServiceCIDR from going: those with an address that no other range covers.
async fn services_in_range(cluster: &Cluster<'_>, range: &Item) -> Option<Vec<Holder>> {
    let (ranges, services) = (cluster.list(&range.kind.name, "").await?, cluster.list("services", "").await?);
    let needs_range = |address: &Value| {
        let has_it = |it: &&FullObject| {
            items(&it.body["spec"]["cidrs"]).iter().any(|cidr| contains(text(cidr), text(address)))
        };
        ranges.values().filter(has_it).map(|it| &it.item.metadata.uid).eq([&range.metadata.uid])
    };
    let holder = |service: &FullObject| Holder {
        item: service.item.clone(),
        how: "its address is in no other range".into(),
        risk: Some("its clients are cut off until it is created again, with another address"),
    };
    Some(
        services
            .values()
            .filter(|it| items(&it.body["spec"]["clusterIPs"]).iter().any(needs_range))
            .map(holder)
            .collect(),
    )
}

fn contains(cidr: &str, address: &str) -> bool {
    let (network, length) = cidr.split_once('/').unwrap_or_default();
    let shared_bits = match (network.parse(), address.parse()) {
        (Ok(IpAddr::V4(network)), Ok(IpAddr::V4(address))) => {
            (network.to_bits() ^ address.to_bits()).leading_zeros()
        }
        (Ok(IpAddr::V6(network)), Ok(IpAddr::V6(address))) => {
            (network.to_bits() ^ address.to_bits()).leading_zeros()
        }
        _ => return false,
    };
    length.parse().is_ok_and(|length: u32| shared_bits >= length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_contains_only_its_own_addresses() {
        for (cidr, address, expected) in [
            ("10.0.0.0/30", "10.0.0.3", true),
            ("10.0.0.0/30", "10.0.0.4", false),
            ("fd00::/112", "fd00::ffff", true),
            ("fd00::/112", "fd00::1:0", false),
            ("0.0.0.0/0", "::1", false),
            ("10.0.0.0/8", "None", false),
        ] {
            assert_eq!(contains(cidr, address), expected, "{cidr} {address}");
        }
    }
}
