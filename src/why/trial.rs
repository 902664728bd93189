//! Dry runs of the fixes. These are the only requests of `why` that are not reads.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use serde_json::json;

use super::cluster::Cluster;
use super::fix::{Change, Outcome, Trial};
use super::report::{Cause, SAMPLE, grouped};
use crate::cluster::client::{Answer, Client, Failure};
use crate::cluster::discovery::dry_run::honours_dry_run;
use crate::k8s::object::ACCEPT_JSON;

const CONCURRENT_TRIALS: usize = 10;
/// Each dry run may call a webhook, so a cluster full of stuck objects does not get one for each.
const MAX_TRIALS: usize = 500;
/// A webhook may take 30 s to fail.
const TIMEOUT: Duration = Duration::from_secs(35);

/// The changes to try for one fix, and where the outcome goes.
struct Job<'a> {
    changes: &'a [Change],
    outcome: Option<&'a mut Option<Trial>>,
}

fn not_tried(message: &str) -> Trial {
    Trial { outcome: Outcome::NotTried, message: message.into() }
}

/// Tries the fixes of these causes and their blockers, and what is awaited. Returns the messages of those that fail.
pub async fn run(cluster: &Cluster<'_>, causes: &mut [Cause], awaited: &[Change]) -> Vec<String> {
    let mut jobs: Vec<_> =
        awaited.chunks(1).take(SAMPLE).map(|changes| Job { changes, outcome: None }).collect();
    plan(causes, &mut jobs);
    jobs.truncate(MAX_TRIALS);
    let mut unsafe_reasons = HashMap::new();
    for change in jobs.iter().flat_map(|job| job.changes) {
        if !unsafe_reasons.contains_key(&change.kind.name) {
            unsafe_reasons.insert(&change.kind.name, unsafe_reason(cluster, change).await);
        }
    }
    let (unsafe_reasons, total) = (&unsafe_reasons, jobs.len());
    let trials = stream::iter(jobs).enumerate().map(|(number, job)| async move {
        (cluster.progress)(&format!("dry run {} of {total}", number + 1));
        let unsafe_reason = job.changes.iter().find_map(|change| *unsafe_reasons.get(&change.kind.name)?);
        let trial = match unsafe_reason {
            Some(unsafe_reason) => not_tried(unsafe_reason),
            None => first_failure(cluster, job.changes).await,
        };
        if let Some(outcome) = job.outcome {
            *outcome = Some(trial.clone());
        }
        trial
    });
    let trials: Vec<_> = trials.buffered(CONCURRENT_TRIALS).collect().await;
    trials.into_iter().filter(|trial| trial.outcome == Outcome::Fails).map(|trial| trial.message).collect()
}

fn plan<'a>(causes: &'a mut [Cause], jobs: &mut Vec<Job<'a>>) {
    for alike in grouped(causes, |cause| cause.likeness()) {
        for (place, cause) in alike.into_iter().enumerate() {
            plan(&mut cause.blocked_by, jobs);
            for fix in cause.fixes.iter_mut().filter(|fix| !fix.changes.is_empty()) {
                fix.dry_run = Some(not_tried("there are too many to try each"));
                if place < SAMPLE {
                    jobs.push(Job { changes: &fix.changes, outcome: Some(&mut fix.dry_run) });
                }
            }
            if place < SAMPLE && !cause.awaited.is_empty() {
                jobs.push(Job { changes: &cause.awaited, outcome: None });
            }
        }
    }
}

/// Why a dry run of this type is not safe to send, if it is not.
async fn unsafe_reason(cluster: &Cluster<'_>, change: &Change) -> Option<&'static str> {
    let is_trusted = honours_dry_run(&cluster.client, change.kind.resource("", "")).await;
    (!is_trusted).then_some("an aggregated server may serve it, and might really apply it")
}

/// Sends the changes as dry runs, until one fails. The caller must know that their server honours a dry run.
pub async fn first_failure(cluster: &Cluster<'_>, changes: &[Change]) -> Trial {
    for change in changes {
        match dry_run(cluster.client.clone(), change).await {
            Ok(Answer { spared_refusal: Some(message), .. }) => {
                return Trial { outcome: Outcome::Fails, message };
            }
            Ok(answer) if answer.status.is_success() => {}
            Ok(answer) if answer.status == StatusCode::TOO_MANY_REQUESTS => {
                return not_tried("the apiserver is too busy");
            }
            Ok(answer) => {
                let message = answer.message().unwrap_or_else(|| answer.status.to_string());
                return Trial { outcome: Outcome::Fails, message };
            }
            Err(failure) => return not_tried(&failure.to_string()),
        }
    }
    Trial { outcome: Outcome::Passes, message: String::new() }
}

async fn dry_run(mut client: Client<'_>, change: &Change) -> Result<Answer, Failure> {
    let mut body = change.body.clone();
    if change.method == Method::DELETE {
        // The query of a delete that has a body is not read.
        body["dryRun"] = json!(["All"]);
    }
    let url = format!("{}?dryRun=All", change.url);
    let content_type =
        if change.method == Method::PATCH { "application/json-patch+json" } else { ACCEPT_JSON };
    client.timeout = TIMEOUT;
    client.send_as(content_type, change.method.clone(), &url, body.to_string()).await
}
