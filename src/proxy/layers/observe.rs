//! Reports each request when it is answered and when its body ends, however that comes about.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, StatusCode};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::upgrade::Tunnel;
use crate::cluster::body::{Body, BoxError, Tap};
use crate::k8s::request::Verb;
use crate::proxy::exchange::{Connection, Exchange, Handler, Reply};
use crate::proxy::meter::Meter;
use crate::proxy::state::shared::ProxyState;
use crate::telemetry::record::{Record, audit_id};

/// The layer that reports to telemetry.
pub struct Observe<H>(pub H);

impl<H: Handler> Handler for Observe<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let mut open = OpenRequest {
            shared: cx.shared.clone(),
            record: cx.record.clone(),
            _connection: cx.connection.clone(),
            meter: Meter::new(&cx.record, &cx.shared.telemetry.report, &request),
            answered: false,
            draining: None,
        };
        let mut response = self.0.handle(cx, request).await?;
        {
            let mut notes = cx.record.notes.lock();
            notes.status = Some(response.status());
            if cx.record.trace.is_some() || !notes.decisions.is_empty() {
                notes.audit_id = audit_id(response.headers());
            }
        }
        open.meter.head(&cx.record, &cx.shared.telemetry.report, &response);
        open.answered = true;
        cx.shared.telemetry.answered(&cx.record);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            && let Some(tunnel) = response.extensions_mut().remove::<Tunnel>()
        {
            // `open` moves along, so that the request is reported as finished when the tunnel ends.
            cx.shared.tasks.spawn(async move { (tunnel.splice().await, open) });
            return Ok(response);
        }
        let follows = cx.info().verb == Verb::Watch
            || cx.info().long_running && cx.subject().target.subresource == "log";
        open.draining = follows.then(|| Box::pin(cx.shared.draining.clone().cancelled_owned()));
        Ok(response.map(|body| body.tapped(open)))
    }
}

/// Lives as long as the request does.
struct OpenRequest {
    shared: Arc<ProxyState>,
    record: Arc<Record>,
    _connection: Arc<Connection>,
    meter: Meter,
    answered: bool,
    /// For a stream that would never end by itself.
    draining: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl Tap for OpenRequest {
    fn data(&mut self, chunk: &Bytes) {
        self.meter.data(&self.record, &self.shared.telemetry.report, chunk);
    }

    fn ended(&mut self) {
        self.meter.ended();
    }

    fn failed(&mut self, _: &BoxError) {
        self.record.notes.lock().broken = true;
    }

    /// A watch's clean end makes its client reconnect. A log's would say that the container has finished.
    fn poll_cut(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let drained = self.draining.as_mut().map_or(Poll::Pending, |draining| draining.as_mut().poll(cx));
        drained.map(|()| {
            if self.record.info.verb == Verb::Watch {
                Ok(())
            } else {
                Err("the proxy is shutting down".into())
            }
        })
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        if !self.answered {
            self.shared.telemetry.answered(&self.record);
        }
        let took = self.record.started.elapsed();
        self.record.notes.lock().took = took;
        self.meter.finish(&self.record, &self.shared.telemetry.report, took);
        self.shared.telemetry.finished(self.record.clone());
    }
}
