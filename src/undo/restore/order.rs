//! The order in which admission and controllers do what they did before.

use std::collections::HashMap;

use super::saved::built_in;
use crate::k8s::helm;
use crate::undo::history::SavedObject;

/// The stages of a restore, from first to last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Holders,
    /// What admission looks up. A token's Secret is deleted if its account is missing.
    Classes,
    /// What pods read. It is there before an operator could make a new password.
    Settings,
    /// A binding needs its role, and a claim its volume.
    Bindings,
    /// They carry the limits that they were admitted with, and a later limit or quota could refuse them.
    Pods,
    Limits,
    /// They may be policies for pods, or have an operator that makes pods.
    Custom,
    /// A workload adopts them, and goes on from where its rollout was.
    Revisions,
    Workloads,
    /// What could refuse or change the rest while its server is still starting, and what says that a release is whole.
    Last,
}

pub fn stage(object: &SavedObject) -> Stage {
    match built_in(object) {
        _ if helm::is_record(object.resource()) => Stage::Last,
        // Whether its data is still there is known once its claim is back.
        _ if object.is_erased => Stage::Last,
        "namespaces" | "customresourcedefinitions" => Stage::Holders,
        "priorityclasses" | "storageclasses" | "runtimeclasses" | "ingressclasses" | "csidrivers"
        | "servicecidrs" | "nodes" | "serviceaccounts" => Stage::Classes,
        "rolebindings" | "clusterrolebindings" | "persistentvolumeclaims" => Stage::Bindings,
        "pods" => Stage::Pods,
        "limitranges" | "resourcequotas" => Stage::Limits,
        "" => Stage::Custom,
        _ if is_revision(object) => Stage::Revisions,
        "deployments"
        | "replicasets"
        | "statefulsets"
        | "daemonsets"
        | "replicationcontrollers"
        | "jobs"
        | "cronjobs" => Stage::Workloads,
        "horizontalpodautoscalers"
        | "mutatingwebhookconfigurations"
        | "validatingwebhookconfigurations"
        | "validatingadmissionpolicybindings"
        | "apiservices" => Stage::Last,
        _ => Stage::Settings,
    }
}

/// Whether it is one version of a built-in workload's template.
pub fn is_revision(object: &SavedObject) -> bool {
    matches!(built_in(object), "replicasets" | "controllerrevisions")
        && object.owners.iter().any(|owner| owner.controller && owner.api_version.starts_with("apps/"))
}

/// Within a stage, owners come first. An object whose owner comes later gets the reference then.
pub fn place(object: &SavedObject, by_uid: &HashMap<&str, &SavedObject>) -> (Stage, usize) {
    let (own, mut generation) = (stage(object), vec![object]);
    // A cycle ends the count.
    let depth = (0..8).take_while(|_| {
        let owners = generation.iter().flat_map(|object| &object.owners);
        let owners = owners.filter_map(|owner| by_uid.get(owner.uid.as_str()).copied());
        generation = owners.filter(|owner| stage(owner) == own).take(16).collect();
        !generation.is_empty()
    });
    (own, depth.count())
}

#[cfg(test)]
mod tests {
    use super::super::saved::about;
    use super::*;

    #[test]
    fn what_governs_a_pod_comes_before_what_makes_one() {
        let chains = [
            "namespaces/n serviceaccounts/a secrets/s pods/p limitranges/l deployments.apps/d",
            "roles.rbac.authorization.k8s.io/r rolebindings.rbac.authorization.k8s.io/b pods/p",
            "networkpolicies.networking.k8s.io/n pods/p resourcequotas/q jobs.example.com/j jobs.batch/j",
            "persistentvolumes/v persistentvolumeclaims/c statefulsets.apps/s secrets/sh.helm.release.v1.r.v1",
            "services/s daemonsets.apps/d apiservices.apiregistration.k8s.io/a",
        ];
        for chain in chains {
            assert!(chain.split(' ').map(|it| stage(&about(it))).is_sorted_by(|a, b| a < b), "{chain}");
        }
    }
}
