//! Reads an object once all are back and controllers have had their turn, and compares it with the saved one.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::finish::GONE_AGAIN;
use super::manifest::is_token;
use super::outcome::{Change, Fate};
use super::run::{Run, Task};
use super::saved::{Saved, is_terminating};
use super::{compare, volumes, workloads};
use crate::cluster::client::Rejected;
use crate::k8s::discovery::CLAIMS;
use crate::k8s::fields::text;

/// For all claims to bind, and all workloads to get pods. The volume controller tries again every 15 s.
pub const TO_SETTLE: Duration = Duration::from_secs(20);
/// A refusal of pods may pass, as when a quota has counted one twice, or be out of date.
const FOR_A_REFUSAL_TO_PASS: Duration = Duration::from_secs(3);

pub async fn read_back(run: &Run<'_>, task: &mut Task<'_>, until: Instant) {
    if let Err(rejected) = try_to_read_back(run, task, until).await {
        task.outcome.changes.push(Change::new(format!("it could not be read back ({rejected})"), &[]));
    }
}

async fn try_to_read_back(run: &Run<'_>, task: &mut Task<'_>, until: Instant) -> Result<(), Rejected> {
    let (saved, is_dry_run) = (run.load(task.object).await?, run.settings.is_dry_run);
    // One that never went has only had the changes that anyone may make.
    let is_new = task.uid != saved.about.uid;
    let began = Instant::now();
    let is_refused =
        |live: &Value| workloads::refusal(live).is_some() && began.elapsed() > FOR_A_REFUSAL_TO_PASS;
    let has_settled =
        |live: &Value| is_dry_run || !is_new || is_refused(live) || shortfall(&saved, live).is_none();
    let live = match run.api.get(&task.url).await? {
        Some(live) => run.api.wait(&task.url, live, until, has_settled).await?,
        None => None,
    };
    let Some(live) = live.filter(|live| live["metadata"]["uid"] == task.uid && !is_terminating(live)) else {
        task.end(Fate::Failed(GONE_AGAIN.into()));
        return Ok(());
    };
    let outcome = &mut task.outcome;
    if is_bound_by_name(&saved, &live) && !is_dry_run {
        outcome.changes.extend(volumes::put_policy_back(run.api, &live).await);
    }
    if !is_new && outcome.fate == Fate::AlreadyThere {
        return Ok(());
    }
    outcome.differences = compare::differences(&saved, &run.owners.references(&saved).await?.all(), &live);
    outcome.changes.extend(shortfall(&saved, &live));
    // An earlier undo cannot have given back what the cluster makes anew.
    let is_renewed = |it: &compare::Difference| {
        (is_token(&saved) || saved.built_in() == CLAIMS) && it.is_under("/metadata/annotations")
            || is_token(&saved) && it.is_under("/data")
    };
    let is_own = saved.about.restored_as.as_ref() == Some(&task.uid);
    if outcome.fate == Fate::AlreadyThere && !is_own && !outcome.differences.iter().all(is_renewed) {
        outcome.fate = Fate::Replaced;
        let volume = volumes::name_of(&saved)
            .filter(|_| saved.built_in() == CLAIMS && !is_bound_by_name(&saved, &live));
        outcome.changes.extend(volume.map(|name| {
            let text = format!("it does not have pv/{name}; if a StatefulSet made it, scale that to 0 first");
            Change::new(text, &volumes::BINDING)
        }));
    }
    Ok(())
}

/// Whether it is a claim that asks for the volume that the saved one had.
fn is_bound_by_name(saved: &Saved<'_>, live: &Value) -> bool {
    saved.built_in() == CLAIMS && volumes::name_of(saved) == Some(text(&live["spec"]["volumeName"]))
}

/// How it exists and does not work.
fn shortfall(saved: &Saved<'_>, live: &Value) -> Option<Change> {
    if is_bound_by_name(saved, live) && saved.body["status"]["phase"] == "Bound" {
        let name = text(&live["spec"]["volumeName"]);
        let text = format!("it is not bound; if pv/{name} is Released, take spec.claimRef.uid out of that");
        return (live["status"]["phase"] != "Bound").then(|| Change::new(text, &volumes::BINDING));
    }
    workloads::lack_of_pods(saved, live).map(|text| Change::new(text, &[]))
}
