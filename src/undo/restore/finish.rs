//! What a create cannot carry: a status, owners that came later, and the field managers. Each step can be made twice.

use std::time::Duration;

use serde_json::{Value, json};

use super::manifest::{is_finished_job, is_token};
use super::outcome::{Change, Fate};
use super::run::{Next, Run, Task};
use super::saved::Saved;
use super::{compare, managers, workloads};
use crate::cluster::client::Rejected;
use crate::k8s::discovery::CLAIMS;
use crate::k8s::fields::{items, text};
use crate::k8s::object::conditions;

/// The quota controller learns of a new type every 30 s.
const TO_BE_IN_FORCE: Duration = Duration::from_secs(40);
pub const GONE_AGAIN: &str = "something deleted it again";

/// A built-in status is its controller's to work out again. An operator's may be its only record of something.
pub fn has_status_to_restore(saved: &Saved<'_>) -> bool {
    match saved.built_in() {
        "" => !saved.body["status"].is_null(),
        "jobs" => is_finished_job(&saved.body),
        _ => false,
    }
}

/// What later steps depend on.
pub async fn make_ready(
    run: &Run<'_>,
    task: &mut Task<'_>,
    saved: &Saved<'_>,
    mut live: Value,
) -> Result<Value, Rejected> {
    if has_status_to_restore(saved) {
        let change = match give_status(run, &task.url, saved, &mut live).await {
            Err(rejected) if rejected.status.is_none() => return Err(rejected),
            Err(rejected) => Some(format!("its status was refused ({rejected})")),
            Ok(true) => None,
            Ok(false) => Some("its status is not the saved one".into()),
        };
        let is_suspended = |_: &String| saved.built_in() == "jobs";
        let suspended =
            change.clone().filter(is_suspended).map(|_| "it is suspended, so that it does not run again");
        task.outcome.changes.extend(change.map(|text| Change::new(text, &["/status"])));
        task.outcome.changes.extend(suspended.map(|text| Change::new(text, &["/spec/suspend"])));
    }
    let is_held = run.rollouts.borrow().contains_key(saved.about.uid.as_str());
    let is_in_force = |live: &Value| match saved.built_in() {
        "customresourcedefinitions" => conditions(live, "True").any(|(kind, _)| kind == "Established"),
        // Admission goes by a quota's status: it ignores one with none, and refuses what that has not counted.
        "resourcequotas" => {
            let mut counted = saved.body["status"]["used"].as_object().into_iter().flatten();
            counted.all(|(key, _)| {
                saved.body["spec"]["hard"][key].is_null() || !live["status"]["used"][key].is_null()
            })
        }
        _ => !is_held || live["status"]["currentRevision"].is_string(),
    };
    let live = run.api.wait(&task.url, live, run.api.within(TO_BE_IN_FORCE), is_in_force).await?;
    let live = live.ok_or_else(|| Rejected::because(GONE_AGAIN))?;
    if !is_in_force(&live) && is_held {
        return Err(Rejected::because("it has no pods, since its controller has not yet taken it up"));
    }
    let late =
        (!is_in_force(&live)).then(|| Change::new("it was not yet in force when the rest was restored", &[]));
    task.outcome.changes.extend(late.into_iter().chain(forecast(saved)));
    Ok(live)
}

/// Returns whether it has the saved status now.
async fn give_status(
    run: &Run<'_>,
    url: &str,
    saved: &Saved<'_>,
    live: &mut Value,
) -> Result<bool, Rejected> {
    let (mut status, is_job) = (saved.body["status"].clone(), saved.built_in() == "jobs");
    if !is_job && live["status"] == status {
        return Ok(true);
    }
    // Generations start again at 1, and an operator may ignore each one up to that which it has seen.
    if let Some(seen) = status.get_mut("observedGeneration").filter(|seen| seen.is_i64()) {
        let was_current = *seen == saved.body["metadata"]["generation"];
        *seen = (live["metadata"]["generation"].as_i64().unwrap_or(1) - i64::from(!was_current)).into();
    }
    // What an operator has written since an interrupted undo is newer than ours.
    if if is_job { !is_finished_job(live) } else { !managers::has_status(live) } {
        let uid = live["metadata"]["uid"].clone();
        *live = run
            .api
            .patch(&format!("{url}/status"), &json!({"metadata": {"uid": uid}, "status": status}))
            .await?;
    }
    Ok(if is_job { is_finished_job(live) } else { live["status"] == status })
}

/// What will differ though the object does not.
fn forecast(saved: &Saved<'_>) -> Option<Change> {
    let status = &saved.body["status"];
    match saved.built_in() {
        "secrets" if is_token(saved) => {
            Some(Change::new("its token is void, and it gets a new one", &["/data", "/metadata/annotations"]))
        }
        "services" if !items(&status["loadBalancer"]["ingress"]).is_empty() => {
            Some(Change::new("it gets a new load balancer, whose address may differ", &[]))
        }
        "certificatesigningrequests" if !items(&status["conditions"]).is_empty() => {
            Some(Change::new("it is neither approved nor denied, and has no certificate", &[]))
        }
        _ => workloads::forecast(saved),
    }
}

/// For an object that had to wait.
pub async fn finish_later(run: &Run<'_>, task: &mut Task<'_>) {
    let result = async {
        let live = run.api.get(&task.url).await?.filter(|live| live["metadata"]["uid"] == task.uid);
        let saved = run.load(task.object).await?;
        finish(run, task, &saved, live.ok_or_else(|| Rejected::because(GONE_AGAIN))?).await
    };
    if let Err(rejected) = result.await {
        task.end(Fate::Failed(rejected.message));
    }
}

pub async fn finish(
    run: &Run<'_>,
    task: &mut Task<'_>,
    saved: &Saved<'_>,
    mut live: Value,
) -> Result<(), Rejected> {
    let (api, url, uid) = (run.api, task.url.as_str(), task.uid.as_str());
    let is_held = run.rollouts.borrow().contains_key(saved.about.uid.as_str());
    if is_held && live["spec"]["replicas"] == 0 {
        live = api.patch(url, &workloads::release(&saved.body, &live)).await?;
    }
    if saved.built_in() == "jobs"
        && let Some(patch) = workloads::finish_job(&saved.body, &live)
    {
        live = api.patch(url, &patch).await?;
    }
    let references = run.owners.references(saved).await?;
    task.outcome.changes.extend(references.changes());
    if !references.present.iter().all(|it| items(&live["metadata"]["ownerReferences"]).contains(it)) {
        live =
            api.patch(url, &json!({"metadata": {"uid": uid, "ownerReferences": references.present}})).await?;
    }
    // Last and alone, since a write takes over each field that it changes. With an owner that may yet come back, the
    // mark stays for the next undo.
    let managers = managers::renewed(&saved.body, &references.uids());
    if !run.has_failed_owner(saved.about)
        && let Some(mut all) = managers::to_put_back(&managers, &live)
    {
        // An empty list would leave them as they are.
        all.extend(all.is_empty().then(|| json!({})));
        match api.patch(url, &json!({"metadata": {"uid": uid, "managedFields": all}})).await {
            Ok(now) if managers::to_put_back(&managers, &now).is_none() => live = now,
            Err(rejected) if rejected.status.is_none() => return Err(rejected),
            other => {
                let why = other.err().map_or("they were not taken".into(), |rejected| rejected.message);
                task.outcome.changes.push(Change::new(format!("its field managers are lost ({why})"), &[]));
            }
        }
    }
    // The answer to a write is what the apiserver stored.
    task.outcome.differences = compare::differences(saved, &references.all(), &live);
    let has_settled = saved.built_in() != CLAIMS && workloads::lack_of_pods(saved, &live).is_none();
    task.compared_at = has_settled.then(|| text(&live["metadata"]["resourceVersion"]).into());
    task.next = Next::ReadBack;
    Ok(())
}
