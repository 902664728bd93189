//! A limit of the delete budget, and what the rule and the ledger tell each other about it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::scope::Scope;
use super::section::{Section, choice, count, flag, name};
use super::units::Period;
use crate::text::keyword::keywords;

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
    /// Keep the window and the latch in a Lease, for all replicas.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    /// Count and latch for each of these alone, in the Lease. It implies `shared`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<Each>,
    /// Added to each refusal.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

keywords!(Each {
    /// A Deployment, a StatefulSet, a CronJob or the like, with all of its pods.
    Workload = "workload",
});

impl Limit {
    /// What a Lease has room for.
    pub const MAX_SHARED: u32 = 2000;

    pub fn read(section: &mut Section<'_>, earlier: &[Self]) -> Self {
        let scope = Scope::read(section);
        let mut limit = Self {
            name: String::new(),
            scope,
            max: 0,
            per: Period::seconds(60),
            latch: false,
            shared: false,
            each: None,
            message: String::new(),
        };
        if !section.value("name", &mut limit.name, |text| {
            name(text, "limit", earlier.iter().map(|limit| limit.name.as_str()))
        }) {
            section.missing("name", "a limit needs a name");
        }
        if !section.value("max", &mut limit.max, |text| count(text, 0)) {
            section.missing("max", "a limit needs a max; 0 protects what it matches");
        }
        section.value("per", &mut limit.per, |text| text.parse().and_then(Period::above_zero));
        section.value("latch", &mut limit.latch, flag);
        section.value("each", &mut limit.each, |text| choice(text).map(Some));
        limit.shared = limit.each.is_some();
        section.value("shared", &mut limit.shared, flag);
        if limit.each.is_some() && !limit.shared {
            section.missing("shared", "a limit for each workload is shared by its pods; leave this key out");
        }
        if limit.shared && limit.max > Self::MAX_SHARED {
            section.missing(
                "max",
                &format!("a shared limit's max is at most {}; shorten its per", Self::MAX_SHARED),
            );
        }
        let is_label = |part: &str| !part.is_empty() && !part.starts_with('-') && !part.ends_with('-');
        let fits_a_lease = !limit.name.contains(|c: char| c.is_ascii_uppercase() || c == '_')
            && limit.name.split('.').all(is_label);
        if limit.shared && !limit.name.is_empty() && !fits_a_lease {
            section.missing(
                "name",
                "a shared limit names a Lease, so use lower-case letters, digits and inner '-'",
            );
        }
        section.value("message", &mut limit.message, |text| Ok(text.into()));
        limit
    }
}

/// The objects that one request would delete, or has deleted, of those that a limit counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub limit: Limit,
    /// An object counts once in a window. One whose UID is unknown is never a repeat.
    pub uids: Vec<Option<String>>,
}

/// A limit whose standing cannot be read.
#[derive(Clone, Debug, PartialEq)]
pub struct Unchecked {
    pub limit: String,
    pub why: String,
}

impl Unchecked {
    pub fn of(claim: &Claim, why: String) -> Self {
        Self { limit: claim.limit.name.clone(), why }
    }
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
    /// The time until enough deletes have left the window for `wanted` to fit.
    pub frees_in: Duration,
}

impl Standing {
    /// Whether the claim fits even if every request in flight deletes what it may.
    pub fn admits(&self, limit: &Limit) -> bool {
        let fits = self.wanted == 0 || self.used + self.in_flight + self.wanted <= limit.max as usize;
        fits && !self.latched && limit.max > 0
    }

    /// Whether only requests in flight keep the claim out.
    pub fn awaits_others(&self, limit: &Limit) -> bool {
        !self.admits(limit) && Self { in_flight: 0, ..*self }.admits(limit)
    }
}
