//! Judges all that a command is about to delete before its first change is sent, so that no guard stops it half way.
//!
//! Each of its requests is still judged alone afterwards, since the cluster may change meanwhile.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use tokio::time::timeout;

use super::asking::{self, Answer, is_kubectl_delete};
use super::gather::gatherer::Gatherer;
use super::gather::impact::Roots;
use crate::k8s::graph::Item;
use crate::k8s::helm;
use crate::k8s::request::RequestInfo;
use crate::k8s::status::Status;
use crate::policy::rules::decision::{Decision, Mode, Outcome};
use crate::policy::rules::facts::Facts;
use crate::policy::rules::protect::Protect;
use crate::policy::rules::request::Request;
use crate::policy::rules::rule::Rule;
use crate::proxy::exchange::Exchange;
use crate::proxy::state::commands::Target;

/// The longest that a delete waits for its command's rehearsal.
const PATIENCE: Duration = Duration::from_secs(30);

/// Fails if the request is the first change of a command of which a guard refuses any part.
pub async fn judge(cx: &Exchange, request: &Request, id: u128) -> Result<(), Status> {
    let protect = &cx.policy().rules.protect;
    if protect.mode != Mode::Enforce || protect.settings.guards.is_empty() || request.is_dry_run() {
        return Ok(());
    }
    let is_helm = announces_uninstall(request);
    if !is_helm && !is_kubectl_delete(request) {
        return Ok(());
    }
    let command = cx.shared.commands.find_or_add(id);
    let part = if is_helm { request.subject().target.name } else { "" };
    let once = command.wholes.lock().entry(part.into()).or_default().clone();
    let mut refusal = None;
    let first_time = async {
        let gatherer = &Gatherer { command: id, ..Gatherer::new(cx, request) };
        let items = if is_helm { of_release(gatherer).await } else { of_kubectl(cx, gatherer).await };
        refusal = refusal_of(cx, request, id, items).await;
        if let Some(refusal) = &refusal {
            // kubectl prints each of its errors, and helm few.
            _ = command.stopped.set(if is_helm { refusal.clone() } else { asking::rest_of_command() });
            cx.record_decisions([Decision::new(
                Protect::NAME,
                Mode::Enforce,
                Outcome::Refused,
                refusal.message.clone(),
            )]);
        }
    };
    once.get_or_init(|| first_time).await;
    refusal.or(command.stopped.get().cloned()).map_or(Ok(()), Err)
}

/// helm marks the release's record before it deletes anything. It goes on even if that fails.
fn announces_uninstall(request: &Request) -> bool {
    request.user_agent.starts_with(helm::AGENT) && request.marks_uninstall()
}

async fn of_release(gatherer: &Gatherer<'_>) -> Vec<Arc<Item>> {
    let (encoding, body) = (gatherer.request.encoding(), gatherer.request.body.clone());
    let read = tokio::task::spawn_blocking(move || helm::uninstalled_by(encoding, body));
    let (Ok(Some(objects)), Ok(kinds)) = (read.await, gatherer.kinds(&gatherer.command_lister()).await)
    else {
        return Vec::new();
    };
    let target = |(namespace, object): (String, _)| {
        let kind = kinds.of_owner(&object)?;
        let namespace = if kind.namespaced { namespace } else { String::new() };
        Some(Target { type_name: kind.name.clone(), namespace, name: object.name })
    };
    gatherer.named(objects.into_iter().filter_map(target).chain(guarded_records(gatherer)).collect()).await
}

/// helm deletes the release's records last. They are looked up only if a guard has the one that it is writing.
fn guarded_records(gatherer: &Gatherer<'_>) -> Vec<Target> {
    let (request, subject) = (gatherer.request, gatherer.request.subject());
    let (record, labels) = (subject.target, request.change().stated.as_ref().map(|it| &it.labels));
    if !gatherer.protect().has_against_delete(subject.about(record, labels)) {
        return Vec::new();
    }
    let target = |name| Target { type_name: record.type_name(), namespace: record.namespace.into(), name };
    helm::records_up_to(record.name).map(target).collect()
}

/// A dry run on the server sends just the deletes that the real command will, each with its namespace, which
/// `--dry-run=client -o name` leaves out. The proxy knows them by their odd timeout, and answers them itself.
async fn of_kubectl(cx: &Exchange, gatherer: &Gatherer<'_>) -> Vec<Arc<Item>> {
    let commands = &cx.shared.commands;
    let Some(run) = commands.run.get() else { return Vec::new() };
    // Go prints a duration without trailing zeros.
    let mark = format!("59.{:08}1s", fastrand::u32(..100_000_000));
    commands.rehearsals.lock().insert(mark.clone(), Vec::new());
    let flags = vec!["--dry-run=server".into(), "--output=name".into(), format!("--request-timeout={mark}")];
    _ = timeout(PATIENCE, run.rehearser.rehearse(cx.connection.address, flags)).await;
    let targets = commands.rehearsals.lock().remove(&mark).unwrap_or_default();
    if targets.len() < 2 {
        return Vec::new();
    }
    gatherer.named(targets).await
}

async fn refusal_of(
    cx: &Exchange,
    request: &Request,
    command: u128,
    mut items: Vec<Arc<Item>>,
) -> Option<Status> {
    let protect = &cx.policy().rules.protect;
    items.retain(|item| protect.scope.contains(request.subject().about(item.resource(), None)));
    // What is looked up depends on the target, and a namespace's lookups cover those of any other.
    let delete = as_delete(request, items.iter().max_by_key(|item| item.resource().is_namespace())?)?;
    loop {
        let gatherer = Gatherer { command, ..Gatherer::new(cx, &delete) };
        let grants = cx.cluster.grants.usable_by(command).await;
        let (grants, roots) = (grants.unwrap_or_default(), Roots { own: &[], others: &items, trigger: None });
        let facts =
            Facts { impact: gatherer.impact(&roots, &grants, false).await, grants, ..Facts::default() };
        let (refusal, question) = protect.settings.on_command(&delete, &facts)?;
        let Some(question) = question else { return Some(refusal) };
        asking::leave_pending(cx, &delete, &question, &refusal, Duration::ZERO).await;
        match asking::ask(cx, request, command, &question).await {
            Answer::JudgeAgain => {}
            Answer::NotAsked => return Some(refusal),
            Answer::Refuse(refusal) => return Some(refusal),
        }
    }
}

/// The same caller's delete of one of the objects. kubectl sends the same options with each, and helm these by default.
fn as_delete(request: &Request, item: &Item) -> Option<Request> {
    let (mut parts, mut body) = (request.parts.clone(), request.body.clone());
    if request.delete().is_none() {
        parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        body = Bytes::from_static(br#"{"propagationPolicy":"Background"}"#);
    }
    (parts.method, parts.uri) = (Method::DELETE, item.url().parse().ok()?);
    Some(request.of_same_caller(RequestInfo::new(&parts.method, &parts.uri), parts, body))
}
