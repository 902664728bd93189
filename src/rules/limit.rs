//! A limit of the delete budget, and what the rule and the ledger tell each other about it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::scope::Scope;
use super::units::Period;

/// One sliding window.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// Names the limit in refusals, metrics and `budget reset`.
    pub name: String,
    #[serde(flatten)]
    pub scope: Scope,
    /// Objects per window. 0 protects what the limit matches.
    pub max: u32,
    /// The length of the sliding window.
    pub per: Period,
    /// Once exceeded, stay shut until `kubepawl budget reset`.
    pub latch: bool,
}

/// The objects that one request would delete, or has deleted, of those that a limit counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub limit: Limit,
    /// An object counts once in a window. One whose UID is unknown is never a repeat.
    pub uids: Vec<Option<String>>,
}

/// Where a limit stands, for one claim on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Objects in the window that were deleted, or may have been.
    pub used: usize,
    /// Other objects, not the claim's, that requests still in flight may delete.
    pub in_flight: usize,
    /// The claim's objects that are not among the used.
    pub wanted: usize,
    pub latched: bool,
    /// Until enough have left the window for the wanted to fit.
    pub frees_in: Duration,
}

impl Standing {
    /// Whether the claim fits even if every request in flight deletes what it may.
    pub fn admits(&self, limit: &Limit) -> bool {
        let fits = self.wanted == 0 || self.used + self.in_flight + self.wanted <= limit.max as usize;
        fits && !self.latched && limit.max > 0
    }
}
