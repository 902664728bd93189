//! Counts a delete against the budget before it is sent.

use http::{Request, StatusCode};

use super::exchange::{Exchange, Handler, Reply};
use crate::body::Body;
use crate::budget::Object;
use crate::k8s::delete::Delete;
use crate::k8s::object::{self, ACCEPT_METADATA_LIST, Metadata};
use crate::k8s::query;
use crate::k8s::request::{Removal, Resource};
use crate::rules::decision::{Finding, Verdict};
use crate::rules::delete_budget;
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
                    .then(|| Object::new(&member.target, Some(uid.as_str()).filter(|uid| !uid.is_empty())))
            });
            counted.collect::<Vec<_>>()
        };
        let claims = limits
            .iter()
            .map(|limit| (*limit, counted_by(limit)))
            .filter(|(_, objects)| refusal.is_none() && !objects.is_empty());
        let mut claims: Vec<_> = claims.collect();
        // Controllers delete what is not there all the time, and that must not fill a window or shut a latch.
        let mut afterwards = Vec::new();
        if head.extensions.get::<Missing>().is_some() {
            afterwards.extend(claims.iter_mut().map(|(limit, objects)| (*limit, std::mem::take(objects))));
        }
        let (reservation, over) = budget.reserve(&claims, mode == Mode::Enforce);
        if let Some(status) = refusal.or(over) {
            // Before the refusal goes out, so that a latch which a caller has met survives a crash.
            let shared = cx.shared.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || shared.budget.save()).await {
                tracing::error!(
                    error = format!("{error:#}"),
                    "a latch was not stored, and will open at a restart"
                );
            }
            cx.abide_by(Verdict::of(RuleName::DeleteBudget, mode, Finding::Refuse(status)))?;
        }
        let reply = self.0.handle(cx, Request::from_parts(head, body)).await;
        // After a 5xx or a broken connection the object may be gone, and so may part of a collection after a 409.
        let deleted_nothing = match reply.as_ref().map(|response| response.status()) {
            Ok(StatusCode::CONFLICT) => cx.info().removal() != Some(Removal::Collection),
            Ok(status) => status.is_client_error(),
            Err(status) => status.code == StatusCode::SERVICE_UNAVAILABLE,
        };
        if deleted_nothing {
            budget.refund(reservation);
        } else {
            budget.reserve(&afterwards, false);
        }
        reply
    }
}
