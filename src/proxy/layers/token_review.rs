//! Answers a TokenReview of the proxy's own token, which is how kr8s asks who it is.
//!
//! The apiserver would not know that token, and would write it to the audit log.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use serde_json::json;

use crate::cluster::body::Body;
use crate::cluster::upstream::Call;
use crate::k8s::body::{Document, Kind, Schema, field};
use crate::k8s::encoding::Encoding;
use crate::k8s::status::Status;
use crate::proxy::exchange::{Exchange, Handler, Reply};
use crate::proxy::upload::buffer;

const TOKEN_REVIEW: Schema = &[field(2, "spec", Kind::Message(&[field(1, "token", Kind::Text)]))];

/// The layer. Reviews of other tokens pass through.
pub struct ReviewOwnToken<H>(pub H);

impl<H: Handler> Handler for ReviewOwnToken<H> {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        if let Some(token) = &cx.context.token
            && cx.info().resource().is_some_and(|target| target.is("authentication.k8s.io", "tokenreviews"))
            && let Some(body) = buffer(&mut request).await?
            && memchr::memmem::find(&body, token.as_bytes()).is_some()
        {
            let review = Document::read(Encoding::of(request.headers()), body, TOKEN_REVIEW);
            if !review.is_ok_and(|review| review.fields()["spec"]["token"] == *token) {
                let message =
                    "the body holds this proxy's token, but is not a TokenReview of it; it was not sent on";
                return Err(Status::new(StatusCode::BAD_REQUEST, message).into());
            }
            return Box::pin(answer(cx, token)).await;
        }
        self.0.handle(cx, request).await
    }
}

async fn answer(cx: &Exchange, token: &str) -> Reply {
    let call = Call { is_lookup: true, observer: cx.observer(), ..Call::default() };
    let user = cx.cluster.upstream.whoami(call).await?;
    let user = user.map_err(|code| {
        Status::new(code, format!("the apiserver would not say whose credentials this proxy holds: {code}"))
    })?;
    let review = json!({
        "kind": "TokenReview",
        "apiVersion": "authentication.k8s.io/v1",
        "metadata": {},
        "spec": {"token": token},
        "status": {"authenticated": user["username"].is_string(), "user": user},
    });
    let mut response = Response::new(Body::Full(review.to_string().into()));
    *response.status_mut() = StatusCode::CREATED;
    // Clients that prefer protobuf or CBOR accept JSON too.
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}
