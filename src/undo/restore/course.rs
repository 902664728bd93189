//! The course of one undo. It overwrites nothing that anyone else has made, so it can be run twice.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::{StreamExt, stream};

use super::census::Census;
use super::create::{STILL_TERMINATING, create, wait_until_gone};
use super::finish::finish_later;
use super::order::{Stage, is_revision, stage};
use super::outcome::{Change, Fate, Outcome};
use super::plan::Plan;
use super::read_back::{TO_SETTLE, read_back};
use super::report::Report;
use super::run::{Next, Run, Settings, Task};
use super::saved::{Saved, built_in, is_terminating};
use super::{volumes, workloads};
use crate::k8s::discovery::{CLAIMS, VOLUMES};
use crate::undo::history::{Entry, SavedObject};

const AT_ONCE: usize = 16;

/// Brings back what the plan has, and reports what is there afterwards.
pub async fn restore<'e>(settings: &Settings<'_>, entry: &'e Entry, plan: &Plan<'e>) -> Report<'e> {
    let run = Run::new(settings, plan);
    // First, since every moment could be the one in which a claim goes.
    retain_volumes(&run).await;
    wait_for_roots(&run).await;
    find_rollouts(&run).await;

    let (mut tasks, total, done) = (Vec::new(), plan.objects().count(), Cell::new(0));
    let count = || (settings.progress)(&format!("{} of {total} objects", done.replace(done.get() + 1)));
    // All else is finished before a webhook is back that could refuse it.
    for is_last in [false, true] {
        for (_, step) in plan.steps.iter().filter(|(stage, _)| (*stage == Stage::Last) == is_last) {
            let census = Census::take(run.api, step.iter().copied()).await;
            tasks.extend(step.iter().map(|object| Task::new(object)));
            for_each(
                &run,
                &mut tasks,
                |task| task.next == Next::Create,
                async |task| {
                    create(&run, task, census.shows_absent(task.object), false).await;
                    count();
                },
            )
            .await;
            step.iter().for_each(|object| _ = run.to_come.borrow_mut().remove(object.uid.as_str()));
            catch_up(&run, &mut tasks, false).await;
        }
        // What a failed one needed may be there by now, such as a webhook's server.
        let stages: BTreeSet<_> =
            tasks.iter().filter(|it| it.has_failed()).map(|it| stage(it.object)).collect();
        for own in stages {
            let is_due = |task: &Task<'_>| task.has_failed() && stage(task.object) == own;
            for_each(&run, &mut tasks, is_due, async |task| create(&run, task, false, true).await).await;
        }
        catch_up(&run, &mut tasks, true).await;
    }

    (settings.progress)("reading back");
    let census =
        Census::take(run.api, tasks.iter().filter(|it| it.compared_at.is_some()).map(|it| it.object)).await;
    let has_moved =
        |task: &Task<'_>| !task.compared_at.as_ref().is_some_and(|at| census.shows_at(task.object, at));
    run.api.begin_step();
    let until = run.api.within(TO_SETTLE);
    let is_due = |task: &Task<'_>| task.next == Next::ReadBack && has_moved(task);
    for_each(&run, &mut tasks, is_due, async |task| read_back(&run, task, until).await).await;

    let mut report = Report::new(entry, plan, settings.is_dry_run);
    for mut task in tasks {
        tell_of_data(&run, task.object, &mut task.outcome).await;
        report.add(task.object, task.outcome);
    }
    report.count_along_what_has_not_gone();
    report
}

/// One step: the tasks that are due, side by side.
async fn for_each<'e>(
    run: &Run<'_>,
    tasks: &mut [Task<'e>],
    is_due: impl Fn(&Task<'e>) -> bool,
    work: impl AsyncFn(&mut Task<'e>),
) {
    run.api.begin_step();
    stream::iter(tasks.iter_mut().filter(|task| is_due(task)))
        .for_each_concurrent(AT_ONCE, |task| work(task))
        .await;
    run.note_remade().await;
}

/// Goes on with those that were waiting for an owner. One whose owner has failed waits for that owner's last try.
async fn catch_up(run: &Run<'_>, tasks: &mut [Task<'_>], is_last_try: bool) {
    let is_due = |task: &Task<'_>, next| {
        task.next == next
            && !run.awaits_owner(task.object)
            && (is_last_try || !run.has_failed_owner(task.object))
    };
    let create = async |task: &mut Task<'_>| create(run, task, false, is_last_try).await;
    for_each(run, tasks, |task| is_due(task, Next::CreateLater), create).await;
    for_each(run, tasks, |task| is_due(task, Next::Finish), async |task| finish_later(run, task).await).await;
}

async fn retain_volumes(run: &Run<'_>) {
    let has_data =
        |object: &&SavedObject| matches!(built_in(object), CLAIMS | VOLUMES) && !run.settings.is_dry_run;
    let retain = async |object| {
        let Ok(saved) = run.load(object).await else { return };
        let Some(name) = volumes::name_of(&saved) else { return };
        let result = match volumes::retain(run.api, &saved).await {
            Ok(false) => return,
            Ok(true) => Ok(()),
            Err(rejected) => Err(rejected.message),
        };
        run.retained.borrow_mut().insert(name.into(), result);
    };
    stream::iter(run.plan.objects().filter(has_data)).for_each_concurrent(AT_ONCE, retain).await;
}

/// While an object is terminating, what it takes along would be taken again.
async fn wait_for_roots(run: &Run<'_>) {
    let dependents = run.plan.objects().filter(|object| !object.is_named() && !object.is_erased);
    let uids: HashSet<_> = dependents.map(|object| &object.root).collect();
    let roots = run.plan.objects().filter(|object| uids.contains(&object.uid) && !run.settings.is_dry_run);
    let wait = |root| async move {
        let Ok(Some(live)) = run.api.get(&SavedObject::url(root)).await else { return };
        if wait_until_gone(run, root, &root.url(), live)
            .await
            .ok()
            .flatten()
            .is_some_and(|it| is_terminating(&it))
        {
            run.stuck.borrow_mut().insert(&root.uid);
        }
    };
    stream::iter(roots).for_each_concurrent(AT_ONCE, wait).await;
}

async fn find_rollouts(run: &Run<'_>) {
    let revisions = run.plan.objects().filter(|object| is_revision(object));
    let revisions: HashMap<_, _> =
        revisions.map(|it| ((it.namespace.as_str(), it.name.as_str()), it)).collect();
    for set in run.plan.objects().filter(|object| built_in(object) == "statefulsets") {
        if let Ok(saved) = run.load(set).await
            && let Some(name) = workloads::older_revision(&saved.body)
            && let Some(revision) = revisions.get(&(set.namespace.as_str(), name))
            && let Ok(revision) = run.load(revision).await
        {
            run.rollouts.borrow_mut().insert(&set.uid, revision.body);
        }
    }
}

/// Of a claim or a volume that is not back, the user must know above all whether its data is safe.
async fn tell_of_data(run: &Run<'_>, object: &SavedObject, outcome: &mut Outcome) {
    if !matches!(outcome.fate, Fate::Failed(_) | Fate::NotGone)
        || !matches!(built_in(object), CLAIMS | VOLUMES)
    {
        return;
    }
    let Ok(saved) = Saved::load(run.settings.store, object).await else { return };
    let Some(name) = volumes::name_of(&saved) else { return };
    if let Fate::Failed(why) = &mut outcome.fate
        && why == STILL_TERMINATING
        && object.is("", CLAIMS)
    {
        *why = "still terminating, as it is while a pod uses it; run undo again when that has gone".into();
    }
    let text = match run.retained.borrow().get(name) {
        Some(Ok(())) => format!("its data is safe: pv/{name} will not be erased"),
        Some(Err(why)) => format!("its data may yet be erased: have pv/{name} set to Retain ({why})"),
        None => return,
    };
    outcome.changes.push(Change::new(text, &[]));
}
