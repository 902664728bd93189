//! Treats a change as part of its command: stops the rest of one that was refused whole, and notes what each creates.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, DATE};
use http::{HeaderValue, Request, Response, StatusCode};
use jiff::Timestamp;

use crate::cluster::body::{Body, inflate};
use crate::k8s::body::MAX_BYTES;
use crate::k8s::caller::header_text;
use crate::k8s::encoding::Encoding;
use crate::k8s::object::{created_name, deleted_uid};
use crate::k8s::query;
use crate::k8s::request::Resource;
use crate::proxy::exchange::{Exchange, Handler, Reply, buffer_answer};
use crate::proxy::state::commands::Target;

/// Beyond so many, a command's deletes are judged only one by one.
const MAX_TARGETS: usize = 100_000;
/// The most by which an object's `creationTimestamp` is taken to be before its answer's `Date`.
const CREATE_TAKES: Duration = Duration::from_secs(2);

pub struct OfCommand<H>(pub H);

impl<H: Handler> Handler for OfCommand<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        if !cx.info().action.changes_objects() {
            return self.0.handle(cx, request).await;
        }
        if is_rehearsed(cx, request.uri().query().unwrap_or("")) {
            return Ok(success());
        }
        let (commands, command) = (&cx.shared.commands, cx.command(request.headers()));
        if let Some(refusal) = command.and_then(|id| commands.find(id)?.stopped.get().cloned()) {
            return Err(refusal.into());
        }
        let response = self.0.handle(cx, request).await?;
        let target = cx.subject().target;
        let is_of_use = cx.policy().rules.protect.settings.guards.iter().any(|guard| guard.except_own)
            && (command.is_some() || commands.is_unattended_run());
        if !is_of_use
            || response.status() != StatusCode::CREATED
            || !target.subresource.is_empty()
            || target.is_event()
        {
            return Ok(response);
        }
        let response = buffer_answer(response).await?;
        let is_dry_run = cx.record.notes.lock().dry_run;
        if !is_dry_run {
            note_created(cx, &response, command.unwrap_or_default());
        }
        Ok(response)
    }
}

/// If the request is a rehearsal's, its target is noted, and it must not be sent.
fn is_rehearsed(cx: &Exchange, query: &str) -> bool {
    let (mut rehearsals, target) = (cx.shared.commands.rehearsals.lock(), cx.subject().target);
    let Some(targets) = query::first(query, "timeout").and_then(|mark| rehearsals.get_mut(&*mark)) else {
        return false;
    };
    if targets.len() < MAX_TARGETS {
        let (namespace, name) = (target.namespace.into(), target.name.into());
        targets.push(Target { type_name: target.type_name(), namespace, name });
    }
    true
}

fn success() -> Response<Body> {
    let status =
        Bytes::from_static(br#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Success"}"#);
    let mut response = Response::new(status.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn note_created(cx: &Exchange, response: &Response<Body>, command: u128) -> Option<()> {
    let (headers, encoding) = (response.headers(), Encoding::of(response.headers()));
    let body = inflate(headers, response.body().as_full()?, MAX_BYTES)?;
    let (uid, name) = (deleted_uid(encoding, body.clone())?, created_name(encoding, body)?);
    let answered = Timestamp::try_from(httpdate::parse_http_date(header_text(headers, DATE)).ok()?).ok()?;
    let object = Resource { name: &name, ..cx.subject().target };
    let created = cx.shared.commands.created_in(&cx.cluster.key);
    created.add(object, &uid, command, answered.checked_sub(CREATE_TAKES).ok()?);
    Some(())
}
