//! Gives each field back to the managers that had it, so that the next server-side apply neither conflicts with the undo
//! nor keeps what it would have removed.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::fields::Segment;
use crate::k8s::fields::text;
use crate::undo::restore::managers::{self, UNFINISHED};

const CONTROL_PLANE: [&str; 3] =
    ["kube-controller-manager", "kube-scheduler", "clusterrole-aggregation-controller"];

/// The members of a `fieldsV1`, each as the keys that lead to it.
type Fields = BTreeSet<Vec<String>>;

/// An object's `managedFields`.
#[derive(Clone, Default)]
pub struct Ownership(Vec<Manager>);

#[derive(Clone)]
struct Manager {
    /// Its entry, but for the fields.
    entry: Value,
    fields: Fields,
}

impl Manager {
    /// The apiserver keeps an entry for each of these.
    fn is(&self, other: &Self) -> bool {
        ["manager", "operation", "subresource", "apiVersion"]
            .iter()
            .all(|key| self.entry[key] == other.entry[key])
    }

    fn is_ours(&self) -> bool {
        self.entry["manager"] == UNFINISHED
    }

    fn is_of_status(&self) -> bool {
        self.entry["subresource"] == "status"
    }

    fn has_part_of(&self, path: &[Segment]) -> bool {
        self.fields.iter().any(|field| field.len() >= path.len() && agree(field, path))
    }

    /// The manager of an atomic map, such as a node selector, lists none of its keys.
    fn has_all_around(&self, path: &[Segment]) -> bool {
        let is_leaf = |field: &Vec<String>| {
            self.fields.range(field.clone()..).nth(1).is_none_or(|next| !next.starts_with(field))
        };
        self.fields.iter().any(|field| agree(field, path) && is_leaf(field))
    }
}

impl Ownership {
    pub fn of(object: &Value) -> Self {
        let manager = |entry: &Value| {
            let (mut entry, mut fields) = (entry.clone(), Fields::new());
            let set = entry.as_object_mut()?.shift_remove("fieldsV1")?;
            flatten(&set, &mut Vec::new(), &mut fields);
            Some(Manager { entry, fields })
        };
        Self(managers::of(object).iter().filter_map(manager).collect())
    }

    /// Takes from each manager what it gained between `before` and `after`, and gives it what it lost.
    pub fn reverse(&mut self, before: &Self, after: &Self) {
        // A status is not reversed, and its controller may have written between the two.
        for manager in after.0.iter().filter(|it| !it.is_of_status()) {
            let had = before.fields_of(manager);
            self.entry(manager).fields.retain(|field| had.contains(field) || !manager.fields.contains(field));
        }
        for manager in before.0.iter().filter(|it| !it.is_of_status()) {
            let own = self.entry(manager);
            own.fields.extend(manager.fields.difference(after.fields_of(manager)).cloned());
            if own.fields == manager.fields {
                own.entry = manager.entry.clone();
            }
        }
    }

    /// A write takes over each field that it changes. This hands the undo's own to those who had them in `before`.
    pub fn hand_back(&mut self, before: &Self) {
        let taken: Fields = self.0.extract_if(.., |it| it.is_ours()).flat_map(|it| it.fields).collect();
        for manager in before.0.iter().filter(|it| !it.is_ours()) {
            self.entry(manager).fields.extend(manager.fields.intersection(&taken).cloned());
        }
    }

    /// What a write to `scale` does, which its answer does not show.
    pub fn give_replicas_to(&mut self, manager: &str, api_version: &str) {
        let field = vec!["f:spec".to_owned(), "f:replicas".to_owned()];
        self.0.iter_mut().for_each(|it| _ = it.fields.remove(&field));
        let entry = json!({"manager": manager, "operation": "Update", "subresource": "scale", "apiVersion": api_version});
        self.entry(&Manager { entry, fields: Fields::new() }).fields.insert(field);
    }

    /// Whether each manager has the same fields in both.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.iter().chain(&other.0).all(|it| self.fields_of(it) == other.fields_of(it))
    }

    /// Whether the field is the cluster's own doing: it has no manager, or only controllers of the object.
    pub fn is_of_controller(&self, path: &[Segment]) -> bool {
        let is_controller = |manager: &Manager| {
            let name = text(&manager.entry["manager"]);
            let reports = |it: &Manager| it.is_of_status() && it.entry["manager"] == name;
            CONTROL_PLANE.contains(&name) || self.0.iter().any(reports)
        };
        let mut owners: Vec<_> = self.0.iter().filter(|it| it.has_part_of(path)).collect();
        if owners.is_empty() {
            owners.extend(self.0.iter().filter(|it| it.has_all_around(path)));
        }
        !self.0.is_empty() && owners.into_iter().all(is_controller)
    }

    /// As a patch must give it, where an empty list would leave the managers as they are.
    pub fn to_json(&self) -> Value {
        let entry = |Manager { entry, fields }: &Manager| {
            let mut entry = entry.clone();
            entry["fieldsV1"] = nest(fields);
            entry
        };
        let mut all: Vec<_> = self.0.iter().filter(|it| !it.fields.is_empty()).map(entry).collect();
        all.extend(all.is_empty().then(|| Map::new().into()));
        all.into()
    }

    fn fields_of(&self, manager: &Manager) -> &Fields {
        static NONE: Fields = Fields::new();
        self.0.iter().find(|it| it.is(manager)).map_or(&NONE, |it| &it.fields)
    }

    fn entry(&mut self, manager: &Manager) -> &mut Manager {
        let index = self.0.iter().position(|it| it.is(manager)).unwrap_or_else(|| {
            self.0.push(Manager { entry: manager.entry.clone(), fields: Fields::new() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }
}

/// A key with nothing under it is a member. So is one that has `.` among its children.
fn flatten(set: &Value, path: &mut Vec<String>, fields: &mut Fields) {
    for (key, child) in set.as_object().into_iter().flatten() {
        if key == "." {
            fields.insert(path.clone());
            continue;
        }
        path.push(key.clone());
        if child.as_object().is_none_or(Map::is_empty) {
            fields.insert(path.clone());
        }
        flatten(child, path, fields);
        path.pop();
    }
}

fn nest(fields: &Fields) -> Value {
    let mut root = Value::from(Map::new());
    // They are sorted, so a member's children come right after it.
    let mut fields = fields.iter().peekable();
    while let Some(field) = fields.next() {
        let node = field.iter().fold(&mut root, |node, key| &mut node[key]);
        *node = Map::new().into();
        if fields.peek().is_some_and(|next| next.starts_with(field)) {
            node["."] = Map::new().into();
        }
    }
    root
}

/// Whether a set's member and a path go the same way, as far as both go.
fn agree(member: &[String], path: &[Segment]) -> bool {
    member.iter().zip(path).all(|(key, segment)| match segment {
        Segment::Field(name) => key.strip_prefix("f:") == Some(name),
        Segment::Item { key: own, .. } => {
            key.get(2..).and_then(|json| json.parse::<Value>().ok()).as_ref() == Some(own)
        }
        Segment::Order => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a=x,y b=z`: the manager `a` has the keys `x` and `y` of `data`.
    fn owning(text: &str) -> Ownership {
        let entry = |word: &str| {
            let (manager, keys) = word.split_once('=').unwrap();
            let keys: Value = keys.split(',').map(|key| (format!("f:{key}"), json!({}))).collect();
            json!({"manager": manager, "fieldsV1": {"f:data": keys}})
        };
        Ownership::of(
            &json!({"metadata": {"managedFields": text.split_whitespace().map(entry).collect::<Value>()}}),
        )
    }

    #[test]
    fn each_field_goes_back_to_its_managers_and_later_ones_keep_theirs() {
        for case in [
            "a=x,y | a=y b=x | a=y kubepawl-undo=x c=z | a=x,y c=z",
            "a=x | a=x | kubepawl-undo=x | a=x",
            "a=x b=x | b=x | kubepawl-undo=x | a=x b=x",
            "a=x | a=x b=x | a=x b=x,z | a=x b=z",
            " | a=x | kubepawl-undo=x | ",
        ] {
            let [before, after, mut now, expected] =
                std::array::from_fn(|n| owning(case.split('|').nth(n).unwrap()));
            now.hand_back(&before);
            now.reverse(&before, &after);
            assert!(now.is_same(&expected), "{case}: {}", now.to_json());
        }
    }

    #[test]
    fn a_set_is_written_as_it_was_read_and_none_as_the_apiserver_takes_it() {
        let set =
            json!({"f:a": {".": {}, "f:b": {}, "k:{\"n\":1}": {".": {}, "f:n": {}}}, "f:ab": {"v:1": {}}});
        let managers = json!([{"manager": "m", "fieldsV1": set}]);
        assert_eq!(Ownership::of(&json!({"metadata": {"managedFields": managers}})).to_json(), managers);
        assert_eq!(Ownership::default().to_json(), json!([{}]));
    }

    #[test]
    fn a_field_is_the_clusters_doing_unless_someone_else_manages_it() {
        let ownership = owning("kube-controller-manager=x,z person=y,z");
        for (key, expected) in [("x", true), ("y", false), ("z", false), ("unowned", true)] {
            let path = ["data", key].map(|name| Segment::Field(name.into()));
            assert_eq!(ownership.is_of_controller(&path), expected, "{key}");
            assert!(!Ownership::default().is_of_controller(&path));
        }
    }
}
