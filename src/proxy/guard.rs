//! The one layer of the rules: gather, decide, reserve, send, settle.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;

use super::exchange::{Exchange, Handler, Reply};
use super::facts::Gatherer;
use super::judge::{self, Purpose, judge};
use super::upload::buffer_up_to;
use super::{effect, force, latch, pins};
use crate::body::Body;
use crate::budget::Reservation;
use crate::k8s::caller::impersonated_user;
use crate::k8s::object::Metadata;
use crate::k8s::status::Status;
use crate::rules::engine::Plan;
use crate::rules::facts::{Facts, Found};
use crate::rules::request::{Head, Request};
use crate::seen::Pin;

pub struct Guard<H>(Arc<H>);

/// A request that the rules have let through.
struct Passed {
    asked: Request,
    sent: Request,
    /// Its body, if that is a stream that the rules do not read.
    unread: Option<Body>,
    facts: Facts,
    pin: Option<Pin>,
    reservation: Option<Reservation>,
}

impl<H: Handler> Handler for Guard<H> {
    async fn handle(&self, cx: &Exchange, request: http::Request<Body>) -> Reply {
        if cx.policy().rules.concern(head(cx, &request)) {
            return Box::pin(self.guard(cx, request)).await;
        }
        self.0.handle(cx, request).await
    }
}

fn head<'a>(cx: &'a Exchange, request: &'a http::Request<Body>) -> Head<'a> {
    Head {
        info: cx.info(),
        headers: request.headers(),
        user_agent: &cx.record.user_agent,
        contexts: &cx.cluster.contexts,
        types: None,
    }
}

fn gatherer<'a>(cx: &'a Exchange, request: &'a Request) -> Gatherer<'a> {
    Gatherer {
        cluster: &cx.cluster,
        request,
        discovery: cx.policy().cache.discovery,
        observer: cx.shared_observer(),
    }
}

impl<H: Handler> Guard<H> {
    pub fn new(inner: H) -> Self {
        Self(inner.into())
    }

    async fn guard(&self, cx: &Exchange, request: http::Request<Body>) -> Reply {
        let rules = &cx.policy().rules;
        let types = cx.cluster.types.for_request(cx.policy(), head(cx, &request)).await;
        if types.is_some() {
            cx.cluster.types.log_unmatched(cx.policy());
            if !rules.concern(Head { types: types.as_deref(), ..head(cx, &request) }) {
                return self.0.handle(cx, request).await;
            }
        }
        let (mut asked, unread) = read(cx, request).await?;
        asked.types = types;
        let needs = judge::needs(rules, &asked).await;
        let pin = needs.uid.then(|| pins::remembered(cx, &asked)).flatten();
        let mut facts = gatherer(cx, &asked).gather(needs, pin.as_ref()).await;
        let (plan, reservation) = judge(rules, &cx.cluster.budget, &asked, &mut facts, Purpose::Send).await;
        if let Some(rejection) = latch::shut_unless_rejected(cx, &plan).await? {
            return Ok(rejection);
        }
        let Plan { request: sent, decisions, refusal, .. } = plan;
        note_request(cx, &sent);
        cx.record_decisions(decisions);
        if let Some(status) = refusal {
            return Err(status.into());
        }
        let passed = Passed { asked, sent, unread, facts, pin, reservation };
        if passed.reservation.is_none() && !force::was_clamped(&passed.asked, &passed.sent) {
            return send(&*self.0, cx, passed).await;
        }
        // In a task of its own, so that what it did is known even if the caller hangs up.
        let (inner, own) = (self.0.clone(), cx.clone());
        let task = cx.shared.tasks.spawn(async move { send(&*inner, &own, passed).await });
        task.await.map_err(|error| Status::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
    }
}

/// What is told of a request along with its decisions.
fn note_request(cx: &Exchange, request: &Request) {
    let mut notes = cx.record.notes.lock();
    notes.dry_run = request.is_dry_run();
    notes.impersonated_user = impersonated_user(&request.parts.headers);
    notes.types.clone_from(&request.types);
}

async fn read(cx: &Exchange, mut request: http::Request<Body>) -> Result<(Request, Option<Body>), Status> {
    let mut held = None;
    if let Some(limit) = head(cx, &request).body_limit() {
        let body = buffer_up_to(&mut request, limit).await?;
        held = Some(body.ok_or_else(|| head(cx, &request).too_large())?);
    }
    let (parts, body) = request.into_parts();
    let unread = held.is_none().then_some(body);
    let body: Bytes = held.unwrap_or_default();
    let mut request = Request::new(cx.info().clone(), cx.record.user_agent.clone(), parts, body);
    request.contexts = cx.cluster.contexts.clone();
    Ok((request, unread))
}

async fn send(inner: &impl Handler, cx: &Exchange, passed: Passed) -> Reply {
    let Passed { asked, sent, unread, facts, pin, reservation } = passed;
    let body = unread.unwrap_or_else(|| sent.body.clone().into());
    let mut reply = inner.handle(cx, http::Request::from_parts(sent.parts.clone(), body)).await;
    let was_clamped = force::was_clamped(&asked, &sent);
    if reservation.is_some() || was_clamped {
        let deleted = effect::deleted(&gatherer(cx, &sent), &facts, &mut reply).await;
        if let Some(reservation) = reservation {
            // Its version has met any precondition by now, whatever it was at the lookup.
            let gone =
                deleted.iter().map(|object| Metadata { resource_version: String::new(), ..object.clone() });
            let members = Facts { members: Found::Yes(gone.collect()), ..Facts::default() };
            let charge = cx.policy().rules.decide(&sent, &members).charge;
            // The budget logs a failure, and until it is mended counts all that was reserved.
            _ = cx
                .cluster
                .budget
                .settle(reservation, &charge.map_or(Vec::new(), |charge| charge.claims))
                .await;
        }
        if was_clamped && reply.as_ref().is_ok_and(|response| response.status().is_success()) {
            force::carry_through(cx, &sent, &facts, &deleted).await;
        }
    }
    pins::note_answer(cx, &asked, &sent, &facts, pin, reply?).await
}
