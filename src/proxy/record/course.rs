//! The steps of one write: read what it replaces, note it while it travels, and complete the note by its answer.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::maybe_done;
use http::{Request, StatusCode};
use tokio::sync::oneshot::Sender;

use super::draft::Draft;
use super::write::{Write, mode_for, prefer_json};
use crate::cluster::body::Body;
use crate::cluster::client::Failure as Lookup;
use crate::k8s::status::Status;
use crate::policy::rules;
use crate::policy::rules::decision::{Decision, Mode, Outcome};
use crate::policy::rules::rule::Rule;
use crate::policy::rules::undo::{OnFailure, Undo};
use crate::proxy::enforce::gather::gatherer::Gatherer;
use crate::proxy::enforce::needed;
use crate::proxy::exchange::{Exchange, Failure, Handler, Reply, buffer_answer};
use crate::proxy::origin;
use crate::undo::history::{self, Stage, Step};

/// The longest that an answer waits for the store, which another process may hold.
const PATIENCE: Duration = Duration::from_secs(3);
/// The same once that has run out, or a command of 100 writes would take 5 minutes.
const WORN_PATIENCE: Duration = Duration::from_millis(50);

/// Sends the write, and gives its reply to `answer`. It may go on for a round trip or two after that.
pub async fn send(
    inner: &impl Handler,
    cx: &Exchange,
    write: Write,
    mut request: Request<Body>,
    answer: Sender<Reply>,
) {
    let (client, is_strict) = (cx.client(&write.headers), is_denying(cx) && write.mode == Mode::Enforce);
    let mut origin =
        pin!(maybe_done(async { origin::of(cx, &write.headers, cluster_uid(cx, &write).await).await }));
    // The origin is looked up meanwhile, and the write does not wait for it.
    let mut draft = tokio::select! {
        biased;
        draft = Draft::before(&write, &cx.cluster.reads, client) => draft,
        never = async { origin.as_mut().await; std::future::pending().await } => never,
    };
    let (content, reserve) = (draft.content(), is_strict.then_some(write.body_bytes));
    let mut begun = pin!(maybe_done(async {
        origin.as_mut().await;
        let origin =
            origin.as_mut().take_output().ok_or_else(|| anyhow::anyhow!("its command is unknown"))?;
        Step::begin(cx.cluster.store.clone(), origin, content, reserve).await
    }));
    if is_strict && !write.is_create && write.object.unsaved.is_empty() {
        needed::note_own_read(cx);
    }
    if is_strict {
        let failure = match draft.unread.as_ref().filter(|_| write.object.unsaved.is_empty()) {
            Some(failure) => Some(format!("it cannot be read: {failure}")),
            None => {
                begun.as_mut().await;
                begun
                    .as_mut()
                    .output_mut()
                    .and_then(|step| step.as_ref().err())
                    .map(|error| format!("{error:#}"))
            }
        };
        if let Some(failure) = failure {
            _ = answer.send(Err(refusal(cx, &write, &failure).into()));
            return;
        }
    } else if answer.is_closed() {
        // The caller has given up, and the cluster has yet to hear of it.
        return;
    }
    prefer_json(cx, request.headers_mut());
    let exchange = async {
        let response = inner.handle(cx, request).await?;
        if response.status().is_success() { buffer_answer(response).await } else { Ok(response) }
    };
    let reply = tokio::select! {
        biased;
        reply = exchange => reply,
        never = async { begun.as_mut().await; std::future::pending().await } => never,
    };
    let did_something = match did_something(&mut draft, &reply) {
        // A name that the server has generated may be one that the policy leaves out.
        Some(known) => known && mode_for(cx, draft.object.resource()).is_some(),
        None => !draft.is_as_before().await,
    };
    let stage = match did_something {
        true if draft.lacks_a_version() => Stage::Reading,
        _ if draft.object.is_uncertain => Stage::Sent,
        _ => Stage::Done,
    };
    let content = draft.content();
    let mut stored = pin!(maybe_done(async {
        begun.as_mut().await;
        let step = begun.as_mut().take_output().ok_or_else(|| anyhow::anyhow!("it was not begun"))?;
        if step.is_err() && did_something {
            history::note_missed(&cx.cluster.store);
        }
        let step = step?;
        if !did_something {
            step.discard().await;
            return Ok((step, None));
        }
        step.update(content, stage).await.map(|evicted| (step, evicted))
    }));
    let is_busy = &cx.cluster.is_store_busy;
    let patience = if is_busy.load(Relaxed) { WORN_PATIENCE } else { PATIENCE };
    if tokio::time::timeout(patience, stored.as_mut()).await.is_err() {
        is_busy.store(true, Relaxed);
    }
    if did_something {
        tell(cx, &write, &draft, stored.as_mut().output_mut().map(|it| &*it));
    }
    _ = answer.send(reply);

    stored.as_mut().await;
    let Some(Ok((step, _))) = stored.as_mut().take_output() else { return };
    is_busy.store(false, Relaxed);
    if stage != Stage::Reading {
        return;
    }
    if !draft.read_the_rest().await {
        return step.discard().await;
    }
    if let Err(error) = step.update(draft.content(), Stage::Done).await {
        tracing::warn!(error = format!("{error:#}"), "a change was not recorded whole");
    }
}

async fn cluster_uid(cx: &Exchange, write: &Write) -> String {
    let (mut parts, ()) = Request::new(()).into_parts();
    parts.headers.clone_from(&write.headers);
    let request =
        rules::request::Request::new(cx.info().clone(), cx.record.user_agent.clone(), parts, Bytes::new());
    Gatherer::new(cx, &request).cluster_uid().await
}

/// Whether the write has changed its object, or may have. `None` if a look at the object will tell.
fn did_something(draft: &mut Draft<'_>, reply: &Reply) -> Option<bool> {
    Some(match reply {
        Ok(response) if response.status().is_success() => {
            draft.answered(response);
            !draft.is_void()
        }
        Ok(response) => match response.status() {
            // The apiserver may find that it cannot encode its answer only after it has made the change.
            StatusCode::INTERNAL_SERVER_ERROR | StatusCode::NOT_ACCEPTABLE => return None,
            // A gateway's error, or a timeout of the apiserver's own.
            status => matches!(status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT),
        },
        Err(Failure::Upstream(error)) => error.may_have_been_applied(),
        Err(Failure::Refused(_)) => false,
    })
}

fn is_denying(cx: &Exchange) -> bool {
    cx.policy().rules.undo.settings.on_failure == OnFailure::Deny
}

fn refusal(cx: &Exchange, write: &Write, failure: &str) -> Status {
    let (context, object) = (cx.cluster.context(), write.object.resource());
    let message = format!(
        "{context}: the change to {object} cannot be recorded: {failure}. It was not made, because undo.onFailure is deny"
    );
    cx.record_decisions([Decision::new(Undo::NAME, write.mode, Outcome::Refused, message.clone())]);
    Status::new(StatusCode::FORBIDDEN, message)
}

/// `stored` is `None` if the store has yet to answer.
fn tell(
    cx: &Exchange,
    write: &Write,
    draft: &Draft<'_>,
    stored: Option<&anyhow::Result<(Step, Option<String>)>>,
) {
    let decision = |outcome, reason: String| Decision::new(Undo::NAME, write.mode, outcome, reason);
    let unread =
        draft.unread.as_ref().filter(|it| **it != Lookup::NOT_FOUND && write.object.unsaved.is_empty());
    let failure = match (stored, unread) {
        (None, _) => "the store is busy".into(),
        (Some(Err(error)), _) => format!("{error:#}"),
        (_, Some(failure)) => format!("it cannot be read: {failure}"),
        (Some(Ok((step, evicted))), None) => {
            let warnings = evicted.iter().cloned().chain(cx.cluster.store.keys().absence());
            cx.record_decisions(
                warnings.map(|text| decision(Outcome::Noted, text.clone()).with_warning(Some(text))),
            );
            return cx
                .record_decisions([decision(Outcome::Passed, format!("recorded in entry {}", step.entry))]);
        }
    };
    let reason = format!("the change to {} was not recorded: {failure}", draft.object.resource());
    // Someone who may write and not read would be told at every command, and can do nothing about it.
    let is_quiet = unread == Some(&Lookup::FORBIDDEN) && matches!(stored, Some(Ok(_)));
    let warning = (!is_quiet).then(|| format!("undo cannot take this back: {reason}"));
    let outcome =
        if is_denying(cx) && write.mode != Mode::Enforce { Outcome::WouldRefuse } else { Outcome::Noted };
    cx.record_decisions([decision(outcome, reason).with_warning(warning)]);
}
