//! From an object as it was, to one that can be created.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::managers;
use super::saved::Saved;
use crate::k8s::discovery::Kind;
use crate::k8s::fields::{items, text};
use crate::k8s::impact::Reason;
use crate::k8s::object::conditions;
use crate::k8s::time;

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
pub const JOB_UID_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];

/// Without what the server assigns, and without owners, whose UIDs are new.
pub fn of(saved: &Saved<'_>) -> Value {
    let original = &saved.body;
    let mut manifest = json!({"apiVersion": api_version(&saved.kind), "kind": saved.kind.kind});
    if let (Value::Object(all), Value::Object(fields)) = (&mut manifest, without_assigned(original)) {
        all.extend(fields);
    }
    // A custom resource with no status subresource keeps its status like any other field.
    if !saved.built_in().is_empty() {
        remove(&mut manifest, "", &["status"]);
    }
    match saved.built_in() {
        "jobs" => job(&mut manifest, saved),
        "pods" => pod(&mut manifest, original),
        // With this mark, a claim that its volume does not yet name would count as lost.
        "persistentvolumeclaims" => {
            remove(&mut manifest, "/metadata/annotations", &["pv.kubernetes.io/bind-completed"])
        }
        // The claim may have a new UID by now.
        "persistentvolumes" => remove(&mut manifest, "/spec/claimRef", &["uid", "resourceVersion"]),
        // The token is void, and its controller fills in a new one.
        "secrets" if is_token(saved) => {
            remove(&mut manifest, "", &["data"]);
            remove(&mut manifest, "/metadata/annotations", &["kubernetes.io/service-account.uid"]);
        }
        _ => {}
    }
    manifest
}

pub fn api_version(kind: &Kind) -> String {
    format!("{}/{}", kind.group, kind.version).trim_start_matches('/').into()
}

pub fn without_assigned(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, "/metadata", &ASSIGNED);
    if let Some(finalizers) = object.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
        finalizers.retain(|name| !SPENT_FINALIZERS.iter().any(|spent| name == spent));
    }
    object
}

/// A controller knows its revision by the bytes of its data, so those are escaped as Go escapes them.
pub fn to_json(saved: &Saved<'_>, manifest: &Value) -> String {
    let escaped = if saved.built_in() == "controllerrevisions" { "<>&\u{2028}\u{2029}" } else { "" };
    let escape = |json: String, letter: char| json.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
    escaped.chars().fold(manifest.to_string(), escape)
}

pub fn is_token(saved: &Saved<'_>) -> bool {
    saved.built_in() == "secrets" && saved.body["type"] == "kubernetes.io/service-account-token"
}

pub fn is_finished_job(job: &Value) -> bool {
    conditions(job, "True").any(|(kind, _)| matches!(kind, "Complete" | "Failed"))
}

/// A Job that was saved while it ran, for the time to live that it was given, goes only once it has finished.
pub fn has_finished_unseen(job: &Saved<'_>) -> bool {
    job.about.trigger == Some(Reason::Expires) && !is_finished_job(&job.body)
}

/// Whether a Job's time to live is up, so that the cluster would remove it as soon as it has its status back.
pub fn has_expired(job: &Value) -> bool {
    let is_end = |it: &&Value| it["status"] == "True" && matches!(text(&it["type"]), "Complete" | "Failed");
    let end = items(&job["status"]["conditions"]).iter().find(is_end);
    let end = end.and_then(|it| time::parse(text(&it["lastTransitionTime"])));
    end.zip(job["spec"]["ttlSecondsAfterFinished"].as_i64())
        .is_some_and(|(end, ttl)| end.as_second().saturating_add(ttl) <= Timestamp::now().as_second())
}

/// Every namespace has one, which a controller makes as soon as it is missing.
pub fn is_default_account(saved: &Saved<'_>) -> bool {
    saved.built_in() == "serviceaccounts" && saved.about.name == "default"
}

/// Whether a service account has nothing but what its controller gives it.
pub fn is_blank_account(account: &Value) -> bool {
    let metadata = ["labels", "annotations", "finalizers"].map(|key| &account["metadata"][key]);
    let fields = ["secrets", "imagePullSecrets", "automountServiceAccountToken"].map(|key| &account[key]);
    metadata.into_iter().chain(fields).all(Value::is_null)
}

/// A finished one starts suspended, so that it does not run again.
fn job(manifest: &mut Value, saved: &Saved<'_>) {
    if manifest["spec"]["manualSelector"] != true {
        remove(manifest, "/spec", &["selector"]);
        remove(manifest, "/metadata/labels", &JOB_UID_LABELS);
        remove(manifest, "/spec/template/metadata/labels", &JOB_UID_LABELS);
    }
    if is_finished_job(&saved.body) || has_finished_unseen(saved) {
        manifest["spec"]["suspend"] = true.into();
    }
    if has_expired(&saved.body) {
        remove(manifest, "/spec", &["ttlSecondsAfterFinished"]);
    }
}

fn pod(manifest: &mut Value, original: &Value) {
    remove(manifest, "/spec", &["ephemeralContainers"]);
    // No manager owns a node that the scheduler chose.
    let managers = managers::of(original);
    if !managers.is_empty() && managers.iter().all(|it| it["fieldsV1"]["f:spec"]["f:nodeName"].is_null()) {
        remove(manifest, "/spec", &["nodeName"]);
    }
    for part in ["/spec/affinity", "/spec/topologySpreadConstraints"] {
        if let Some(terms) = manifest.pointer_mut(part) {
            unmerge_label_keys(terms, &original["metadata"]["labels"]);
        }
    }
}

/// On a create, the apiserver adds an expression to a term's selector for each of its `matchLabelKeys` that the pod has
/// as a label, and then refuses a key that is there twice.
fn unmerge_label_keys(value: &mut Value, labels: &Value) {
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        for key in items(&value[field]).to_vec().iter().filter(|key| labels[text(key)].is_string()) {
            let all = value.pointer_mut("/labelSelector/matchExpressions").and_then(Value::as_array_mut);
            let is_merged = |it: &Value| it["key"] == *key && it["operator"] == operator;
            if let Some(all) = all
                && let Some(index) = all.iter().rposition(is_merged)
            {
                all.remove(index);
            }
        }
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|it| unmerge_label_keys(it, labels)),
        Value::Array(list) => list.iter_mut().for_each(|it| unmerge_label_keys(it, labels)),
        _ => {}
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
    use super::super::saved::about;
    use super::*;

    #[test]
    fn a_pod_keeps_its_node_only_if_its_author_chose_it() {
        for (owned, spec) in [(json!({"f:nodeName": {}}), json!({"nodeName": "n"})), (json!({}), json!({}))] {
            let metadata =
                json!({"name": "p", "uid": "1", "managedFields": [{"fieldsV1": {"f:spec": owned}}]});
            let original = json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": {}});
            assert_eq!(
                of(&Saved::new(&about("pods/p"), original)),
                json!({"apiVersion": "v1", "kind": "Kind", "metadata": {"name": "p"}, "spec": spec})
            );
        }
    }

    #[test]
    fn only_the_expressions_that_the_server_merged_leave_a_selector() {
        let expression = |key, operator| json!({"key": key, "operator": operator});
        let term = |expressions: &[Value]| {
            let selector = json!({"matchExpressions": expressions});
            json!([{"matchLabelKeys": ["a", "unset"], "mismatchLabelKeys": ["b"], "labelSelector": selector}])
        };
        let own = [expression("own", "In"), expression("unset", "In")];
        let mut terms = term(&[&own[..], &[expression("a", "In"), expression("b", "NotIn")]].concat());
        unmerge_label_keys(&mut terms, &json!({"a": "1", "b": "1", "own": "1"}));
        assert_eq!(terms, term(&own));
    }
}
