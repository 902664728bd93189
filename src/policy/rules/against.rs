//! The actions that a guard can be against, and that a grant can be for.

use crate::k8s::request::{Action, RequestInfo, Verb};
use crate::text::keyword::keywords;

// The gravest first. A request that is several of them counts as the first.
keywords!(Against {
    /// A delete or an eviction of the object, or any request after which the cluster would remove it.
    Delete = "delete",
    /// An update, patch or apply that drops a finalizer.
    RemoveFinalizers = "removeFinalizers",
    /// A write that leaves no replicas.
    ScaleToZero = "scaleToZero",
    /// Any change, the three above included.
    Write = "write",
    /// exec, attach, debug, port-forward and the proxy subresources.
    Exec = "exec",
    /// get, list and watch, and a dry run that shows the object.
    Read = "read",
});

impl Against {
    /// What a request may turn out to do. A dry run is a read, since its answer shows the object.
    pub fn possible(info: &RequestInfo, kubectl_command: &str) -> &'static [Self] {
        let Some(target) = info.resource() else {
            return match info.action {
                Action::Delete => &[Self::Delete, Self::Read],
                Action::Write => &[Self::Write],
                _ => &[],
            };
        };
        match (info.action, info.is_update(), target.subresource) {
            (Action::Delete, ..) => &[Self::Delete, Self::Read],
            (Action::Write, false, "") if info.verb == Verb::Create => {
                &[Self::Write, Self::Delete, Self::ScaleToZero]
            }
            (Action::Write, false, _) => &[Self::Write],
            (Action::Write, true, "") => {
                &[Self::Write, Self::Delete, Self::RemoveFinalizers, Self::ScaleToZero, Self::Read]
            }
            (Action::Write, true, "scale") => &[Self::Write, Self::Delete, Self::ScaleToZero],
            (Action::Write, true, "ephemeralcontainers") => {
                &[Self::Write, Self::Delete, Self::Exec, Self::Read]
            }
            (Action::Write, true, _) => &[Self::Write, Self::Delete, Self::RemoveFinalizers, Self::Read],
            (Action::Exec, ..) => &[Self::Exec],
            // The copy that `--copy-to` makes has no labels for a guard to match, so the read of the original is
            // guarded.
            (Action::Read, ..) if info.verb == Verb::Get && kubectl_command == "kubectl debug" => {
                &[Self::Exec, Self::Read]
            }
            (Action::Read, ..) => &[Self::Read],
            (Action::Review, ..) => &[],
        }
    }
}
