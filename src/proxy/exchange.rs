//! What the layers share about one request, and the shape of a layer.

use std::sync::Arc;

use http::{HeaderMap, Request, Response};

use super::{Client, Shared};
use crate::body::Body;
use crate::k8s::body::MAX_BYTES;
use crate::k8s::request::RequestInfo;
use crate::k8s::status::Status;
use crate::policy::Policy;
use crate::policy::store::Snapshot;
use crate::rules::decision::Verdict;
use crate::rules::scope::Subject;
use crate::telemetry::record::Record;
use crate::upstream::lookup::Lookup;
use crate::upstream::{self, Observer};

pub type Reply = Result<Response<Body>, Status>;

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, cx: &Exchange, request: Request<Body>) -> impl Future<Output = Reply> + Send;
}

pub struct Exchange {
    pub shared: Arc<Shared>,
    pub snapshot: Arc<Snapshot>,
    pub record: Arc<Record>,
    pub client: Arc<Client>,
}

impl Exchange {
    pub fn info(&self) -> &RequestInfo {
        &self.record.info
    }

    pub fn policy(&self) -> &Policy {
        &self.snapshot.policy
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject { target: self.info().resource().unwrap_or_default(), user_agent: &self.record.user_agent }
    }

    pub fn observer(&self) -> Option<&dyn Observer> {
        self.record.trace.as_ref().map(|_| &*self.record as &dyn Observer)
    }

    /// For work that may outlive the request.
    pub fn shared_observer(&self) -> Option<Arc<dyn Observer>> {
        self.record.trace.as_ref().map(|_| self.record.clone() as Arc<dyn Observer>)
    }

    /// For reads as the caller who sent these headers.
    pub fn lookup(&self, caller: &HeaderMap) -> Lookup<'_> {
        let mut lookup = Lookup::new(&self.shared.upstream, caller);
        lookup.observer = self.observer();
        lookup
    }

    /// Records the decisions, and fails if one of them is a refusal.
    pub fn abide_by(&self, verdict: Verdict) -> Result<(), Status> {
        self.record.notes.lock().decisions.extend(verdict.decisions);
        verdict.refusal.map_or(Ok(()), Err)
    }

    pub fn upstream_failed(&self, error: &upstream::Error) -> Status {
        error.to_status(&self.shared.upstream.target.server, self.info().verb.is_write())
    }
}

/// Reads an answer's body into memory, if it is no larger than an object can be.
pub async fn buffer_answer(cx: &Exchange, response: Response<Body>) -> Reply {
    let (head, body) = response.into_parts();
    let body = body.buffer(|size| size <= MAX_BYTES).await;
    body.map(|body| Response::from_parts(head, body))
        .map_err(|error| cx.upstream_failed(&upstream::Error::Broken(error.to_string())))
}
