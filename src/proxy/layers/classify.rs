//! The way in: works out what a request asks for and in which context, and takes its snapshot of the policy.

use std::sync::Arc;
use std::time::Instant;

use http::header::{USER_AGENT, WARNING};
use http::{Request, Response, StatusCode};
use http_body::Body as _;
use hyper::body::Incoming;

use super::malformed;
use super::route::Port;
use crate::cluster::body::Body;
use crate::k8s::request::RequestInfo;
use crate::k8s::status::{Status, warning};
use crate::proxy::exchange::{Connection, Exchange, Handler};
use crate::proxy::state::shared::ProxyState;
use crate::telemetry::record::Record;

/// The stack behind one port, ready to take requests.
pub struct Proxy<H> {
    pub shared: Arc<ProxyState>,
    port: Port,
    layers: H,
}

impl<H: Handler> Proxy<H> {
    pub fn new(shared: Arc<ProxyState>, port: Port, layers: H) -> Self {
        Self { shared, port, layers }
    }

    pub async fn serve(
        self: Arc<Self>,
        connection: Arc<Connection>,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let mut request =
            request.map(|body| if body.is_end_stream() { Body::empty() } else { Body::Incoming(body) });
        let routed = self.port.route(&self.shared.contexts, request.headers_mut());
        let agent = request.headers().get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
        let record = Arc::new(Record {
            destination: routed.as_ref().ok().map(|(cluster, _)| cluster.destination.clone()),
            info: RequestInfo::new(request.method(), request.uri()),
            method: request.method().clone(),
            version: request.version(),
            peer: connection.address,
            user_agent: String::from_utf8_lossy(&agent[..agent.len().min(512)]).into(),
            started: Instant::now(),
            trace: self.shared.telemetry.tracer.as_ref().map(|tracer| tracer.start(request.headers())),
            notes: Default::default(),
        });
        let (cluster, context) = match routed {
            Ok((cluster, context)) => (cluster, context.clone()),
            Err(status) => {
                let status = malformed::check(&record.info, &request).err().unwrap_or(status);
                return self.refuse_unrouted(record, &status);
            }
        };
        let snapshot = self.shared.policies.current();
        let cx = Exchange { shared: self.shared.clone(), context, cluster, snapshot, record, connection };
        self.layers
            .handle(&cx, request)
            .await
            .unwrap_or_else(|failure| cx.status_of(failure).to_response().map(Body::Full))
    }

    /// For a request that has no context, and so reaches no layer.
    fn refuse_unrouted(&self, record: Arc<Record>, status: &Status) -> Response<Body> {
        record.notes.lock().status = Some(status.code);
        record.notes.lock().took = record.started.elapsed();
        let mut response = status.to_response().map(Body::Full);
        // kubectl begins with discovery, and prints "unknown" for the message of a Status that it gets there.
        if record.info.resource().is_none() && status.code != StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WARNING, warning(&status.message));
        }
        self.shared.telemetry.answered(&record);
        self.shared.telemetry.finished(record);
        response
    }
}
