//! The one layer of the rules: gather, decide, reserve, save, send, settle.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::StatusCode;

use super::exchange::{Exchange, Handler, Reply};
use super::facts::Gatherer;
use super::held::Waiting;
use super::judge::{self, Purpose, judge};
use super::trial::honours_dry_run;
use super::upload::buffer_up_to;
use super::{effect, force, latch, pins, rejection, save};
use crate::body::Body;
use crate::fleet::Reservation;
use crate::k8s::caller::impersonated_user;
use crate::k8s::object::Metadata;
use crate::k8s::status::Status;
use crate::rules::decision::{Decision, Outcome};
use crate::rules::engine::Plan;
use crate::rules::facts::{Facts, Found, Needs, Source};
use crate::rules::protect::Protect;
use crate::rules::request::{Head, Request};
use crate::rules::rule::Rule;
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
    saved: Option<save::Pending>,
}

/// One round of gathering and deciding.
struct Judged {
    plan: Plan,
    facts: Facts,
    reservation: Option<Reservation>,
}

impl Judged {
    /// Whether a guard refuses a delete of what the caller may not read.
    fn is_refused_unseen(&self) -> bool {
        let is_denied = matches!(
            self.facts.impact,
            Found::Unknown { status: Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), .. }
        );
        let by_guard = |it: &Decision| it.rule == Protect::NAME && it.outcome == Outcome::Refused;
        is_denied && self.plan.decisions.iter().any(by_guard)
    }
}

impl<H: Handler> Handler for Guard<H> {
    async fn handle(&self, cx: &Exchange, request: http::Request<Body>) -> Reply {
        if cx.policy().rules.concern(cx.head(request.headers())) {
            return Box::pin(self.guard(cx, request)).await;
        }
        self.0.handle(cx, request).await
    }
}

fn gatherer<'a>(cx: &'a Exchange, request: &'a Request) -> Gatherer<'a> {
    Gatherer {
        cluster: &cx.cluster,
        request,
        policy: cx.policy(),
        observer: cx.shared_observer(),
        arrived: Instant::now(),
    }
}

/// `meant` is the object that an earlier round found the request to be for.
async fn gather_and_judge(
    cx: &Exchange,
    asked: &Request,
    needs: Needs,
    pin: Option<&Pin>,
    meant: Option<&(String, Source)>,
) -> Judged {
    let rules = &cx.policy().rules;
    let mut facts = gatherer(cx, asked).gather(needs, pin).await;
    if let Some(meant) = meant {
        facts.uid = Found::Yes(meant.clone());
    }
    let (plan, reservation) = judge(rules, &cx.cluster.budget, asked, &mut facts, Purpose::Send).await;
    Judged { plan, facts, reservation }
}

/// Holds a refused request for as long as its guard says. Returns the last judgement, and the policy of that.
async fn wait_for_grant(
    cx: &Exchange,
    asked: &Request,
    pin: Option<&Pin>,
    mut judged: Judged,
) -> (Judged, Exchange) {
    let mut latest = cx.clone();
    let reason = judged.plan.refusal.as_ref().map_or("", |status| &status.message);
    let Some(waiting) = Waiting::begin(cx, judged.plan.wait, reason) else { return (judged, latest) };
    // The wait must not make a replacement of the object into what is deleted.
    let meant = judged.facts.uid.known().cloned();
    while judged.plan.is_held()
        && waiting.is_worth_judging_again(&judged.facts.grants, &latest.snapshot.etag).await
    {
        latest.snapshot = cx.shared.policies.current();
        let needs = judge::needs(&latest.policy().rules, asked).await;
        judged = gather_and_judge(&latest, asked, needs, pin, meant.as_ref()).await;
    }
    (judged, latest)
}

impl<H: Handler> Guard<H> {
    pub fn new(inner: H) -> Self {
        Self(inner.into())
    }

    async fn guard(&self, cx: &Exchange, request: http::Request<Body>) -> Reply {
        let rules = &cx.policy().rules;
        let types = cx.cluster.types.for_request(cx.policy(), cx.head(request.headers())).await;
        if types.is_some() {
            cx.cluster.types.log_unmatched(cx.policy());
            if !rules.concern(Head { types: types.as_deref(), ..cx.head(request.headers()) }) {
                return self.0.handle(cx, request).await;
            }
        }
        let (mut asked, unread) = read(cx, request).await?;
        asked.types = types;
        if asked.is_dry_run() && rules.protect.is_on_for(asked.head()) {
            asked.distrusts_dry_run =
                !honours_dry_run(&cx.lookup(&asked.parts.headers), asked.subject().target).await;
        }
        let needs = judge::needs(rules, &asked).await;
        let pin = needs.uid.then(|| pins::remembered(cx, &asked)).flatten();
        let judged = gather_and_judge(cx, &asked, needs, pin.as_ref(), None).await;
        // No grant would help a caller who lacks the right.
        if judged.is_refused_unseen()
            && let Some(answer) = Box::pin(rejection::of(cx, &asked)).await?
        {
            return Ok(answer);
        }
        if judged.plan.is_held() {
            let (judged, latest) = Box::pin(wait_for_grant(cx, &asked, pin.as_ref(), judged)).await;
            return self.carry_out(&latest, asked, unread, pin, judged).await;
        }
        self.carry_out(cx, asked, unread, pin, judged).await
    }

    async fn carry_out(
        &self,
        cx: &Exchange,
        asked: Request,
        unread: Option<Body>,
        pin: Option<Pin>,
        judged: Judged,
    ) -> Reply {
        let Judged { plan, facts, reservation } = judged;
        if let Some(rejection) = latch::shut_unless_rejected(cx, &plan).await? {
            return Ok(rejection);
        }
        let Plan { request: sent, decisions, refusal, save, .. } = plan;
        note_request(cx, &sent);
        cx.record_decisions(decisions);
        if let Some(status) = refusal {
            return Err(status.into());
        }
        let saved = match save {
            Some(mode) => Box::pin(save::before(cx, &gatherer(cx, &sent), &facts, mode)).await,
            None => Ok(None),
        };
        let saved = match saved {
            Ok(saved) => saved,
            Err(status) => {
                if let Some(reservation) = reservation {
                    cx.cluster.budget.settle(reservation, &[]).await;
                }
                return Err(status.into());
            }
        };
        let passed = Passed { asked, sent, unread, facts, pin, reservation, saved };
        if passed.reservation.is_none()
            && passed.saved.is_none()
            && !force::was_clamped(&passed.asked, &passed.sent)
        {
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

pub(super) async fn read(
    cx: &Exchange,
    mut request: http::Request<Body>,
) -> Result<(Request, Option<Body>), Status> {
    let mut held = None;
    if let Some(limit) = cx.head(request.headers()).body_limit() {
        let body = buffer_up_to(&mut request, limit).await?;
        held = Some(body.ok_or_else(|| cx.head(request.headers()).too_large())?);
    }
    let (parts, body) = request.into_parts();
    let unread = held.is_none().then_some(body);
    let body: Bytes = held.unwrap_or_default();
    let mut request = Request::new(cx.info().clone(), cx.record.user_agent.clone(), parts, body);
    request.contexts = cx.cluster.contexts.clone();
    request.is_locked = cx.shared.is_locked;
    request.state_dir.clone_from(&cx.shared.state_dir);
    Ok((request, unread))
}

async fn send(inner: &impl Handler, cx: &Exchange, passed: Passed) -> Reply {
    let Passed { asked, sent, unread, facts, pin, reservation, saved } = passed;
    let body = unread.unwrap_or_else(|| sent.body.clone().into());
    let mut reply = inner.handle(cx, http::Request::from_parts(sent.parts.clone(), body)).await;
    let was_clamped = force::was_clamped(&asked, &sent);
    if reservation.is_some() || saved.is_some() || was_clamped {
        let deleted = effect::deleted(&gatherer(cx, &sent), &facts, &mut reply).await;
        if let Some(reservation) = reservation {
            // Its version has met any precondition by now, whatever it was at the lookup.
            let gone =
                deleted.iter().map(|object| Metadata { resource_version: String::new(), ..object.clone() });
            let members = Facts { members: Found::Yes(gone.collect()), ..Facts::default() };
            let charge = cx.policy().rules.decide(&sent, &members).charge;
            cx.cluster.budget.settle(reservation, &charge.map_or(Vec::new(), |charge| charge.claims)).await;
        }
        if let Some(saved) = saved {
            saved.settle(cx, &deleted).await;
        }
        if was_clamped && reply.as_ref().is_ok_and(|response| response.status().is_success()) {
            force::carry_through(cx, &sent, &facts, &deleted).await;
        }
    }
    pins::note_answer(cx, &asked, &sent, &facts, pin, reply?).await
}
