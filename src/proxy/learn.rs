//! Learns the UIDs that a caller is shown. Each chunk is scanned before it is passed on, and is never altered.

use std::sync::Arc;

use bytes::Bytes;
use http::header::ACCEPT;
use http::{Method, Request, StatusCode};

use super::exchange::{Exchange, Handler, Reply};
use super::state::Cluster;
use crate::body::{Body, Tap, is_gzipped};
use crate::k8s::caller::{Caller, header_text};
use crate::k8s::encoding::Encoding;
use crate::k8s::query;
use crate::k8s::request::Verb;
use crate::k8s::scan::{Scanner, Shape};
use crate::rules::decision::Mode;
use crate::rules::uid_precondition::UidPrecondition;
use crate::seen::{ScopeId, Shown, View};
use crate::telemetry::record::Record;

pub struct Learn<H>(pub H);

impl<H: Handler> Handler for Learn<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let Some((scope, shown, shape)) = lesson(cx, &request) else {
            return self.0.handle(cx, request).await;
        };
        let response = self.0.handle(cx, request).await?;
        if response.status() == StatusCode::NOT_FOUND && cx.info().verb == Verb::Get {
            cx.cluster.seen.forget(scope, &cx.subject().target);
        }
        if !response.status().is_success() {
            return Ok(response);
        }
        let gzipped = is_gzipped(response.headers());
        let Some(scanner) =
            Encoding::of(response.headers()).and_then(|e| Scanner::new(shape, e, gzipped).ok())
        else {
            cx.cluster.seen.lost_track(scope, &cx.subject().target);
            return Ok(response);
        };
        if let Shown::Watch(view) = shown {
            cx.cluster.seen.watch_opened(scope, view);
        }
        let (cluster, record) = (cx.cluster.clone(), cx.record.clone());
        let settings = cx.policy().rules.uid_precondition.settings.clone();
        let learner = Learner { cluster, record, scope, shown, settings, scanner: Some(scanner) };
        Ok(response.map(|body| body.tapped(learner)))
    }
}

/// What the answer to this request can teach, if anything.
fn lesson(cx: &Exchange, request: &Request<Body>) -> Option<(ScopeId, Shown, Shape)> {
    let (rule, verb) = (&cx.policy().rules.uid_precondition, cx.info().verb);
    let target = cx.info().resource().filter(|target| matches!(target.subresource, "" | "status"))?;
    let query = request.uri().query().unwrap_or("");
    let shown = match verb {
        _ if rule.mode == Mode::Disabled || request.method() == Method::HEAD => return None,
        Verb::Get => Shown::ByName,
        Verb::Create | Verb::Update | Verb::Patch if query::first(query, "dryRun").is_none() => Shown::ByName,
        Verb::List => Shown::List(View::of(&target, query)),
        Verb::Watch if rule.settings.from_watches => Shown::Watch(View::of(&target, query)),
        _ => return None,
    };
    let table = header_text(request.headers(), ACCEPT).contains("as=Table");
    let shape = Shape { list: verb == Verb::List, watch: verb == Verb::Watch, table };
    Some((ScopeId::of(Caller::of(request.headers()), &target), shown, shape))
}

struct Learner {
    cluster: Arc<Cluster>,
    record: Arc<Record>,
    scope: ScopeId,
    shown: Shown,
    settings: UidPrecondition,
    /// `None` once the learning has stopped.
    scanner: Option<Scanner>,
}

impl Learner {
    fn stop(&mut self) {
        if let (Shown::Watch(view), Some(_)) = (self.shown, self.scanner.take()) {
            self.cluster.seen.watch_closed(self.scope, view);
        }
    }
}

impl Tap for Learner {
    fn data(&mut self, chunk: &Bytes) {
        let Some(scanner) = &mut self.scanner else { return };
        let seen = &self.cluster.seen;
        if scanner
            .feed(chunk, &mut |sighting| seen.record(self.scope, self.shown, sighting, &self.settings))
            .is_err()
        {
            self.stop();
            self.cluster.seen.lost_track(self.scope, &self.record.info.resource().unwrap_or_default());
        }
    }
}

impl Drop for Learner {
    fn drop(&mut self) {
        self.stop();
    }
}
