//! What Kubernetes' own controllers remove when the spec of a workload or a node changes.

use std::ops::Range;

use serde_json::Value;

use super::discovery::VOLUMES;
use super::fields::{items, text};
use super::labels::{Labels, workload_selects};
use super::object::Metadata;

pub const PODS: &str = "pods";
pub const NODES: &str = "nodes";
pub const SECRETS: &str = "secrets";
pub const JOBS: &str = "jobs.batch";
pub const STATEFUL_SETS: &str = "statefulsets.apps";
pub const REPLICA_SETS: &str = "replicasets.apps";
pub const AUTOSCALERS: &str = "horizontalpodautoscalers.autoscaling";
const DEPLOYMENTS: &str = "deployments.apps";
const CRON_JOBS: &str = "cronjobs.batch";
const DAEMON_SETS: &str = "daemonsets.apps";
const REPLICATION_CONTROLLERS: &str = "replicationcontrollers";

/// The types whose spec can have the cluster remove something that no controller makes again.
pub const REMOVING_SPECS: [&str; 7] =
    [VOLUMES, STATEFUL_SETS, JOBS, NODES, AUTOSCALERS, EVICTING[0], EVICTING[1]];

/// The workloads that adopt a pod for its labels alone, and then delete it if they have too many.
pub const ADOPTING: [&str; 3] = [REPLICA_SETS, REPLICATION_CONTROLLERS, DAEMON_SETS];

/// Whether even a new object of this type can have the cluster remove another.
pub fn acts_on_others(kind: &str) -> bool {
    kind == AUTOSCALERS || EVICTING.contains(&kind) || ADOPTING.contains(&kind)
}

/// The StatefulSet that an autoscaler is for, and the fewest replicas that it may leave.
pub fn autoscaled_set(autoscaler: &Value) -> Option<(&str, i64)> {
    let (spec, target) = (&autoscaler["spec"], &autoscaler["spec"]["scaleTargetRef"]);
    (target["kind"] == "StatefulSet")
        .then_some((target["name"].as_str()?, spec["minReplicas"].as_i64().unwrap_or(1)))
}

pub fn would_adopt(workload: &Value, pod: &Metadata) -> bool {
    !pod.owner_references.iter().any(|owner| owner.controller)
        && workload_selects(&workload["spec"]["selector"], &pod.labels)
}

/// The types by which, from Kubernetes 1.37, a controller is asked to evict a pod.
pub const EVICTING: [&str; 2] = ["evictionrequests.lifecycle.k8s.io", "evictions.lifecycle.k8s.io"];

/// The name and UID of the pod that an object of an [`EVICTING`] type asks to have evicted. An Eviction has no
/// `intent`.
pub fn pod_to_evict(request: &Value) -> Option<[&str; 2]> {
    let pod = &request["spec"]["target"]["pod"];
    (request["spec"]["intent"] != "Withdrawn").then_some([pod["name"].as_str()?, pod["uid"].as_str()?])
}

/// The types of the objects that a workload makes from its template, and removes as it sees fit.
pub fn made_by(workload: &str) -> &'static [&'static str] {
    match workload {
        DEPLOYMENTS => &[PODS, REPLICA_SETS],
        CRON_JOBS => &[JOBS],
        STATEFUL_SETS | DAEMON_SETS | REPLICA_SETS | REPLICATION_CONTROLLERS | JOBS => &[PODS],
        _ => &[],
    }
}

/// The types of which Kubernetes' own controllers make objects for one of this type, less claims.
pub fn usual_dependents(owner: &str) -> &'static [&'static str] {
    match owner {
        STATEFUL_SETS | DAEMON_SETS => &[PODS, "controllerrevisions.apps"],
        "services" => &["endpoints", "endpointslices.discovery.k8s.io"],
        "endpoints" => &["endpointslices.discovery.k8s.io"],
        NODES => &["leases.coordination.k8s.io", "csinodes.storage.k8s.io", "resourceslices.resource.k8s.io"],
        workload => made_by(workload),
    }
}

fn is_lowered(key: &str, before: &Value, after: &Value) -> bool {
    let [before, after] = [before, after].map(|object| object["spec"][key].as_i64().unwrap_or(i64::MAX));
    after < before
}

/// Whether the change has the workload remove one of its objects, or may, since it is free to choose which.
pub fn may_remove(workload: &str, before: &Value, after: &Value, made: &str, name: &str) -> bool {
    let (old, new) = (&before["spec"], &after["spec"]);
    let lowers = |key| is_lowered(key, before, after);
    let is_waiting = |spec: &Value| spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete";
    let rolls_out = !is_waiting(new) && (old["template"] != new["template"] || is_waiting(old));
    match (workload, made) {
        (DEPLOYMENTS, PODS) => rolls_out || lowers("replicas"),
        (DEPLOYMENTS, _) => rolls_out || lowers("revisionHistoryLimit"),
        (STATEFUL_SETS, _) => rolls_out || ordinal(name).is_some_and(|own| !ordinals(after).contains(&own)),
        (DAEMON_SETS, _) => old["template"] != new["template"],
        (CRON_JOBS, _) => lowers("successfulJobsHistoryLimit") || lowers("failedJobsHistoryLimit"),
        (JOBS, _) => {
            lowers("parallelism")
                || lowers("activeDeadlineSeconds")
                || new["suspend"] == true && old["suspend"] != true
        }
        _ => lowers("replicas"),
    }
}

/// An object as the workload would make it again. Its name stands for any that the workload gives.
pub fn replacement(workload: &Value) -> Metadata {
    let spec = &workload["spec"];
    let template = spec.get("jobTemplate").unwrap_or(&spec["template"]);
    let labels: Labels = Metadata::of(template).labels;
    let own = Metadata::of(workload);
    Metadata { name: format!("{}-", own.name), namespace: own.namespace, labels, ..Metadata::default() }
}

/// Whether a Job gets a time to live, or a shorter one.
pub fn expires_sooner(before: &Value, after: &Value) -> bool {
    is_lowered("ttlSecondsAfterFinished", before, after)
}

fn ordinals(set: &Value) -> Range<i64> {
    let start = set["spec"]["ordinals"]["start"].as_i64().unwrap_or(0);
    start..start.saturating_add(set["spec"]["replicas"].as_i64().unwrap_or(1))
}

fn ordinal(name: &str) -> Option<i64> {
    name.rsplit_once('-')?.1.parse().ok()
}

pub fn deletes_claims_when_scaled(set: &Value) -> bool {
    set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
}

/// Whether a StatefulSet's change can delete any of its claims.
pub fn may_delete_claims(before: &Value, after: &Value) -> bool {
    let (old, new) = (ordinals(before), ordinals(after));
    let shrinks = old.start < new.start || old.end > new.end;
    deletes_claims_when_scaled(after) && (shrinks || !deletes_claims_when_scaled(before))
}

/// Whether a StatefulSet's change deletes this claim. A claim goes with its pod, so one that an earlier scale-down has
/// left stays.
pub fn deletes_claim(before: &Value, after: &Value, claim: &str, has_pod: impl Fn(&str) -> bool) -> bool {
    let Some(own) = ordinal(claim).filter(|own| !ordinals(after).contains(own)) else { return false };
    let pod = format!("{}-{own}", Metadata::of(after).name);
    let is_its_own = |template: &Value| format!("{}-{pod}", Metadata::of(template).name) == claim;
    items(&after["spec"]["volumeClaimTemplates"]).iter().any(is_its_own)
        && (ordinals(before).contains(&own) || has_pod(&pod))
}

/// The taints that a node gains, and that evict its pods.
pub fn evicting_taints<'a>(before: &Value, after: &'a Value) -> Vec<&'a Value> {
    let is_same = |a: &Value, b: &Value| ["key", "value", "effect"].iter().all(|key| a[key] == b[key]);
    let is_new = |taint: &&Value| !items(&before["spec"]["taints"]).iter().any(|old| is_same(old, taint));
    items(&after["spec"]["taints"])
        .iter()
        .filter(|taint| taint["effect"] == "NoExecute")
        .filter(is_new)
        .collect()
}

/// A toleration with `tolerationSeconds` only puts the eviction off.
pub fn stays_despite(pod: &Value, taint: &Value) -> bool {
    let tolerates = |toleration: &&Value| {
        let fits =
            |key: &str| text(&toleration[key]).is_empty() || text(&toleration[key]) == text(&taint[key]);
        let has_value =
            toleration["operator"] == "Exists" || text(&toleration["value"]) == text(&taint["value"]);
        fits("key") && fits("effect") && has_value
    };
    items(&pod["spec"]["tolerations"])
        .iter()
        .find(tolerates)
        .is_some_and(|it| it["tolerationSeconds"].is_null())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_removes_its_objects_when_it_shrinks_or_rolls_out() {
        let old = json!({"replicas": 3, "parallelism": 2, "template": "a", "failedJobsHistoryLimit": 1});
        for (workload, change, name, expected) in [
            (DEPLOYMENTS, json!({"replicas": 4}), "web-x", false),
            (DEPLOYMENTS, json!({"replicas": 2}), "web-x", true),
            (DEPLOYMENTS, json!({"template": "b"}), "web-x", true),
            (DEPLOYMENTS, json!({"template": "b", "paused": true}), "web-x", false),
            (REPLICA_SETS, json!({"template": "b"}), "web-x", false),
            (STATEFUL_SETS, json!({"replicas": 2}), "db-1", false),
            (STATEFUL_SETS, json!({"replicas": 2}), "db-2", true),
            (STATEFUL_SETS, json!({"ordinals": {"start": 1}}), "db-0", true),
            (STATEFUL_SETS, json!({"template": "b", "updateStrategy": {"type": "OnDelete"}}), "db-0", false),
            (JOBS, json!({"suspend": true}), "job-x", true),
            (JOBS, json!({"parallelism": 3}), "job-x", false),
            (CRON_JOBS, json!({"failedJobsHistoryLimit": 0}), "cron-1", true),
        ] {
            let mut new = old.clone();
            new.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let found = may_remove(workload, &json!({"spec": old}), &json!({"spec": new}), PODS, name);
            assert_eq!(found, expected, "{workload} {change} {name}");
        }
    }

    #[test]
    fn a_scale_down_deletes_the_claims_of_the_pods_that_go() {
        let set = |replicas: i64| {
            let templates = json!([{"metadata": {"name": "data"}}]);
            json!({"metadata": {"name": "db"}, "spec": {"replicas": replicas, "volumeClaimTemplates": templates}})
        };
        for (claim, expected) in [
            ("data-db-0", false),
            ("data-db-1", true),
            ("data-db-5", false),
            ("data-db-7", true),
            ("other-db-1", false),
            ("data-db-db-1", false),
        ] {
            assert_eq!(deletes_claim(&set(2), &set(1), claim, |pod| pod == "db-7"), expected, "{claim}");
        }
    }

    #[test]
    fn only_a_toleration_without_a_time_keeps_a_pod() {
        let taint = json!({"key": "k", "value": "v", "effect": "NoExecute"});
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "k", "value": "v"}), true),
            (json!({"key": "k", "value": "w"}), false),
            (json!({"key": "k", "operator": "Exists", "effect": "NoSchedule"}), false),
            (json!({"key": "k", "operator": "Exists", "tolerationSeconds": 300}), false),
        ] {
            let pod = json!({"spec": {"tolerations": [toleration]}});
            assert_eq!(stays_despite(&pod, &taint), expected, "{toleration}");
        }
    }
}
