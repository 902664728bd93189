//! The types whose objects hold Secrets' values.

use crate::k8s::helm;
use crate::k8s::request::Resource;

/// A type that is masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Secret,
    /// Only those that are helm's records.
    ConfigMap,
}

impl Holder {
    /// What the answer to a request for this may hold.
    pub fn of(target: Resource<'_>) -> Option<Self> {
        // OpenShift lists an image stream's pull secrets as its subresource.
        if target.is("", "secrets") || target.subresource == "secrets" {
            return Some(Self::Secret);
        }
        target.is("", "configmaps").then_some(Self::ConfigMap)
    }

    /// Whether a request is for a Secret or a record of helm's, and not just for a type that may have some.
    pub fn is_aimed_at(target: Resource<'_>) -> bool {
        Self::of(target) == Some(Self::Secret) || helm::is_record(target)
    }
}
