//! What a workload needs to come back with the pods that it had, and whether it has.

use serde_json::{Value, json};

use super::manifest::{JOB_UID_LABELS, has_expired, has_finished_unseen, is_finished_job, remove};
use super::outcome::Change;
use super::saved::Saved;
use crate::k8s::object::conditions;

fn count(object: &Value, pointer: &str) -> i64 {
    object.pointer(pointer).and_then(Value::as_i64).unwrap_or(0)
}

/// The revision that a StatefulSet keeps the pods below its partition on, if that is not its template's.
pub fn older_revision(set: &Value) -> Option<&str> {
    let status = &set["status"];
    let is_unseen = count(set, "/status/observedGeneration") < count(set, "/metadata/generation");
    let is_rolling = is_unseen || status["currentRevision"] != status["updateRevision"];
    status["currentRevision"].as_str().filter(|_| is_rolling && partition(set) > 0)
}

fn partition(set: &Value) -> i64 {
    count(set, "/spec/updateStrategy/rollingUpdate/partition")
}

/// A new StatefulSet takes its first template for the current revision. So it starts with the older one, and no pods.
pub fn hold(manifest: &mut Value, older_revision: &Value) {
    manifest["spec"]["template"] = older_revision["data"]["spec"]["template"].clone();
    remove(manifest, "/spec/template", &["$patch"]);
    manifest["spec"]["replicas"] = 0.into();
}

/// The JSON patch that starts a held StatefulSet's rollout again.
pub fn release(saved: &Value, live: &Value) -> Value {
    json!([
        {"op": "test", "path": "/metadata/uid", "value": live["metadata"]["uid"]},
        {"op": "replace", "path": "/spec/template", "value": saved["spec"]["template"]},
        {"op": "replace", "path": "/spec/replicas", "value": saved["spec"]["replicas"]},
    ])
}

/// The merge patch that gives a new Job what it could not be created with, if it lacks any of that.
pub fn finish_job(saved: &Value, live: &Value) -> Option<Value> {
    let uid = &live["metadata"]["uid"];
    let mut patch = json!({"metadata": {"uid": uid}});
    for key in JOB_UID_LABELS {
        if saved["metadata"]["labels"][key] == saved["metadata"]["uid"]
            && live["metadata"]["labels"][key] != *uid
        {
            patch["metadata"]["labels"][key] = uid.clone();
        }
    }
    // The controller leaves a finished Job alone, so then it need not stay suspended.
    if is_finished_job(live) && live["spec"]["suspend"] != saved["spec"]["suspend"] {
        patch["spec"]["suspend"] = saved["spec"]["suspend"].clone();
    }
    (patch != json!({"metadata": {"uid": uid}})).then_some(patch)
}

/// What its controller will do differently, whatever the restore does.
pub fn forecast(saved: &Saved<'_>) -> Option<Change> {
    let status = |key: &str| count(&saved.body, &format!("/status/{key}"));
    let behind = match saved.built_in() {
        "statefulsets" => status("replicas") - status("updatedReplicas") - partition(&saved.body),
        "daemonsets" => status("currentNumberScheduled") - status("updatedNumberScheduled"),
        "jobs" if has_finished_unseen(saved) => {
            let text = "it was saved before it finished, so it is suspended; set spec.suspend to false to run it again";
            return Some(Change::new(text, &["/spec/suspend"]));
        }
        "jobs" if has_expired(&saved.body) => {
            let text = "its ttlSecondsAfterFinished is up, so it comes without one";
            return Some(Change::new(text, &["/spec/ttlSecondsAfterFinished"]));
        }
        "jobs" if !is_finished_job(&saved.body) && status("succeeded") + status("failed") > 0 => {
            return Some(Change::new("it had not finished, and starts from the beginning", &[]));
        }
        _ => 0,
    };
    let text = format!("{behind} of its pods had an older template, and come back with the newest");
    (behind > 0).then(|| Change::new(text, &[]))
}

/// Says so if it has fewer pods than it had and wants.
pub fn lack_of_pods(saved: &Saved<'_>, live: &Value) -> Option<String> {
    let had = |key: &str| count(&saved.body, key);
    let wanted = had("/status/replicas").min(count(live, "/spec/replicas"));
    let (key, expected) = match saved.built_in() {
        "replicasets" | "replicationcontrollers" => ("/status/replicas", wanted),
        // The others may wait for the first to be ready. A Deployment's are counted in its ReplicaSets.
        "statefulsets" | "deployments" => ("/status/replicas", wanted.min(1)),
        "daemonsets" => ("/status/currentNumberScheduled", had("/status/currentNumberScheduled").min(1)),
        "jobs" if !is_finished_job(live) && live["spec"]["suspend"] != true => {
            ("/status/active", had("/status/active").min(1))
        }
        _ => return None,
    };
    let why = refusal(live).map(|why| format!(" ({why})")).unwrap_or_default();
    let has = count(live, key);
    (has < expected).then(|| format!("it has {has} pods so far, and had {}{why}", had(key)))
}

/// Why its controller cannot make pods.
pub fn refusal(live: &Value) -> Option<&str> {
    conditions(live, "True").find(|(kind, _)| *kind == "ReplicaFailure").map(|(_, message)| message)
}

#[cfg(test)]
mod tests {
    use super::super::saved::about;
    use super::*;

    #[test]
    fn only_a_partition_keeps_pods_on_the_older_revision_and_the_others_are_told_of() {
        // The partition, the pods of 3 that were updated, the older revision, and how many change.
        for (partition, updated, older, told) in [
            (2, 1, Some("old"), None),
            (1, 1, Some("old"), Some('1')),
            (0, 1, None, Some('2')),
            (0, 3, None, None),
        ] {
            let status = json!({"replicas": 3, "updatedReplicas": updated, "currentRevision": "old", "updateRevision": "new"});
            let set = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": partition}}}, "status": status});
            assert_eq!(older_revision(&set), older);
            let change = forecast(&Saved::new(&about("statefulsets.apps/s"), set));
            assert_eq!(change.and_then(|it| it.text.chars().next()), told);
        }
    }
}
