//! The end of the stack: the request goes to the apiserver.

use http::Request;

use super::exchange::{Exchange, Handler, Reply, buffer};
use crate::body::Body;
use crate::upstream::{Call, Lane};

pub struct Forward;

impl Handler for Forward {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        let usual = if cx.info().long_running { Lane::LongRunning } else { Lane::Short };
        let lane = request.extensions().get().copied().unwrap_or(usual);
        // Only a body that is in memory can be sent again after a GOAWAY.
        if lane == Lane::Short {
            buffer(&mut request).await?;
        }
        let (head, body) = request.into_parts();
        let call = Call { lane, is_lookup: false, observer: cx.observer() };
        cx.shared.upstream.send(&head, body, call).await.map_err(|error| cx.upstream_failed(&error))
    }
}
