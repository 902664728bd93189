//! The admin API's answers, in the shape that `-o json` prints. Scripts rely on it.
//!
//! It says `warn` and `1h`, where protobuf's own JSON would say `MODE_WARN` and `3600s`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;

use super::{pb, wire};
use crate::policy::diff::Change;
use crate::policy::rules::decision::{Mode, Outcome};
use crate::proxy::state::policies::Origin;

/// Where the policy in force came from.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    pub source: Option<String>,
    pub etag: String,
    pub expire_time: Option<String>,
    pub mode_override: Option<String>,
}

impl From<pb::EffectivePolicy> for Provenance {
    fn from(it: pb::EffectivePolicy) -> Self {
        Self {
            source: wire::spelling::<Origin>(it.source),
            etag: it.etag,
            expire_time: wire::time_text(it.expire_time),
            mode_override: wire::spelling::<Mode>(it.mode_override),
        }
    }
}

/// What a change of the policy did, or would do.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub policy: Provenance,
    pub changes: Vec<Change>,
}

impl Applied {
    pub(super) fn new(effective: Option<pb::EffectivePolicy>, changes: Vec<pb::PolicyChange>) -> Self {
        let change = |pb::PolicyChange { path, before, after }| Change { path, before, after };
        Self {
            policy: effective.unwrap_or_default().into(),
            changes: changes.into_iter().map(change).collect(),
        }
    }
}

/// How much was in the cache when it was flushed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Flushed {
    pub entries: u64,
    pub bytes: u64,
}

impl From<pb::FlushCacheResponse> for Flushed {
    fn from(it: pb::FlushCacheResponse) -> Self {
        Self { entries: it.entries, bytes: it.bytes }
    }
}

/// A limit that was reopened.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reset {
    pub name: String,
    pub was_latched: bool,
}

/// What one rule made of a request.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub rule: String,
    pub mode: Option<String>,
    pub outcome: Option<String>,
    pub before: String,
    pub after: String,
    pub reason: String,
    pub warning: String,
}

impl From<pb::Decision> for Decision {
    fn from(it: pb::Decision) -> Self {
        Self {
            rule: wire::rule_name(it.rule),
            mode: wire::spelling::<Mode>(it.mode),
            outcome: wire::spelling::<Outcome>(it.outcome),
            before: it.before,
            after: it.after,
            reason: it.reason,
            warning: it.warning,
        }
    }
}

/// What would become of a request. It has either `request` or `refusal`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub decisions: Vec<Decision>,
    pub request: Option<Sent>,
    pub refusal: Option<Refusal>,
}

impl From<pb::ExplainResponse> for Explanation {
    fn from(it: pb::ExplainResponse) -> Self {
        Self {
            decisions: it.decisions.into_iter().map(Into::into).collect(),
            request: it.request.map(Into::into),
            refusal: it.refusal.map(|refusal| Refusal { code: refusal.code, message: refusal.message }),
        }
    }
}

/// The error that the proxy would answer with, in place of sending the request.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub code: i32,
    pub message: String,
}

/// A request as the apiserver would get it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sent {
    pub method: String,
    pub url: String,
    pub content_type: String,
    #[serde(flatten)]
    pub body: SentBody,
}

/// A body, under the key that says how it is written.
#[derive(Serialize)]
pub enum SentBody {
    #[serde(rename = "body")]
    Text(String),
    #[serde(rename = "bodyBase64")]
    Base64(String),
}

impl From<pb::HttpRequest> for Sent {
    fn from(it: pb::HttpRequest) -> Self {
        let body = match str::from_utf8(&it.body) {
            Ok(text) if !text.contains('\0') => SentBody::Text(text.into()),
            _ => SentBody::Base64(BASE64_STANDARD.encode(&it.body)),
        };
        Self { method: it.method, url: it.url, content_type: it.content_type, body }
    }
}

/// An item of the stream that `tail` reads.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Tailed {
    Event(Box<Event>),
    /// This many decisions were dropped, because the reader was too slow.
    Lost {
        lost: u64,
    },
}

/// A decision, and the request that it was about.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub time: Option<String>,
    pub verb: String,
    pub namespace: String,
    pub object: String,
    pub decision: Decision,
    pub status: i32,
    pub user_agent: String,
    pub audit_id: String,
    pub trace_id: String,
    pub dry_run: bool,
    pub impersonated_user: String,
    pub context: String,
}

impl From<pb::WatchDecisionsResponse> for Tailed {
    fn from(it: pb::WatchDecisionsResponse) -> Self {
        let Some(decision) = it.decision else { return Self::Lost { lost: it.lost } };
        Self::Event(Box::new(Event {
            time: wire::time_text(it.time),
            verb: it.verb,
            namespace: it.namespace,
            object: it.object,
            decision: decision.into(),
            status: it.status,
            user_agent: it.user_agent,
            audit_id: it.audit_id,
            trace_id: it.trace_id,
            dry_run: it.dry_run,
            impersonated_user: it.impersonated_user,
            context: it.context,
        }))
    }
}
