//! The one layer of the rules: lock, gather, decide, reserve, save, send, settle.
//!
//! A request goes through these steps again whenever their ground has moved: it needs a wider lock, a grant has
//! come or gone, or the apiserver says that the object is no longer the one that was judged.

use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::cluster::body::Body;
use crate::cluster::discovery::dry_run::honours_dry_run;
use crate::cluster::impact::{Access, Lock};
use crate::k8s::caller::impersonated_user;
use crate::k8s::status::Status;
use crate::policy::rules::decision::{Decision, Outcome};
use crate::policy::rules::engine::Plan;
use crate::policy::rules::facts::{Facts, Found, Needs, Source};
use crate::policy::rules::protect::Protect;
use crate::policy::rules::request::{Head, Request};
use crate::policy::rules::rule::Rule;
use crate::policy::rules::undo::Undo;
use crate::proxy::budget::limits::Reservation;
use crate::proxy::enforce::asking::{self, Answer};
use crate::proxy::enforce::gather::gatherer::Gatherer;
use crate::proxy::enforce::judge::{self, Purpose, judge};
use crate::proxy::enforce::preconditions::Judged;
use crate::proxy::enforce::send::{Passed, Sent};
use crate::proxy::enforce::spending::Spending;
use crate::proxy::enforce::waiting::Waiting;
use crate::proxy::enforce::{effect, latch, locking, needed, pins, rejection, save, whole};
use crate::proxy::exchange::{Exchange, Failure, Handler, Reply};
use crate::proxy::pins::Pin;
use crate::proxy::upload::buffer_up_to;

/// An object that changes faster than a round trip would never be deleted. After so many conflicts, only its UID
/// is held to, if its labels and owners have stayed the same.
const CONFLICTS_OVER_VERSIONS: u32 = 3;
/// After so many, the caller gets the conflict.
const MAX_CONFLICTS: u32 = 10;

pub struct ApplyRules<H>(Arc<H>);

/// One request, over all the times that it is judged.
struct Attempts {
    /// With the policy of the latest.
    cx: Exchange,
    asked: Request,
    /// Behind a lock only because a stream cannot be shared between threads.
    unread: Mutex<Option<Body>>,
    needs: Needs,
    pin: Option<Pin>,
    /// The object that an earlier one was for. A wait must not make its replacement into what is deleted.
    meant: Option<(String, Source)>,
    access: Access,
    spending: Spending,
    conflicts: u32,
    last_judged: Judged,
    items: Vec<Box<RawValue>>,
}

/// One round of gathering and deciding.
struct Verdict {
    plan: Plan,
    facts: Facts,
    reservation: Option<Reservation>,
    lock: Option<Lock>,
}

impl Verdict {
    /// Whether a guard refuses a delete of what the caller may not read.
    fn is_refused_unseen(&self) -> bool {
        let is_denied = matches!(
            self.facts.impact,
            Found::Unknown { status: Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), .. }
        );
        let by_guard = |it: &Decision| it.rule == Protect::NAME && it.outcome == Outcome::Refused;
        is_denied && self.plan.request.info.removal().is_some() && self.plan.decisions.iter().any(by_guard)
    }
}

impl<H: Handler> Handler for ApplyRules<H> {
    async fn handle(&self, cx: &Exchange, request: http::Request<Body>) -> Reply {
        if cx.policy().rules.concern(cx.head(request.headers())) {
            return Box::pin(self.guard(cx, request)).await;
        }
        self.0.handle(cx, request).await
    }
}

impl<H: Handler> ApplyRules<H> {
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
        if asked.is_dry_run() && (rules.protect.is_on_for(asked.head()) || rules.undo.is_on_for(asked.head()))
        {
            asked.distrusts_dry_run =
                !honours_dry_run(&cx.client(&asked.parts.headers), asked.subject().target).await;
        }
        let (needs, spending) = (judge::needs(rules, &asked).await, Spending::new(cx, &mut asked));
        let commands = &cx.shared.commands;
        let own = Some(spending.command).filter(|_| !commands.is_unattended_run());
        asked.created = Some((commands.created_in(&cx.cluster.key), own));
        Box::pin(whole::judge(cx, &asked, spending.command)).await?;
        let mut attempts = Attempts {
            cx: cx.clone(),
            pin: needs.uid.then(|| pins::remembered(cx, &asked)).flatten(),
            access: locking::access(cx.policy(), &asked, needs, &Facts::default()),
            spending,
            asked,
            unread: unread.into(),
            needs,
            meant: None,
            conflicts: 0,
            last_judged: Judged::default(),
            items: Vec::new(),
        };
        let reply = attempts.until_answered(&self.0, cx).await;
        if effect::is_nothing(&reply, cx.info().removal()) {
            attempts.spending.give_back(cx).await;
        }
        reply
    }
}

impl Attempts {
    async fn until_answered<H: Handler>(&mut self, inner: &Arc<H>, cx: &Exchange) -> Reply {
        let mut waiting = None;
        loop {
            let recorded = cx.record.notes.lock().decisions.len();
            let mut verdict = self.judge().await?;
            if verdict.plan.refusal.is_some() {
                verdict.lock = None;
            }
            // No grant would help a caller who lacks the right.
            if verdict.is_refused_unseen()
                && let Some(answer) = Box::pin(rejection::of(cx, &self.asked)).await?
            {
                return Ok(answer);
            }
            if !self.has_asked(&mut verdict).await
                && !self.has_waited_for_a_change(&verdict, &mut waiting, cx).await
                && let Some(reply) = self.carry_out(inner, verdict).await.transpose()
            {
                return reply;
            }
            // Only the last attempt is told of.
            cx.record.notes.lock().decisions.truncate(recorded);
        }
    }

    fn gatherer<'a>(&'a self, request: &'a Request) -> Gatherer<'a> {
        Gatherer {
            command: self.spending.command,
            is_retry: self.conflicts > 0,
            ..Gatherer::new(&self.cx, request)
        }
    }

    async fn judge(&mut self) -> Result<Verdict, Status> {
        loop {
            let lock = locking::take(&self.cx, &self.asked, self.access).await?;
            let mut facts = self.gatherer(&self.asked).gather(self.needs, self.pin.as_ref()).await;
            let wider = self.access.and(locking::access(self.cx.policy(), &self.asked, self.needs, &facts));
            if wider != self.access {
                self.access = wider;
                continue;
            }
            if let Some(meant) = &self.meant {
                facts.uid = Found::Yes(meant.clone());
            }
            let (rules, budget) = (&self.cx.policy().rules, &self.cx.cluster.budget);
            let (plan, reservation) = judge(rules, budget, &self.asked, &mut facts, Purpose::Send).await;
            return Ok(Verdict { plan, facts, reservation, lock });
        }
    }

    /// Puts a guard's question, if there is anyone to ask. True if the request is to be judged again.
    async fn has_asked(&mut self, Verdict { plan, facts, .. }: &mut Verdict) -> bool {
        let (Some(question), Some(refusal)) = (&plan.question, &plan.refusal) else { return false };
        Box::pin(asking::leave_pending(&self.cx, &self.asked, question, refusal, plan.wait)).await;
        match Box::pin(asking::ask(&self.cx, &self.asked, self.spending.command, question)).await {
            Answer::JudgeAgain => {
                self.meant = facts.uid.known().cloned();
                return true;
            }
            Answer::Refuse(refusal) => plan.refuse_at_once(Protect::NAME, refusal),
            Answer::NotAsked => {}
        }
        false
    }

    /// Holds a refused request for as long as its guard says, or until there is a new grant or policy.
    async fn has_waited_for_a_change<'a>(
        &mut self,
        Verdict { plan, facts, .. }: &Verdict,
        waiting: &mut Option<Waiting<'a>>,
        cx: &'a Exchange,
    ) -> bool {
        let Some(refusal) = plan.refusal.as_ref().filter(|_| plan.is_held()) else {
            *waiting = None;
            return false;
        };
        if waiting.is_none() {
            *waiting = Waiting::begin(cx, plan.wait, &refusal.message);
            self.meant = facts.uid.known().cloned();
        }
        let Some(waiting) = waiting else { return false };
        if !waiting.is_worth_judging_again(&facts.grants, &self.cx.snapshot.etag).await {
            return false;
        }
        self.cx.snapshot = cx.shared.policies.current();
        self.needs = judge::needs(&self.cx.policy().rules, &self.asked).await;
        true
    }

    /// `None` if the request is to be judged again.
    async fn carry_out<H: Handler>(
        &mut self,
        inner: &Arc<H>,
        Verdict { mut plan, facts, reservation, lock }: Verdict,
    ) -> Result<Option<http::Response<Body>>, Failure> {
        let cx = self.cx.clone();
        if let Some(rejection) = latch::shut_unless_rejected(&cx, &plan).await? {
            return Ok(Some(rejection));
        }
        note_request(&cx, &plan.request);
        cx.record_decisions(std::mem::take(&mut plan.decisions));
        if let Some(status) = plan.refusal {
            self.spending.add_reads(&facts);
            return Err(status.into());
        }
        needed::note(&cx, &self.asked, &facts, &plan).await;
        let saved = match self.spend_and_save(&plan, &facts).await {
            Ok(Some(saved)) => saved,
            unsent => {
                if let Some(reservation) = reservation {
                    cx.cluster.budget.settle(reservation, &[]).await;
                }
                return Ok(unsent.map(|_| None)?);
            }
        };
        self.spending.tell_outer_proxy(&cx, &mut plan.request);
        let judged = self.judged(&plan, &facts).await;
        let is_pinned = plan.request.delete().is_some_and(|delete| delete.uid().is_some());
        self.meant = facts.uid.known().cloned().filter(|_| is_pinned);
        let (asked, sent, pin) = (self.asked.clone(), plan.request, self.pin.clone());
        let (unread, items) = (self.unread.get_mut().take(), std::mem::take(&mut self.items));
        let passed = Passed { asked, sent, unread, facts, judged, pin, reservation, saved, lock, items };
        let sent = if passed.must_be_settled() {
            // In a task of its own, so that what it did is known even if the caller hangs up.
            let (inner, own) = (inner.clone(), cx.clone());
            let task = cx.shared.tasks.spawn(async move { passed.send(&*inner, &own).await });
            task.await.map_err(|error| Status::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
        } else {
            passed.send(&**inner, &cx).await
        };
        self.conflicts += 1;
        match sent {
            Sent::Outdated { items, .. } if self.conflicts < MAX_CONFLICTS => self.items = items,
            Sent::Answered(reply) | Sent::Outdated { conflict: reply, .. } => return reply.map(Some),
        }
        Ok(None)
    }

    /// `None` if another request has used a grant first.
    async fn spend_and_save(
        &mut self,
        plan: &Plan,
        facts: &Facts,
    ) -> Result<Option<Option<save::Pending>>, Status> {
        if !self.spending.spend(&self.cx, &self.asked, facts).await? {
            return Ok(None);
        }
        let Some(mode) = plan.save else { return Ok(Some(None)) };
        let saved = Box::pin(save::before(&self.cx, &self.gatherer(&plan.request), facts, mode)).await;
        let code = facts.subjects.failure_to_pass_on();
        saved.map(Some).map_err(|refusal| Status { code: code.unwrap_or(refusal.code), ..refusal })
    }

    async fn judged(&mut self, plan: &Plan, facts: &Facts) -> Judged {
        let judged = Judged::of(&self.gatherer(&plan.request), self.needs, facts, plan).await;
        let last = std::mem::replace(&mut self.last_judged, judged.clone());
        // The same version again: the conflict was not about that, and the caller is to get what it would directly.
        if matches!((&judged, &last), (Judged::Object(own), Judged::Object(last)) if own == last) {
            return judged.without_versions();
        }
        if self.conflicts < CONFLICTS_OVER_VERSIONS
            || !judged.is_like(&last, &self.cx.policy().rules.protect.settings)
        {
            return judged;
        }
        if let Some(mode) = plan.save {
            let text =
                "it changes all the time, so the copy that undo has may lack its last change".to_owned();
            self.cx.record_decisions([
                Decision::new(Undo::NAME, mode, Outcome::Noted, text.clone()).with_warning(Some(text))
            ]);
        }
        judged.without_versions()
    }
}

/// What is told of a request along with its decisions.
fn note_request(cx: &Exchange, request: &Request) {
    let mut notes = cx.record.notes.lock();
    notes.dry_run = request.is_dry_run();
    notes.impersonated_user = impersonated_user(&request.parts.headers);
    notes.types.clone_from(&request.types);
}

pub async fn read(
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
    request.is_locked = cx.shared.is_strict();
    request.found_by.clone_from(&cx.shared.found_by);
    Ok((request, unread))
}
