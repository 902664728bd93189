//! A proxy's status, in the shape that `status -o json` prints. Scripts rely on it.

use serde::Serialize;

use super::answers::Provenance;
use super::{grants, pb, wire};
use crate::policy::rules::decision::Mode;
use crate::policy::rules::grant::Grant;

/// All that a running proxy tells of itself.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub running: bool,
    pub version: String,
    pub start_time: Option<String>,
    pub url: String,
    pub upstream: Upstream,
    pub contexts: Vec<Context>,
    pub contexts_around_proxy: Vec<String>,
    pub grants: Vec<Grant>,
    pub held: Vec<Held>,
    pub read_only: bool,
    pub locked: bool,
    pub requests: u64,
    pub open_watches: u64,
    pub policy: Provenance,
    pub policy_file_error: String,
    pub policy_warnings: Vec<String>,
    pub damaged_files: Vec<String>,
    pub rules: Vec<RuleCounts>,
    pub cache: Cache,
    pub limits: Vec<Limit>,
    pub budget_error: String,
    pub pins: Vec<Pins>,
    pub remembered_uids: u64,
    pub unreadable_answers: u64,
    pub spans_dropped: u64,
}

impl From<pb::GetStatusResponse> for Status {
    fn from(it: pb::GetStatusResponse) -> Self {
        Self {
            running: true,
            version: it.version,
            start_time: wire::time_text(it.start_time),
            url: it.url,
            upstream: it.upstream.unwrap_or_default().into(),
            contexts: all(it.contexts),
            contexts_around_proxy: it.contexts_around_proxy,
            grants: it.grants.into_iter().map(grants::from_message).collect(),
            held: all(it.held),
            read_only: it.read_only,
            locked: it.locked,
            requests: it.requests,
            open_watches: it.open_watches,
            policy: it.effective.unwrap_or_default().into(),
            policy_file_error: it.policy_file_error,
            policy_warnings: it.policy_warnings,
            damaged_files: it.damaged_files,
            rules: all(it.rules),
            cache: it.cache.unwrap_or_default().into(),
            limits: all(it.limits),
            budget_error: it.budget_error,
            pins: all(it.pins),
            remembered_uids: it.remembered_uids,
            unreadable_answers: it.unreadable_answers,
            spans_dropped: it.spans_dropped,
        }
    }
}

fn all<T: From<M>, M>(messages: Vec<M>) -> Vec<T> {
    messages.into_iter().map(T::from).collect()
}

/// The apiserver of the context that was asked about.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upstream {
    pub server: String,
    pub context: String,
    pub healthy: bool,
    pub error: String,
}

impl From<pb::UpstreamStatus> for Upstream {
    fn from(it: pb::UpstreamStatus) -> Self {
        Self { server: it.server, context: it.context, healthy: it.healthy, error: it.error }
    }
}

/// A context that is served.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Context {
    pub name: String,
    pub cluster: String,
    pub url: String,
    pub open: bool,
}

impl From<pb::ContextStatus> for Context {
    fn from(it: pb::ContextStatus) -> Self {
        Self { name: it.name, cluster: it.cluster, url: it.url, open: it.open }
    }
}

/// A request that waits for a grant.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    pub context: String,
    pub verb: String,
    pub object: String,
    pub namespace: String,
    pub user_agent: String,
    pub reason: String,
    pub expire_time: Option<String>,
}

impl From<pb::HeldRequest> for Held {
    fn from(it: pb::HeldRequest) -> Self {
        Self {
            context: it.context,
            verb: it.verb,
            object: it.object,
            namespace: it.namespace,
            user_agent: it.user_agent,
            reason: it.reason,
            expire_time: wire::time_text(it.expire_time),
        }
    }
}

/// A rule's decisions since the start.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleCounts {
    pub rule: String,
    pub mode: Option<String>,
    pub changed: u64,
    pub would_change: u64,
    pub refused: u64,
    pub would_refuse: u64,
    pub noted: u64,
    pub passed: u64,
}

impl From<pb::RuleStatus> for RuleCounts {
    fn from(it: pb::RuleStatus) -> Self {
        Self {
            rule: wire::rule_name(it.rule),
            mode: wire::spelling::<Mode>(it.mode),
            changed: it.changed,
            would_change: it.would_change,
            refused: it.refused,
            would_refuse: it.would_refuse,
            noted: it.noted,
            passed: it.passed,
        }
    }
}

/// The cache of discovery.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    pub entries: u64,
    pub bytes: u64,
    pub hits: u64,
    pub misses: u64,
    pub hit_rate: f64,
}

impl From<pb::CacheStatus> for Cache {
    fn from(it: pb::CacheStatus) -> Self {
        Self { entries: it.entries, bytes: it.bytes, hits: it.hits, misses: it.misses, hit_rate: it.hit_rate }
    }
}

/// A limit of the delete budget. The store alone may not know its `max` and `per`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    pub name: String,
    pub used: u64,
    pub max: Option<u64>,
    pub per: Option<String>,
    pub latched: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub workload: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub not_shared_reason: String,
}

impl From<pb::LimitStatus> for Limit {
    fn from(it: pb::LimitStatus) -> Self {
        Self {
            name: it.name,
            used: it.used,
            max: Some(it.max),
            per: wire::duration_text(it.per),
            latched: it.latched,
            workload: it.workload,
            not_shared_reason: it.not_shared_reason,
        }
    }
}

/// The deletes that were pinned to a UID from one source.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pins {
    pub source: String,
    pub sent: u64,
    pub conflicts: u64,
}

impl From<pb::PinStatus> for Pins {
    fn from(it: pb::PinStatus) -> Self {
        Self { source: it.source, sent: it.sent, conflicts: it.conflicts }
    }
}
