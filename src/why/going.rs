//! The claims that are deleted once the stuck objects go: their dependents, and claims that only wait for their pods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use super::cluster::Cluster;
use crate::cluster::impact::{Lister, survey};
use crate::k8s::discovery::{CLAIMS, Kind, NAMESPACES, VOLUMES};
use crate::k8s::fields::{items, text};
use crate::k8s::graph::Item;
use crate::k8s::impact::Cascade;
use crate::k8s::object::Metadata;

const PODS: &str = "pods";
const STATEFUL_SETS: &str = "statefulsets.apps";

/// A search for those claims. What it cannot read is reported apart, by resource type, since that hides no cause.
pub struct Search<'a> {
    cluster: &'a Cluster<'a>,
    unseen: BTreeMap<String, String>,
}

impl<'a> Search<'a> {
    pub fn new(cluster: &'a Cluster<'a>) -> Self {
        Self { cluster, unseen: BTreeMap::new() }
    }

    pub fn into_unseen(self) -> Vec<String> {
        self.unseen.iter().map(|(kind, why)| format!("{kind}: {why}")).collect()
    }

    pub async fn read(&mut self, item: &Item) -> Option<Value> {
        self.cluster.find(item).await.unwrap_or_else(|failure| {
            self.unseen.insert(item.kind.name.clone(), failure.briefly());
            None
        })
    }

    async fn read_named(&mut self, kind: &str, namespace: &str, name: &str) -> Option<Arc<Item>> {
        let item = self.cluster.item(kind, namespace, name)?;
        let metadata = Metadata::of(&self.read(&item).await?);
        Some(Arc::new(Item { metadata, ..item }))
    }

    pub async fn claims(&mut self, going: Vec<Arc<Item>>) -> Vec<Arc<Item>> {
        let mut gone = self.taken_along(going).await;
        let pods: Vec<_> = gone.iter().filter(|item| item.kind.name == PODS).cloned().collect();
        let mut waiting = self.deleted_and_waiting_for(&pods).await;
        for (namespace, name) in pods.iter().filter_map(|pod| stateful_set_of(pod)).collect::<BTreeSet<_>>() {
            waiting.extend(self.scaled_away(namespace, name).await.unwrap_or_default());
        }
        let known: BTreeSet<_> = gone.iter().map(|item| item.metadata.uid.clone()).collect();
        waiting.retain(|item| !known.contains(&item.metadata.uid));
        gone.extend(self.taken_along(waiting).await);
        gone.retain(|item| item.kind.name == CLAIMS);
        gone
    }

    /// The roots, and the claims and pods that go with them. A pod's scratch space is meant to go, and is left out.
    async fn taken_along(&mut self, roots: Vec<Arc<Item>>) -> Vec<Arc<Item>> {
        let may_own_pods =
            roots.iter().any(|root| ![PODS, CLAIMS, VOLUMES, NAMESPACES].contains(&&*root.kind.name));
        let wanted = |kind: &Kind, _: &str| kind.name == CLAIMS || (may_own_pods && kind.name == PODS);
        // Without its `orphan` finalizer, an owner takes its dependents along too.
        let (lister, cascade) = (Lister::new(self.cluster.client.clone()), Some(Cascade::Background));
        let impact = survey(&lister, &self.cluster.kinds, roots, cascade, &wanted).await;
        // An unknown with no type is a group that fails discovery, which is reported as a cause of its own.
        for unknown in impact.unknown.into_iter().filter(|unknown| unknown.kind.is_some()) {
            let place = if unknown.namespace.is_empty() { " across the cluster" } else { "" };
            self.unseen.insert(unknown.what + place, unknown.why);
        }
        self.cluster.expect_reads(impact.gone.len());
        let gone = impact.gone.into_iter().enumerate();
        gone.filter(|(index, _)| !impact.ephemeral_claims.contains(index))
            .map(|(_, gone)| gone.item)
            .collect()
    }

    /// The pods' claims and namespaces, if they are being deleted.
    async fn deleted_and_waiting_for(&mut self, pods: &[Arc<Item>]) -> Vec<Arc<Item>> {
        let mut waiting = Vec::new();
        for pod in pods {
            let whole = self.read(pod).await.unwrap_or_default();
            let mounts = items(&whole["spec"]["volumes"]).iter();
            for name in mounts.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str()) {
                waiting.extend(self.read_named(CLAIMS, &pod.metadata.namespace, name).await);
            }
        }
        for name in pods.iter().map(|pod| &pod.metadata.namespace).collect::<BTreeSet<_>>() {
            waiting.extend(self.read_named(NAMESPACES, "", name).await);
        }
        waiting.retain(|item| item.metadata.deletion_timestamp.is_some());
        waiting
    }

    /// The claims that a StatefulSet deletes as it scales down, which one stuck pod holds up.
    async fn scaled_away(&mut self, namespace: &str, name: &str) -> Option<Vec<Arc<Item>>> {
        let set = self.read(&self.cluster.item(STATEFUL_SETS, namespace, name)?).await?;
        let spec = &set["spec"];
        if spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"] != "Delete" {
            return None;
        }
        let first = spec["ordinals"]["start"].as_u64().unwrap_or(0);
        let kept = first..first + spec["replicas"].as_u64()?;
        let is_surplus = |pod: &&Item| {
            let ordinal = pod.metadata.name.rsplit('-').next().and_then(|it| it.parse().ok());
            stateful_set_of(pod) == Some((namespace, name)) && ordinal.is_some_and(|it| !kept.contains(&it))
        };
        let pods = self.cluster.try_list(PODS, namespace).await;
        let pods = pods.inspect_err(|failure| _ = self.unseen.insert(PODS.into(), failure.briefly())).ok()?;
        let mut claims = Vec::new();
        for pod in pods.values().map(|pod| &*pod.item).filter(is_surplus) {
            for template in items(&spec["volumeClaimTemplates"]) {
                let claim = format!("{}-{}", text(&template["metadata"]["name"]), pod.metadata.name);
                claims.extend(self.read_named(CLAIMS, namespace, &claim).await);
            }
        }
        Some(claims)
    }
}

/// The namespace and name of the StatefulSet that owns the pod.
fn stateful_set_of(pod: &Item) -> Option<(&str, &str)> {
    let mut owners = pod.metadata.owner_references.iter();
    let set = owners.find(|owner| owner.kind == "StatefulSet" && owner.api_version == "apps/v1")?;
    Some((&pod.metadata.namespace, &set.name))
}
