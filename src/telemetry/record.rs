//! What is known of one request. It holds no credential, no body, and of a query only selectors and `limit`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Version};
use opentelemetry::SpanId;
use parking_lot::Mutex;

use super::cache_outcome::CacheOutcome;
use super::report::reporter::Verdict;
use super::report::request::{Answered, Asked, Sent};
use super::report::role::{Lookup, Right};
use super::trace::{Trace, new_span_id};
use crate::cluster::body::Body;
use crate::cluster::upstream::target::Server;
use crate::cluster::upstream::{self, Observer};
use crate::k8s::caller::AUDIT_ID;
use crate::k8s::catalog::Catalog;
use crate::k8s::request::RequestInfo;
use crate::policy::rules::decision::Decision;
use crate::policy::rules::facts::Source;

/// The most calls to the apiserver that get a span, for one request. A paged lookup could make any number.
const MAX_ATTEMPTS: usize = 128;
/// The index of an attempt that gets no span. `ended` finds nothing under it.
const NOT_RECORDED: usize = usize::MAX;

/// One request, from its arrival until its answer ends.
pub struct Record {
    /// `None` for a request that no context admitted.
    pub destination: Option<Arc<Destination>>,
    pub info: RequestInfo,
    pub method: Method,
    pub version: Version,
    pub peer: SocketAddr,
    pub user_agent: String,
    pub started: Instant,
    /// Only with an exporter.
    pub trace: Option<Trace>,
    pub notes: Mutex<Notes>,
}

/// The context that a request is for, and its apiserver.
pub struct Destination {
    pub context: Arc<str>,
    pub url: String,
    pub host: Arc<str>,
    pub port: u16,
}

impl Destination {
    pub fn new(context: &str, server: &Server) -> Self {
        Self {
            context: context.into(),
            url: server.to_string(),
            host: server.host().into(),
            port: server.port(),
        }
    }
}

/// What the layers add to a [`Record`] as the request passes them.
#[derive(Default)]
pub struct Notes {
    /// `None` if the client left before there was an answer.
    pub status: Option<StatusCode>,
    pub audit_id: Option<HeaderValue>,
    pub decisions: Vec<Decision>,
    /// Known only for a request that the rules judged.
    pub dry_run: bool,
    /// Also known only then. Empty if the caller acts as itself.
    pub impersonated_user: String,
    /// The cluster's resource types, if they were looked up for it.
    pub types: Option<Arc<Catalog>>,
    pub cache: Option<CacheOutcome>,
    pub uid_source: Option<Source>,
    /// The answer's body broke off upstream.
    pub broken: bool,
    pub took: Duration,
    pub attempts: Vec<Attempt>,
    /// `None` unless the request went to the apiserver.
    pub sent: Option<Sent>,
    /// In the answer, if it is a list that was scanned to its end.
    pub objects: Option<usize>,
    /// Those of the proxy's own lookups without which it would have been refused.
    pub lookups: Vec<Lookup>,
    /// Whether all further lookups count among those.
    pub needs_every_lookup: bool,
    /// Only with an exporter, and once the answer has ended.
    pub measured: Option<Box<Measured>>,
}

/// What a span tells beyond the request's URL and status.
pub struct Measured {
    pub asked: Asked,
    pub answered: Answered,
    pub verdict: Verdict,
    /// UIDs, since the apiserver does not tell the names.
    pub priority_level: String,
    pub flow_schema: String,
}

/// One request to the apiserver, up to its answer's head. Times count from the start of the [`Record`].
pub struct Attempt {
    pub span_id: SpanId,
    pub method: Method,
    /// For a lookup. Other attempts have the request's own path.
    pub lookup_path: Option<String>,
    pub resends: u32,
    pub started: Duration,
    pub ended: Option<Duration>,
    pub result: Option<Result<StatusCode, &'static str>>,
    pub audit_id: Option<HeaderValue>,
}

impl Record {
    /// Empty if no context admitted it.
    pub fn context(&self) -> Arc<str> {
        self.destination.as_ref().map(|destination| destination.context.clone()).unwrap_or_default()
    }

    /// The same, borrowed.
    pub fn context_name(&self) -> &str {
        self.destination.as_ref().map_or("", |destination| &destination.context)
    }

    pub fn is_observed(&self) -> bool {
        self.trace.is_some() || self.notes.lock().needs_every_lookup
    }

    fn note_lookup(&self, request: &Parts) {
        let mut notes = self.notes.lock();
        let info = notes.needs_every_lookup.then(|| RequestInfo::new(&request.method, &request.uri));
        let right = info.as_ref().and_then(|info| Some(Right::of(info.verb.as_str(), info.resource()?)));
        if let Some(lookup) = right.map(Lookup::from).filter(|lookup| !notes.lookups.contains(lookup)) {
            notes.lookups.push(lookup);
        }
    }

    pub fn start_time(&self) -> SystemTime {
        SystemTime::now() - self.started.elapsed()
    }
}

/// A copy of the `Audit-Id`. A clone would keep the connection's read buffer alive for as long as a watch lasts.
pub fn audit_id(headers: &HeaderMap) -> Option<HeaderValue> {
    HeaderValue::from_bytes(headers.get(AUDIT_ID)?.as_bytes()).ok()
}

impl Observer for Record {
    fn started(&self, request: &Parts, resends: u32, is_lookup: bool, headers: &mut HeaderMap) -> usize {
        if is_lookup {
            self.note_lookup(request);
        }
        let Some(trace) = &self.trace else { return NOT_RECORDED };
        let span_id = new_span_id();
        trace.propagate(span_id, headers);
        let attempts = &mut self.notes.lock().attempts;
        if !trace.sampled || attempts.len() == MAX_ATTEMPTS {
            return NOT_RECORDED;
        }
        // Most requests have one attempt, and `push` would allocate for four.
        attempts.reserve_exact(1);
        attempts.push(Attempt {
            span_id,
            method: request.method.clone(),
            lookup_path: is_lookup.then(|| request.uri.path().into()),
            resends,
            started: self.started.elapsed(),
            ended: None,
            result: None,
            audit_id: None,
        });
        attempts.len() - 1
    }

    fn ended(&self, attempt: usize, result: Result<&Response<Body>, &upstream::Error>) {
        if let Some(attempt) = self.notes.lock().attempts.get_mut(attempt) {
            attempt.ended = Some(self.started.elapsed());
            attempt.result = Some(result.map(Response::status).map_err(upstream::Error::kind));
            attempt.audit_id = result.ok().and_then(|response| audit_id(response.headers()));
        }
    }
}
