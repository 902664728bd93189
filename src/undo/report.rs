//! What a restore did, in lines and in JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::plan::Plan;
use crate::history::{Entry, SavedObject};
use crate::k8s::catalog::spoken;
use crate::k8s::helm;
use crate::k8s::impact::counts_by_kind;

/// How many names a line spells out.
const SHOWN: usize = 5;

/// What became of an object.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Restored,
    AlreadyThere,
    LeftToController,
    /// It cannot be brought back, for this reason.
    Lost(String),
    Failed(String),
}

/// All objects' fates.
pub struct Report<'a> {
    entry: &'a Entry,
    is_dry_run: bool,
    objects: Vec<(&'a SavedObject, Fate, Vec<String>)>,
}

/// Some objects in a few words: `namespace/shop`, and `3 Deployments, 4 Services`.
pub struct Summary {
    /// The one object that was named, or counts if there were more.
    pub named: String,
    pub others: String,
}

impl Summary {
    pub fn of(objects: &[&SavedObject]) -> Self {
        let (named, others): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| object.is_named() && !helm::is_record(object.resource()));
        match named[..] {
            [one] => Self { named: spoken(SavedObject::resource(one)), others: counts(&others) },
            _ => Self { named: counts(objects), others: String::new() },
        }
    }
}

fn counts(objects: &[&SavedObject]) -> String {
    counts_by_kind(&objects.iter().map(|object| object.kind()).collect::<Vec<_>>()).join(", ")
}

fn names(objects: &[&SavedObject]) -> String {
    let mut names: Vec<_> = objects.iter().take(SHOWN).map(|object| object.name.as_str()).collect();
    names.extend((objects.len() > SHOWN).then_some("..."));
    names.join(", ")
}

impl<'a> Report<'a> {
    pub(super) fn new(entry: &'a Entry, plan: &Plan<'a>, is_dry_run: bool) -> Self {
        let left =
            plan.left_to_controllers.iter().map(|object| (*object, Fate::LeftToController, Vec::new()));
        let lost = plan.lost.iter().map(|(object, why)| (*object, Fate::Lost(why.clone()), Vec::new()));
        Self { entry, is_dry_run, objects: left.chain(lost).collect() }
    }

    pub(super) fn add(&mut self, object: &'a SavedObject, fate: Fate, notes: Vec<String>) {
        self.objects.push((object, fate, notes));
    }

    pub fn has_restored_any(&self) -> bool {
        !self.with(&Fate::Restored).is_empty()
    }

    pub fn has_failures(&self) -> bool {
        self.objects.iter().any(|(_, fate, _)| matches!(fate, Fate::Failed(_)))
    }

    fn with(&self, wanted: &Fate) -> Vec<&'a SavedObject> {
        self.objects.iter().filter(|(_, fate, _)| fate == wanted).map(|(object, ..)| *object).collect()
    }

    pub fn lines(&self, context: &str) -> Vec<String> {
        let Summary { named, others } = Summary::of(&self.with(&Fate::Restored));
        let verb = if self.is_dry_run { "would restore" } else { "restored" };
        let first = format!("{verb} {} in {context}", if named.is_empty() { "nothing" } else { &named });
        let mut lines = vec![if others.is_empty() { first } else { format!("{first}: {others}") }];
        let there = self.with(&Fate::AlreadyThere);
        lines.extend(
            (!there.is_empty()).then(|| {
                format!("already there, and left as they are: {}: {}", counts(&there), names(&there))
            }),
        );
        lines.extend(self.omissions());
        lines
    }

    /// The lines on what does not come back as it was.
    pub fn omissions(&self) -> Vec<String> {
        let left = self.with(&Fate::LeftToController);
        let mut lines = Vec::new();
        for (object, _, notes) in &self.objects {
            lines.extend(notes.iter().map(|note| format!("changed: {}: {note}", spoken(object.resource()))));
        }
        lines.extend((!left.is_empty()).then(|| format!("left to their controllers: {}", counts(&left))));
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (object, fate, _) in &self.objects {
            match fate {
                Fate::Lost(why) => by_reason.entry(("not restored", why)).or_default().push(*object),
                Fate::Failed(why) => by_reason.entry(("FAILED", why)).or_default().push(*object),
                _ => {}
            }
        }
        lines.extend(by_reason.iter().rev().map(|((label, why), objects)| {
            format!("{label}: {} ({why}): {}", counts(objects), names(objects))
        }));
        lines.extend(self.entry.gaps.iter().map(|gap| format!("not saved: {gap}")));
        let has_cleaned_up =
            |object: &&SavedObject| object.finalizers.iter().any(|name| !is_kubernetes_own(name));
        let finalized: Vec<_> = self.with(&Fate::Restored).into_iter().filter(has_cleaned_up).collect();
        lines.extend((!finalized.is_empty()).then(|| {
            format!(
                "not restored: whatever the finalizers of {} removed outside the cluster: {}",
                counts(&finalized),
                names(&finalized)
            )
        }));
        lines
    }

    pub fn to_json(&self, context: &str) -> Value {
        let object = |(object, fate, notes): &(&SavedObject, Fate, Vec<String>)| {
            let (outcome, reason) = match fate {
                Fate::Restored => ("restored", ""),
                Fate::AlreadyThere => ("alreadyThere", ""),
                Fate::LeftToController => ("leftToController", ""),
                Fate::Lost(why) => ("notRestored", why.as_str()),
                Fate::Failed(why) => ("failed", why.as_str()),
            };
            json!({"object": object.resource().to_string(), "namespace": object.namespace, "outcome": outcome, "reason": reason, "changes": notes})
        };
        let objects: Value = self.objects.iter().map(object).collect();
        json!({"id": self.entry.id, "context": context, "dryRun": self.is_dry_run, "objects": objects, "notSaved": self.entry.gaps})
    }
}

/// These only hold an object back, and remove nothing outside the cluster.
fn is_kubernetes_own(finalizer: &str) -> bool {
    !finalizer.contains('/') && !finalizer.contains('.')
        || finalizer.starts_with("kubernetes.io/")
        || finalizer.starts_with("batch.kubernetes.io/")
        || finalizer.ends_with(".apiextensions.k8s.io")
}
