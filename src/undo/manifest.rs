//! From an object as it was, to one that can be created.

use serde_json::{Value, json};

use crate::history::SavedObject;
use crate::k8s::catalog::Catalog;
use crate::k8s::object::conditions;

const ASSIGNED: [&str; 9] = [
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
    "managedFields",
    "ownerReferences",
];
/// These record a delete or a run, and would make trouble for a new object.
const SPENT_FINALIZERS: [&str; 3] = ["orphan", "foregroundDeletion", "batch.kubernetes.io/job-tracking"];
const JOB_UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// Without what the server assigns, and without owners, whose UIDs are new.
pub fn of(object: &SavedObject, original: &Value) -> Value {
    let version = format!("{}/{}", object.group, object.version);
    let mut manifest = json!({"apiVersion": version.trim_start_matches('/'), "kind": object.kind});
    for (key, value) in original.as_object().into_iter().flatten() {
        manifest[key] = value.clone();
    }
    remove(&mut manifest, "/metadata", &ASSIGNED);
    if let Some(finalizers) = manifest.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
        finalizers.retain(|name| !SPENT_FINALIZERS.iter().any(|spent| name == spent));
    }
    // A custom resource with no status subresource keeps its status like any other field.
    if Catalog::built_in().has(object.resource()) {
        remove(&mut manifest, "", &["status"]);
    }
    match (object.group.as_str(), object.resource.as_str()) {
        ("batch", "jobs") => job(&mut manifest, original),
        ("", "pods") => pod(&mut manifest, original),
        // With this mark, a claim that its volume does not yet name would count as lost.
        ("", "persistentvolumeclaims") => {
            remove(&mut manifest, "/metadata/annotations", &["pv.kubernetes.io/bind-completed"])
        }
        // The claim may have a new UID by now.
        ("", "persistentvolumes") => remove(&mut manifest, "/spec/claimRef", &["uid", "resourceVersion"]),
        // The token is void, and its controller fills in a new one.
        ("", "secrets") if original["type"] == "kubernetes.io/service-account-token" => {
            remove(&mut manifest, "", &["data"]);
            remove(&mut manifest, "/metadata/annotations", &["kubernetes.io/service-account.uid"]);
        }
        _ => {}
    }
    manifest
}

pub fn is_finished_job(job: &Value) -> bool {
    conditions(job, "True").any(|(kind, _)| matches!(kind, "Complete" | "Failed"))
}

/// A finished one starts suspended, so that it does not run again.
fn job(manifest: &mut Value, original: &Value) {
    if manifest["spec"]["manualSelector"] != true {
        remove(manifest, "/spec", &["selector"]);
        remove(manifest, "/metadata/labels", &JOB_UID_LABELS);
        remove(manifest, "/spec/template/metadata/labels", &JOB_UID_LABELS);
    }
    if is_finished_job(original) {
        manifest["spec"]["suspend"] = true.into();
    }
}

fn pod(manifest: &mut Value, original: &Value) {
    remove(manifest, "/spec", &["ephemeralContainers"]);
    // No manager owns a node that the scheduler chose.
    let managers = original["metadata"]["managedFields"].as_array();
    if managers
        .is_some_and(|all| all.iter().all(|manager| manager["fieldsV1"]["f:spec"]["f:nodeName"].is_null()))
    {
        remove(manifest, "/spec", &["nodeName"]);
    }
}

/// Takes keys out of the object at a JSON pointer, if there is one.
pub fn remove(value: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(fields) = value.pointer_mut(pointer).and_then(Value::as_object_mut) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_keeps_its_node_only_if_its_author_chose_it() {
        let pod = SavedObject {
            version: "v1".into(),
            resource: "pods".into(),
            kind: "Pod".into(),
            ..SavedObject::default()
        };
        for (owned, spec) in [(json!({"f:nodeName": {}}), json!({"nodeName": "n"})), (json!({}), json!({}))] {
            let metadata =
                json!({"name": "p", "uid": "1", "managedFields": [{"fieldsV1": {"f:spec": owned}}]});
            let original = json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": {}});
            assert_eq!(
                of(&pod, &original),
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})
            );
        }
    }
}
