//! Counts a delete against the budget before it is sent.

use http::{Request, StatusCode};

use super::exchange::{Exchange, Handler, Reply};
use crate::body::Body;
use crate::k8s::delete::Delete;
use crate::k8s::object::{self, ACCEPT_METADATA_LIST, Metadata};
use crate::k8s::query;
use crate::k8s::request::{Removal, Resource};
use crate::k8s::status::Status;
use crate::rules::decision::{Finding, Verdict};
use crate::rules::delete_budget;
use crate::rules::limit::Claim;
use crate::rules::scope::Subject;
use crate::rules::settings::{Limit, Mode, RuleName};
use crate::upstream::lookup::Failure;

pub struct Spend<H>(pub H);

/// On a delete whose lookup has just got a 404.
#[derive(Clone, Copy)]
pub struct Missing;

impl<H: Handler> Handler for Spend<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let rule = &cx.policy().rules.delete_budget;
        if cx.info().removal().is_some()
            && !request.extensions().get().is_some_and(Delete::is_dry_run)
            && let Some(mode) = rule.mode_for(cx.subject())
            && let limits = rule.settings.limits_for(cx.subject())
            && !limits.is_empty()
        {
            return Box::pin(self.spend(cx, mode, limits, request)).await;
        }
        self.0.handle(cx, request).await
    }
}

impl<H: Handler> Spend<H> {
    async fn spend(&self, cx: &Exchange, mode: Mode, limits: Vec<&Limit>, request: Request<Body>) -> Reply {
        let (subject, budget) = (cx.subject(), &cx.shared.budget);
        let (head, body) = request.into_parts();
        let mut refusal = None;
        let members = if cx.info().removal() == Some(Removal::Collection) {
            let mut members = Vec::new();
            let page = |page: Vec<object::Object>| {
                members.extend(page.into_iter().map(|object| object.metadata));
                true
            };
            let selectors = query::selectors(head.uri.query().unwrap_or(""));
            match cx.lookup(&head.headers).list(head.uri.path(), &selectors, ACCEPT_METADATA_LIST, page).await
            {
                Ok(_) | Err(Failure::NOT_FOUND) => {}
                Err(failure) => {
                    refusal =
                        limits.first().map(|limit| delete_budget::uncountable(limit, &failure.to_string()))
                }
            }
            members
        } else {
            let uid = head.extensions.get().and_then(Delete::uid).unwrap_or("").into();
            vec![Metadata {
                name: subject.target.name.into(),
                namespace: subject.target.namespace.into(),
                uid,
                ..Metadata::default()
            }]
        };
        let counted_by = |limit: &Limit| {
            let counted = members.iter().filter_map(|Metadata { name, namespace, uid, .. }| {
                let member = Subject { target: Resource { name, namespace, ..subject.target }, ..subject };
                (cx.policy().rules.delete_budget.scope.contains(member) && limit.scope.contains(member))
                    .then(|| Some(uid.to_string()).filter(|uid| !uid.is_empty()))
            });
            counted.collect::<Vec<_>>()
        };
        let claims = limits.iter().map(|limit| Claim { limit: (*limit).clone(), uids: counted_by(limit) });
        let deleted: Vec<_> = claims.filter(|claim| refusal.is_none() && !claim.uids.is_empty()).collect();
        let mut claims = deleted.clone();
        // Controllers delete what is not there all the time, and that must not fill a window or shut a latch.
        if head.extensions.get::<Missing>().is_some() {
            claims.iter_mut().for_each(|claim| claim.uids.clear());
        }
        let (standings, reservation) =
            budget.reserve(&claims, mode != Mode::Enforce).await.unwrap_or_else(|error| {
                refusal = Some(Status::new(StatusCode::FORBIDDEN, format!("the delete budget {error}")));
                (Vec::new(), None)
            });
        for (Claim { limit, .. }, mut standing) in claims.iter().zip(standings) {
            standing.used += standing.in_flight;
            let Some(mut status) = delete_budget::check(limit, standing, standing.wanted) else { continue };
            if let Some(report) = budget.damage(&limit.name).filter(|_| standing.latched) {
                status.message = format!("{report}, so {}", status.message);
            }
            if mode == Mode::Enforce && !standing.latched {
                _ = budget.latch(limit).await;
            }
            // A limit that stays shut says more than one that asks for a retry.
            refusal = refusal.filter(|first| first.retry_after.is_none()).or(Some(status));
        }
        if let Some(status) = refusal {
            cx.abide_by(Verdict::of(RuleName::DeleteBudget, mode, Finding::Refuse(status)))?;
        }
        let reply = self.0.handle(cx, Request::from_parts(head, body)).await;
        // After a 5xx or a broken connection the object may be gone, and so may part of a collection after a 409.
        let deleted_nothing = match reply.as_ref().map(|response| response.status()) {
            Ok(StatusCode::CONFLICT) => cx.info().removal() != Some(Removal::Collection),
            Ok(status) => status.is_client_error(),
            Err(status) => status.code == StatusCode::SERVICE_UNAVAILABLE,
        };
        if let Some(reservation) = reservation {
            _ = budget.settle(reservation, if deleted_nothing { &[] } else { &deleted }).await;
        }
        reply
    }
}
