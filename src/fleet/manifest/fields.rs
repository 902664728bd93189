//! Reads and changes the lists and annotations of a pod, any of which may be absent.

use serde_json::Value;

use crate::k8s::fields::items;

pub fn list<'a>(parent: &'a Value, key: &str) -> &'a [Value] {
    items(&parent[key])
}

pub fn named<'a>(items: &'a [Value], name: &str) -> Option<&'a Value> {
    items.iter().find(|item| item["name"] == name)
}

/// Edits the list under `key`. If that empties it, the key is removed.
pub fn change(parent: &mut Value, key: &str, change: impl FnOnce(&mut Vec<Value>)) {
    let mut items = list(parent, key).to_vec();
    change(&mut items);
    match parent.as_object_mut().filter(|fields| {
        fields.get(key).and_then(Value::as_array).map_or(!items.is_empty(), |old| *old != items)
    }) {
        Some(fields) if items.is_empty() => _ = fields.shift_remove(key),
        Some(fields) => _ = fields.insert(key.into(), items.into()),
        None => {}
    }
}

pub fn annotation<'a>(pod: &'a Value, key: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][key].as_str()
}

/// `None` takes it out, with any map that this empties. The metadata and annotations must be maps, or absent.
pub fn annotate(pod: &mut Value, key: &str, value: Option<&str>) {
    if let Some(value) = value {
        pod["metadata"]["annotations"][key] = value.into();
        return;
    }
    for (parent, key) in [("/metadata/annotations", key), ("/metadata", "annotations"), ("", "metadata")] {
        let Some(fields) = pod.pointer_mut(parent).and_then(Value::as_object_mut) else { return };
        if fields.shift_remove(key).is_none() || !fields.is_empty() {
            return;
        }
    }
}

pub fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    list(spec, "initContainers").iter().chain(list(spec, "containers"))
}

pub fn containers_mut(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = spec
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(key, _)| matches!(key.as_str(), "initContainers" | "containers"));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

/// A mount's path, in a form that can be compared: `/var/run` is a link to `/run` in nearly every image.
pub fn mount_path(mount: &Value) -> String {
    let path = mount["mountPath"].as_str().unwrap_or("").trim_end_matches('/');
    if path.starts_with("/run/") { format!("/var{path}") } else { path.into() }
}
