//! Deletes and evictions: gathers the facts, lets the rules rewrite the request, and learns from the answer.

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use serde_json::Value;

use super::budget::Missing;
use super::exchange::{Exchange, Handler, Reply, buffer_answer};
use super::upload::{buffer_up_to, replace_body};
use crate::body::{Body, inflate};
use crate::k8s::body::{MAX_BYTES, cheap_size};
use crate::k8s::caller::{Caller, KUBECTL_COMMAND, header_text};
use crate::k8s::delete::Delete;
use crate::k8s::encoding::Encoding;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA, Object};
use crate::k8s::pod::Pod;
use crate::k8s::query;
use crate::k8s::request::Removal;
use crate::k8s::status::Status;
use crate::rules::decision::{Finding, Verdict};
use crate::rules::deletes::{Context, Facts};
use crate::rules::grace_period::{Pods, reason_to_force};
use crate::rules::settings::{Mode, RuleName};
use crate::rules::uid_precondition::{self, Source, Uid};
use crate::seen::ScopeId;
use crate::upstream::lookup::{Failure, server_time};

pub struct Hygiene<H>(pub H);

impl<H: Handler> Handler for Hygiene<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        match cx.info().removal() {
            Some(removal) => Box::pin(self.remove(cx, removal, request)).await,
            None => self.0.handle(cx, request).await,
        }
    }
}

impl<H: Handler> Hygiene<H> {
    async fn remove(&self, cx: &Exchange, removal: Removal, mut request: Request<Body>) -> Reply {
        let limit = cheap_size(Encoding::of(request.headers()));
        let too_large = || {
            let message = format!("in this encoding, a delete's body may be at most {} KiB", limit >> 10);
            Status::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        let body = buffer_up_to(&mut request, limit).await?.ok_or_else(too_large)?;
        let (head, _) = request.into_parts();
        let rules = Context {
            rules: &cx.policy().rules,
            subject: cx.subject(),
            kubectl_command: header_text(&head.headers, KUBECTL_COMMAND),
        };
        let asked = match Delete::read(
            removal,
            head.uri.query().unwrap_or(""),
            Encoding::of(&head.headers),
            body.clone(),
        ) {
            Ok(delete) => delete,
            Err(why) => {
                cx.abide_by(rules.unreadable(&why))?;
                return self.0.handle(cx, Request::from_parts(head, Body::Full(body))).await;
            }
        };
        let scope = ScopeId::of(Caller::of(&head.headers), &rules.subject.target);
        let mut facts = gather(cx, &rules, &head, &asked, scope).await;
        let mut sent = asked.clone();
        cx.abide_by(rules.decide(&mut sent, &facts))?;
        let mut request = rewritten(&head, &body, &sent)?;
        if facts.uid == Uid::NotFound {
            request.extensions_mut().insert(Missing);
        }
        let mut response = self.0.handle(cx, request).await?;

        // A caller that may delete but not get: the answer to its delete is the first sight of the pod.
        let clamped_blind =
            sent.grace_period() != asked.grace_period() && matches!(facts.pods, Pods::Unknown);
        if clamped_blind && removal == Removal::Object && response.status().is_success() && !sent.is_dry_run()
        {
            response = buffer_answer(cx, response).await?;
            if let Some(stuck) = stuck_pod(cx, &response) {
                facts = stuck;
                sent = asked.clone();
                cx.record
                    .notes
                    .lock()
                    .decisions
                    .retain(|decision| decision.rule == RuleName::NamespaceDeletion);
                cx.abide_by(rules.decide(&mut sent, &facts))?;
                // Whatever the UID rule's mode, this second delete must not force a namesake.
                if let (None, Uid::Known(uid, _)) = (sent.uid(), &facts.uid) {
                    _ = sent.set_uid(uid);
                }
                let forced = self.0.handle(cx, rewritten(&head, &body, &sent)?).await?;
                // If the pod has gone meanwhile, the first delete did all that was asked.
                if !matches!(forced.status(), StatusCode::NOT_FOUND | StatusCode::CONFLICT) {
                    response = forced;
                }
            }
        }
        remember(cx, &asked, &sent, &facts.uid, scope, response).await
    }
}

async fn gather(cx: &Exchange, rules: &Context<'_>, head: &Parts, delete: &Delete, scope: ScopeId) -> Facts {
    let (lookup, path) = (cx.lookup(&head.headers), head.uri.path().trim_end_matches('/'));
    let wants_uid = rules.uid_mode(delete).is_some();
    let remembered = wants_uid.then(|| cx.shared.seen.pin(scope, &rules.subject.target)).flatten();
    let mut facts = Facts::default();
    let found = match delete.removal {
        Removal::Collection if rules.needs_pods(delete) => {
            let (mut pods, mut pages) = (Vec::new(), 0);
            let one_page = |page: Vec<Value>| {
                pods.extend(page.iter().map(|pod| Pod::from_json(pod).unwrap_or_default()));
                pages += 1;
                pages == 1
            };
            let listed = lookup.list(path, &query::selectors(delete.query()), ACCEPT_JSON, one_page).await;
            facts.pods =
                listed.ok().filter(|_| pages == 1).map_or(Pods::Unknown, |now| Pods::Known(pods, now));
            return facts;
        }
        _ if rules.needs_pods(delete) => {
            let path = if delete.removal == Removal::Eviction {
                path.strip_suffix("/eviction").unwrap_or(path)
            } else {
                path
            };
            lookup.json::<Value>(path, ACCEPT_JSON).await.map(|(pod, now)| {
                let Some(pod) = Pod::from_json(&pod) else { return String::new() };
                let uid = pod.uid.clone();
                facts.pods = Pods::Known(vec![pod], now);
                uid
            })
        }
        _ if wants_uid && remembered.is_none() => {
            lookup.json::<Object>(path, ACCEPT_METADATA).await.map(|(object, _)| object.metadata.uid)
        }
        _ => Ok(String::new()),
    };
    facts.uid = match (remembered, found) {
        (Some((uid, source)), _) => Uid::Known(uid, source),
        (None, Ok(uid)) if uid.is_empty() => Uid::Unknown("the object has no UID".into()),
        (None, Ok(uid)) => Uid::Known(uid, Source::Lookup),
        (None, Err(Failure::NOT_FOUND)) => Uid::NotFound,
        (None, Err(failure)) => Uid::Unknown(failure.to_string()),
    };
    facts
}

fn rewritten(head: &Parts, body: &bytes::Bytes, delete: &Delete) -> Result<Request<Body>, Status> {
    let mut request = Request::from_parts(head.clone(), Body::Full(body.clone()));
    if let Some(body) = delete.rewritten_body() {
        replace_body(&mut request, body.clone());
        if !delete.came_with_body() {
            request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
    }
    if delete.query() != head.uri.query().unwrap_or("") {
        let url = format!("{}?{}", head.uri.path(), delete.query());
        *request.uri_mut() = url
            .parse()
            .map_err(|_| Status::new(StatusCode::BAD_REQUEST, "the URL is too long to rewrite"))?;
    }
    request.extensions_mut().insert(delete.clone());
    Ok(request)
}

/// The facts of the pod in a delete's answer, if that pod may be forced.
fn stuck_pod(cx: &Exchange, response: &Response<Body>) -> Option<Facts> {
    let body = inflate(response.headers(), response.body().as_full()?, MAX_BYTES)?;
    let (pod, now) = (Pod::read(Encoding::of(response.headers()), body)?, server_time(response.headers()));
    reason_to_force(&cx.policy().rules.grace_period.settings, &pod, now)?;
    Some(Facts { uid: Uid::Known(pod.uid.clone(), Source::Delete), pods: Pods::Known(vec![pod], now) })
}

/// Keeps the pin for a duplicate or a retry, and says when the pin is why the delete failed.
async fn remember(
    cx: &Exchange,
    asked: &Delete,
    sent: &Delete,
    found: &Uid,
    scope: ScopeId,
    mut response: Response<Body>,
) -> Reply {
    let (subject, rule) = (cx.subject(), &cx.policy().rules.uid_precondition);
    let (uid, source) = match (asked.uid(), found) {
        _ if asked.removal != Removal::Object || rule.mode_for(subject).is_none() => return Ok(response),
        (Some(own), _) => (own, Source::Caller),
        (None, Uid::Known(uid, source)) => (uid.as_str(), *source),
        _ => return Ok(response),
    };
    cx.record.notes.lock().uid_source = Some(source);
    if response.status().is_success() && !sent.is_dry_run() {
        cx.shared.seen.deleted(scope, &subject.target, uid, &rule.settings);
    } else if response.status() == StatusCode::CONFLICT && source != Source::Caller && sent.uid().is_some() {
        response = buffer_answer(cx, response).await?;
        // The 409 has no structured cause, but in every encoding its message quotes the precondition.
        if response.body().as_full().is_some_and(|body| memchr::memmem::find(body, uid.as_bytes()).is_some())
        {
            cx.shared.seen.conflicted(scope, &subject.target, uid, &rule.settings);
            let note = Finding::Note(uid_precondition::conflict(subject, uid, source));
            cx.abide_by(Verdict::of(RuleName::UidPrecondition, Mode::Enforce, note))?;
        }
    }
    Ok(response)
}
