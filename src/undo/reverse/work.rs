//! What an entry did, sorted by object.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, ensure};

use crate::undo::history::{Change, Entry, SavedObject};
use crate::undo::restore::{Plan, is_picked_by};

/// An entry, or the part of it that the user has picked.
pub struct Work {
    /// Its objects are only those that it deleted.
    pub entry: Entry,
    pub(super) written: Vec<Written>,
    picks: Vec<String>,
    namespace: Option<String>,
}

/// An object that the entry created or changed, and did not go on to delete.
pub struct Written {
    /// The oldest first. There is at least one.
    pub steps: Vec<SavedObject>,
}

impl Written {
    pub fn object(&self) -> &SavedObject {
        &self.steps[0]
    }

    pub fn is_created(&self) -> bool {
        self.object().change == Change::Created
    }

    /// Whether it was written only through its `scale`, which may be all that the user has the right to.
    pub fn is_scale(&self) -> bool {
        self.steps.iter().all(SavedObject::is_scale)
    }
}

impl Work {
    /// Each of `picks` is `TYPE/NAME` or `TYPE`. Without any, it is the whole entry.
    pub fn new(mut entry: Entry, picks: &[String], namespace: Option<&str>) -> anyhow::Result<Self> {
        let is_there = |object: &SavedObject| namespace.is_none_or(|namespace| object.namespace == namespace);
        for pick in picks {
            let found = entry.objects.iter().find(|object| is_there(object) && is_picked_by(pick, object));
            found.with_context(|| {
                format!("the entry has no {pick}; `kubepawl history ID` lists what it has")
            })?;
        }
        ensure!(
            entry.objects.is_empty() || entry.objects.iter().any(is_there),
            "the entry has nothing in that namespace"
        );
        let mut written = take_written(&mut entry.objects);
        written.retain(|it| {
            is_there(it.object())
                && (picks.is_empty() || picks.iter().any(|pick| is_picked_by(pick, it.object())))
        });
        Ok(Self { entry, written, picks: picks.into(), namespace: namespace.map(Into::into) })
    }

    pub fn only_deleted(&self) -> bool {
        self.written.is_empty()
    }

    pub fn is_whole_entry(&self) -> bool {
        self.picks.is_empty() && self.namespace.is_none()
    }

    /// For what was deleted.
    pub fn plan(&self) -> Plan<'_> {
        Plan::new(&self.entry.objects, &self.picks, self.namespace.as_deref())
    }

    /// Has the plan cover what was changed too, as it was before. That is for printing manifests.
    pub fn with_changed_as_deleted(mut self) -> Self {
        let deleted: HashSet<_> = self.entry.objects.iter().map(|object| object.uid.clone()).collect();
        let changed =
            self.written.drain(..).filter(|it| !it.is_created() && !deleted.contains(&it.object().uid));
        self.entry.objects.extend(changed.filter_map(|it| it.steps.into_iter().next()));
        self
    }
}

/// Leaves the deletes in `steps`.
fn take_written(steps: &mut Vec<SavedObject>) -> Vec<Written> {
    let (mut written, mut places) = (Vec::<Written>::new(), HashMap::<String, usize>::new());
    let mut deleted = HashSet::new();
    steps.retain_mut(|step| {
        if step.change == Change::Deleted {
            // If a change will only have the cluster remove it, that change is still to be reversed.
            if step.trigger.is_some() {
                return true;
            }
            deleted.insert(step.uid.clone());
            let Some(earlier) = places.get(&step.uid) else { return true };
            let first = std::mem::take(&mut written[*earlier].steps).into_iter().next();
            // What the entry made and deleted was never there. What it changed first comes back without that change.
            let is_own = first.as_ref().is_some_and(|first| first.change == Change::Created);
            step.first_write = first.filter(|first| first.unsaved.is_empty()).map(Box::new);
            return !is_own;
        }
        if !deleted.contains(&step.uid) {
            // A create that got no answer has no UID.
            let place = if step.uid.is_empty() {
                written.len()
            } else {
                *places.entry(step.uid.clone()).or_insert(written.len())
            };
            written.extend((place == written.len()).then(|| Written { steps: Vec::with_capacity(1) }));
            written[place].steps.push(std::mem::take(step));
        }
        false
    });
    // Nor was what went along with it, such as its pods.
    let kept: HashSet<_> = steps.iter().map(|step| step.uid.clone()).collect();
    steps.retain(|step| kept.contains(&step.root) || !places.contains_key(&step.root));
    steps.shrink_to_fit();
    written.retain(|it| !it.steps.is_empty());
    written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objects_writes_go_together_and_a_delete_ends_them() {
        // `+` creates, `~` changes and `-` deletes.
        for (steps, expected) in [
            ("+a ~b ~a -c", "a2 b1 -c"),
            ("+a ~a -a", ""),
            ("~a ~a -a", "-a*"),
            ("-a ~a", "-a"),
            ("+ +", "1 1"),
        ] {
            let step = |word: &str| {
                let change =
                    [Change::Created, Change::Changed, Change::Deleted]["+~-".find(&word[..1]).unwrap()];
                SavedObject {
                    change,
                    uid: word[1..].into(),
                    root: word[1..].into(),
                    ..SavedObject::default()
                }
            };
            let mut deleted: Vec<_> = steps.split(' ').map(step).collect();
            let written = take_written(&mut deleted);
            let written = written.iter().map(|it| format!("{}{}", it.object().uid, it.steps.len()));
            let deleted = deleted
                .iter()
                .map(|it| format!("-{}{}", it.uid, if it.first_write.is_some() { "*" } else { "" }));
            assert_eq!(written.chain(deleted).collect::<Vec<_>>().join(" "), expected, "{steps}");
        }
    }
}
