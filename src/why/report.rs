//! The answer, which is also the JSON form.

use std::collections::HashMap;
use std::hash::Hash;

use serde::Serialize;

use super::fix::{Change, Fix};
use crate::k8s::graph::Item;

/// Of causes that are alike, how many are tried and shown.
pub const SAMPLE: usize = 20;

/// All that `why` found.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Empty when the question was about everything.
    pub object: String,
    /// The object's namespace. The text names a cause's namespace only if it is another.
    #[serde(skip)]
    pub namespace: String,
    /// `None` if it is not being deleted.
    pub terminating_seconds: Option<i64>,
    /// To be run before any cause's fix, if the data that those would erase is to be kept.
    pub precaution: Option<Fix>,
    pub causes: Vec<Cause>,
    /// What the namespace controller says.
    pub conditions: Vec<String>,
    pub unseen: Vec<String>,
    /// The resource types that could hide a volume from the precaution.
    pub unseen_for_precaution: Vec<String>,
}

/// The sorts of cause, as `kind` names them in JSON.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum CauseKind {
    FailingApi,
    FailingWebhook,
    DenyingWebhook,
    DenyingPolicy,
    FailingConversion,
    Finalizers,
    Dependents,
    Contents,
    InUse,
    Holder,
    NodeGone,
    NodeNotReady,
    PodStopping,
    NotDeleted,
}

/// One thing that holds a deletion up.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cause {
    pub kind: CauseKind,
    pub object: String,
    pub namespace: String,
    pub summary: String,
    pub finalizers: Vec<String>,
    pub waited_seconds: Option<i64>,
    /// Safest first.
    pub fixes: Vec<Fix>,
    pub blocked_by: Vec<Cause>,
    /// What a controller must do and a person should not. It is tried, to learn who refuses it, but not printed.
    #[serde(skip)]
    pub awaited: Vec<Change>,
}

impl Cause {
    pub fn new(kind: CauseKind, object: String, namespace: &str, summary: String) -> Self {
        Self {
            kind,
            object,
            namespace: namespace.into(),
            summary,
            finalizers: Vec::new(),
            waited_seconds: None,
            fixes: Vec::new(),
            blocked_by: Vec::new(),
            awaited: Vec::new(),
        }
    }

    pub fn of(item: &Item, kind: CauseKind, summary: &str) -> Self {
        let cause = Self::new(kind, item.to_string(), &item.metadata.namespace, summary.into());
        Self { finalizers: item.metadata.finalizers.clone(), ..cause }
    }

    /// Equal for causes that differ only in their objects. `None` for one that needs a stanza of its own.
    pub fn likeness(&self) -> Option<Likeness> {
        let fixes = self.fixes.iter().map(|fix| Some((fix.for_many.clone()?, fix.risk.clone())));
        let fixes = fixes.collect::<Option<_>>()?;
        (self.blocked_by.is_empty() && self.object.contains('/')).then(|| Likeness {
            kind: self.kind,
            summary: self.summary.clone(),
            fixes,
        })
    }
}

/// All of a cause but its object.
#[derive(PartialEq, Eq, Hash)]
pub struct Likeness {
    kind: CauseKind,
    summary: String,
    fixes: Vec<(Vec<String>, String)>,
}

/// Gathers what has the same key, in the order of first appearance. Whatever has no key stays alone.
pub fn grouped<T, K: Eq + Hash>(
    all: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> Option<K>,
) -> Vec<Vec<T>> {
    let (mut groups, mut places) = (Vec::<Vec<T>>::new(), HashMap::new());
    for member in all {
        let place = key(&member).map_or(groups.len(), |key| *places.entry(key).or_insert(groups.len()));
        match groups.get_mut(place) {
            Some(group) => group.push(member),
            None => groups.push(vec![member]),
        }
    }
    groups
}
