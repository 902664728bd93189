//! The end of the stack: the request goes to the apiserver.

use std::time::Duration;

use http::Request;

use crate::cluster::body::Body;
use crate::cluster::upstream::{Call, Error, Lane};
use crate::k8s::body::MAX_BYTES;
use crate::k8s::status::Status;
use crate::proxy::exchange::{Exchange, Handler, Reply};
use crate::proxy::meter;
use crate::proxy::upload::{self, Buffered, Stall, try_buffer};

/// The innermost handler, which has no layer below it.
pub struct Forward;

impl Handler for Forward {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        let usual = if cx.info().long_running { Lane::LongRunning } else { Lane::Short };
        let lane = request.extensions().get().copied().unwrap_or(usual);
        let mut stall = None;
        // Only a buffered body can be sent again after the apiserver's GOAWAY, which is routine.
        if lane == Lane::Short && !matches!(try_buffer(&mut request, MAX_BYTES).await?, Buffered::Whole(_)) {
            stall = Some(Box::pin(upload::stream(&mut request)).await?);
        }
        let (head, body) = request.into_parts();
        let call = Call { lane, is_lookup: false, observer: cx.observer() };
        let whole = body.as_full().cloned();
        meter::note_sent(&cx.record, &head.headers, whole.as_ref());
        let answer = cx.cluster.upstream.send(&head, body, call).await;
        if !answer.as_ref().is_ok_and(|answer| answer.status().is_success()) {
            meter::note_failed(&cx.record, whole.as_ref());
        }
        if let Some(status) = stall.as_ref().and_then(Stall::status) {
            return Err(status.into());
        }
        answer.map_err(|error| match error {
            // A streamed body is gone, so it is for the client to send it again.
            Error::Unprocessed(_) if stall.is_some() => {
                Status { retry_after: Some(Duration::ZERO), ..cx.status_of(error.into()) }.into()
            }
            error => error.into(),
        })
    }
}
