//! What a rule can ask to have looked up, and the answers.

use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;

use super::limit::Standing;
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
    pub standings: Option<Result<Vec<Standing>, String>>,
    /// Why a latch is shut, if that is because stored state was lost.
    pub lost_state: Option<String>,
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
