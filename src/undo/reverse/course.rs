//! The course of one undo.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, stream};

use super::examine::{Finding, examine, foresee};
use super::report::{Fate, Preview, Report};
use super::run::{Run, Settings};
use super::work::{Work, Written};
use super::write::undo_one;
use crate::k8s::helm;
use crate::undo::history;
use crate::undo::restore::{self, Plan, Stage, Verdict, restore, stage};

const AT_ONCE: usize = 16;

/// When an object is undone. What was deleted is restored after the first of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// A new object that has the name of a deleted one, or that could refuse the rest, as a webhook or a quota can.
    InTheWay,
    /// Settings before the workloads that read them.
    Changed(Stage),
    /// Workloads before their settings, and namespaces and CRDs once they are empty.
    Created(Reverse<Stage>),
}

/// One object, and what has become of it so far.
struct Task<'w> {
    written: &'w Written,
    fate: Fate,
}

/// What [`undo`] would do. Unless it `is_next`, later entries will be undone first, so the cluster cannot tell.
pub async fn preview<'w>(
    settings: &Settings<'_>,
    work: &'w Work,
    plan: &Plan<'w>,
    is_next: bool,
) -> Preview<'w> {
    let run = Run::new(settings, work, plan).await;
    let mut tasks = tasks(work);
    let going: HashSet<_> =
        work.written.iter().filter(|it| it.is_created()).map(|it| run.uid_today(&it.object().uid)).collect();
    let look = async |written: &Written| match is_next {
        true => examine(&run, written, &going).await.map(Fate::of),
        false if written.is_created() => Ok(Fate::ToDelete),
        false => foresee(&run, written).await.map(Fate::ToChange),
    };
    let look = async |written: &Written| look(written).await.unwrap_or_else(|it| Fate::Failed(it.message));
    for_each(&run, tasks.iter_mut().filter(|task| task.fate == Fate::Open), look).await;
    for release in releases(&mut tasks) {
        hold_together(release, true);
    }
    Preview::new(work, plan, tasks.into_iter().map(|task| (task.written.object(), task.fate)).collect())
}

/// Reverses what the work has, and reports what is there afterwards. A dry run only looks.
pub async fn undo<'w>(settings: &Settings<'_>, work: &'w Work, plan: &Plan<'w>) -> Report<'w> {
    let (entry, restoring) = (&work.entry, &settings.restore);
    if restoring.is_dry_run {
        let written = preview(settings, work, plan, true).await.written;
        let restoring = restore::Settings {
            is_cause_undone: is_all_undone(written.iter().map(|(_, fate)| fate)),
            ..*restoring
        };
        return Report::new(written, restore(&restoring, entry, plan).await, true);
    }
    let (run, mut tasks) = (Run::new(settings, work, plan).await, tasks(work));
    let deleted: HashSet<_> =
        entry.objects.iter().map(|it| (&it.group, &it.resource, &it.namespace, &it.name)).collect();
    let turn = |written: &Written| {
        let (it, stage) = (written.object(), stage(written.object()));
        let has_taken_a_name = deleted.contains(&(&it.group, &it.resource, &it.namespace, &it.name));
        match written.is_created() {
            true if has_taken_a_name || matches!(stage, Stage::Last | Stage::Limits) => Turn::InTheWay,
            true => Turn::Created(Reverse(stage)),
            false => Turn::Changed(stage),
        }
    };
    let mut turns = BTreeMap::<_, Vec<_>>::new();
    for task in tasks.iter_mut().filter(|it| it.fate == Fate::Open && release_of(it).is_none()) {
        turns.entry(turn(task.written)).or_default().push(task);
    }
    let one = async |written: &Written| undo_one(&run, written).await;
    for_each(&run, turns.remove(&Turn::InTheWay).into_iter().flatten(), one).await;
    // Before workloads are changed back, so that their pods find their settings and their claims.
    let mut restored = restore(restoring, entry, plan).await;
    run.learn_what_is_remade().await;
    for (_, tasks) in turns {
        for_each(&run, tasks.into_iter(), one).await;
    }
    // What was in its way may have gone by now, such as a Service that had its node port.
    let has_written = tasks.iter().any(|task| task.fate.is_written());
    let may_pass = |task: &&mut Task<'_>| {
        has_written && !task.written.is_created() && matches!(task.fate, Fate::Failed(_))
    };
    for_each(&run, tasks.iter_mut().filter(may_pass), one).await;
    for release in releases(&mut tasks) {
        undo_release(&run, release).await;
    }
    // So may a taint or a quota. And what a change would have had the cluster remove now stays.
    let is_cause_undone = is_all_undone(tasks.iter().map(|task| &task.fate));
    if (has_written || is_cause_undone) && restored.verdict() >= Verdict::TooEarly {
        let again = restore(&restore::Settings { is_cause_undone, ..*restoring }, entry, plan).await;
        restored = again.after(restored);
    }
    Report::new(tasks.into_iter().map(|task| (task.written.object(), task.fate)).collect(), restored, false)
}

fn is_all_undone<'f>(mut fates: impl ExactSizeIterator<Item = &'f Fate>) -> bool {
    fates.len() > 0 && fates.all(|fate| fate.obstacle().is_none())
}

/// What an earlier undo has finished is not looked at again: whatever has happened to it since is not the entry's.
fn tasks(work: &Work) -> Vec<Task<'_>> {
    let fate = |written: &Written| {
        if written.steps.iter().all(|step| step.is_undone) { Fate::AsBefore } else { Fate::Open }
    };
    work.written.iter().map(|written| Task { written, fate: fate(written) }).collect()
}

/// Side by side. The history learns of those that are finished, if it can be written.
async fn for_each<'t, 'w: 't>(
    run: &Run<'_>,
    tasks: impl Iterator<Item = &'t mut Task<'w>>,
    work: impl AsyncFn(&Written) -> Fate,
) {
    let (mut tasks, done) = (tasks.collect::<Vec<_>>(), Cell::new(0));
    let (settings, total) = (&run.settings.restore, tasks.len());
    let one = async |task: &mut Task<'w>| {
        task.fate = work(task.written).await;
        (settings.progress)(&format!("{} of {total} objects", done.replace(done.get() + 1)));
    };
    stream::iter(&mut tasks).for_each_concurrent(AT_ONCE, |task| one(task)).await;
    let finished = tasks.iter().filter(|task| task.fate.is_written()).flat_map(|task| &task.written.steps);
    _ = history::note_undone(settings.store, finished).await;
}

fn release_of<'w>(task: &Task<'w>) -> Option<(&'w str, &'w str)> {
    let object = task.written.object();
    Some((&object.namespace, helm::release_of(object.resource())?))
}

/// The records of each helm release.
fn releases<'t, 'w>(tasks: &'t mut [Task<'w>]) -> impl Iterator<Item = Vec<&'t mut Task<'w>>> {
    let mut releases = BTreeMap::<_, Vec<_>>::new();
    for task in tasks {
        if let Some(release) = release_of(task) {
            releases.entry(release).or_default().push(task);
        }
    }
    releases.into_values()
}

/// A release's records are undone all or none, since helm needs exactly one of them to say `deployed`. Returns those to undo.
fn hold_together<'t, 'w>(mut records: Vec<&'t mut Task<'w>>, may_delete: bool) -> Vec<&'t mut Task<'w>> {
    let is_stuck =
        |task: &&mut Task<'_>| task.fate.obstacle().is_some() || task.fate == Fate::ToDelete && !may_delete;
    let Some(stuck) = records.iter().position(is_stuck) else {
        records.retain(|task| task.fate != Fate::AsBefore);
        return records;
    };
    let name = records[stuck].written.object().name.clone();
    for task in records.iter_mut().filter(|task| !is_stuck(task) && task.fate != Fate::AsBefore) {
        task.fate = Fate::Held(format!("it is undone only together with {name}"));
    }
    Vec::new()
}

async fn undo_release(run: &Run<'_>, mut records: Vec<&mut Task<'_>>) {
    for task in records.iter_mut().filter(|task| task.fate == Fate::Open) {
        let finding = examine(run, task.written, &HashSet::new()).await;
        task.fate = Fate::of(finding.unwrap_or_else(|it| Finding::Lost(it.message)));
    }
    // The older one first. If the newer then cannot be deleted, helm still finds the release, at its newest revision.
    let mut records = hold_together(records, run.settings.may_delete);
    records.sort_by_key(|task| task.written.is_created());
    while !records.is_empty() {
        for_each(run, records.iter_mut().take(1).map(|task| &mut **task), async |written| {
            undo_one(run, written).await
        })
        .await;
        records = hold_together(records, true);
        records.retain(|task| !task.fate.is_written());
    }
}
