//! What differs between two policies, and taking chosen keys from one into another.

use std::fmt;

use serde_json::Value;

use super::Policy;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: String,
    pub before: String,
    pub after: String,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} -> {}", self.path, self.before, self.after)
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
    let mut known = Policy::default().to_json();
    known["rules"]["jobDeadline"]["seconds"] = 1.into();
    for rule in known["rules"].as_object_mut().into_iter().flat_map(|rules| rules.values_mut()) {
        (rule["match"], rule["except"]) = (Value::Array(vec![]), Value::Array(vec![]));
    }
    if path.split('.').fold(&known, |parent, key| &parent[key]).is_null() {
        return Err(format!("{path:?} is not a field of the policy"));
    }
    let value = path.split('.').fold(from, |parent, key| &parent[key]).clone();
    *path.split('.').fold(to, |parent, key| &mut parent[key]) = value;
    Ok(())
}
