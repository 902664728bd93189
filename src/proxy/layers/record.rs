//! Records each create, update, patch and scale for `undo`, and keeps the answers that spare that a read.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::{HeaderMap, Method, Request, StatusCode};
use tokio::sync::oneshot;

use crate::cluster::body::{Body, Tap};
use crate::k8s::body::MAX_BYTES;
use crate::k8s::encoding::Encoding;
use crate::k8s::query;
use crate::k8s::request::{Action, Verb};
use crate::k8s::status::Status;
use crate::policy::rules::decision::Mode;
use crate::proxy::exchange::{Exchange, Handler, Reply};
use crate::proxy::record::{self, Write};
use crate::proxy::state::cluster::Cluster;
use crate::proxy::state::reads::{Key, Read};

pub struct RecordChanges<H>(Arc<H>);

impl<H: Handler> Handler for RecordChanges<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let target = cx.subject().target;
        if cx.policy().rules.undo.mode == Mode::Disabled || !record::is_recorded_type(target) {
            return self.0.handle(cx, request).await;
        }
        let (parts, body) = request.into_parts();
        let is_write = cx.info().action == Action::Write;
        let write =
            if is_write { Box::pin(Write::of(cx, &parts, body.as_full().cloned())).await } else { None };
        let request = Request::from_parts(parts, body);
        if let Some(write) = write {
            // In a task of its own, so that what it did is known even if the caller hangs up.
            let (inner, own, (answer, answered)) = (self.0.clone(), cx.clone(), oneshot::channel());
            cx.shared.tasks.spawn(async move { record::send(&*inner, &own, write, request, answer).await });
            return answered
                .await
                .map_err(|error| Status::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        }
        if cx.info().action.changes_objects() {
            cx.cluster.reads.forget(Key::new(request.headers(), target));
        }
        // With a resourceVersion, the answer may come from a cache that is behind.
        let is_current_object = cx.info().verb == Verb::Get
            && request.method() == Method::GET
            && target.subresource.is_empty()
            && query::first(request.uri().query().unwrap_or(""), "resourceVersion").is_none();
        if is_current_object { self.read(cx, request).await } else { self.0.handle(cx, request).await }
    }
}

impl<H: Handler> RecordChanges<H> {
    pub fn new(inner: H) -> Self {
        Self(inner.into())
    }

    async fn read(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        let (key, floor) = (Key::new(request.headers(), cx.subject().target), cx.cluster.reads.floor());
        let response = self.0.handle(cx, request).await?;
        if response.status() == StatusCode::NOT_FOUND {
            cx.cluster.reads.keep(key, Read::new(None, HeaderMap::new(), floor));
        }
        if response.status() != StatusCode::OK || Encoding::of(response.headers()) != Some(Encoding::Json) {
            return Ok(response);
        }
        let encoding = response.headers().get(CONTENT_ENCODING);
        let headers = encoding.map(|value| (CONTENT_ENCODING, value.clone())).into_iter().collect();
        let copier = Copier { cluster: cx.cluster.clone(), key, floor, headers, bytes: Some(Vec::new()) };
        Ok(response.map(|body| body.tapped(copier)))
    }
}

/// Keeps an answer that passes whole.
struct Copier {
    cluster: Arc<Cluster>,
    key: Key,
    floor: u64,
    headers: HeaderMap,
    /// `None` once it is too large, or kept.
    bytes: Option<Vec<u8>>,
}

impl Tap for Copier {
    fn data(&mut self, chunk: &Bytes) {
        self.bytes.take_if(|bytes| bytes.len() + chunk.len() > MAX_BYTES);
        self.bytes.iter_mut().for_each(|bytes| bytes.extend_from_slice(chunk));
    }

    fn ended(&mut self) {
        if let Some(bytes) = self.bytes.take() {
            let body = Some(bytes.into_boxed_slice().into());
            self.cluster.reads.keep(self.key, Read::new(body, std::mem::take(&mut self.headers), self.floor));
        }
    }
}
