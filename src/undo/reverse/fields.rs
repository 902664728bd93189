//! Takes one change out of a value that may have had others since: a three-way merge, with lists merged by their keys.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::schema::{Keys, Shape};

/// A value that is nested deeper is reversed whole, since each level compares all that is below it.
const DEEPEST: usize = 64;

/// One step of the way to a field.
#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Field(String),
    /// `key` has its key fields, or in a set is the item itself.
    Item {
        key: Value,
        is_alone: bool,
    },
    /// The order of a list's items.
    Order,
}

/// One field that is not as it was before the change. `None` is an absent field.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub path: Vec<Segment>,
    pub before: Option<Value>,
    pub after: Option<Value>,
    pub now: Option<Value>,
}

/// What becomes of a field that the change set, and that someone has changed again.
#[derive(Clone, Copy, PartialEq)]
pub enum OnConflict {
    Keep,
    Reverse,
}

/// A value without a change.
pub struct Reversed {
    pub value: Value,
    pub edits: Vec<Edit>,
}

impl Edit {
    pub fn is_conflict(&self) -> bool {
        self.now != self.after
    }

    /// Whether its path begins with these fields.
    pub fn is_under(&self, fields: &[&str]) -> bool {
        let is_same =
            |(segment, field): (&Segment, &&str)| matches!(segment, Segment::Field(it) if it == field);
        self.path.len() >= fields.len() && self.path.iter().zip(fields).all(is_same)
    }
}

/// `now`, as it would be if `before` had never been changed to `after`.
pub fn reverse(shape: Shape<'_>, [before, after, now]: [&Value; 3], on_conflict: OnConflict) -> Reversed {
    let mut walk = Walk { on_conflict, path: Vec::new(), edits: Vec::new() };
    let value = walk.value(shape, [Some(before), Some(after), Some(now)]).unwrap_or_default();
    Reversed { value, edits: walk.edits }
}

/// The fields in which the two differ.
pub fn between(shape: Shape<'_>, before: &Value, now: &Value) -> Vec<Edit> {
    reverse(shape, [before, now, now], OnConflict::Keep).edits
}

/// One field before the change, after it, and now.
type Three<'v> = [Option<&'v Value>; 3];

struct Walk {
    on_conflict: OnConflict,
    path: Vec<Segment>,
    edits: Vec<Edit>,
}

/// A list's items by their keys, which are in JSON.
struct Keyed<'v> {
    order: Vec<String>,
    items: HashMap<String, (Value, &'v Value)>,
}

impl Walk {
    fn value(&mut self, shape: Shape<'_>, three @ [before, after, now]: Three<'_>) -> Option<Value> {
        if before == after || now == before {
            return now.cloned();
        }
        let Some(merged) = self.has_parts(shape, three).then(|| self.parts(shape, three)).flatten() else {
            return self.whole(three);
        };
        if now == after {
            return before.cloned();
        }
        // A map or a list that was made only for what has now left it goes too, as the apiserver would drop it.
        Some(merged).filter(|merged| !is_empty(merged) || before.is_some() && now.is_some())
    }

    fn has_parts(&self, shape: Shape<'_>, three @ [before, after, now]: Three<'_>) -> bool {
        let is_item = matches!(self.path.last(), Some(Segment::Item { .. }));
        // Half of a container or of a probe means nothing, so these come and go whole. Only a struct that the change
        // added or removed, and in which someone has set fields since, is taken apart.
        let is_whole = is_item || shape.is_struct() && (now == after || now.is_none());
        // As in `emptyDir: {}`, where being there is all that it says.
        let is_bare = [before, after].into_iter().flatten().all(is_empty);
        self.path.len() < DEEPEST && !is_bare && !(is_whole && three.contains(&None))
    }

    /// `None` unless all three are maps, or lists with keys.
    fn parts(&mut self, shape: Shape<'_>, three: Three<'_>) -> Option<Value> {
        if three.iter().flatten().all(|value| value.is_object()) {
            return Some(self.map(shape, three.map(|value| value.and_then(Value::as_object))).into());
        }
        let keys = shape.keys()?;
        let [before, after, now] = three.map(|list| Keyed::new(&keys, list));
        Some(self.list(shape, [&before?, &after?, &now?]).into())
    }

    fn whole(&mut self, [before, after, now]: Three<'_>) -> Option<Value> {
        let (before, after, now) = (before.cloned(), after.cloned(), now.cloned());
        let edit = Edit { path: self.path.clone(), before, after, now };
        let is_kept = edit.is_conflict() && self.on_conflict == OnConflict::Keep;
        let value = if is_kept { edit.now.clone() } else { edit.before.clone() };
        self.edits.push(edit);
        value
    }

    fn within<T>(&mut self, segment: Segment, work: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(segment);
        let result = work(self);
        self.path.pop();
        result
    }

    fn map(&mut self, shape: Shape<'_>, maps: [Option<&Map<String, Value>>; 3]) -> Map<String, Value> {
        let (mut merged, mut seen) = (Map::new(), HashSet::new());
        for name in maps.into_iter().rev().flatten().flat_map(Map::keys).filter(|name| seen.insert(*name)) {
            let three = maps.map(|map| map?.get(name));
            let value =
                self.within(Segment::Field(name.clone()), |walk| walk.value(shape.field(name), three));
            merged.extend(value.map(|value| (name.clone(), value)));
        }
        merged
    }

    fn list(&mut self, shape: Shape<'_>, lists @ [before, _, now]: [&Keyed<'_>; 3]) -> Vec<Value> {
        let is_alone = lists.iter().all(|list| list.order.len() <= 1);
        let mut merged = HashMap::new();
        for name in now.order.iter().chain(before.order.iter().filter(|name| !now.has(name))) {
            let found = lists.map(|list| list.items.get(name));
            let key = found.iter().flatten().next().map(|(key, _)| key.clone()).unwrap_or_default();
            let three = found.map(|found| Some(found?.1));
            let item = self.within(Segment::Item { key, is_alone }, |walk| walk.value(shape.item(), three));
            merged.extend(item.map(|item| (name, item)));
        }
        // Order counts, as among init containers and variables. An item comes back behind the one that it followed.
        let (mut followers, mut last) = (HashMap::<_, Vec<_>>::new(), None);
        for name in before.order.iter().filter(|name| merged.contains_key(name)) {
            if now.has(name) { last = Some(name) } else { followers.entry(last).or_default().push(name) }
        }
        let mut order = followers.remove(&None).unwrap_or_default();
        for name in self.order(lists) {
            order.push(name);
            order.extend(followers.remove(&Some(name)).unwrap_or_default());
        }
        order.into_iter().filter_map(|name| merged.remove(name)).collect()
    }

    /// Today's items. If the change moved any, those that were there all along take each other's places.
    fn order<'k>(&mut self, lists: [&'k Keyed<'_>; 3]) -> Vec<&'k String> {
        let is_common = |name: &&String| lists.iter().all(|list| list.has(name));
        let [before, after, now] =
            lists.map(|list| list.order.iter().filter(is_common).map(String::as_str).collect::<Value>());
        let is_moved = before != after
            && now != before
            && self.within(Segment::Order, |walk| walk.whole([&before, &after, &now].map(Some)))
                == Some(before);
        let mut earlier = lists[0].order.iter().filter(is_common);
        let place = |name| if is_moved && is_common(&name) { earlier.next().unwrap_or(name) } else { name };
        lists[2].order.iter().map(place).collect()
    }
}

impl<'v> Keyed<'v> {
    /// `None` if it is no list, or if two items have one key, which the apiserver lets pass among variables and ports.
    fn new(keys: &Keys<'_>, list: Option<&'v Value>) -> Option<Self> {
        let mut keyed = Self { order: Vec::new(), items: HashMap::new() };
        for item in list.map_or(Some(&[][..]), |list| list.as_array().map(Vec::as_slice))? {
            let key = match keys {
                Keys::Value => item.clone(),
                Keys::Fields(names) => {
                    names.iter().filter_map(|name| Some((name.clone(), item.get(name)?.clone()))).collect()
                }
            };
            keyed.order.push(key.to_string());
            if keyed.items.insert(key.to_string(), (key, item)).is_some() {
                return None;
            }
        }
        Some(keyed)
    }

    fn has(&self, name: &str) -> bool {
        self.items.contains_key(name)
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

#[cfg(test)]
pub mod tests {
    use super::super::schema::example;
    use super::*;
    use crate::k8s::yaml;

    /// YAML's flow form, without the outer braces.
    pub fn value(text: &str) -> Value {
        yaml::parse_first(format!("{{{text}}}").as_bytes()).unwrap()
    }

    /// Each case is before, after, now, the result, and how many conflicts there are.
    fn check(on_conflict: OnConflict, cases: &[(&str, usize)]) {
        let schema = example();
        for (case, conflicts) in cases {
            let values: Vec<_> = case.split('|').map(value).collect();
            let found = reverse(schema.of_kind("", "Pod"), [&values[0], &values[1], &values[2]], on_conflict);
            assert_eq!(found.value, values[3], "{case}");
            assert_eq!(found.edits.iter().filter(|edit| edit.is_conflict()).count(), *conflicts, "{case}");
        }
    }

    #[test]
    fn only_the_fields_of_the_change_are_reversed() {
        let cases = [
            ("a: 1, b: 1 | a: 2, b: 1 | a: 2, b: 2 | a: 1, b: 2", 0),
            ("a: 1 | a: 2 | a: 1 | a: 1", 0),
            (" | labels: {a: 1} | labels: {a: 1, b: 1} | labels: {b: 1}", 0),
            (" | labels: {a: 1} | labels: {a: 1}, c: 1 | c: 1", 0),
            ("labels: {a: 1} | | labels: {b: 1} | labels: {a: 1, b: 1}", 0),
            ("labels: {a: 1, b: 1} | labels: {b: 1} | | labels: {a: 1}", 0),
            ("emptyDir: {} | | c: 1 | c: 1, emptyDir: {}", 0),
            ("a: null | | c: 1 | a: null, c: 1", 0),
            ("a: {b: 1} | a: [1] | a: [1], c: 1 | a: {b: 1}, c: 1", 0),
        ];
        check(OnConflict::Keep, &cases);
    }

    #[test]
    fn lists_are_reversed_by_their_keys_and_keep_their_order() {
        let cases = [
            (
                "containers: [{name: a, image: 1}] | containers: [{name: a, image: 2}]
                 | containers: [{name: b}, {name: a, image: 2}] | containers: [{name: b}, {name: a, image: 1}]",
                0,
            ),
            ("finalizers: [a, b, c, d] | finalizers: [b, d] | finalizers: [x, b, d] | finalizers: [a, x, b, c, d]", 0),
            (" | finalizers: [a] | finalizers: [a, b] | finalizers: [b]", 0),
            ("finalizers: [a, b] | finalizers: [b, a] | finalizers: [b, x, a] | finalizers: [a, x, b]", 0),
            (
                "pools: {p: [{name: a, ports: [{port: 1, protocol: T}]}]} | pools: {p: [{name: a}]}
                 | pools: {p: [{name: a, ports: [{port: 1, protocol: U}]}]}
                 | pools: {p: [{name: a, ports: [{port: 1, protocol: T}, {port: 1, protocol: U}]}]}",
                0,
            ),
            (
                "containers: [{name: a}] | containers: [{name: a, env: [{name: A}]}]
                 | containers: [{name: a, env: [{name: A}, {name: B}]}] | containers: [{name: a, env: [{name: B}]}]",
                0,
            ),
        ];
        check(OnConflict::Keep, &cases);
    }

    #[test]
    fn a_field_that_was_changed_again_is_a_conflict_and_is_reversed_only_by_force() {
        let cases = [
            ("a: 1", "a: 2", "a: 3"),
            ("a: 1", "a: 2", ""),
            ("", "a: 2", "a: 3"),
            ("a: 1", "", "a: 3"),
            ("args: [a]", "args: [b]", "args: [b, c]"),
            ("unknown: [{name: a}]", "unknown: []", "unknown: [{name: b}]"),
            ("probe: {port: 1, path: a}", "probe: {port: 1}", ""),
            ("", "containers: [{name: a}]", "containers: [{name: a, image: 1}]"),
            ("containers: [{name: a, image: 1}]", "containers: [{name: a}]", ""),
            ("finalizers: [a, b, c]", "finalizers: [c, a, b]", "finalizers: [b, c, a]"),
            ("finalizers: [a]", "finalizers: [a, b]", "finalizers: [a, a, b]"),
        ];
        for (before, after, now) in cases {
            check(OnConflict::Keep, &[(&format!("{before} | {after} | {now} | {now}"), 1)]);
            check(OnConflict::Reverse, &[(&format!("{before} | {after} | {now} | {before}"), 1)]);
        }
    }
}
