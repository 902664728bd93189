//! Field managers: who wrote which field. The next server-side apply goes by them.

use json_patch::jsonptr::PointerBuf;
use serde_json::Value;

use crate::k8s::fields::{items, text};

/// The manager of an object that needs more than its create. The last write puts the saved ones in its place, so an
/// undo that was interrupted has left its mark on just those objects that the next one must finish.
pub const UNFINISHED: &str = "kubepawl-undo";

pub fn of(object: &Value) -> &[Value] {
    items(&object["metadata"]["managedFields"])
}

pub fn is_unfinished(live: &Value) -> bool {
    of(live).iter().any(is_ours)
}

/// Whether anyone has written the status subresource.
pub fn has_status(object: &Value) -> bool {
    of(object).iter().any(is_of_status)
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == UNFINISHED
}

fn is_of_status(entry: &Value) -> bool {
    entry["subresource"] == "status"
}

/// The saved managers. They know an owner reference by its UID, so `uids` gives each old one with today's.
pub fn renewed(saved: &Value, uids: &[(&str, &str)]) -> Vec<Value> {
    let mut managers: Vec<_> = of(saved).iter().filter(|entry| !is_ours(entry)).cloned().collect();
    let key = |uid: &str| format!("k:{{\"uid\":{}}}", Value::from(uid));
    for manager in &mut managers {
        let references = manager.pointer_mut("/fieldsV1/f:metadata/f:ownerReferences");
        let Some(references) = references.and_then(Value::as_object_mut) else { continue };
        for (old, new) in uids {
            if let Some(fields) = references.shift_remove(&key(old)) {
                references.insert(key(new), fields);
            }
        }
    }
    managers
}

/// The one manager under whose name a create leaves the managers as they were.
pub fn sole_author<'a>(managers: &'a [Value], manifest: &Value) -> Option<&'a str> {
    let mut authors = managers.iter().filter(|entry| !is_of_status(entry));
    let author = authors.next().filter(|_| authors.next().is_none())?;
    let is_plain = author["operation"] == "Update" && author["subresource"].is_null();
    (is_plain && filled_in(managers, manifest)?.is_empty()).then(|| text(&author["manager"]))
}

/// The managers that `live` should have, unless it has them. Those who have come since stay.
pub fn to_put_back(saved: &[Value], live: &Value) -> Option<Vec<Value>> {
    let is_same =
        |a: &Value, b: &Value| ["manager", "operation", "subresource"].iter().all(|key| a[key] == b[key]);
    let has_our_status = of(live).iter().any(|entry| is_ours(entry) && is_of_status(entry));
    let saved: Vec<_> = saved.iter().filter(|entry| has_our_status || !is_of_status(entry)).collect();
    let has =
        |entry: &&Value| of(live).iter().any(|it| is_same(it, entry) && it["fieldsV1"] == entry["fieldsV1"]);
    if !is_unfinished(live) && saved.iter().all(has) {
        return None;
    }
    let newer = of(live).iter().filter(|it| !is_ours(it) && !saved.iter().any(|entry| is_same(it, entry)));
    Some(saved.iter().copied().chain(newer).cloned().collect())
}

/// The fields that no manager owns, in the order of the document. The apiserver records the managers of a write before
/// it allocates or admits anything, so these are what it and admission filled in. `None` if the managers cannot tell.
pub fn filled_in(managers: &[Value], manifest: &Value) -> Option<Vec<PointerBuf>> {
    let authors: Vec<_> = managers.iter().filter(|entry| !is_of_status(entry)).collect();
    if authors.is_empty() || authors.iter().any(|entry| entry["apiVersion"] != manifest["apiVersion"]) {
        return None;
    }
    let (sets, mut found) = (authors.iter().map(|entry| &entry["fieldsV1"]).collect::<Vec<_>>(), Vec::new());
    find_unowned(manifest, &sets, &mut PointerBuf::new(), &mut found);
    Some(found)
}

/// `sets` are the managers' entries for `value`.
fn find_unowned(value: &Value, sets: &[&Value], path: &mut PointerBuf, found: &mut Vec<PointerBuf>) {
    let is_empty = |value: &Value| value.as_object().is_some_and(serde_json::Map::is_empty);
    let is_identity =
        ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"].contains(&path.as_str());
    // An entry with no members stands for all of a value.
    if is_identity || value.is_null() || is_empty(value) || sets.iter().any(|set| is_empty(set)) {
        return;
    }
    if sets.is_empty() && path.as_str() != "/metadata" {
        return found.push(path.clone());
    }
    let mut descend = |token: &str, value: &Value, sets: Vec<&Value>| {
        path.push_back(token);
        find_unowned(value, &sets, path, found);
        path.pop_back();
    };
    for (key, field) in value.as_object().into_iter().flatten() {
        descend(key, field, sets.iter().filter_map(|set| set.get(format!("f:{key}"))).collect());
    }
    if let Value::Array(list) = value {
        // `k:` names an item by its key fields, and `v:` by its value.
        let members = sets.iter().filter_map(|set| set.as_object()).flatten();
        let members: Vec<(Value, &Value)> =
            members.filter_map(|(key, set)| Some((key.get(2..)?.parse().ok()?, set))).collect();
        for (index, item) in list.iter().enumerate() {
            let is_named_by = |name: &Value| match name {
                Value::Object(keys) => {
                    keys.iter().all(|(key, value)| item.get(key).is_none_or(|it| it == value))
                }
                _ => name == item,
            };
            let sets = members.iter().filter(|(name, _)| is_named_by(name)).map(|(_, set)| *set);
            descend(&index.to_string(), item, sets.collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields})
    }

    fn with(managers: &[Value]) -> Value {
        json!({"metadata": {"managedFields": managers}})
    }

    #[test]
    fn what_no_manager_owns_was_filled_in() {
        let manifest = json!({
            "apiVersion": "v1", "metadata": {"name": "p", "labels": {"a/b": "1"}, "finalizers": ["x", "y"]},
            "spec": {"atomic": {"a": 1}, "priority": 1, "containers": [{"name": "app", "env": []}, {"name": "mesh"}]},
        });
        let containers = json!({"k:{\"name\":\"app\"}": {".": {}, "f:name": {}}});
        let managers = [
            entry("a", "Update", json!({"f:spec": {"f:atomic": {}, "f:containers": containers}})),
            entry("b", "Apply", json!({"f:metadata": {"f:finalizers": {"v:\"x\"": {}}}})),
        ];
        let found: Vec<_> =
            filled_in(&managers, &manifest).unwrap().iter().map(ToString::to_string).collect();
        let in_spec = ["/spec/priority", "/spec/containers/0/env", "/spec/containers/1"];
        assert_eq!(found, [&["/metadata/labels", "/metadata/finalizers/1"][..], &in_spec].concat());
        assert_eq!(filled_in(&[], &manifest), None);
        assert_eq!(filled_in(&managers, &json!({"apiVersion": "v2"})), None);
    }

    #[test]
    fn a_create_is_enough_only_for_one_updater_who_owns_it_all() {
        let (manifest, all) =
            (json!({"apiVersion": "v1", "data": {"a": "1"}}), json!({"f:data": {"f:a": {}}}));
        let cases = [
            (vec![entry("a", "Update", all.clone())], Some("a")),
            (vec![entry("a", "Apply", all.clone())], None),
            (vec![entry("a", "Update", json!({"f:data": {"f:b": {}}}))], None),
            (vec![entry("a", "Update", all.clone()), entry("b", "Update", all)], None),
            (vec![], None),
        ];
        for (managers, expected) in cases {
            assert_eq!(sole_author(&managers, &manifest), expected);
        }
    }

    #[test]
    fn the_saved_managers_replace_ours_and_keep_later_ones_and_follow_an_owners_new_uid() {
        let owning = |uid: &str| {
            let references = json!({format!("k:{{\"uid\":\"{uid}\"}}"): {}});
            entry("a", "Apply", json!({"f:metadata": {"f:ownerReferences": references}}))
        };
        let saved = renewed(&with(&[owning("old")]), &[("old", "new")]);
        let [ours, later] = [UNFINISHED, "later"].map(|name| entry(name, "Update", json!({})));
        assert_eq!(to_put_back(&saved, &with(&[ours, later.clone()])), Some(vec![owning("new"), later]));
        assert_eq!(to_put_back(&saved, &with(&[owning("new")])), None);
    }
}
