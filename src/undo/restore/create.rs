//! Creates one object, or finds what has its name.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use super::finish::{finish, has_status_to_restore, make_ready};
use super::managers::{self, UNFINISHED};
use super::order::is_revision;
use super::outcome::{Change, Fate};
use super::run::{Next, Run, Task};
use super::saved::{Saved, is_terminating};
use super::{compare, manifest, obstacles, refused, volumes, workloads};
use crate::cluster::client::Rejected;
use crate::k8s::catalog::spoken;
use crate::k8s::discovery::{CLAIMS, VOLUMES};
use crate::k8s::fields::text;
use crate::k8s::helm;
use crate::k8s::object::Owner;
use crate::undo::history::{Remade, SavedObject};

pub const STILL_TERMINATING: &str =
    "still terminating; `kubepawl why` tells what holds it, and undo can be run again";
/// For the garbage collector to reach a dependent whose owner has gone.
const TO_BE_COLLECTED: Duration = Duration::from_secs(300);

/// `is_absent` saves the read of what has its name.
pub async fn create(run: &Run<'_>, task: &mut Task<'_>, is_absent: bool, is_last_try: bool) {
    *task = Task::new(task.object);
    run.failed.borrow_mut().remove(&task.object.uid);
    if let Err(rejected) = try_to_create(run, task, is_absent, is_last_try).await {
        run.failed.borrow_mut().insert(task.object.uid.clone());
        task.outcome.changes.clear();
        task.end(Fate::Failed(rejected.message));
    } else if !task.outcome.changes.is_empty() || !task.outcome.differences.is_empty() {
        // At once, since after an interrupt nothing else would tell it from someone else's.
        run.note_remade().await;
    }
}

async fn try_to_create(
    run: &Run<'_>,
    task: &mut Task<'_>,
    is_absent: bool,
    is_last_try: bool,
) -> Result<(), Rejected> {
    let (object, is_dry_run) = (task.object, run.settings.is_dry_run);
    let mut saved = run.load(object).await?;
    if let Some(fate) = run.plan.excuse(&saved) {
        task.end(fate);
        return Ok(());
    }
    if object.is_erased {
        let fate = volumes::fate_of_erased(run.api, &saved).await?;
        task.end(if fate == Fate::AlreadyThere && is_to_go(run, object) { Fate::NotGone } else { fate });
        return Ok(());
    }
    if run.stuck.borrow().contains(object.root.as_str()) {
        return Err(Rejected::because(STILL_TERMINATING));
    }
    // A dry run does not wait for a namespace, so what is in that may still be there.
    let is_absent = is_absent || is_dry_run && run.made.borrow().contains(&object.root);
    if !is_absent && let Some(live) = in_the_way(run, &saved).await? {
        return meet(run, task, &saved, live).await;
    }
    if is_revision(object) && !is_revision_due(run, task, &saved).await? {
        return Ok(());
    }
    if let Some(fate) = obstacles::fate_without_workload(run, object).await? {
        task.end(fate);
        return Ok(());
    }
    obstacles::check(run, &saved).await?;
    if is_dry_run {
        task.outcome.changes.extend(loss_of_volume(run, &saved).await);
        run.made.borrow_mut().insert(object.uid.clone());
        task.end(Fate::Restored);
        return Ok(());
    }
    match send(run, task, &mut saved, is_last_try).await {
        Ok(live) => take(run, task, &saved, live).await,
        // A controller was quicker.
        Err(rejected) if rejected.is(StatusCode::CONFLICT) => {
            task.outcome.changes.clear();
            meet(run, task, &saved, in_the_way(run, &saved).await?.ok_or(rejected)?).await
        }
        Err(rejected) => Err(rejected),
    }
}

/// Whether a change, and no delete, was to have the cluster remove it.
fn is_to_go(run: &Run<'_>, object: &SavedObject) -> bool {
    object.trigger.is_some() && object.is_named() && !run.settings.is_cause_undone
}

/// What a dry run can tell of a claim's data.
async fn loss_of_volume(run: &Run<'_>, claim: &Saved<'_>) -> Option<Change> {
    let name = volumes::name_of(claim).filter(|_| claim.built_in() == CLAIMS)?;
    let loss = volumes::loss(run.api, claim).await?;
    let comes_back = |it: &SavedObject| it.is("", VOLUMES) && it.name == name && !it.is_erased;
    if run.plan.objects().any(comes_back) {
        return None;
    }
    Some(without_volume(run, claim, &mut manifest::of(claim), &loss).await)
}

/// What has the object's name, once all that is on its way out has gone.
async fn in_the_way(run: &Run<'_>, saved: &Saved<'_>) -> Result<Option<Value>, Rejected> {
    let url = saved.url();
    let Some(mut live) = run.api.get(&url).await? else { return Ok(None) };
    let is_doomed = !is_terminating(&live) && run.owners.is_doomed(&live).await;
    if run.settings.is_dry_run {
        return Ok((!is_doomed && !is_terminating(&live)).then_some(live));
    }
    if is_doomed {
        let owners = live["metadata"]["ownerReferences"].clone();
        let is_reached = |it: &Value| is_terminating(it) || it["metadata"]["ownerReferences"] != owners;
        match run.api.wait(&url, live, run.api.within(TO_BE_COLLECTED), is_reached).await? {
            Some(now) if is_reached(&now) => live = now,
            Some(_) => return Err(Rejected::because("the garbage collector has yet to remove the old one")),
            None => return Ok(None),
        }
    }
    match wait_until_gone(run, saved.about, &url, live).await? {
        Some(live) if is_terminating(&live) => Err(Rejected::because(STILL_TERMINATING)),
        other => Ok(other),
    }
}

/// Returns at once if it is not terminating.
pub async fn wait_until_gone(
    run: &Run<'_>,
    object: &SavedObject,
    url: &str,
    live: Value,
) -> Result<Option<Value>, Rejected> {
    if is_terminating(&live) {
        (run.settings.progress)(&format!("waiting for {} to finish terminating", spoken(object.resource())));
    }
    run.api.wait(url, live, run.api.deadline, |live| !is_terminating(live)).await
}

/// If not, the task says what becomes of it.
async fn is_revision_due(run: &Run<'_>, task: &mut Task<'_>, saved: &Saved<'_>) -> Result<bool, Rejected> {
    let Some(workload) = run.plan.controller_of(saved.about) else { return Ok(true) };
    let live = run.api.get(&workload.url()).await?;
    let is_anothers = |it: &Value| {
        it["metadata"]["uid"] != workload.uid && !is_terminating(it) && !managers::is_unfinished(it)
    };
    // It would adopt the revision, and could run its pods.
    if live.as_ref().is_some_and(is_anothers) && !run.made.borrow().contains(&workload.uid) {
        task.end(Fate::LeftToController);
        return Ok(false);
    }
    // A held StatefulSet would number its older revision anew, to put that after this one.
    let older = run.rollouts.borrow().get(workload.uid.as_str()).map(|older| older["revision"].as_i64());
    if older.is_some_and(|older| older < saved.body["revision"].as_i64()) && run.awaits_owner(saved.about) {
        task.next = Next::CreateLater;
        return Ok(false);
    }
    Ok(true)
}

/// Something has the object's name. It is left alone, unless it is the restore's own to set right.
async fn meet(
    run: &Run<'_>,
    task: &mut Task<'_>,
    saved: &Saved<'_>,
    mut live: Value,
) -> Result<(), Rejected> {
    let is_same = live["metadata"]["uid"] == saved.about.uid;
    if is_same && is_to_go(run, saved.about) {
        run.owners.note(saved.about, &live);
        task.end(Fate::NotGone);
        return Ok(());
    }
    // It has made again the one that it needs.
    if obstacles::workload_that_stayed(run, saved.about).is_some() && !managers::is_unfinished(&live) {
        task.end(Fate::LeftToController);
        return Ok(());
    }
    let is_new_account = !is_same
        && manifest::is_default_account(saved)
        && manifest::is_blank_account(&live)
        && (!manifest::is_blank_account(&saved.body) || run.made.borrow().contains(&saved.about.root));
    let status = &live["metadata"]["labels"]["status"];
    let is_marked_release = is_same
        && helm::is_record(saved.about.resource())
        && [helm::UNINSTALLING, helm::UNINSTALLED].contains(&text(status))
        && saved.body["metadata"]["labels"]["status"] != *status;
    let needs_fields = is_new_account || is_marked_release;
    if !needs_fields && !is_left_unfinished(saved, &live) {
        run.owners.note(saved.about, &live);
        (task.url, task.uid) = (saved.url(), text(&live["metadata"]["uid"]).into());
        (task.next, task.outcome.fate) = (Next::ReadBack, Fate::AlreadyThere);
        return Ok(());
    }
    if run.settings.is_dry_run {
        task.end(Fate::Restored);
        return Ok(());
    }
    if needs_fields {
        let mut fields = manifest::of(saved);
        fields["metadata"]["uid"] = live["metadata"]["uid"].clone();
        live = run.api.patch(&saved.url(), &fields).await?;
    }
    take(run, task, saved, live).await
}

/// By an undo that was interrupted. An object with no fields at all has no manager to bear the mark.
fn is_left_unfinished(saved: &Saved<'_>, live: &Value) -> bool {
    let lacks_owners = live["metadata"]["ownerReferences"].is_null() && !saved.about.owners.is_empty();
    let is_bare = managers::of(live).is_empty() && (lacks_owners || !managers::of(&saved.body).is_empty());
    let lacks_only_its_finish =
        || compare::differences(saved, &[], live).iter().all(|it| it.is_under("/status"));
    managers::is_unfinished(live)
        || is_bare && live["metadata"]["uid"] != saved.about.uid && lacks_only_its_finish()
}

/// Goes on with an object that is the restore's own.
async fn take(run: &Run<'_>, task: &mut Task<'_>, saved: &Saved<'_>, live: Value) -> Result<(), Rejected> {
    run.owners.note(saved.about, &live);
    run.made.borrow_mut().insert(saved.about.uid.clone());
    (task.url, task.uid) = (saved.url(), text(&live["metadata"]["uid"]).into());
    let (save, old_uid) = (saved.about.save, saved.about.uid.clone());
    run.unnoted.borrow_mut().push(Remade { save, old_uid, new_uid: task.uid.clone() });
    let live = make_ready(run, task, saved, live).await?;
    task.next = Next::Finish;
    if !must_wait(run, saved.about) {
        finish(run, task, saved, live).await?;
    }
    Ok(())
}

fn must_wait(run: &Run<'_>, object: &SavedObject) -> bool {
    run.awaits_owner(object)
        || run.has_failed_owner(object)
        || run.rollouts.borrow().contains_key(object.uid.as_str())
}

/// The create itself, and again without whatever a refusal lets it give up.
async fn send(
    run: &Run<'_>,
    task: &mut Task<'_>,
    saved: &mut Saved<'_>,
    is_last_try: bool,
) -> Result<Value, Rejected> {
    let mut manifest = prepare(run, task, saved).await?;
    let mut managers = managers::of(&saved.body).to_vec();
    let must_wait = must_wait(run, saved.about);
    if !must_wait && !saved.about.owners.is_empty() {
        let references = run.owners.references(saved).await?;
        managers = managers::renewed(&saved.body, &references.uids());
        manifest["metadata"]["ownerReferences"] = references.present.into();
    }
    let is_one_write = !must_wait && saved.built_in() != "jobs" && !has_status_to_restore(saved);
    let author = managers::sole_author(&managers, &manifest).filter(|_| is_one_write).unwrap_or(UNFINISHED);
    loop {
        let url = saved.kind.url(&saved.about.namespace, "");
        let rejected = match run.api.create(&url, author, manifest::to_json(saved, &manifest)).await {
            Ok(live) => return Ok(live),
            Err(rejected) => rejected,
        };
        // The saved version is served no more. What the other one lacks, the comparison names.
        if rejected.is(StatusCode::NOT_FOUND)
            && is_last_try
            && let Some(served) = run.owners.kinds().await?.of(saved.about.resource())
            && served.version != saved.kind.version
        {
            saved.kind.version = served.version.clone();
            manifest["apiVersion"] = manifest::api_version(&saved.kind).into();
            continue;
        }
        if rejected.is(StatusCode::NOT_FOUND) && is_last_try && saved.built_in().is_empty() {
            obstacles::check_is_served(run, saved.about).await?;
        }
        task.outcome
            .changes
            .extend(refused::give_up(&mut manifest, &managers, &rejected, is_last_try).ok_or(rejected)?);
    }
}

/// The manifest, as the cluster's state calls for it.
async fn prepare(run: &Run<'_>, task: &mut Task<'_>, saved: &Saved<'_>) -> Result<Value, Rejected> {
    let mut manifest = manifest::of(saved);
    if let Some(older) = run.rollouts.borrow().get(saved.about.uid.as_str()) {
        workloads::hold(&mut manifest, older);
    }
    let change = match saved.built_in() {
        CLAIMS => match volumes::free_for(run.api, saved, &mut manifest).await {
            Ok(None) => None,
            Ok(Some(loss)) => Some(without_volume(run, saved, &mut manifest, &loss).await),
            // Only the cluster's admins may touch volumes. The read-back tells if it does not bind.
            Err(rejected) if rejected.is(StatusCode::FORBIDDEN) => None,
            Err(rejected) => return Err(rejected),
        },
        VOLUMES => {
            let was_retained = run.retained.borrow().get(&saved.about.name) == Some(&Ok(()));
            volumes::before_volume(run.api, saved, &mut manifest, was_retained).await
        }
        _ => None,
    };
    task.outcome.changes.extend(change);
    Ok(manifest)
}

/// A new volume is filled from the claim's data source, and is never made if that has gone.
async fn without_volume(run: &Run<'_>, claim: &Saved<'_>, manifest: &mut Value, loss: &str) -> Change {
    let spec = &claim.body["spec"];
    let source = if spec["dataSourceRef"].is_object() { &spec["dataSourceRef"] } else { &spec["dataSource"] };
    let [kind, name, group] = ["kind", "name", "apiGroup"].map(|key| text(&source[key]));
    let namespace = source["namespace"].as_str().unwrap_or(&claim.about.namespace);
    let api_version = if group.is_empty() { "v1".into() } else { format!("{group}/v1") };
    let reference = Owner { api_version, kind: kind.into(), name: name.into(), ..Owner::default() };
    let is_source = |it: &SavedObject| it.kind == kind && it.name == name && it.namespace == namespace;
    if source.is_object()
        && (run.plan.objects().any(is_source)
            || !matches!(run.owners.find(&reference, namespace).await, Ok(None)))
    {
        let text = format!("{loss}, so it starts as a new copy of {kind} {name}");
        return Change::new(text, &volumes::BINDING);
    }
    manifest::remove(manifest, "/spec", &["dataSource", "dataSourceRef"]);
    Change::new(format!("{loss}, so it starts empty"), &volumes::BINDING)
}
