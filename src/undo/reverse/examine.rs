//! Compares one object as it is now with what the entry made of it, and decides what its undo takes.

use std::collections::HashSet;
use std::rc::Rc;

use jiff::SignedDuration;
use serde_json::Value;

use super::fields::{self, Edit, OnConflict};
use super::net::{LAST_APPLIED, Net, Version};
use super::run::Run;
use super::schema::{Schema, Shape};
use super::words;
use super::work::Written;
use super::{adopted, contents};
use crate::cluster::client::Rejected;
use crate::k8s::object::Metadata;
use crate::undo::history::{self, SavedObject};
use crate::undo::restore::{Stage, built_in, is_terminating, managers, stage};

const NO_ANSWER: &str = "no answer came to its write";
/// How far the cluster's clock is trusted to agree with ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(15);

/// What an object needs.
pub enum Finding {
    /// It is as it was before the entry.
    Nothing,
    ToChange(Box<ToChange>),
    ToDelete(Box<Metadata>),
    /// Only `--force` undoes it, for this reason.
    Conflict(String),
    /// Nothing undoes it, for this reason.
    Lost(String),
}

/// An object to be changed back.
pub struct ToChange {
    pub net: Net,
    pub schema: Rc<Schema>,
    pub has_own_status: bool,
    pub live: Value,
    pub now: Version,
    pub wanted: Value,
    pub edits: Vec<Edit>,
    pub phrase: String,
}

/// `going` are the UIDs of what will have been deleted by then.
pub async fn examine(run: &Run<'_>, written: &Written, going: &HashSet<String>) -> Result<Finding, Rejected> {
    let object = written.object();
    if object.name.is_empty() {
        return Ok(Finding::Lost(format!("{NO_ANSWER}, so its name is not known")));
    }
    let live = run.settings.restore.api.get(&object.url()).await?;
    let is_same = |live: &Value| {
        object.uid.is_empty()
            || [run.uid_today(&object.uid), object.uid.clone()]
                .iter()
                .any(|uid| live["metadata"]["uid"] == *uid)
    };
    match live {
        None if written.is_created() => Ok(Finding::Nothing),
        Some(live) if is_same(&live) && written.is_created() => created(run, written, &live, going).await,
        Some(live) if is_same(&live) => changed(run, written, live).await,
        // It is the restore's to bring back, as it was before the change.
        _ if run.to_go.contains(object.uid.as_str()) => Ok(Finding::Nothing),
        // The entry deleted the one that it had changed, as by taking off its last finalizer.
        _ if was_terminating(run, object).await => Ok(Finding::Nothing),
        None => Ok(Finding::Lost("it has been deleted since".into())),
        Some(_) => Ok(Finding::Lost("it has been replaced since, by another object of that name".into())),
    }
}

/// What its undo takes if it is as the entry left it, which it may be only once later entries are undone.
pub async fn foresee(run: &Run<'_>, written: &Written) -> Result<String, Rejected> {
    let object = written.object();
    let schema = run.schema(object).await?;
    let shape = schema.of_kind(&object.group, &object.kind);
    Ok(match net(run, &written.steps, shape, false, None).await? {
        Some(net) => {
            run.wording(object).edits(&fields::between(shape, &net.before.fields, &net.after.fields))
        }
        None => "what it was is not known".into(),
    })
}

async fn was_terminating(run: &Run<'_>, object: &SavedObject) -> bool {
    let versions = history::versions(run.settings.restore.store, object).await;
    versions.is_ok_and(|it| it.before.as_ref().is_some_and(is_terminating))
}

fn has_own_status(object: &SavedObject, live: &Value) -> bool {
    built_in(object).is_empty() && !managers::has_status(live)
}

/// The steps as one change. A last one that got no answer is taken to have led to `live`. `None` if that is not given,
/// or a step has no content.
async fn net(
    run: &Run<'_>,
    steps: &[SavedObject],
    shape: Shape<'_>,
    has_own_status: bool,
    live: Option<&Value>,
) -> Result<Option<Net>, Rejected> {
    let mut all = None::<Net>;
    for (index, step) in steps.iter().enumerate() {
        if !step.unsaved.is_empty() {
            return Ok(None);
        }
        let versions = history::versions(run.settings.restore.store, step).await?;
        let next = match steps.get(index + 1) {
            // The client tried again, and what it found then is what the first try had left.
            Some(next) if versions.after.is_none() => {
                history::versions(run.settings.restore.store, next).await?.before
            }
            _ => versions.after.or_else(|| live.cloned()),
        };
        let (Some(before), Some(after)) = (versions.before, next) else { return Ok(None) };
        let version = |object| Version::of(&run.renewed(object), has_own_status);
        let mut one = Net { before: version(before), after: version(after) };
        if step.is_scale() && !built_in(step).is_empty() && one.before.fields != one.after.fields {
            one.after.ownership.give_replicas_to(&step.manager, &step.kind().api_version());
        }
        all = Some(match all {
            Some(all) => all.then(one, shape),
            None => one,
        });
    }
    Ok(all)
}

async fn changed(run: &Run<'_>, written: &Written, live: Value) -> Result<Finding, Rejected> {
    let (object, steps) = (written.object(), &written.steps);
    if let Some(step) = steps.iter().find(|step| !step.unsaved.is_empty()) {
        return Ok(Finding::Lost(format!("its change was not recorded ({})", step.unsaved)));
    }
    if steps.iter().any(|step| step.version != object.version) {
        return Ok(Finding::Lost(
            "it was written in several API versions, whose fields cannot be compared".into(),
        ));
    }
    let (schema, has_own_status) = (run.schema(object).await?, has_own_status(object, &live));
    let shape = schema.of_kind(&object.group, &object.kind);
    let Some(net) = net(run, steps, shape, has_own_status, Some(&live)).await? else {
        return Ok(Finding::Lost("what it was before could not be read".into()));
    };
    let now = Version::of(&live, has_own_status);
    let (reversed, wording) = (net.reverse(shape, &now.fields, OnConflict::Reverse), run.wording(object));
    let conflicts: Vec<_> = reversed.edits.iter().filter(|edit| edit.is_conflict()).collect();
    if !run.settings.is_forced && !conflicts.is_empty() {
        return Ok(Finding::Conflict(wording.conflicts(&conflicts)));
    }
    if !run.settings.is_forced && steps.last().is_some_and(|it| it.is_uncertain) && !reversed.edits.is_empty()
    {
        let fields = words::fields(&reversed.edits);
        return Ok(Finding::Conflict(format!("{NO_ANSWER}, so someone else may have changed {fields}")));
    }
    if reversed.edits.is_empty() && !needs_its_managers(&net, &now) {
        return Ok(Finding::Nothing);
    }
    if let Some(owner) = missing_owner(run, object, &now.fields, &reversed.value).await? {
        return Ok(Finding::Lost(format!("its owner {owner} has gone, so the cluster would delete it")));
    }
    let phrase = wording.edits(&reversed.edits);
    Ok(Finding::ToChange(
        ToChange {
            net,
            schema,
            has_own_status,
            live,
            now,
            wanted: reversed.value,
            edits: reversed.edits,
            phrase,
        }
        .into(),
    ))
}

/// Whether an undo was interrupted between its two writes, or the entry changed nothing but the managers. If someone
/// else has set the fields back, they are that one's now.
fn needs_its_managers(net: &Net, now: &Version) -> bool {
    let mut wanted = now.ownership.clone();
    wanted.hand_back(&net.before.ownership);
    if net.before.fields == net.after.fields {
        wanted.reverse(&net.before.ownership, &net.after.ownership);
    }
    !wanted.is_same(&now.ownership)
}

async fn missing_owner(
    run: &Run<'_>,
    object: &SavedObject,
    now: &Value,
    wanted: &Value,
) -> Result<Option<String>, Rejected> {
    let present = Metadata::of(now).owner_references;
    for owner in
        Metadata::of(wanted).owner_references.iter().filter(|it| present.iter().all(|own| own.uid != it.uid))
    {
        if run.owners.find(owner, &object.namespace).await?.is_none_or(|found| found.uid != owner.uid) {
            return Ok(Some(format!("{} {}", owner.kind, owner.name)));
        }
    }
    Ok(None)
}

async fn created(
    run: &Run<'_>,
    written: &Written,
    live: &Value,
    going: &HashSet<String>,
) -> Result<Finding, Rejected> {
    let object = written.object();
    let metadata = Metadata::of(live);
    // A create that got no answer has failed if its name was taken, and not even `--force` deletes what had it.
    let was_there = object.uid.is_empty()
        && metadata
            .creation_timestamp
            .is_some_and(|made| run.work.entry.time.duration_since(made) > CLOCK_SKEW);
    if was_there || is_terminating(live) {
        return Ok(Finding::Nothing);
    }
    if !run.settings.is_forced {
        if let Some(why) = changes_since_create(run, written, live).await? {
            return Ok(Finding::Conflict(why));
        }
        if let Some(why) = adopted::by(run, object, &metadata).await? {
            return Ok(Finding::Conflict(why));
        }
        if stage(object) == Stage::Holders
            && let Some(why) = contents::of_others(run, object, live, going).await?
        {
            return Ok(Finding::Conflict(why));
        }
    }
    Ok(Finding::ToDelete(metadata.into()))
}

/// What a delete would lose of other people's work. What controllers have filled in is not that.
async fn changes_since_create(
    run: &Run<'_>,
    written: &Written,
    live: &Value,
) -> Result<Option<String>, Rejected> {
    let object = written.object();
    if object.is_uncertain {
        return Ok(Some(format!("{NO_ANSWER}, so someone else may have created it")));
    }
    let is_recorded = written.steps.iter().all(|step| step.unsaved.is_empty());
    let made =
        if is_recorded { history::versions(run.settings.restore.store, object).await?.after } else { None };
    let Some(made) = made else {
        let is_untouched = written
            .steps
            .last()
            .is_some_and(|last| live["metadata"]["resourceVersion"] == last.version_after);
        return Ok((!is_untouched).then(|| "it was not recorded, and has been written since".into()));
    };
    let own_status = has_own_status(object, live);
    let (made, now) = (Version::of(&run.renewed(made), own_status), Version::of(live, own_status));
    if made.fields == now.fields {
        return Ok(None);
    }
    let schema = run.schema(object).await?;
    let shape = schema.of_kind(&object.group, &object.kind);
    let later = net(run, &written.steps[1..], shape, own_status, None).await?;
    let fields =
        later.map_or(now.fields.clone(), |later| later.reverse(shape, &now.fields, OnConflict::Keep).value);
    let is_of_others = |edit: &&Edit| {
        let is_bookkeeping = edit.is_under(&["metadata", "finalizers"]) || edit.is_under(&LAST_APPLIED);
        !is_bookkeeping && (edit.now.is_none() || !now.ownership.is_of_controller(&edit.path))
    };
    let edits = fields::between(shape, &made.fields, &fields);
    let edits: Vec<_> = edits.iter().filter(is_of_others).collect();
    Ok((!edits.is_empty()).then(|| run.wording(object).conflicts(&edits)))
}
