//! The volumes that are erased once the stuck objects go, and the command that keeps their data.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::cluster::Cluster;
use super::fix::{Fix, Kubectl};
use super::going::Search;
use crate::k8s::discovery::VOLUMES;
use crate::k8s::fields::text;
use crate::k8s::graph::Item;
use crate::k8s::volume::is_erased_with;

const DISKS_STAY: &str = "none; the disks stay until someone removes them";
const UNREAD: &str = "A volume that you cannot read is named whatever its reclaim policy, so ask someone who can before you go on";

/// A volume that may lose its data with its claim.
struct AtRisk {
    volume: Item,
    /// Otherwise its reclaim policy could not be read.
    is_certain: bool,
}

/// What keeps the data that would be erased if all of `going` went, and what could not be seen to tell.
pub async fn precaution(
    cluster: &Cluster<'_>,
    kubectl: &Kubectl,
    going: Vec<Arc<Item>>,
) -> (Option<Fix>, Vec<String>) {
    let (mut search, mut at_risk) = (Search::new(cluster), BTreeMap::new());
    for claim in search.claims(going).await {
        let Some(whole) = search.read(&claim).await else { continue };
        let found = volume_at_risk(cluster, &whole).await;
        at_risk.extend(found.map(|it| (it.volume.metadata.name.clone(), it)));
    }
    let is_certain = at_risk.values().all(|it| it.is_certain);
    let risk = if is_certain { DISKS_STAY.into() } else { format!("{DISKS_STAY}. {UNREAD}") };
    let volumes: Vec<_> = at_risk.values().map(|it| &it.volume).collect();
    ((!volumes.is_empty()).then(|| kubectl.retain(&volumes, &risk)), search.into_unseen())
}

async fn volume_at_risk(cluster: &Cluster<'_>, claim: &Value) -> Option<AtRisk> {
    let name = claim["spec"]["volumeName"].as_str().filter(|name| !name.is_empty())?;
    let volume = cluster.item(VOLUMES, "", name)?;
    let Ok(found) = cluster.find(&volume).await else {
        return (claim["status"]["phase"] == "Bound").then_some(AtRisk { volume, is_certain: false });
    };
    let is_erased = |it: Value| is_erased_with(&it, text(&claim["metadata"]["uid"]));
    found.is_some_and(is_erased).then_some(AtRisk { volume, is_certain: true })
}
