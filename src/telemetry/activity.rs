//! Counts since the start, the log line of each decision, and the stream that `tail` reads.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::cache_outcome::CacheOutcome;
use super::record::Record;
use crate::k8s::catalog::Catalog;
use crate::k8s::request::Verb;
use crate::policy::rules::decision::{Decision, Outcome};
use crate::text::keyword::Keyword;

/// How far a reader may fall behind before it loses decisions.
const BACKLOG: usize = 1024;

pub const MAX_REFUSALS: usize = 10;

/// Totals since the proxy started.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub requests: u64,
    pub open_watches: u64,
    pub decisions: BTreeMap<(&'static str, Outcome), u64>,
    pub cache: BTreeMap<CacheOutcome, u64>,
    /// The first few different refusals.
    pub refusals: Vec<String>,
    /// The decisions again, by context.
    pub decisions_in: BTreeMap<(Arc<str>, &'static str, Outcome), u64>,
}

/// A decision, and the request that it was about.
#[derive(Clone)]
pub struct Event {
    pub time: Timestamp,
    pub decision: Arc<Decision>,
    pub request: Arc<Request>,
}

/// What is told of a request along with its decisions.
pub struct Request {
    pub context: Arc<str>,
    pub info: crate::k8s::request::RequestInfo,
    pub user_agent: String,
    pub impersonated_user: String,
    pub dry_run: bool,
    pub types: Option<Arc<Catalog>>,
    pub status: Option<u16>,
    pub audit_id: String,
    pub trace_id: String,
}

type Listener = dyn Fn(&str) + Send + Sync;

/// The counts, and the stream of decisions.
pub struct Activity {
    counts: Mutex<Counts>,
    events: broadcast::Sender<Event>,
    /// Is given the reason of each refusal, before that is answered.
    pub on_refusal: OnceLock<Box<Listener>>,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            counts: Mutex::default(),
            events: broadcast::Sender::new(BACKLOG),
            on_refusal: OnceLock::new(),
        }
    }
}

impl Activity {
    pub fn counts(&self) -> Counts {
        self.counts.lock().clone()
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    pub(super) fn answered(&self, record: &Record) {
        let (notes, mut counts) = (record.notes.lock(), self.counts.lock());
        counts.requests += 1;
        counts.open_watches += u64::from(record.info.verb == Verb::Watch);
        notes.cache.inspect(|outcome| *counts.cache.entry(*outcome).or_default() += 1);
        if notes.decisions.is_empty() {
            return;
        }
        let request = Arc::new(Request {
            context: record.context(),
            info: record.info.clone(),
            user_agent: record.user_agent.clone(),
            impersonated_user: notes.impersonated_user.clone(),
            dry_run: notes.dry_run,
            types: notes.types.clone(),
            status: notes.status.map(|status| status.as_u16()),
            audit_id: notes.audit_id.as_ref().and_then(|id| id.to_str().ok()).unwrap_or("").into(),
            trace_id: record.trace.as_ref().map(|trace| trace.id.to_string()).unwrap_or_default(),
        });
        for decision in &notes.decisions {
            *counts.decisions.entry((decision.rule, decision.outcome)).or_default() += 1;
            *counts
                .decisions_in
                .entry((request.context.clone(), decision.rule, decision.outcome))
                .or_default() += 1;
            let is_new_refusal =
                decision.outcome == Outcome::Refused && !counts.refusals.contains(&decision.reason);
            if is_new_refusal && counts.refusals.len() < MAX_REFUSALS {
                counts.refusals.push(decision.reason.clone());
            }
            if let Some(tell) = self.on_refusal.get().filter(|_| decision.outcome == Outcome::Refused) {
                tell(&decision.reason);
            }
            log(decision, &request);
            _ = self.events.send(Event {
                time: Timestamp::now(),
                decision: decision.clone().into(),
                request: request.clone(),
            });
        }
    }

    pub(super) fn finished(&self, record: &Record) {
        if record.info.verb == Verb::Watch {
            self.counts.lock().open_watches -= 1;
        }
    }
}

fn log(decision: &Decision, request: &Request) {
    fn given(text: &str) -> Option<&str> {
        Some(text).filter(|text| !text.is_empty())
    }
    let target = request.info.resource().unwrap_or_default();
    tracing::info!(
        rule = decision.rule,
        mode = decision.mode.as_str(),
        outcome = decision.outcome.as_str(),
        verb = request.info.verb.as_str(),
        namespace = given(target.namespace),
        object = target.to_string(),
        before = given(&decision.before),
        after = given(&decision.after),
        reason = decision.reason,
        context = given(&request.context),
        status = request.status,
        user_agent = given(&request.user_agent),
        impersonated_user = given(&request.impersonated_user),
        dry_run = request.dry_run.then_some(true),
        audit_id = given(&request.audit_id),
        trace_id = given(&request.trace_id),
        "decision"
    );
}
