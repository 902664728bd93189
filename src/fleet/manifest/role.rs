//! The rights that shared limits and Events need.

use serde_json::{Value, json};

const GROUP: &str = "rbac.authorization.k8s.io";
const MARK: &str = "kubepawl/added-by";

/// A Role and its binding. Each workload has its own, so that two releases never own the same one.
pub fn for_workload(kind: &str, workload: &Value, account: &str) -> [Value; 2] {
    let name = ["name", "generateName"].iter().find_map(|key| workload[key].as_str()).unwrap_or(account);
    let name = format!("kubepawl-{}-{}", kind.to_lowercase(), name.trim_end_matches('-'));
    let mut metadata = json!({"name": name, "annotations": {MARK: "inject"}});
    if workload["namespace"].is_string() {
        metadata["namespace"] = workload["namespace"].clone();
    }
    let version = format!("{GROUP}/v1");
    [
        json!({"apiVersion": version, "kind": "Role", "metadata": metadata, "rules": [
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]},
            {"apiGroups": ["", "events.k8s.io"], "resources": ["events"], "verbs": ["create"]},
        ]}),
        json!({
            "apiVersion": version, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": GROUP, "kind": "Role", "name": name},
            // With no namespace, it is the binding's.
            "subjects": [{"kind": "ServiceAccount", "name": account}],
        }),
    ]
}

/// Adds `new`, unless it is there. One that is there keeps what a user did to it, and gains a missing subject.
pub fn add(documents: &mut Vec<Value>, new: Value) {
    let identity =
        |it: &Value| ["/kind", "/metadata/name", "/metadata/namespace"].map(|at| it.pointer(at).cloned());
    let mut is_there = false;
    super::lists::each_object(documents, &mut |old| {
        if identity(old) == identity(&new) {
            is_there = true;
            for subject in super::fields::list(&new, "subjects") {
                super::fields::change(old, "subjects", |subjects| {
                    if !subjects
                        .iter()
                        .any(|it| it["kind"] == subject["kind"] && it["name"] == subject["name"])
                    {
                        subjects.push(subject.clone());
                    }
                });
            }
        }
    });
    documents.extend((!is_there).then_some(new));
}

pub fn remove_all(documents: &mut [Value]) {
    let is_ours = |object: &Value| object["metadata"]["annotations"][MARK] == "inject";
    for document in documents {
        if is_ours(document) {
            *document = Value::Null;
        } else if let Some(items) = document.get_mut("items").and_then(Value::as_array_mut) {
            items.retain(|item| !is_ours(item));
        }
    }
}
