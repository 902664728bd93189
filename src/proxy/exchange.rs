//! What the layers share about one request, and the shape of a layer.

use std::net::SocketAddr;
use std::sync::Arc;

use http::{HeaderMap, Request, Response};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use super::peer::Peer;
use super::state::cluster::Cluster;
use super::state::contexts::Context;
use super::state::policies::Snapshot;
use super::state::shared::ProxyState;
use crate::cluster::body::Body;
use crate::cluster::client::Client;
use crate::cluster::upstream::{self, Observer};
use crate::k8s::body::MAX_BYTES;
use crate::k8s::caller::{COMMAND, Caller, KUBECTL_SESSION, digest, header_text};
use crate::k8s::helm;
use crate::k8s::program::Programs;
use crate::k8s::request::RequestInfo;
use crate::k8s::status::Status;
use crate::policy::Policy;
use crate::policy::rules::decision::{Decision, Outcome};
use crate::policy::rules::request::Head;
use crate::policy::rules::scope::Subject;
use crate::telemetry::record::Record;

/// What a layer returns.
pub type Reply = Result<Response<Body>, Failure>;

/// Why there is no answer from the apiserver. It keeps its type until `rescue`, because it tells whether the
/// request can have had an effect.
#[derive(Debug)]
pub enum Failure {
    /// The proxy's own answer. The apiserver did not get the whole request.
    Refused(Status),
    Upstream(upstream::Error),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

impl From<upstream::Error> for Failure {
    fn from(error: upstream::Error) -> Self {
        Self::Upstream(error)
    }
}

/// One layer, with those below it.
pub trait Handler: Send + Sync + 'static {
    fn handle(&self, cx: &Exchange, request: Request<Body>) -> impl Future<Output = Reply> + Send;
}

/// A client's connection. Each open request and tunnel holds it, which is how the server tells that it is idle.
pub struct Connection {
    pub address: SocketAddr,
    /// A later connection may have the same address.
    pub id: u64,
    /// Counts against the proxy's limit on connections.
    _permit: OwnedSemaphorePermit,
    pub programs: Programs,
    /// The process at its other end, once that has been looked for.
    pub peer: OnceCell<Option<Peer>>,
    /// The last few programs that have opened watches on it.
    watchers: Mutex<Vec<u128>>,
}

impl Connection {
    pub fn new(address: SocketAddr, permit: OwnedSemaphorePermit) -> Self {
        Self {
            address,
            id: fastrand::u64(..),
            _permit: permit,
            programs: Programs::default(),
            peer: OnceCell::new(),
            watchers: Mutex::default(),
        }
    }

    pub fn note_watcher(&self, program: u128) {
        let mut watchers = self.watchers.lock();
        watchers.retain(|known| *known != program);
        watchers.insert(0, program);
        watchers.truncate(8);
    }

    pub fn watchers(&self) -> Vec<u128> {
        self.watchers.lock().clone()
    }
}

type Listener = dyn FnMut(&[u8]) + Send;

/// On a 101, for a layer that wants to see what the server then sends.
#[derive(Clone)]
pub struct TunnelTap(Arc<Mutex<Listener>>);

impl TunnelTap {
    pub fn new(tap: impl FnMut(&[u8]) + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(tap)))
    }

    pub fn show(&self, bytes: &[u8]) {
        self.0.lock()(bytes);
    }
}

type Rewriter = dyn FnMut(&[u8]) -> Option<Vec<u8>> + Send;

/// On a 101, for a layer that changes what the server then sends. `None` ends the tunnel.
#[derive(Clone)]
pub struct TunnelRewrite(Arc<Mutex<Rewriter>>);

impl TunnelRewrite {
    pub fn new(rewrite: impl FnMut(&[u8]) -> Option<Vec<u8>> + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(rewrite)))
    }

    pub fn apply(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.0.lock()(bytes)
    }
}

/// One request's context.
#[derive(Clone)]
pub struct Exchange {
    pub shared: Arc<ProxyState>,
    pub context: Arc<Context>,
    pub cluster: Arc<Cluster>,
    pub snapshot: Arc<Snapshot>,
    pub record: Arc<Record>,
    pub connection: Arc<Connection>,
}

impl Exchange {
    pub fn info(&self) -> &RequestInfo {
        &self.record.info
    }

    pub fn policy(&self) -> &Policy {
        &self.snapshot.policy
    }

    /// Why the history is not to have Secrets and helm's records, if it is not.
    pub fn why_secrets_go_unsaved(&self) -> Option<&'static str> {
        // Only their masks can be read, which `undo` would take for the values.
        if self.cluster.upstream.target.hides_secrets() {
            return Some("an outer proxy hides them, and has its own entry");
        }
        let is_on = self.policy().rules.undo.settings.saves_secrets(self.cluster.store.has_its_key_inside());
        (!is_on).then_some("undo.secrets is off")
    }

    pub fn head<'a>(&'a self, headers: &'a HeaderMap) -> Head<'a> {
        Head {
            info: self.info(),
            headers,
            user_agent: &self.record.user_agent,
            contexts: &self.cluster.contexts,
            types: None,
        }
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject {
            target: self.info().resource().unwrap_or_default(),
            user_agent: &self.record.user_agent,
            contexts: &self.cluster.contexts,
            ..Subject::default()
        }
    }

    /// What the request is part of. kubectl names its commands, and helm makes one connection for each.
    /// Without HTTP/2 it makes several, which can be told to belong together if it is the child of `run`.
    pub fn command(&self, headers: &HeaderMap) -> Option<u128> {
        if let Ok(of_inner_proxy) = header_text(headers, COMMAND).parse() {
            return Some(of_inner_proxy);
        }
        if headers.contains_key(KUBECTL_SESSION) {
            return Some(Caller::of(headers).0);
        }
        let is_helm = self.record.user_agent.starts_with(helm::AGENT);
        is_helm.then(|| {
            let connection = if self.shared.commands.is_run_of("helm") { 0 } else { self.connection.id };
            digest([&Caller::of(headers).0.to_le_bytes()[..], &connection.to_le_bytes()])
        })
    }

    /// `None` if nobody is to be told of the request's calls.
    pub fn observer(&self) -> Option<&dyn Observer> {
        self.record.is_observed().then(|| &*self.record as &dyn Observer)
    }

    /// For work that may outlive the request.
    pub fn shared_observer(&self) -> Option<Arc<dyn Observer>> {
        self.record.is_observed().then(|| self.record.clone() as Arc<dyn Observer>)
    }

    /// For reads as the caller who sent these headers.
    pub fn client(&self, caller: &HeaderMap) -> Client<'_> {
        let mut client = Client::new(&self.cluster.upstream, caller);
        client.observer = self.observer();
        client
    }

    pub fn record_decisions(&self, decisions: impl IntoIterator<Item = Decision>) {
        for decision in decisions {
            if decision.outcome == Outcome::Refused {
                self.record_event(
                    "Refused",
                    &format!("{} {}: {}", self.info().verb.as_str(), self.subject().target, decision.reason),
                );
            }
            self.record.notes.lock().decisions.push(decision);
        }
    }

    /// As a Kubernetes Event, if the policy says so. A read-only proxy writes none.
    pub fn record_event(&self, reason: &'static str, message: &str) {
        if self.policy().events
            && !self.shared.is_read_only
            && let Some(send) = self.cluster.events.warn(reason, message)
        {
            self.shared.tasks.spawn(send);
        }
    }

    /// What the caller is told of a failure.
    pub fn status_of(&self, failure: Failure) -> Status {
        match failure {
            Failure::Refused(status) => status,
            Failure::Upstream(error) => {
                error.to_status(&self.cluster.upstream.target.server, self.info().action.changes_objects())
            }
        }
    }
}

/// Reads an answer's body into memory, if it is no larger than an object can be.
pub async fn buffer_answer(response: Response<Body>) -> Reply {
    let (head, body) = response.into_parts();
    let body = body.buffer(|size| size <= MAX_BYTES).await;
    Ok(Response::from_parts(head, body.map_err(|error| upstream::Error::Broken(error.to_string()))?))
}
