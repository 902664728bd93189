//! Answers discovery and namespace probes from the cache, and invalidates what a write may change.

use std::sync::Arc;

use http::header::{IF_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE, UPGRADE};
use http::{Method, Request, StatusCode};

use crate::cluster::body::Body;
use crate::k8s::caller::{Caller, KUBECTL_COMMAND, header_text};
use crate::k8s::discovery::Endpoint;
use crate::k8s::query;
use crate::k8s::request::{Action, Verb};
use crate::k8s::scan::Shape;
use crate::proxy::cache::probe::Command;
use crate::proxy::cache::{Cache, ChangeDetector, Query};
use crate::proxy::exchange::{Exchange, Handler, Reply, buffer_answer};
use crate::telemetry::cache_outcome::CacheOutcome;
use crate::telemetry::record::Record;

/// The cache, in front of the handler that it wraps.
pub struct Cached<H>(pub H);

impl<H: Handler> Handler for Cached<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let settings = &cx.policy().cache;
        let Some(target) = cx.info().resource() else {
            return match cacheable(cx, &request).filter(|_| settings.discovery.enabled) {
                Some(endpoint) => Box::pin(discover(cx, endpoint, request)).await,
                None => self.0.handle(cx, request).await,
            };
        };
        if cx.info().verb == Verb::List && header_text(request.headers(), KUBECTL_COMMAND) == "kubectl delete"
        {
            let selectors = query::selectors(request.uri().query().unwrap_or(""));
            cx.cluster.inventory.batches.note_selectors(Caller::of(request.headers()).0, target, selectors);
        }
        let invalidate_lists = || cx.cluster.inventory.note_write(cx.subject().target);
        let _lists = (cx.info().action == Action::Write).then(|| InvalidateAround::new(invalidate_lists));
        if Cache::is_changed_by(&target) && !cx.info().verb.is_write() {
            return Box::pin(read_definitions(&self.0, cx, request)).await;
        }
        let invalidates =
            cx.info().verb.is_write() && (Cache::is_changed_by(&target) || target.is("", "namespaces"));
        let _answers = invalidates.then(|| InvalidateAround::new(|| invalidate_answers(cx)));
        match Command::of(request.headers()).filter(|_| settings.namespace_probe.enabled) {
            Some(command) => Box::pin(self.apply(cx, command, request)).await,
            None => self.0.handle(cx, request).await,
        }
    }
}

fn cacheable(cx: &Exchange, request: &Request<Body>) -> Option<Endpoint> {
    let is_plain_get = request.method() == Method::GET
        && request.body().as_full().is_some()
        && ![RANGE, IF_RANGE, IF_MATCH, IF_UNMODIFIED_SINCE, UPGRADE]
            .iter()
            .any(|name| request.headers().contains_key(name));
    Endpoint::of(cx.info().path()).filter(|_| is_plain_get)
}

async fn discover(cx: &Exchange, endpoint: Endpoint, request: Request<Body>) -> Reply {
    let query = Query {
        upstream: cx.cluster.upstream.clone(),
        request: request.into_parts().0,
        endpoint,
        settings: cx.policy().cache.discovery,
        observer: cx.shared_observer(),
    };
    let (response, outcome) = cx.cluster.cache.get(query).await?;
    cx.record.notes.lock().cache = Some(outcome);
    Ok(response)
}

impl<H: Handler> Cached<H> {
    /// Any request of a `kubectl apply`.
    async fn apply(&self, cx: &Exchange, command: Command, request: Request<Body>) -> Reply {
        let (cache, target) = (&cx.cluster.cache, cx.subject().target);
        let max_bytes = cx.policy().cache.discovery.max_bytes.0 as usize;
        let expected = cache.take_expected_probe(command);
        let is_get = cx.info().verb == Verb::Get && target.subresource.is_empty();
        if is_get && target.is("", "namespaces") && expected.is_some_and(|namespace| namespace == target.name)
        {
            if let Some(response) = cache.replay_probe(command, target.name, request.headers()) {
                cx.record.notes.lock().cache = Some(CacheOutcome::ProbeHit);
                return Ok(response);
            }
            let response = buffer_answer(self.0.handle(cx, request).await?).await?;
            cache.keep_probe(command, target.name, &response, max_bytes);
            return Ok(response);
        }
        let response = self.0.handle(cx, request).await?;
        if is_get && response.status() == StatusCode::NOT_FOUND && !target.namespace.is_empty() {
            cache.expect_probe(command, target.namespace, max_bytes);
        }
        Ok(response)
    }
}

/// A read of CRDs or APIServices, whose answer may show that discovery has changed.
async fn read_definitions(next: &impl Handler, cx: &Exchange, request: Request<Body>) -> Reply {
    let (cache, verb) = (&cx.cluster.cache, cx.info().verb);
    let shape = Shape::of(verb, request.headers());
    let response = next.handle(cx, request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        // A watch over WebSocket is spliced unread. Its record lives as long as its tunnel.
        cache.bypass_during(Arc::<Record>::downgrade(&cx.record));
    }
    if !response.status().is_success() {
        return Ok(response);
    }
    let detector = ChangeDetector::new(cache.clone(), shape, response.headers());
    Ok(response.map(|body| body.tapped(detector)))
}

/// Invalidates before a write and again after it, even if the writer hangs up in between.
struct InvalidateAround<F: Fn()>(F);

impl<F: Fn()> InvalidateAround<F> {
    fn new(invalidate: F) -> Self {
        invalidate();
        Self(invalidate)
    }
}

impl<F: Fn()> Drop for InvalidateAround<F> {
    fn drop(&mut self) {
        self.0();
    }
}

fn invalidate_answers(cx: &Exchange) {
    if Cache::is_changed_by(&cx.subject().target) {
        cx.cluster.cache.discovery_changed();
    } else {
        cx.cluster.cache.namespace_written();
    }
}
