//! The way in: works out what a request asks for, and fixes the policy that it will see.

use std::sync::Arc;
use std::time::Instant;

use http::header::USER_AGENT;
use http::{Request, Response};
use http_body::Body as _;
use hyper::body::Incoming;

use super::exchange::{Client, Exchange, Handler};
use super::state::ProxyState;
use crate::body::Body;
use crate::k8s::request::RequestInfo;
use crate::telemetry::record::Record;

/// The stack, ready to take requests.
pub struct Proxy<H> {
    pub shared: Arc<ProxyState>,
    layers: H,
}

impl<H: Handler> Proxy<H> {
    pub(super) fn new(shared: Arc<ProxyState>, layers: H) -> Self {
        Self { shared, layers }
    }

    pub async fn serve(self: Arc<Self>, client: Arc<Client>, request: Request<Incoming>) -> Response<Body> {
        let agent = request.headers().get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
        let record = Record {
            info: RequestInfo::new(request.method(), request.uri()),
            method: request.method().clone(),
            version: request.version(),
            peer: client.address,
            user_agent: String::from_utf8_lossy(&agent[..agent.len().min(512)]).into(),
            started: Instant::now(),
            trace: self.shared.telemetry.tracer.as_ref().map(|tracer| tracer.start(request.headers())),
            notes: Default::default(),
        };
        let cx = Exchange {
            shared: self.shared.clone(),
            cluster: self.shared.cluster.clone(),
            snapshot: self.shared.policies.current(),
            record: record.into(),
            client,
        };
        let request =
            request.map(|body| if body.is_end_stream() { Body::empty() } else { Body::Incoming(body) });
        self.layers
            .handle(&cx, request)
            .await
            .unwrap_or_else(|failure| cx.status_of(failure).to_response().map(Body::Full))
    }
}
