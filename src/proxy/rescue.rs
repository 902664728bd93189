//! Turns every failure into a Status, and the decisions' warnings into headers.

use http::header::WARNING;
use http::{Request, StatusCode};

use super::exchange::{Exchange, Handler, Reply};
use crate::body::Body;
use crate::k8s::status::{Status, warning};
use crate::rules::settings::RuleName;

/// Well under what the HTTP library refuses by itself, so that the refusal can be a Status.
const MAX_HEADER_BYTES: usize = 256 << 10;

pub struct Rescue<H>(pub H);

impl<H: Handler> Handler for Rescue<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let size: usize =
            request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let reply = match size {
            0..=MAX_HEADER_BYTES => self.0.handle(cx, request).await,
            _ => Err(Status::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the request's headers are over 256 KiB",
            )),
        };
        let mut response = reply.unwrap_or_else(|status| status.to_response().map(Body::Full));
        if cx.policy().warnings {
            // A clamp is no news to a caller whose delete failed anyway.
            let failed = !response.status().is_success();
            let notes = cx.record.notes.lock();
            let told =
                notes.decisions.iter().filter(|decision| !(failed && decision.rule == RuleName::GracePeriod));
            for text in told.filter_map(|decision| decision.warning.as_ref()) {
                response.headers_mut().append(WARNING, warning(text));
            }
        }
        Ok(response)
    }
}
