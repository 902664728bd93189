//! What a rule can ask to have looked up, and the answers.

use std::fmt;
use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::limit::{Standing, Unchecked};
use crate::k8s::impact::Impact;
use crate::k8s::object::Metadata;
use crate::k8s::pod::Pod;
use crate::spelled::spelled;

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
    /// The same, even if it is not.
    pub contents: bool,
    pub impact: bool,
    pub subjects: bool,
    pub trial: bool,
    pub grants: bool,
    /// The subjects, and as much of their whole impact as is not better read while it is saved.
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
    /// One for each claim of a plan made without them, or why the ledger cannot say.
    pub standings: Option<Result<Vec<Standing>, Unchecked>>,
    /// Where the Leases of shared limits are.
    pub lease_namespace: String,
    /// Why a latch is shut, if that is because stored state was lost.
    pub lost_state: Option<String>,
    /// What would go with a delete, as far as any guard cares.
    pub impact: Found<Arc<Impact>>,
    /// The objects that the request names or selects.
    pub subjects: Found<Vec<Metadata>>,
    pub trial: Found<Trial>,
    /// While it lives, other requests take the subjects for deleted.
    pub deleting: Option<Arc<()>>,
    /// The UID of kube-system, or empty.
    pub cluster_uid: String,
    /// Those in force.
    pub grants: Vec<Grant>,
}

/// What a dry run of a write has shown.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub dropped_finalizers: Vec<String>,
    pub scales_to_zero: bool,
    /// Why the cluster would then delete the object, or erase it.
    pub doom: Option<&'static str>,
}

/// A person's leave: for one object past every guard, or for every object past one guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub id: i64,
    pub guard: String,
    pub uid: String,
    /// The name of the object with that UID, for people.
    pub object: String,
    pub namespace: String,
    /// The login name of whoever gave it.
    pub by: String,
    #[serde(rename = "createTime")]
    pub created: Timestamp,
    #[serde(rename = "expireTime")]
    pub expires: Timestamp,
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, guard, object, by, .. } = self;
        let what = if guard.is_empty() { object.clone() } else { format!("guard \"{guard}\"") };
        write!(f, "grant {id}, for {what}{}{by}", if by.is_empty() { "" } else { ", from " })
    }
}

/// The result of a lookup.
#[derive(Clone, Debug, PartialEq)]
pub enum Found<T> {
    Yes(T),
    /// The apiserver says that there is no such thing.
    No,
    /// With the status of the answer, if there was one.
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

    /// What follows from it if it is known, and otherwise the same lack.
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

spelled!(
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
