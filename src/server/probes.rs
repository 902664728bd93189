//! `/metrics`, `/healthz` and `/readyz`, in plain HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::listener::accept;
use crate::body::Body;
use crate::proxy::ProxyState;
use crate::spelled::Spelled;
use crate::telemetry::logs;
use crate::telemetry::metrics::Reading;

pub async fn serve(listener: TcpListener, shared: Arc<ProxyState>) {
    let places = Arc::new(Semaphore::new(16));
    while let Ok(permit) = places.clone().acquire_owned().await {
        let ((stream, _), shared) = (accept(&listener).await, shared.clone());
        let service = service_fn(move |request: http::Request<_>| {
            let shared = shared.clone();
            async move { Ok::<_, Infallible>(answer(request.uri().path(), &shared).await) }
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (tokio::time::timeout(Duration::from_secs(5), connection).await, permit) });
    }
}

/// Readiness leaves the apiserver out: a sidecar that waited for it would keep its app from starting.
async fn answer(path: &str, shared: &ProxyState) -> Response<Body> {
    let (status, text) = match (path, &shared.telemetry.metrics) {
        ("/readyz", _) if shared.draining.is_cancelled() => {
            (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n".into())
        }
        ("/healthz" | "/readyz", _) => (StatusCode::OK, "ok\n".into()),
        ("/metrics", Some(metrics)) if let Ok(text) = metrics.render(readings(shared).await) => {
            (StatusCode::OK, text)
        }
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    let mut response = Response::new(Body::Full(text.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}

async fn readings(shared: &ProxyState) -> Vec<Reading> {
    let (counts, cache, seen) =
        (shared.telemetry.activity.counts(), shared.cluster.cache.stats(), shared.cluster.seen.stats());
    let (policy, health) = (shared.policies.current(), shared.policies.health());
    let (exported, dropped) =
        shared.telemetry.tracer.as_ref().map_or((0, 0), |tracer| tracer.queue().counts());
    let one = |name, help, value: u64| Reading { name, help, samples: vec![(vec![], value)] };
    let by = |name, help, label, values: Vec<(&str, u64)>| Reading {
        name,
        help,
        samples: values.into_iter().map(|(text, value)| (vec![(label, text.to_owned())], value)).collect(),
    };
    let limits = &policy.policy.rules.delete_budget.settings.limits;
    let standings = shared.cluster.budget.states(limits).await;
    let store_failing = standings.is_err() || shared.cluster.budget.failure().is_some();
    let standings: Vec<_> = limits.iter().zip(standings.unwrap_or_default()).collect();
    let decisions = counts.decisions.iter().map(|((rule, outcome), count)| {
        (vec![("rule", (*rule).into()), ("outcome", outcome.as_str().into())], *count)
    });
    vec![
        Reading { name: "decisions_total", help: "Decisions made", samples: decisions.collect() },
        by(
            "cache_requests_total",
            "Requests that the cache handled",
            "outcome",
            counts.cache.iter().map(|(o, n)| (o.as_str(), *n)).collect(),
        ),
        one("cache_entries", "Documents in the cache", cache.entries as u64),
        one("cache_bytes", "Memory that the cache holds", cache.bytes as u64),
        one("open_watches", "Watches that are open", counts.open_watches),
        one(
            "upstream_connections",
            "Connections to the apiserver, tunnels aside",
            shared.cluster.upstream.open_connections() as u64,
        ),
        by(
            "policy_reloads_total",
            "Changes of policy",
            "result",
            vec![("ok", health.reloads), ("failed", health.failed_reloads)],
        ),
        by(
            "pins_total",
            "Deletes sent with a UID",
            "source",
            seen.pins_by_source().map(|(source, counts)| (source, counts.sent)).collect(),
        ),
        by(
            "pin_conflicts_total",
            "Deletes that got 409 for their UID",
            "source",
            seen.pins_by_source().map(|(source, counts)| (source, counts.conflicts)).collect(),
        ),
        one("remembered_uids", "UIDs in the store", seen.entries as u64),
        one("remembered_uids_evicted_total", "UIDs dropped to make room", seen.evicted),
        one("unreadable_answers_total", "Answers that no UIDs could be learned from", seen.lost),
        by(
            "budget_used",
            "Deletes in a limit's window",
            "limit",
            standings.iter().map(|(l, s)| (&*l.name, s.used as u64)).collect(),
        ),
        by(
            "budget_max",
            "Deletes that a limit allows",
            "limit",
            limits.iter().map(|l| (&*l.name, l.max.into())).collect(),
        ),
        by(
            "budget_latched",
            "1 while a limit is latched shut",
            "limit",
            standings.iter().map(|(l, s)| (&*l.name, s.latched.into())).collect(),
        ),
        one("budget_store_failing", "1 while the budget cannot be read or stored", store_failing.into()),
        one("spans_exported_total", "Spans that the exporter took", exported),
        one("spans_dropped_total", "Spans lost to a full queue or a failed export", dropped),
        one("log_lines_dropped_total", "Log lines lost because stderr was not read", logs::dropped()),
    ]
}
