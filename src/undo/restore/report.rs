//! What a restore did, in lines and in JSON.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::order::{Stage, stage};
use super::outcome::{Fate, Outcome};
use super::plan::Plan;
use crate::k8s::catalog::spoken;
use crate::k8s::helm;
use crate::k8s::impact::counts_by_kind;
use crate::undo::history::{Entry, SavedObject};

/// How many names a line spells out.
const SHOWN: usize = 5;
const REPLACED: &str =
    "another object has its name, and stays; for the saved one, delete that and undo again";
const EXPIRED: &str = "their ttlSecondsAfterFinished is up, so they would be gone by now";

/// How an undo went, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    AsItWas,
    /// All is back, and something is not as it was.
    Differs,
    /// Something is not back, and no other try would change that.
    Incomplete,
    /// Something is still there, and will go.
    TooEarly,
    /// Something is not back, for a cause that can be mended.
    Failed,
}

/// All objects' fates.
pub struct Report<'a> {
    entry: &'a Entry,
    is_dry_run: bool,
    /// Whether its helm records stand for a whole release. An upgrade deletes old ones too.
    pub(in crate::undo) is_of_uninstall: bool,
    objects: Vec<(&'a SavedObject, Outcome)>,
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

pub fn counts(objects: &[&SavedObject]) -> String {
    counts_by_kind(&objects.iter().map(|object| object.kind()).collect::<Vec<_>>()).join(", ")
}

/// What helm itself had made, from its workloads down to their settings and its records.
fn counts_of_release(objects: &[&SavedObject]) -> String {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for object in objects.iter().filter(|object| object.is_named()) {
        let is_setting = object.is("", "configmaps") || object.is("", "secrets");
        let order = (stage(object) != Stage::Workloads, is_setting, &object.kind, &object.group);
        by_kind.entry(order).or_default().push(*object);
    }
    by_kind.values().map(|objects| counts(objects)).collect::<Vec<_>>().join(", ")
}

fn names(objects: &[&SavedObject]) -> String {
    let mut names: Vec<_> = objects.iter().take(SHOWN).map(|object| object.name.as_str()).collect();
    names.extend((objects.len() > SHOWN).then_some("..."));
    names.join(", ")
}

/// The first few, and how many more there are.
fn some_of(mut phrases: Vec<String>) -> String {
    let more = phrases.split_off(phrases.len().min(SHOWN)).len();
    phrases.extend((more > 0).then(|| format!("and {more} more, which `-o json` lists")));
    phrases.join("; ")
}

impl<'a> Report<'a> {
    pub(super) fn new(entry: &'a Entry, plan: &Plan<'a>, is_dry_run: bool) -> Self {
        let objects =
            plan.left_out.iter().map(|(object, fate)| (*object, Outcome::of(fate.clone()))).collect();
        Self {
            entry,
            is_dry_run,
            is_of_uninstall: entry.client == helm::AGENT.trim_end_matches('/'),
            objects,
        }
    }

    pub(super) fn add(&mut self, object: &'a SavedObject, outcome: Outcome) {
        self.objects.push((object, outcome));
    }

    /// What goes with an object that has not gone has not gone either.
    pub(super) fn count_along_what_has_not_gone(&mut self) {
        let roots: HashSet<_> = self.with(&Fate::NotGone).into_iter().map(|root| &root.uid).collect();
        for (_, outcome) in self.objects.iter_mut().filter(|(object, _)| roots.contains(&object.root)) {
            if matches!(outcome.fate, Fate::AlreadyThere | Fate::LeftToController) {
                outcome.fate = Fate::NotGone;
            }
        }
    }

    /// For a second try, to which all that the first one made was already there.
    pub fn after(mut self, first: Self) -> Self {
        let made = first.objects.into_iter().filter(|(_, outcome)| outcome.fate == Fate::Restored);
        let mut made: HashMap<_, _> = made.map(|(object, outcome)| (&object.uid, outcome)).collect();
        for (object, outcome) in &mut self.objects {
            if let Some(first) = made.remove(&object.uid).filter(|_| outcome.fate == Fate::AlreadyThere) {
                *outcome = first;
            }
        }
        self
    }

    pub fn has_restored(&self) -> bool {
        self.objects.iter().any(|(_, outcome)| outcome.fate == Fate::Restored)
    }

    /// Whether the history may call the entry restored.
    pub fn is_done(&self) -> bool {
        let is_back = |(_, it): &(_, Outcome)| matches!(it.fate, Fate::Restored | Fate::AlreadyThere);
        match self.verdict() {
            Verdict::AsItWas | Verdict::Differs => true,
            Verdict::Incomplete => self.objects.iter().any(is_back),
            Verdict::TooEarly | Verdict::Failed => false,
        }
    }

    pub fn verdict(&self) -> Verdict {
        let of_gaps = match self.entry {
            entry if entry.gaps.is_empty() => Verdict::AsItWas,
            entry if entry.has_sure_gap() => Verdict::Incomplete,
            // What was not searched for may or may not have gone.
            _ => Verdict::Differs,
        };
        self.objects.iter().map(|(_, outcome)| verdict(outcome)).fold(of_gaps, Verdict::max)
    }

    fn with(&self, wanted: &Fate) -> Vec<&'a SavedObject> {
        self.objects
            .iter()
            .filter(|(_, outcome)| outcome.fate == *wanted)
            .map(|(object, _)| *object)
            .collect()
    }

    /// The release that helm uninstalled, if its records are back. It stands for what its objects own.
    fn release(&self) -> Option<&'a str> {
        let records = self.with(&Fate::Restored).into_iter().filter(|object| object.is_named());
        let mut releases = records.filter_map(|object| helm::release_of(object.resource()));
        let first = releases.next().filter(|_| self.is_of_uninstall)?;
        releases.all(|other| other == first).then_some(first)
    }

    pub fn lines(&self, context: &str) -> Vec<String> {
        let restored = self.with(&Fate::Restored);
        let Summary { named, others } = match self.release() {
            Some(release) => {
                Summary { named: format!("release {release}"), others: counts_of_release(&restored) }
            }
            None => Summary::of(&restored),
        };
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
        for (object, outcome) in &self.objects {
            let (name, phrases) = (spoken(object.resource()), some_of(outcome.phrases()));
            if outcome.fate == Fate::Replaced {
                lines.push(format!("not restored: {name} ({REPLACED}): {phrases}"));
            } else if !phrases.is_empty() {
                lines.push(format!("changed: {name}: {phrases}"));
            }
        }
        let tells_of_left = !left.is_empty() && self.release().is_none();
        lines.extend(tells_of_left.then(|| format!("left to their controllers: {}", counts(&left))));
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (object, outcome) in &self.objects {
            let label = match outcome.fate {
                Fate::Lost(_) => "not restored",
                Fate::Failed(_) => "FAILED",
                Fate::NotGone => "not gone yet",
                Fate::Expired => "expired",
                _ => continue,
            };
            by_reason.entry((label, reason(object, &outcome.fate))).or_default().push(*object);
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
                "not checked: whatever the finalizers of {} removed outside the cluster: {}",
                counts(&finalized),
                names(&finalized)
            )
        }));
        lines
    }

    pub fn to_json(&self, context: &str) -> Value {
        let object = |(object, outcome): &(&SavedObject, Outcome)| {
            let word = match outcome.fate {
                Fate::Restored => "restored",
                Fate::AlreadyThere => "alreadyThere",
                Fate::Replaced | Fate::Lost(_) => "notRestored",
                Fate::LeftToController => "leftToController",
                Fate::NotGone => "notGone",
                Fate::Expired => "expired",
                Fate::Failed(_) => "failed",
            };
            json!({
                "object": object.resource().to_string(), "namespace": object.namespace, "outcome": word,
                "reason": reason(object, &outcome.fate), "changes": outcome.phrases(), "differences": outcome.differences,
            })
        };
        let objects: Value = self.objects.iter().map(object).collect();
        json!({"id": self.entry.id, "context": context, "dryRun": self.is_dry_run, "objects": objects, "notSaved": self.entry.gaps})
    }
}

fn reason(object: &SavedObject, fate: &Fate) -> String {
    match fate {
        Fate::Restored | Fate::AlreadyThere | Fate::LeftToController => String::new(),
        Fate::Replaced => REPLACED.into(),
        Fate::Expired => EXPIRED.into(),
        Fate::NotGone => format!("each goes {}", object.goes_when().unwrap_or("later")),
        Fate::Lost(why) | Fate::Failed(why) => why.clone(),
    }
}

fn verdict(outcome: &Outcome) -> Verdict {
    match outcome.fate {
        Fate::Failed(_) | Fate::Replaced => Verdict::Failed,
        Fate::NotGone => Verdict::TooEarly,
        Fate::Lost(_) => Verdict::Incomplete,
        _ if outcome.changes.is_empty() && outcome.differences.is_empty() => Verdict::AsItWas,
        _ => Verdict::Differs,
    }
}

/// These only hold an object back, and remove nothing outside the cluster.
fn is_kubernetes_own(finalizer: &str) -> bool {
    !finalizer.contains('/') && !finalizer.contains('.')
        || finalizer.starts_with("kubernetes.io/")
        || finalizer.starts_with("batch.kubernetes.io/")
        || finalizer.ends_with(".apiextensions.k8s.io")
}

#[cfg(test)]
mod tests {
    use super::super::compare::between;
    use super::super::outcome::Change;
    use super::*;

    #[test]
    fn the_verdict_is_good_only_with_no_difference_and_an_explained_one_is_told_once() {
        let differences = between(&json!({"a": {"b": 1}, "ab": 1}), &json!({"a": {"b": 2}, "ab": 2}));
        let changed =
            Outcome { differences, changes: vec![Change::new("why", &["/a"])], fate: Fate::Restored };
        assert_eq!(changed.phrases(), ["why", "ab differs"]);
        let cases = [
            (Outcome::of(Fate::Restored), Verdict::AsItWas),
            (Outcome::of(Fate::LeftToController), Verdict::AsItWas),
            (Outcome { changes: Vec::new(), ..changed }, Verdict::Differs),
            (Outcome::of(Fate::Lost(String::new())), Verdict::Incomplete),
            (Outcome::of(Fate::Replaced), Verdict::Failed),
        ];
        for (outcome, expected) in cases {
            assert_eq!(verdict(&outcome), expected, "{outcome:?}");
        }
    }
}
