//! When an object is not found, kubectl gets its namespace, only to word its error. It does without the answer, so
//! that request needs no right and is nobody's habit.

use http::StatusCode;

use super::request::{Call, Millis, Sender};
use super::streaks::{FEW, Recent};
use crate::k8s::body::hash::quick_hash;
use crate::k8s::request::Verb;

const FOLLOWS_WITHIN: Millis = 10_000;

/// By command and namespace, whether a probe is next.
#[derive(Default)]
pub struct Probes(Recent<bool, FEW>);

impl Probes {
    pub fn is_one(&mut self, call: &Call<'_>) -> bool {
        let (Sender::Command { id, is_kubectl: true, .. }, Verb::Get) = (call.asked.sender, call.info.verb)
        else {
            return false;
        };
        if call.target.is("", "namespaces") {
            return self.0.get(quick_hash((id, call.target.name))).is_some_and(std::mem::take);
        }
        if call.has_status(StatusCode::NOT_FOUND) && !matches!(call.target.namespace, "" | "default") {
            *self.0.entry(quick_hash((id, call.target.namespace)), call.ended(), FOLLOWS_WITHIN) = true;
        }
        false
    }
}
