//! `POST /review` and `GET /healthz`, over TLS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::review::Reviewer;
use crate::cluster::body::Body;
use crate::proxy::listen::listener::accept;

/// Twice the largest object that the apiserver takes, since an update holds the old one too.
const MAX_BYTES: usize = 7 << 20;
/// The longest that an apiserver waits for a webhook.
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn serve(
    listener: TcpListener,
    tls: watch::Receiver<Option<TlsAcceptor>>,
    reviewer: Arc<Reviewer>,
) -> Infallible {
    tracing::info!(address = listener.local_addr().ok().map(|at| at.to_string()), "admitting pods");
    loop {
        let (stream, _) = accept(&listener).await;
        let Some(tls) = tls.borrow().clone() else { continue };
        let reviewer = reviewer.clone();
        _ = stream.set_nodelay(true);
        tokio::spawn(tokio::time::timeout(TIMEOUT, async move {
            let stream = TokioIo::new(tls.accept(stream).await.ok()?);
            let service = service_fn(|request| answer(request, &reviewer));
            // A kept connection would lead to a replica that has gone, and that pod would get no sidecar.
            http1::Builder::new().keep_alive(false).serve_connection(stream, service).await.ok()
        }));
    }
}

async fn answer(request: Request<Incoming>, reviewer: &Reviewer) -> Result<Response<Body>, Infallible> {
    let (status, content_type, text) = match request.uri().path() {
        "/healthz" => (StatusCode::OK, "text/plain", "ok\n".into()),
        "/review" => {
            let body = Limited::new(request.into_body(), MAX_BYTES).collect().await;
            match reviewer.answer(&body.map(|body| body.to_bytes()).unwrap_or_default()).await {
                Some(review) => (StatusCode::OK, "application/json", review.to_string()),
                None => (StatusCode::BAD_REQUEST, "text/plain", "expected an AdmissionReview\n".into()),
            }
        }
        _ => (StatusCode::NOT_FOUND, "text/plain", "try /review or /healthz\n".into()),
    };
    let mut response = Response::new(Body::Full(text.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(response)
}
