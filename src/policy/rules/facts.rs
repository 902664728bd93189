//! What a rule can ask to have looked up, and the answers.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;

use super::grant::Grant;
use super::limit::{Standing, Unchecked};
use crate::k8s::impact::Impact;
use crate::k8s::labels::Labels;
use crate::k8s::object::Metadata;
use crate::k8s::pod::Pod;
use crate::text::keyword::keywords;

/// The [`Facts`] that some rule wants for one request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub uid: bool,
    pub pods: bool,
    pub members: bool,
    pub object: bool,
    pub stale_groups: bool,
    /// [`Facts::held_by`], if the namespace is terminating.
    pub held_by: bool,
    /// [`Facts::held_by`], even if the namespace is not terminating.
    pub contents: bool,
    pub impact: bool,
    pub subjects: bool,
    pub trial: bool,
    pub grants: bool,
    /// Other requests must not change what the facts are about until this one is answered.
    pub lock: bool,
    /// What `undo` needs: the subjects and their impact, except the part that is read while it is saved.
    pub save: bool,
}

/// What was found out. A fact that nobody asked for is unknown.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The UID that a delete of one object is meant for.
    pub uid: Found<(String, Source)>,
    /// The pods that the request would remove.
    pub pods: Option<Pods>,
    /// The objects that the request would remove.
    pub members: Found<Vec<Metadata>>,
    /// The whole of the object that the URL names.
    pub object: Found<Value>,
    /// Each `group/version` that fails discovery.
    pub stale_groups: Vec<String>,
    /// What holds the namespace up. `None` if it is not terminating and its contents were not looked at.
    pub held_by: Option<Vec<String>>,
    /// Where each of the request's claims stands in the budget, or why that cannot be read. `None` in the first pass of
    /// the rules, which finds the claims.
    pub standings: Option<Result<Vec<Standing>, Unchecked>>,
    /// For each limit that is counted in a Lease, by name: the flags with which `budget reset` finds its count there.
    pub lease_flags: Vec<(String, Vec<String>)>,
    /// Why a latch is shut, if that is because stored state was lost.
    pub lost_state: Option<String>,
    /// What the cluster would remove because of the request, as far as any guard cares.
    pub impact: Found<Arc<Impact>>,
    /// The objects that the request names or selects.
    pub subjects: Found<Vec<Metadata>>,
    pub trial: Found<Trial>,
    /// The UID of kube-system, or empty.
    pub cluster_uid: String,
    /// Those in force, and those that this command has used.
    pub grants: Vec<Grant>,
}

impl Facts {
    /// For a write that makes the cluster remove objects, those that go first. `None` for a delete.
    pub fn removed_by_write(&self) -> Option<Vec<Metadata>> {
        let impact = self.impact.known().filter(|impact| impact.trigger.is_some())?;
        Some(impact.roots().map(|root| root.item.metadata.clone()).collect())
    }
}

/// What a dry run of a write has shown.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub dropped_finalizers: Vec<String>,
    pub scales_to_zero: bool,
    /// Those that the object would have.
    pub labels: Labels,
}

/// What any rule says of a write whose impact is unknown. In the same words, it is said only once.
pub fn unchecked_write(why: &str) -> String {
    format!("what the cluster removes after this change could not be checked: {why}")
}

/// The result of a lookup.
#[derive(Clone, Debug, PartialEq)]
pub enum Found<T> {
    Yes(T),
    /// The apiserver says that there is no such thing.
    No,
    /// With the status of the lookup's answer, which is 503 if none came. Without one, there was no lookup.
    Unknown {
        why: String,
        status: Option<StatusCode>,
    },
}

impl<T> Found<T> {
    pub fn unknown(why: impl Into<String>) -> Self {
        Self::Unknown { why: why.into(), status: None }
    }

    pub fn known(&self) -> Option<&T> {
        match self {
            Self::Yes(found) => Some(found),
            _ => None,
        }
    }

    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Unknown { status: Some(StatusCode::FORBIDDEN), .. })
    }

    /// The status to refuse with, if the lookup failed for a reason that no policy or grant would cure.
    pub fn failure_to_pass_on(&self) -> Option<StatusCode> {
        let Self::Unknown { status: Some(status), .. } = *self else { return None };
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        is_transient
            .then_some(StatusCode::SERVICE_UNAVAILABLE)
            .or((status == StatusCode::UNAUTHORIZED).then_some(status))
    }

    /// As `Option::and_then`: `No` and `Unknown` carry over.
    pub fn then<U>(&self, next: impl FnOnce(&T) -> Found<U>) -> Found<U> {
        match self {
            Self::Yes(found) => next(found),
            Self::No => Found::No,
            Self::Unknown { why, status } => Found::Unknown { why: why.clone(), status: *status },
        }
    }
}

impl<T> Default for Found<T> {
    fn default() -> Self {
        Self::unknown("it was not looked up")
    }
}

/// Pods, and the apiserver's time when it showed them.
#[derive(Clone, Debug)]
pub struct Pods {
    pub items: Vec<Pod>,
    pub now: Timestamp,
}

keywords!(
    /// Where a UID came from.
    Source {
        /// The request's own precondition.
        Caller = "caller",
        Answer = "answer",
        Watch = "watch",
        /// The caller's earlier delete of this name.
        Delete = "delete",
        Lookup = "lookup",
    }
);
