//! What lies between two versions of one object.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

use super::history::{SavedObject, Versions};
use crate::k8s::fields::{items, text};
use crate::k8s::{helm, yaml};

/// What the server changes at every write, or that is not the write's.
const NOISE: [&str; 3] = ["resourceVersion", "generation", "managedFields"];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// After this, a diff is still right, and may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(2);

/// Whether they agree in all but their status. Who manages which field counts.
pub fn is_none(before: &Value, after: &Value) -> bool {
    let claims = |object| -> Vec<_> {
        managers(object).map(|it| [&it["manager"], &it["operation"], &it["fieldsV1"]]).collect()
    };
    claims(before) == claims(after) && content(before.clone()) == content(after.clone())
}

/// Whether someone other than this field manager has written the object between the two versions.
pub fn has_other_writer(before: &Value, after: &Value, manager: &str) -> bool {
    writers(before, after).any(|writer| writer != manager)
}

/// Whether the versions differ only by what others did, so that this manager's write changed nothing.
pub fn is_all_by_others(before: &Value, after: &Value, manager: &str) -> bool {
    let own = |object| -> Vec<_> { managers(object).filter(|it| it["manager"] == manager).collect() };
    has_other_writer(before, after, manager) && own(before) == own(after)
}

pub fn has_manager(object: &Value, manager: &str) -> bool {
    managers(object).any(|it| it["manager"] == manager)
}

/// A manager's time moves when it writes, and stays when another takes its fields.
fn writers<'a>(before: &'a Value, after: &'a Value) -> impl Iterator<Item = &'a str> {
    let is_same = |a: &Value, b: &Value| ["manager", "operation", "time"].iter().all(|key| a[key] == b[key]);
    let new = managers(after).filter(move |own| !managers(before).any(|old| is_same(own, old)));
    // The apiserver gives the fields of an object that had no managers to this one.
    new.map(|it| text(&it["manager"])).filter(|name| *name != "before-first-apply")
}

fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["metadata"]["managedFields"]).iter().filter(|it| it["subresource"] != "status")
}

fn content(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.shift_remove("status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| !NOISE.contains(&key.as_str()));
    }
    // The apiserver's order differs between its cache and its answers.
    object.sort_all_objects();
    object
}

/// A unified diff of the YAML. It is empty if only the object's field managers have changed.
pub fn unified(object: &SavedObject, Versions { before, after }: Versions, shows_secrets: bool) -> String {
    let [mut before, mut after] = [before, after].map(|version| version.map(content));
    if !shows_secrets && (object.is("", "secrets") || helm::is_record(object.resource())) {
        let [old, new] = [&before, &after].map(|version| version.clone().unwrap_or_default());
        before.iter_mut().for_each(|before| mask(before, &new, "before"));
        after.iter_mut().for_each(|after| mask(after, &old, "after"));
    }
    let path = [&object.namespace, &object.resource().to_string()].map(String::as_str).join("/");
    let name = |side, version: &Option<Value>| match version {
        Some(_) => format!("{side}/{}", path.trim_start_matches('/')),
        None => "/dev/null".into(),
    };
    let [old, new] =
        [&before, &after].map(|version| version.as_ref().map(yaml::to_string).unwrap_or_default());
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old.as_str(), new.as_str());
    diff.unified_diff().header(&name("before", &before), &name("after", &after)).to_string()
}

/// As `kubectl diff` does, it still shows which values differ. Annotations may hold a copy of the whole Secret.
fn mask(secret: &mut Value, other: &Value, side: &str) {
    for path in ["/data", "/stringData", "/binaryData", "/metadata/annotations"] {
        let Some(values) = secret.pointer_mut(path).and_then(Value::as_object_mut) else { continue };
        for (key, value) in values {
            let is_a_copy = key == LAST_APPLIED || key.contains("token") || text(value).contains('{');
            if is_a_copy || !path.starts_with("/metadata") {
                let differs = other.pointer(path).and_then(|all| all.get(key)).is_some_and(|it| it != value);
                *value = if differs { format!("*** ({side})") } else { "***".into() }.into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn version(value: &str, managers: &[(&str, u8)]) -> Value {
        let managers: Vec<_> =
            managers.iter().map(|(name, time)| json!({"manager": name, "time": time})).collect();
        json!({"metadata": {"managedFields": managers, "resourceVersion": value}, "data": {"a": value}})
    }

    #[test]
    fn field_managers_tell_who_has_written_between_two_versions() {
        let before = version("1", &[("me", 1), ("you", 1)]);
        for (managers, has_other, is_all_theirs) in [
            (&[("me", 2), ("you", 1)][..], false, false),
            (&[("me", 1)], false, false),
            (&[("me", 2), ("you", 2)], true, false),
            (&[("me", 1), ("you", 1), ("they", 2)], true, true),
        ] {
            let after = version("2", managers);
            assert_eq!(has_other_writer(&before, &after, "me"), has_other, "{managers:?}");
            assert_eq!(is_all_by_others(&before, &after, "me"), is_all_theirs, "{managers:?}");
        }
    }

    #[test]
    fn a_new_status_or_time_is_no_change_and_a_new_manager_is() {
        let (before, mut after) = (version("1", &[("me", 1)]), version("1", &[("me", 2)]));
        after["status"] = json!({"ready": true});
        assert!(is_none(&before, &after));
        assert!(!is_none(&before, &version("1", &[("me", 1), ("you", 2)])));
        assert!(!is_none(&before, &version("2", &[("me", 1)])));
    }
}
