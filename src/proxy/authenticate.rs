//! With `--credentials proxy`, only a caller with the proxy's token may borrow its credentials.

use http::header::AUTHORIZATION;
use http::{Request, StatusCode};

use super::exchange::{Exchange, Handler, Reply};
use crate::body::Body;
use crate::crypto::is_bearer;
use crate::k8s::status::Status;

/// The layer that checks the proxy's token.
pub struct Authenticate<H>(pub H);

impl<H: Handler> Handler for Authenticate<H> {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        if let Some(token) = &cx.shared.token
            && !request
                .headers_mut()
                .remove(AUTHORIZATION)
                .is_some_and(|given| is_bearer(given.as_bytes(), token))
        {
            let message = "the request lacks this proxy's token; use the kubeconfig that the proxy wrote";
            return Err(Status::new(StatusCode::UNAUTHORIZED, message).into());
        }
        self.0.handle(cx, request).await
    }
}
