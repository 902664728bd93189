//! Carries out the rule `writeLoop`: the writes of an object in a hot loop take turns, a second apart.

use std::time::Duration;

use http::Request;
use tokio::time::{Instant, timeout, timeout_at};

use crate::cluster::body::Body;
use crate::k8s::body::MAX_BYTES;
use crate::k8s::catalog::spoken;
use crate::k8s::query;
use crate::k8s::status::Status;
use crate::policy::rules::decision::Mode;
use crate::policy::rules::scope::Subject;
use crate::policy::rules::write_loop::WriteLoop;
use crate::proxy::exchange::{Exchange, Handler, Reply};
use crate::proxy::state::turns::Turn;
use crate::proxy::upload::try_buffer;
use crate::telemetry::report::request::{client_key, object_key};

/// With more writes waiting than this has seconds, they go faster. Clients give up after about 30.
const MAX_WAIT: Duration = Duration::from_secs(20);
/// By then the write before has hung, and holding this one back for it helps nobody.
const MAX_WAIT_FOR_OTHERS: Duration = Duration::from_secs(60);

/// The layer that slows a write loop.
pub struct Brake<H>(pub H);

impl<H: Handler> Handler for Brake<H> {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        let mode = cx.policy().rules.write_loop.mode;
        if mode == Mode::Enforce && cx.info().removal().is_some() {
            Box::pin(let_writes_go_first(cx)).await;
        }
        if mode == Mode::Disabled || !WriteLoop::may_slow(cx.info()) {
            return self.0.handle(cx, request).await;
        }
        let (context, record) = (cx.cluster.context(), &cx.record);
        let object = object_key(context, cx.subject().target);
        let hot = cx.shared.telemetry.report.is_hot(
            object,
            client_key(context, &record.user_agent),
            record.started,
        );
        // Once the loop has ended, a write must still not overtake those that wait.
        let must_wait = mode == Mode::Enforce && (hot.is_some() || cx.cluster.turns.has_queue(object));
        if !must_wait && hot != Some(true) {
            return self.0.handle(cx, request).await;
        }
        // It is kept until the answer's head, so the last write to come is the last to be stored.
        let _turn = Box::pin(slow(cx, &mut request, object, hot)).await?;
        self.0.handle(cx, request).await
    }
}

/// An apply that a delete had overtaken would bring its object back.
async fn let_writes_go_first(cx: &Exchange) {
    let object = object_key(cx.cluster.context(), cx.subject().target);
    if cx.cluster.turns.has_queue(object) {
        _ = timeout(MAX_WAIT, cx.cluster.turns.flush(object)).await;
    }
}

async fn slow(
    cx: &Exchange,
    request: &mut Request<Body>,
    object: u64,
    hot: Option<bool>,
) -> Result<Option<Turn>, Status> {
    let is_dry_run = query::first(request.uri().query().unwrap_or(""), "dryRun").is_some();
    let rule = &cx.policy().rules.write_loop;
    let mut types = None;
    if !rule.scope.undecided(cx.subject()).is_empty() {
        let _interest = cx.shared.contexts.interests.add();
        types = cx.cluster.types.for_request(cx.policy(), cx.head(request.headers())).await;
    }
    let subject = Subject { types: types.as_deref(), ..cx.subject() };
    let Some(mode) = rule.mode_for(subject).filter(|_| !is_dry_run) else { return Ok(None) };
    if hot == Some(true) {
        cx.record_decisions([WriteLoop::decision(mode, &spoken(subject.target))]);
    }
    if mode != Mode::Enforce {
        return Ok(None);
    }
    // Left unread, waiting bodies would fill the connection's window, and so slow other objects' writes.
    try_buffer(request, MAX_BYTES).await?;
    let arrived = Instant::now();
    let Ok(mut turn) = timeout_at(arrived + MAX_WAIT_FOR_OTHERS, cx.cluster.turns.next(object)).await else {
        return Ok(None);
    };
    if hot.is_some() {
        cx.shared.draining.run_until_cancelled(turn.pause(WriteLoop::PAUSE, arrived + MAX_WAIT)).await;
    }
    turn.take();
    Ok(Some(turn))
}
