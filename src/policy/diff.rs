//! What differs between two policies, and taking chosen keys from one into another.

use serde_json::{Map, Value};

use super::Policy;
use crate::k8s::fields::{at, at_mut};

/// A key whose value differs. A list is given as JSON.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Change {
    pub path: String,
    pub before: String,
    pub after: String,
}

impl Change {
    /// One line, or for a list of named items, such as limits, one for each item that differs.
    pub fn lines(&self) -> Vec<String> {
        let Self { path, before, after } = self;
        let (Some(old), Some(new)) = (named_items(before), named_items(after)) else {
            return vec![format!("{path}: {before} -> {after}")];
        };
        let mut lines = Vec::new();
        for (name, item) in &old {
            let Some(kept) = new.get(name) else {
                lines.push(format!("{path}: DROPS {name} ({})", summary(item)));
                continue;
            };
            let mut changes = Vec::new();
            walk(&format!("{path}[{name}]"), item, kept, &mut changes);
            lines.extend(changes.iter().flat_map(Self::lines));
        }
        let added = new.iter().filter(|(name, _)| !old.contains_key(*name));
        lines.extend(added.map(|(name, item)| format!("{path}: adds {name} ({})", summary(item))));
        if lines.is_empty() {
            lines.push(format!("{path}: the same, in another order"));
        }
        lines
    }
}

/// `None` unless the text is a JSON list whose items all have a name.
fn named_items(text: &str) -> Option<Map<String, Value>> {
    let items: Vec<Map<String, Value>> = serde_json::from_str(text).ok()?;
    let by_name =
        |mut item: Map<String, Value>| Some((item.shift_remove("name")?.as_str()?.into(), item.into()));
    items.into_iter().map(by_name).collect()
}

/// As in `match: [{resources: [pods]}], max: 20`.
fn summary(value: &Value) -> String {
    let nested =
        |value: &Value| if value.is_object() { format!("{{{}}}", summary(value)) } else { summary(value) };
    match value {
        Value::Object(keys) => {
            keys.iter().map(|(key, value)| format!("{key}: {}", nested(value))).collect::<Vec<_>>().join(", ")
        }
        Value::Array(items) => format!("[{}]", items.iter().map(nested).collect::<Vec<_>>().join(", ")),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn diff(before: &Policy, after: &Policy) -> Vec<Change> {
    let mut changes = Vec::new();
    walk("", &before.to_json(), &after.to_json(), &mut changes);
    changes
}

fn walk(path: &str, before: &Value, after: &Value, changes: &mut Vec<Change>) {
    if let (Some(old), Some(new)) = (before.as_object(), after.as_object()) {
        for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
            walk(format!("{path}.{key}").trim_start_matches('.'), &before[key], &after[key], changes);
        }
    } else if before != after {
        let show = |value: &Value| match value {
            Value::Null => "unset".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        changes.push(Change { path: path.into(), before: show(before), after: show(after) });
    }
}

/// Copies one key, named as in `rules.gracePeriod.minSeconds`. A key that `from` lacks returns to its default.
pub fn copy_key(path: &str, from: &Value, to: &mut Value) -> Result<(), String> {
    if !Policy::has_key(path) {
        return Err(format!("{path:?} is not a field of the policy"));
    }
    *at_mut(to, path) = at(from, path).clone();
    Ok(())
}
