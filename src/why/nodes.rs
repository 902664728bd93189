//! Pods that wait for a kubelet.

use super::cluster::Cluster;
use super::report::CauseKind;
use crate::k8s::graph::Item;
use crate::k8s::object::conditions;

/// A terminating pod's wait for its node.
pub struct Wait {
    pub kind: CauseKind,
    pub reason: String,
    pub risk_of_force: &'static str,
}

/// `None` if the pod's kubelet has done its part.
pub async fn wait(cluster: &Cluster<'_>, pod: &Item) -> Option<Wait> {
    let pod = cluster.whole(pod).await?;
    pod["metadata"]["deletionGracePeriodSeconds"].as_i64().filter(|grace| *grace > 0)?;
    let name = pod["spec"]["nodeName"].as_str()?;
    let (kind, state, risk_of_force) = match cluster.get(&cluster.item("nodes", "", name)?).await {
        None => {
            (CauseKind::PodStopping, "whose state could not be seen", "the containers may still be running")
        }
        Some(None) => (
            CauseKind::NodeGone,
            "which is gone",
            "if that machine is only cut off, the containers still run there",
        ),
        Some(Some(node)) if conditions(&node, "True").any(|(kind, _)| kind == "Ready") => (
            CauseKind::PodStopping,
            "whose kubelet is stopping it",
            "the containers are probably still running",
        ),
        Some(Some(_)) => (
            CauseKind::NodeNotReady,
            "which is not ready",
            "the containers may still run; a StatefulSet would start a twin",
        ),
    };
    Some(Wait { kind, reason: format!("it is on node {name}, {state}"), risk_of_force })
}
