//! How a generated kubeconfig differs from what the proxy wrote. kubectl's way of rewriting a file is no edit.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::k8s::fields::text;
use crate::k8s::kubeconfig::entries;

/// What clients have done to the file.
#[derive(Debug, Default, PartialEq)]
pub struct Edits {
    pub chosen: Chosen,
    /// A description of each edit that is not in `chosen`.
    pub others: Vec<String>,
    /// What those other edits added or changed, as a kubeconfig.
    pub content: Map<String, Value>,
    /// The contexts whose server is not the proxy.
    pub around: Vec<String>,
}

/// The edits that outlive the proxy: a switch of the current context, or of a context's namespace.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chosen {
    /// The new current context, if it is one of the proxy's or none.
    pub current: Option<String>,
    /// The new namespace of each of the proxy's contexts, by context name.
    pub namespaces: BTreeMap<String, String>,
}

impl Edits {
    pub fn between(written: &Value, now: &Value) -> Self {
        let mut edits = Self::default();
        for kind in ["context", "cluster", "user"] {
            edits.compare_entries(kind, written, now);
        }
        let current = text(&now["current-context"]);
        if current != text(&written["current-context"]) {
            if current.is_empty() || entries(written, "context").any(|(name, _)| name == current) {
                edits.chosen.current = Some(current.into());
            } else {
                edits.others.push(format!("the current context became {current:?}"));
                edits.content.insert("current-context".into(), current.into());
            }
        }
        for key in ["preferences", "extensions"].into_iter().filter(|key| !is_same(&written[key], &now[key]))
        {
            edits.others.push(format!("its {key} were changed"));
            edits.content.insert(key.into(), now[key].clone());
        }
        let is_ours = |server: &Value| entries(written, "cluster").any(|(_, own)| own["server"] == *server);
        let foreign: Vec<_> =
            entries(now, "cluster").filter(|(_, fields)| !is_ours(&fields["server"])).collect();
        let around = entries(now, "context")
            .filter(|(_, fields)| foreign.iter().any(|(name, _)| fields["cluster"] == *name));
        edits.around = around.map(|(name, _)| name.into()).collect();
        edits
    }

    fn compare_entries(&mut self, kind: &'static str, written: &Value, now: &Value) {
        let mut before: HashMap<_, _> = entries(written, kind).collect();
        let mut kept = Vec::new();
        for (name, fields) in entries(now, kind) {
            let Some(old) = before.remove(name) else {
                self.others.push(format!("{kind} {name:?} was added"));
                kept.push(json!({"name": name, kind: fields}));
                continue;
            };
            let mut changed = changed_fields(old, fields);
            if kind == "context"
                && let Some(namespace) = changed.remove("namespace")
            {
                self.chosen.namespaces.insert(name.into(), text(&namespace).into());
            }
            if !changed.is_empty() {
                self.others.push(format!("{kind} {name:?} was changed"));
                kept.push(json!({"name": name, kind: changed}));
            }
        }
        let removed = entries(written, kind).filter(|(name, _)| before.contains_key(name));
        self.others.extend(removed.map(|(name, _)| format!("{kind} {name:?} was removed")));
        if !kept.is_empty() {
            self.content.insert(format!("{kind}s"), kept.into());
        }
    }
}

impl Chosen {
    pub fn add(&mut self, later: Self) {
        self.current = later.current.or(self.current.take());
        self.namespaces.extend(later.namespaces);
    }

    /// Sets the same current context and namespaces in another kubeconfig. Contexts that it lacks are skipped.
    pub fn apply_to(&self, document: &mut Value) {
        let has =
            |name: &&String| name.is_empty() || entries(document, "context").any(|(own, _)| own == *name);
        if let Some(current) = self.current.as_ref().filter(has) {
            document["current-context"] = json!(current);
        }
        for entry in document["contexts"].as_array_mut().into_iter().flatten() {
            if let Some(namespace) = self.namespaces.get(text(&entry["name"])) {
                entry["context"]["namespace"] = json!(namespace);
            }
        }
    }
}

fn changed_fields(old: &Value, new: &Value) -> Map<String, Value> {
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    // kubectl fills this in for a plugin that lacks it.
    let is_default =
        |key: &String| key == "interactiveMode" && old[key].is_null() && new[key] == "IfAvailable";
    keys.filter(|key| !is_same(&old[key], &new[key]) && !is_default(key))
        .map(|key| (key.clone(), new[key].clone()))
        .collect()
}

/// kubectl sorts what has names, writes or drops what is unset, and writes a whole float as an integer.
fn is_same(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(_), Value::Object(_)) => changed_fields(old, new).is_empty(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            by_name(old).into_iter().zip(by_name(new)).all(|(old, new)| is_same(old, new))
        }
        (Value::Number(old), Value::Number(new)) if old.is_f64() => old.as_f64() == new.as_f64(),
        _ => old == new || is_unset(old) && is_unset(new),
    }
}

/// Whether Go would take it for a field that was never given.
fn is_unset(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_unset),
        Value::Number(_) => false,
    }
}

fn by_name(items: &[Value]) -> Vec<&Value> {
    let mut items: Vec<_> = items.iter().collect();
    items.sort_by_key(|item| text(&item["name"]));
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written() -> Value {
        json!({
            "current-context": "a",
            "extensions": [{"name": "x", "extension": 1e19}],
            "contexts": [{"name": "b", "context": {"cluster": "c"}}, {"name": "a", "context": {"cluster": "c", "namespace": "n"}}],
            "clusters": [{"name": "c", "cluster": {"server": "ours", "extensions": [{"name": "z"}, {"name": "y"}]}}],
            "users": [{"name": "u", "user": {"exec": {"command": "x"}}}],
        })
    }

    #[test]
    fn what_kubectl_does_to_any_file_that_it_writes_is_no_edit() {
        let mut now = written();
        now["preferences"] = json!({});
        now["extensions"][0]["extension"] = 10_000_000_000_000_000_000_u64.into();
        now["contexts"].as_array_mut().unwrap().reverse();
        now["clusters"][0]["cluster"]["extensions"].as_array_mut().unwrap().reverse();
        now["users"][0]["user"]["exec"] =
            json!({"command": "x", "env": null, "interactiveMode": "IfAvailable"});
        assert_eq!(Edits::between(&written(), &now), Edits::default());
    }

    #[test]
    fn choices_are_told_from_other_edits() {
        let mut now = written();
        now["current-context"] = "b".into();
        now["contexts"][1]["context"] = json!({"cluster": "d"});
        now["clusters"].as_array_mut().unwrap().push(json!({"name": "d", "cluster": {"server": "theirs"}}));
        now["users"] = Value::Null;
        let edits = Edits::between(&written(), &now);
        assert_eq!(
            edits.chosen,
            Chosen { current: Some("b".into()), namespaces: [("a".into(), String::new())].into() }
        );
        assert_eq!(
            edits.others,
            [r#"context "a" was changed"#, r#"cluster "d" was added"#, r#"user "u" was removed"#]
        );
        assert_eq!(edits.content["contexts"], json!([{"name": "a", "context": {"cluster": "d"}}]));
        assert_eq!(edits.around, ["a"]);
    }
}
