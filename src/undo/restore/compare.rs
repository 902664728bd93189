//! How an object in the cluster differs from the saved one.

use std::fmt;

use json_patch::PatchOperation;
use serde::Serialize;
use serde_json::Value;

use super::managers;
use super::manifest::{remove, without_assigned};
use super::saved::Saved;
use crate::k8s::fields::{items, text};

/// In `autoscaling/v1`, these hold the parts of the status that it has no fields for.
const STATUS_ANNOTATIONS: [&str; 2] =
    ["autoscaling.alpha.kubernetes.io/conditions", "autoscaling.alpha.kubernetes.io/current-metrics"];

/// One field that is not as it was. It holds no value, since any could be a credential.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// A JSON pointer.
    pub path: String,
    pub change: Change,
}

/// What has happened to a field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Added,
    Removed,
    Changed,
}

impl Difference {
    pub fn is_under(&self, pointer: &str) -> bool {
        is_under(&self.path, pointer)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self.change {
            Change::Added => "is new",
            Change::Removed => "is missing",
            Change::Changed => "differs",
        };
        write!(f, "{} {words}", dotted(&self.path))
    }
}

/// Whether one JSON pointer leads to another, or into it.
pub fn is_under(path: &str, pointer: &str) -> bool {
    path.strip_prefix(pointer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A JSON pointer as people write it: `spec.ports.0`.
pub fn dotted(pointer: &str) -> String {
    pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/").replace("~0", "~")
}

/// `owners` are the saved references with today's UIDs. What the server assigns to every object is left out.
pub fn differences(saved: &Saved<'_>, owners: &[Value], live: &Value) -> Vec<Difference> {
    // Behind a subresource, a status is its controller's to change, and only its absence is a difference.
    let with_status =
        saved.built_in().is_empty() && (!managers::has_status(&saved.body) || live["status"].is_null());
    let was = comparable(saved, &saved.body, owners, with_status);
    between(&was, &comparable(saved, live, items(&live["metadata"]["ownerReferences"]), with_status))
}

pub fn between(was: &Value, now: &Value) -> Vec<Difference> {
    let difference = |operation: &PatchOperation| {
        let change = match operation {
            PatchOperation::Add(_) => Change::Added,
            PatchOperation::Remove(_) => Change::Removed,
            _ => Change::Changed,
        };
        Difference { path: operation.path().to_string(), change }
    };
    let mut all: Vec<_> = json_patch::diff(was, now).iter().map(difference).collect();
    // The end of a list is removed item by item, at one index.
    all.dedup();
    all
}

fn comparable(saved: &Saved<'_>, object: &Value, owners: &[Value], with_status: bool) -> Value {
    let mut value = without_assigned(object);
    remove(&mut value, "", &["apiVersion", "kind"]);
    if !with_status {
        remove(&mut value, "", &["status"]);
    }
    let mut owners = owners.to_vec();
    owners.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])).then(text(&a["uid"]).cmp(text(&b["uid"]))));
    value["metadata"]["ownerReferences"] = owners.into();
    match saved.built_in() {
        "jobs" => blank(&mut value, text(&object["metadata"]["uid"])),
        "persistentvolumes" => remove(&mut value, "/spec/claimRef", &["uid", "resourceVersion"]),
        "horizontalpodautoscalers" => remove(&mut value, "/metadata/annotations", &STATUS_ANNOTATIONS),
        "clusterroles" if value["aggregationRule"].is_object() => remove(&mut value, "", &["rules"]),
        _ => {}
    }
    // So that a difference names the key, and none comes of a map that is empty on one side and absent on the other.
    for (key, empty) in [("labels", "{}"), ("annotations", "{}"), ("finalizers", "[]")] {
        if value["metadata"][key].is_null() {
            value["metadata"][key] = empty.parse().unwrap_or_default();
        }
    }
    value
}

/// A Job's selector and labels hold its own UID.
fn blank(value: &mut Value, uid: &str) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(|value| blank(value, uid)),
        Value::String(text) if text == uid => text.clear(),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::saved::about;
    use super::*;

    #[test]
    fn all_that_differs_is_named_but_for_what_the_server_assigns() {
        let job = |uid| json!({"metadata": {"uid": uid}, "spec": {"selector": {"matchLabels": {"u": uid}}}});
        let reported = json!({"managedFields": [{"subresource": "status"}]});
        let cases = [
            (
                "configmaps/m",
                json!({"metadata": {"uid": "1", "generation": 4}}),
                json!({"metadata": {"uid": "2"}}),
                "",
            ),
            (
                "configmaps/m",
                json!({"data": {"a": "1", "b": "1"}}),
                json!({"data": {"b": "2", "c": "1"}}),
                "data.b differs, data.c is new, data.a is missing",
            ),
            (
                "configmaps/m",
                json!({"metadata": {"labels": {"a/b": ""}}}),
                json!({}),
                "metadata.labels.a/b is missing",
            ),
            ("configmaps/m", json!({"metadata": {"finalizers": ["orphan"]}}), json!({}), ""),
            (
                "configmaps/m",
                json!({}),
                json!({"metadata": {"ownerReferences": [{}]}}),
                "metadata.ownerReferences.0 is new",
            ),
            ("pods/p", json!({"a": [1, 2, 3], "status": {"a": 1}}), json!({"a": [1]}), "a.1 is missing"),
            ("jobs.batch/j", job("1"), job("2"), ""),
            ("jobs.example.com/j", job("1"), job("2"), "spec.selector.matchLabels.u differs"),
            ("widgets.example.com/w", json!({"status": 1}), json!({"status": 2}), "status differs"),
            ("widgets.example.com/w", json!({"metadata": reported, "status": 1}), json!({"status": 2}), ""),
            (
                "widgets.example.com/w",
                json!({"metadata": reported, "status": 1}),
                json!({}),
                "status is missing",
            ),
        ];
        for (name, was, now, expected) in cases {
            let found = differences(&Saved::new(&about(name), was), &[], &now);
            assert_eq!(found.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "), expected);
        }
    }
}
