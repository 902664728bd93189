//! `/metrics`, `/healthz` and `/readyz`, in plain HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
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
    serve_pages(listener, move |path| page(path, shared.clone())).await;
}

/// `page` gets each request's path.
pub async fn serve_pages<F: Future<Output = (StatusCode, String)> + Send + 'static>(
    listener: TcpListener,
    page: impl Fn(String) -> F + Clone + Send + 'static,
) {
    let permits = Arc::new(Semaphore::new(16));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let ((stream, _), page) = (accept(&listener).await, page.clone());
        let service = service_fn(move |request: http::Request<_>| {
            page(request.uri().path().into()).map(|page| Ok::<_, Infallible>(answer(page)))
        });
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (tokio::time::timeout(Duration::from_secs(5), connection).await, permit) });
    }
}

/// Readiness leaves the apiserver out: a sidecar that waited for it would keep its app from starting.
async fn page(path: String, shared: Arc<ProxyState>) -> (StatusCode, String) {
    match (path.as_str(), &shared.telemetry.metrics) {
        ("/readyz", _) if shared.draining.is_cancelled() => {
            (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n".into())
        }
        ("/healthz" | "/readyz", _) => (StatusCode::OK, "ok\n".into()),
        ("/metrics", Some(metrics))
            if let Ok(text) = metrics.render(readings::of(&shared, metrics.by_context).await) =>
        {
            (StatusCode::OK, text)
        }
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    }
}

fn answer((status, text): (StatusCode, String)) -> Response<Body> {
    let mut response = Response::new(Body::Full(text.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
