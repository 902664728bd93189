//! Finishes a force delete whose grace period of 0 was raised ("clamped"). Once the pod may be forced, the proxy sends
//! the 0 itself, as the caller.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::header::USER_AGENT;
use http::{StatusCode, Version};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::cluster::client::{Client, Failure};
use crate::k8s::caller::{header_text, impersonated_user, is_identity_header};
use crate::k8s::object::Metadata;
use crate::k8s::pod::Pod;
use crate::k8s::request::{Removal, RequestInfo};
use crate::policy::rules::decision::{Decision, Mode, Outcome};
use crate::policy::rules::facts::{Facts, Pods};
use crate::policy::rules::grace_period::GracePeriod;
use crate::policy::rules::request::Request;
use crate::policy::rules::rule::Rule;
use crate::proxy::exchange::Exchange;
use crate::proxy::pods::{PodRemoval, RemovalRequest};
use crate::proxy::state::cluster::Cluster;
use crate::proxy::state::pending::{Added, Force, ForceCaller, MAX_PENDING};
use crate::proxy::state::shared::ProxyState;
use crate::telemetry::record::{Notes, Record};
use crate::text::escape::shell_command;

/// A healthy kubelet has removed the pod by then. The pause doubles with each later check.
const FIRST_CHECK: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// With the pauses between them, these outlast an apiserver's restart.
const MAX_ATTEMPTS: u32 = 15;

pub fn was_clamped(asked: &Request, sent: &Request) -> bool {
    let grace = |request: &Request| request.delete()?.grace_period();
    grace(asked) != grace(sent) && !sent.is_dry_run()
}

/// Call it after a clamped request has succeeded. Pods that may be forced now are, before the caller is answered.
pub async fn carry_through(cx: &Exchange, sent: &Request, facts: &Facts, deleted: &[Metadata]) {
    let Some(delete) = sent.delete() else { return };
    let seconds = delete.grace_period().and_then(|seconds| u32::try_from(seconds).ok()).unwrap_or(0);
    let headers =
        sent.parts.headers.iter().filter(|(name, _)| is_identity_header(name) || *name == USER_AGENT);
    let by = Arc::new(ForceCaller {
        headers: headers.map(|(name, value)| (name.clone(), value.clone())).collect(),
        peer: cx.record.peer,
        propagation: delete.propagation(),
        settings: cx.policy().rules.grace_period.settings.clone(),
    });
    let shown: HashMap<_, _> =
        facts.pods.iter().flat_map(|pods| &pods.items).map(|pod| (&pod.uid, pod)).collect();
    let now = facts.pods.as_ref().map(|pods| pods.now).unwrap_or_default();
    let (settings, sender) =
        (&by.settings, ForceSender { shared: cx.shared.clone(), cluster: cx.cluster.clone() });

    let each = deleted.iter().map(async |Metadata { name, namespace, uid, .. }| {
        let pod = PodRemoval { removal: delete.removal, namespace: namespace.clone(), name: name.clone() };
        let (force, before) = (Force { pod, uid: uid.clone(), by: by.clone() }, shown.get(uid).copied());
        let mut seconds = seconds;
        if let Some(pod) = before {
            // The apiserver removes a finished or unscheduled pod at once, whatever the grace period.
            if pod.finished && pod.deletion_timestamp.is_none() || pod.unscheduled {
                return Ok(());
            }
            if let Some(reason) = settings.reason_to_force(pod, now)
                && sender.force(&force, &reason).await.is_ok()
            {
                return Ok(());
            }
            // The collection was sent a longer grace period for the sake of another pod.
            let least = settings.least_grace(pod, now);
            if least < seconds
                && sender.send(&force, least, "the rest of its collection is overdue").await.is_ok()
            {
                seconds = least;
            }
        }
        sender.schedule(force, settings.wait(before.unwrap_or(&Default::default()), now, seconds))
    });
    let promise = match join_all(each).await.into_iter().find_map(Result::err) {
        None => "The proxy then does that itself, unless the proxy has ended".to_owned(),
        Some(why) => format!("The proxy cannot do that for you, because {why}"),
    };
    let mut notes = cx.record.notes.lock();
    let clamps = notes.decisions.iter_mut().filter(|decision| decision.rule == GracePeriod::NAME);
    for warning in clamps.filter_map(|decision| decision.warning.as_mut()) {
        *warning = format!("{warning}. {promise}");
    }
}

/// Sends forces, also after the request that asked for them has ended.
#[derive(Clone)]
struct ForceSender {
    shared: Arc<ProxyState>,
    cluster: Arc<Cluster>,
}

/// What to do after checking a pending pod.
enum Next {
    Done,
    Force(String),
    /// With the time until it may be forced.
    Wait(Duration),
}

impl ForceSender {
    fn schedule(&self, force: Force, wait: Duration) -> Result<(), String> {
        let uid = force.uid.clone();
        if uid.is_empty() {
            return Err("it could not learn the pod's UID".into());
        }
        match self.cluster.forces.add(force) {
            Added::NoRoom => return Err(format!("{MAX_PENDING} other pods are waiting for it")),
            Added::Renewed => return Ok(()),
            Added::New => {}
        }
        let sender = self.clone();
        self.shared.tasks.spawn(async move {
            sender.follow(&uid, Instant::now() + wait).await;
            sender.cluster.forces.remove(&uid);
        });
        Ok(())
    }

    async fn follow(&self, uid: &str, mut due: Instant) {
        let (mut pause, mut attempts) = (FIRST_CHECK, 0);
        loop {
            let until_due = due.saturating_duration_since(Instant::now());
            let is_ending =
                self.shared.draining.run_until_cancelled(sleep(pause.min(until_due))).await.is_none();
            pause = (pause * 2).min(LONGEST_PAUSE);
            let Some(force) = self.cluster.forces.get(uid) else { return };
            match self.next(&force, due).await {
                Next::Done => return,
                Next::Wait(wait) => due = Instant::now() + wait,
                Next::Force(reason) => {
                    let Err(failure) = self.force(&force, &reason).await else { return };
                    attempts += 1;
                    if attempts == MAX_ATTEMPTS || !failure.may_pass() {
                        return give_up(&force, &failure.to_string(), Duration::ZERO);
                    }
                    due = Instant::now() + Duration::from_secs(1 << attempts).min(LONGEST_PAUSE);
                }
            }
            if is_ending {
                return give_up(&force, "the proxy is ending", due.saturating_duration_since(Instant::now()));
            }
        }
    }

    async fn next(&self, force: &Force, due: Instant) -> Next {
        let _permit = self.cluster.forces.permits.acquire().await;
        let Pods { items, now } = match force.pod.look(&self.client(force)).await {
            Ok(pods) => pods,
            Err(Failure::NOT_FOUND) => return Next::Done,
            // An eviction that is pinned to the wrong pod would still use up its disruption budget.
            Err(Failure::FORBIDDEN) if self.shows_namesake(force).await => return Next::Done,
            // The clamp itself said by when the pod's grace period ends.
            Err(_) if Instant::now() >= due => {
                return Next::Force("the pod is overdue, and cannot be read".into());
            }
            Err(_) => return Next::Wait(due.saturating_duration_since(Instant::now())),
        };
        let is_waiting = |pod: &&Pod| {
            pod.uid == force.uid && pod.deletion_timestamp.is_some() && pod.deletion_grace_seconds != Some(0)
        };
        let (Some(pod), settings) = (items.iter().find(is_waiting), &force.by.settings) else {
            return Next::Done;
        };
        match settings.reason_to_force(pod, now) {
            Some(reason) => Next::Force(reason),
            None => Next::Wait(settings.wait(pod, now, u32::MAX).max(Duration::from_secs(1))),
        }
    }

    async fn shows_namesake(&self, force: &Force) -> bool {
        force.pod.removal == Removal::Eviction
            && force.pod.uid_by_dry_eviction(&self.client(force)).await.is_some_and(|uid| uid != force.uid)
    }

    fn client(&self, force: &Force) -> Client<'_> {
        Client::new(&self.cluster.upstream, &force.by.headers)
    }

    async fn force(&self, force: &Force, reason: &str) -> Result<(), Failure> {
        self.send(force, 0, reason).await
    }

    /// Sends a grace period for this pod and no namesake, and records that as a request with its decision.
    async fn send(&self, force: &Force, seconds: u32, reason: &str) -> Result<(), Failure> {
        let mut options = force.by.propagation.clone();
        options["gracePeriodSeconds"] = seconds.into();
        options["preconditions"] = json!({"uid": force.uid});
        let RemovalRequest { method, url, body } = force.pod.remove(options);
        let _permit = self.cluster.forces.permits.acquire().await;
        let record = Arc::new(Record {
            destination: Some(self.cluster.destination.clone()),
            info: RequestInfo::new(&method, &url.parse().unwrap_or_default()),
            method: method.clone(),
            version: Version::HTTP_11,
            peer: force.by.peer,
            user_agent: header_text(&force.by.headers, USER_AGENT).chars().take(512).collect(),
            started: std::time::Instant::now(),
            trace: self.shared.telemetry.tracer.as_ref().map(|tracer| tracer.start(&force.by.headers)),
            notes: Default::default(),
        });
        let mut client = self.client(force).under_agent_of(&force.by.headers);
        client.observer = Some(&*record);
        client.timeout = Duration::from_secs(30);
        let answer = client.send(method, &url, &body).await?;

        let reason =
            format!("the caller asked for 0 on pod {} ({}), and {reason}", force.pod.name, force.uid);
        let decision = Decision {
            before: "the clamped delete".into(),
            after: format!("gracePeriodSeconds={seconds}"),
            ..Decision::new(GracePeriod::NAME, Mode::Enforce, Outcome::Changed, reason)
        };
        let attempts = std::mem::take(&mut record.notes.lock().attempts);
        *record.notes.lock() = Notes {
            status: Some(answer.status),
            audit_id: answer.audit_id,
            decisions: vec![decision],
            impersonated_user: impersonated_user(&force.by.headers),
            took: record.started.elapsed(),
            attempts,
            ..Notes::default()
        };
        self.shared.telemetry.answered(&record);
        self.shared.telemetry.finished(record.clone());
        // A 409 that quotes our UID means that the pod has gone, and another has its name.
        let is_namesake = answer.status == StatusCode::CONFLICT
            && memchr::memmem::find(&answer.body, force.uid.as_bytes()).is_some();
        let is_done = answer.status.is_success() || answer.status == StatusCode::NOT_FOUND || is_namesake;
        if is_done { Ok(()) } else { Err(Failure::Status(answer.status)) }
    }
}

fn give_up(force: &Force, cause: &str, wait: Duration) {
    let PodRemoval { namespace, name, .. } = &force.pod;
    let words = ["kubectl", "delete", "pod", name, "-n", namespace, "--force"];
    tracing::warn!(
        cause,
        after_seconds = wait.as_secs_f64().ceil() as u64,
        command = shell_command(words),
        "a pod was not forced; if it stays Terminating, force it again"
    );
}
