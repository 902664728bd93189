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
use super::readings;
use crate::cluster::body::Body;
use crate::proxy::ProxyState;

pub async fn serve(listener: TcpListener, shared: Arc<ProxyState>) {
    let permits = Arc::new(Semaphore::new(16));
    while let Ok(permit) = permits.clone().acquire_owned().await {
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
        ("/metrics", Some(metrics))
            if let Ok(text) = metrics.render(readings::of(shared, metrics.by_context).await) =>
        {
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
