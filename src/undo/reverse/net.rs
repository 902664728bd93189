//! An entry's writes to one object as a single change, in the fields that are a person's to change.

use serde_json::{Value, json};

use super::fields::{self, OnConflict, Reversed};
use super::ownership::Ownership;
use super::schema::Shape;
use crate::undo::restore::manifest::remove;

/// What client-side apply last sent. The next one removes what is in here and no longer in its file.
pub const LAST_APPLIED: [&str; 3] =
    ["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];
const ASSIGNED: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
    "managedFields",
];
/// These count rollouts, and an undo is one more.
const COUNTERS: [&str; 2] = ["deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"];

/// An object at one moment.
#[derive(Clone, Default)]
pub struct Version {
    pub fields: Value,
    pub ownership: Ownership,
}

/// One change.
pub struct Net {
    pub before: Version,
    pub after: Version,
}

impl Version {
    /// `has_own_status` is for a custom type with no status subresource, where a status is a field like any other.
    pub fn of(object: &Value, has_own_status: bool) -> Self {
        let mut fields = object.clone();
        remove(
            &mut fields,
            "",
            if has_own_status { &["apiVersion", "kind"] } else { &["apiVersion", "kind", "status"] },
        );
        remove(&mut fields, "/metadata", &ASSIGNED);
        remove(&mut fields, "/metadata/annotations", &COUNTERS);
        if fields["metadata"]["annotations"] == json!({}) {
            remove(&mut fields, "/metadata", &["annotations"]);
        }
        Self { fields, ownership: Ownership::of(object) }
    }
}

impl Net {
    /// Adds the next write. What others did between the two is on both sides of the result, and so is not reversed.
    pub fn then(self, next: Self, shape: Shape<'_>) -> Self {
        let mut ownership = next.before.ownership;
        ownership.reverse(&self.before.ownership, &self.after.ownership);
        let fields = self.reverse(shape, &next.before.fields, OnConflict::Keep).value;
        Self { before: Version { fields, ownership }, after: next.after }
    }

    /// `now` without this change.
    pub fn reverse(&self, shape: Shape<'_>, now: &Value, on_conflict: OnConflict) -> Reversed {
        let (mut before, mut after) = (self.before.fields.clone(), self.after.fields.clone());
        let texts = [&before, &after, now].map(last_applied);
        if texts[0] != texts[1] && !texts[..2].contains(&texts[2]) {
            // Another apply came since. That is no conflict: its record stays, with this change taken out of it.
            let (wanted, current) =
                (without_change(shape, texts).or(texts[2].map(Into::into)), texts[2].map(Into::into));
            set_last_applied(&mut before, wanted);
            set_last_applied(&mut after, current);
        }
        fields::reverse(shape, [&before, &after, now], on_conflict)
    }
}

fn last_applied(object: &Value) -> Option<&str> {
    LAST_APPLIED.iter().fold(object, |value, key| &value[key]).as_str()
}

fn set_last_applied(object: &mut Value, text: Option<String>) {
    match text {
        Some(text) => *LAST_APPLIED.iter().fold(object, |value, key| &mut value[key]) = text.into(),
        None => remove(object, "/metadata/annotations", &LAST_APPLIED[2..]),
    }
}

/// In the form in which kubectl writes it, so that an apply of the same content changes nothing.
fn without_change(shape: Shape<'_>, texts: [Option<&str>; 3]) -> Option<String> {
    let [before, after, now] = texts.map(|text| text?.parse::<Value>().ok());
    let mut value = fields::reverse(shape, [&before?, &after?, &now?], OnConflict::Keep).value;
    value.sort_all_objects();
    Some(format!("{value}\n"))
}

#[cfg(test)]
mod tests {
    use super::super::fields::tests::value;
    use super::super::schema::Schema;
    use super::*;

    fn net(before: Value, after: Value) -> Net {
        Net { before: Version::of(&before, false), after: Version::of(&after, false) }
    }

    #[test]
    fn several_writes_are_one_change_without_what_others_did_between_them() {
        let schema = Schema::default();
        let shape = schema.of_kind("", "");
        let first = net(value("a: 1, b: 1, c: 1"), value("a: 2, b: 1, c: 2"));
        let both = first.then(net(value("a: 2, b: 2, c: 2"), value("a: 3, b: 2, c: 1")), shape);
        for now in ["a: 3, b: 2, c: 1", "a: 1, b: 2, c: 1"] {
            let found = both.reverse(shape, &value(now), OnConflict::Keep);
            assert_eq!(found.value, value("a: 1, b: 2, c: 1"));
            assert!(!found.edits.iter().any(fields::Edit::is_conflict));
        }
    }

    #[test]
    fn a_later_apply_is_no_conflict_and_its_record_loses_only_this_change() {
        let applied = |text: &str| {
            let mut object = value(text);
            set_last_applied(&mut object, Some(format!("{}\n", value(text))));
            object
        };
        let (schema, change) = (Schema::default(), net(applied("a: 1, b: 1"), applied("a: 2, b: 1")));
        let found = change.reverse(schema.of_kind("", ""), &applied("a: 2, b: 2"), OnConflict::Keep);
        assert_eq!(found.value, applied("a: 1, b: 2"));
        assert!(!found.edits.iter().any(fields::Edit::is_conflict));
    }
}
