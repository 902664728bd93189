//! What an undo will do, and what it did, in lines and in JSON.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::examine::Finding;
use super::work::Work;
use crate::k8s::catalog::spoken;
use crate::undo::history::SavedObject;
use crate::undo::restore::{self, Plan, Verdict, counts};

/// How many objects a plan lists, and a report for each sort of trouble.
const SHOWN: usize = 40;
const NEEDS_YES: &str = "it was created, and with no terminal to ask on only --yes deletes it";

/// Where an object that the entry wrote stands. Each text is a phrase about it.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// It has not been looked at.
    Open,
    ToChange(String),
    ToDelete,
    AsBefore,
    ChangedBack(String),
    Deleted,
    Conflict(String),
    /// It waits for another.
    Held(String),
    Lost(String),
    Failed(String),
}

impl Fate {
    pub fn of(finding: Finding) -> Self {
        match finding {
            Finding::Nothing => Self::AsBefore,
            Finding::ToChange(change) => Self::ToChange(change.phrase),
            Finding::ToDelete(_) => Self::ToDelete,
            Finding::Conflict(why) => Self::Conflict(why),
            Finding::Lost(why) => Self::Lost(why),
        }
    }

    pub fn is_written(&self) -> bool {
        matches!(self, Self::ChangedBack(_) | Self::Deleted)
    }

    /// A label, and why it is not undone.
    pub fn obstacle(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::Conflict(why) => Some(("conflict", why)),
            Self::Held(why) => Some(("left", why)),
            Self::Lost(why) => Some(("not undone", why)),
            Self::Failed(why) => Some(("FAILED", why)),
            _ => None,
        }
    }
}

type Fates<'w> = Vec<(&'w SavedObject, Fate)>;

/// What an undo will do.
pub struct Preview<'w> {
    work: &'w Work,
    pub(super) written: Fates<'w>,
    deleted: Vec<&'w SavedObject>,
}

impl<'w> Preview<'w> {
    pub(super) fn new(work: &'w Work, plan: &Plan<'w>, written: Fates<'w>) -> Self {
        Self { work, written, deleted: plan.objects().collect() }
    }

    /// Whether it writes anything. An entry that only deleted is undone with no question.
    pub fn needs_consent(&self) -> bool {
        let is_due = |(_, fate): &(_, Fate)| matches!(fate, Fate::ToChange(_) | Fate::ToDelete);
        self.written.iter().any(is_due) || !self.written.is_empty() && !self.deleted.is_empty()
    }

    /// With `is_whole`, however many objects there are.
    pub fn lines(&self, is_whole: bool) -> Vec<String> {
        let entry = &self.work.entry;
        let written = self.written.iter().filter_map(|(object, fate)| {
            let phrase = match (fate, fate.obstacle()) {
                (_, Some((_, why))) => format!("is left alone: {why}"),
                (Fate::ToChange(phrase), _) => phrase.clone(),
                (Fate::ToDelete, _) => "was created, and will be deleted".into(),
                _ => return None,
            };
            Some((*object, phrase, *fate == Fate::ToDelete))
        });
        let (named, along): (Vec<&SavedObject>, Vec<_>) = self.deleted.iter().partition(|it| it.is_named());
        let deleted = named.into_iter().map(|object| {
            let phrase = if object.trigger.is_some() {
                "comes back, if it has gone"
            } else {
                "was deleted, and comes back"
            };
            (object, phrase.into(), false)
        });
        let mut rows: Vec<_> = written.chain(deleted).collect();
        let rest = rows.split_off(if is_whole { rows.len() } else { rows.len().min(SHOWN) });
        let name = namer(rows.iter().map(|(object, ..)| *object));
        let width = rows.iter().map(|(object, ..)| name(object).chars().count()).max().unwrap_or(0);
        let age = ago(Timestamp::now().as_second() - entry.time.as_second());
        let mut lines =
            vec![format!("entry {} in {}, {age}: {}", entry.id, entry.context, entry.command_line)];
        lines.extend(rows.iter().map(|(object, phrase, _)| format!("  {:width$}   {phrase}", name(object))));
        if !rest.is_empty() {
            let deletes = rest.iter().filter(|(.., is_delete)| *is_delete).count();
            lines.push(format!(
                "  and {} more, of which {deletes} will be deleted; --dry-run lists them all",
                rest.len()
            ));
        }
        lines.extend((!along.is_empty()).then(|| format!("  with them: {}", counts(&along))));
        lines
    }
}

/// Names have their namespaces only if there are several.
fn namer<'o>(objects: impl Iterator<Item = &'o SavedObject>) -> impl Fn(&SavedObject) -> String {
    let namespaces: HashSet<_> = objects.map(|it| &it.namespace).filter(|it| !it.is_empty()).collect();
    let are_several = namespaces.len() > 1;
    move |object| match spoken(object.resource()) {
        name if are_several && !object.namespace.is_empty() => format!("{name} in {}", object.namespace),
        name => name,
    }
}

fn ago(seconds: i64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second")];
    match units.into_iter().find(|(length, _)| seconds >= *length) {
        Some((length, unit)) => {
            format!("{} {unit}{} ago", seconds / length, if seconds / length == 1 { "" } else { "s" })
        }
        None => "just now".into(),
    }
}

/// What an undo did.
pub struct Report<'w> {
    written: Fates<'w>,
    restored: restore::Report<'w>,
    is_dry_run: bool,
}

impl<'w> Report<'w> {
    pub(super) fn new(mut written: Fates<'w>, mut restored: restore::Report<'w>, is_dry_run: bool) -> Self {
        restored.is_of_uninstall &= written.is_empty();
        for (_, fate) in &mut written {
            *fate = match std::mem::replace(fate, Fate::Open) {
                Fate::ToChange(phrase) if is_dry_run => Fate::ChangedBack(phrase),
                Fate::ToDelete if is_dry_run => Fate::Deleted,
                Fate::ToDelete => Fate::Held(NEEDS_YES.into()),
                other => other,
            };
        }
        Self { written, restored, is_dry_run }
    }

    /// Whether all that the entry created or changed is as it was before.
    pub fn is_reversed(&self) -> bool {
        self.written.iter().all(|(_, fate)| fate.obstacle().is_none())
    }

    pub fn has_conflict(&self) -> bool {
        self.written.iter().any(|(_, fate)| matches!(fate, Fate::Conflict(_)))
    }

    pub fn verdict(&self) -> Verdict {
        if self.is_reversed() { self.restored.verdict() } else { Verdict::Failed }
    }

    /// Whether the history may call the entry undone.
    pub fn is_done(&self) -> bool {
        self.is_reversed() && self.restored.is_done()
    }

    pub fn lines(&self, context: &str) -> Vec<String> {
        if self.written.is_empty() {
            return self.restored.lines(context);
        }
        let counted = |label: &str, is_it: fn(&Fate) -> bool| {
            let objects: Vec<_> =
                self.written.iter().filter(|(_, fate)| is_it(fate)).map(|(object, _)| *object).collect();
            (!objects.is_empty()).then(|| format!("{label} in {context}: {}", counts(&objects)))
        };
        let [changed, deleted] =
            if self.is_dry_run { ["would change back", "would delete"] } else { ["changed back", "deleted"] };
        let mut lines = Vec::new();
        lines.extend(counted(changed, |fate| matches!(fate, Fate::ChangedBack(_))));
        lines.extend(counted(deleted, |fate| *fate == Fate::Deleted));
        lines.extend(counted("already as before", |fate| *fate == Fate::AsBefore));
        lines.extend(if self.restored.has_restored() {
            self.restored.lines(context)
        } else {
            self.restored.omissions()
        });
        let name = namer(self.written.iter().map(|(object, _)| *object));
        for label in ["left", "not undone", "conflict", "FAILED"] {
            let why = |(object, fate): &(&SavedObject, Fate)| {
                fate.obstacle()
                    .filter(|(own, _)| *own == label)
                    .map(|(_, why)| format!("{label}: {}: {why}", name(object)))
            };
            let mut all = self.written.iter().filter_map(why);
            lines.extend(all.by_ref().take(SHOWN));
            lines.extend(
                Some(all.count())
                    .filter(|more| *more > 0)
                    .map(|more| format!("{label}: {more} more, which `-o json` lists")),
            );
        }
        lines
    }

    pub fn to_json(&self, context: &str) -> Value {
        let object = |(object, fate): &(&SavedObject, Fate)| {
            let (word, changes) = match fate {
                Fate::ChangedBack(phrase) => ("changedBack", vec![phrase]),
                Fate::Deleted => ("deleted", vec![]),
                Fate::AsBefore => ("asBefore", vec![]),
                Fate::Conflict(_) => ("conflict", vec![]),
                Fate::Lost(_) => ("notRestored", vec![]),
                Fate::Failed(_) => ("failed", vec![]),
                Fate::Held(_) | Fate::Open | Fate::ToChange(_) | Fate::ToDelete => ("left", vec![]),
            };
            json!({
                "object": object.resource().to_string(), "namespace": object.namespace, "outcome": word,
                "reason": fate.obstacle().map_or("", |(_, why)| why), "changes": changes, "differences": [],
            })
        };
        let mut json = self.restored.to_json(context);
        if let Value::Array(objects) = &mut json["objects"] {
            objects.extend(self.written.iter().map(object));
        }
        json
    }
}
