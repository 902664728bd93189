//! Edits in a few words: `image: web:1.4 -> web:2.1; replicas: 2 -> 12`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fields::{Edit, Segment};
use super::net::LAST_APPLIED;
use crate::undo::command_line::may_have_login;

/// How many phrases a line spells out, and how many characters of a value.
const PHRASES: usize = 6;
const LETTERS: usize = 80;
/// The maps whose keys say little alone.
const MAPS: [&str; 7] = ["labels", "annotations", "limits", "requests", "selector", "nodeSelector", "hard"];
/// A field with one of these in its path may hold a credential, and a plan may end up in a log.
const PRIVATE: [&str; 10] =
    ["env", "data", "annotations", "pass", "token", "secret", "key", "credential", "auth", "dsn"];

/// How an object's fields are spoken of.
#[derive(Clone, Copy)]
pub struct Wording {
    pub shows_values: bool,
    /// It is a ConfigMap or a Secret, whose keys are counted.
    pub counts_keys: bool,
}

impl Wording {
    /// What an undo does.
    pub fn edits(self, edits: &[Edit]) -> String {
        let is_key =
            |edit: &&Edit| self.counts_keys && (edit.is_under(&["data"]) || edit.is_under(&["binaryData"]));
        let (keys, others): (Vec<_>, Vec<_>) =
            edits.iter().filter(|it| !it.is_under(&LAST_APPLIED)).partition(is_key);
        let mut counts = BTreeMap::<_, usize>::new();
        keys.into_iter().for_each(|edit| *counts.entry(verbs(edit)).or_default() += 1);
        let mut phrases: Vec<_> = counts
            .into_iter()
            .map(
                |((one, many), count)| {
                    if count == 1 { format!("1 key {one}") } else { format!("{count} keys {many}") }
                },
            )
            .collect();
        phrases.extend(labelled(&others).into_iter().map(|(label, edit)| {
            match (self.value(edit, edit.now.as_ref()), self.value(edit, edit.before.as_ref())) {
                (Some(now), Some(before)) => format!("{label}: {now} -> {before}"),
                _ => format!("{label} {}", verbs(edit).0),
            }
        }));
        if phrases.is_empty() {
            return format!(
                "{} back",
                if edits.is_empty() {
                    "its field managers change"
                } else {
                    "its record of the last apply changes"
                }
            );
        }
        some_of(phrases)
    }

    /// What someone has done to fields since.
    pub fn conflicts(self, edits: &[&Edit]) -> String {
        let phrase = |(label, edit): (String, &Edit)| match (&edit.now, self.value(edit, edit.now.as_ref())) {
            (None, _) => format!("{label} has been removed since"),
            (_, None) => format!("{label} has been changed since"),
            (_, Some(now)) => format!("{label} has been set to {now} since"),
        };
        some_of(labelled(edits).into_iter().map(phrase).collect())
    }

    /// `None` if it is absent, private, or too much for a line.
    fn value(self, edit: &Edit, value: Option<&Value>) -> Option<String> {
        let is_private = |segment: &Segment| matches!(segment, Segment::Field(name) if name != "metadata" && PRIVATE.iter().any(|word| name.to_lowercase().contains(word)));
        let text = match value.filter(|_| self.shows_values && !edit.path.iter().any(is_private))? {
            Value::Array(_) | Value::Object(_) => return None,
            Value::String(text) if !text.is_empty() => text.clone(),
            other => other.to_string(),
        };
        // With a `=`, it may be a connection string or a command line.
        (text.chars().count() <= LETTERS && !text.contains(['\n', '=']) && !may_have_login(&text))
            .then_some(text)
    }
}

/// The names of the fields alone.
pub fn fields(edits: &[Edit]) -> String {
    some_of(labelled(&edits.iter().collect::<Vec<_>>()).into_iter().map(|(label, _)| label).collect())
}

/// For one, and for many.
fn verbs(edit: &Edit) -> (&'static str, &'static str) {
    match (&edit.now, &edit.before) {
        (None, _) => ("comes back", "come back"),
        (_, None) => ("goes", "go"),
        _ => ("changes back", "change back"),
    }
}

fn some_of(mut phrases: Vec<String>) -> String {
    let more = phrases.split_off(phrases.len().min(PHRASES)).len();
    phrases.extend((more > 0).then(|| format!("and {more} more")));
    phrases.join("; ")
}

/// In the order of their labels, each of which is as short as tells it from the others.
fn labelled<'e>(edits: &[&'e Edit]) -> Vec<(String, &'e Edit)> {
    let mut by_label = BTreeMap::<_, Vec<_>>::new();
    edits.iter().for_each(|edit| by_label.entry(spelled(end_of(&edit.path))).or_default().push(*edit));
    let label = |(short, edits): (String, Vec<&'e Edit>)| {
        let is_clear = edits.len() == 1;
        edits.into_iter().map(move |edit| (if is_clear { short.clone() } else { spelled(&edit.path) }, edit))
    };
    by_label.into_iter().flat_map(label).collect()
}

/// From the last field on, or from the list or the map that gives it its meaning.
fn end_of(path: &[Segment]) -> &[Segment] {
    let last = path.iter().rposition(|segment| matches!(segment, Segment::Field(_))).unwrap_or(0);
    let is_named = |index: usize, names: &[&str]| matches!(path.get(index), Some(Segment::Field(name)) if names.contains(&name.as_str()));
    let start = match last.checked_sub(1).map(|index| &path[index]) {
        Some(Segment::Item { is_alone, .. }) if !is_alone || is_named(last, &["value", "valueFrom"]) => {
            last.saturating_sub(2)
        }
        Some(_)
            if is_named(last - 1, &MAPS)
                || is_named(last - 1, &["data"])
                || is_named(last, &["name", "type"]) =>
        {
            path[..last].iter().rposition(|segment| matches!(segment, Segment::Field(_))).unwrap_or(0)
        }
        _ => last,
    };
    &path[start..]
}

/// `containers[web].image`.
fn spelled(path: &[Segment]) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let word = |segment: &Segment| match segment {
        Segment::Field(name) => format!(".{name}"),
        Segment::Item { key: Value::Object(keys), .. } => {
            format!("[{}]", keys.values().map(plain).collect::<Vec<_>>().join("/"))
        }
        Segment::Item { key, .. } => format!("[{}]", plain(key)),
        Segment::Order => "' order".into(),
    };
    path.iter().map(word).collect::<String>().trim_start_matches('.').into()
}

#[cfg(test)]
mod tests {
    use super::super::fields::between;
    use super::super::fields::tests::value;
    use super::super::schema::example;
    use super::*;

    #[test]
    fn a_field_has_its_shortest_clear_name_and_no_value_that_may_be_a_credential() {
        let schema = example();
        for case in [
            "replicas: 12, containers: [{name: a, image: x}] | replicas: 2, containers: [{name: a, image: z}] | image: z -> x; replicas: 2 -> 12",
            "containers: [{name: a, image: x}, {name: b}] | containers: [{name: a, image: z}] | containers[a].image: z -> x; containers[b] comes back",
            "data: {a: x, b: x, c: x} | data: {c: z, d: z} | 1 key changes back; 2 keys come back; 1 key goes",
            "containers: [{name: a, env: [{name: P, value: x}]}] | containers: [{name: a, env: [{name: P, value: z}]}] | env[P].value changes back",
            "dbPassword: x, labels: {a: x} | dbPassword: z, labels: {a: z} | dbPassword changes back; labels.a: z -> x",
            "annotations: {a: x} | annotations: {a: z} | annotations.a changes back",
            "a: x, b: x | a: 'pg://me:PW@db', b: 'user=me;pwd=PW' | a changes back; b changes back",
            "a: {v: 1}, b: {v: 1} | a: {v: 2}, b: {v: 2} | a.v: 2 -> 1; b.v: 2 -> 1",
        ] {
            let parts: Vec<_> = case.split(" | ").collect();
            let edits = between(schema.of_kind("", "Pod"), &value(parts[0]), &value(parts[1]));
            assert_eq!(Wording { shows_values: true, counts_keys: true }.edits(&edits), parts[2]);
            assert!(!Wording { shows_values: false, counts_keys: true }.edits(&edits).contains("->"));
        }
    }
}
