//! Adds the checks' hits up to findings.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use super::finding::{Finding, Kind};
use super::request::{Call, Millis, cut};
use super::streaks::{Cost, Hit};
use crate::k8s::catalog::spoken;
use crate::k8s::request::Resource;
use crate::text::keyword::Keyword;

/// By then the habit is plain, and one kind must not crowd out another.
const MAX_OF_A_KIND: u64 = 100;

/// How much there is of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub findings: u64,
    pub requests: u64,
}

struct Entry {
    /// Its counts and times are filled in when it is read.
    finding: Finding,
    cost: Cost,
    first: Millis,
    last: Millis,
}

#[derive(Default)]
pub struct Ledger {
    entries: HashMap<(Kind, u64), Entry>,
    totals: [Totals; Kind::ALL.len()],
    pub unlisted_requests: u64,
}

impl Ledger {
    pub fn add(&mut self, kind: Kind, call: &Call<'_>, hit: Hit) {
        let totals = &mut self.totals[kind as usize];
        totals.requests += hit.cost.requests;
        if let Some(entry) = self.entries.get_mut(&(kind, hit.key)) {
            entry.cost.add(hit.cost);
            entry.last = call.ended();
            if entry.finding.detail != hit.detail {
                entry.finding.detail = hit.detail.into();
            }
        } else if totals.findings < MAX_OF_A_KIND {
            totals.findings += 1;
            let (cost, first, key) = (hit.cost, hit.since, hit.key);
            self.entries.insert(
                (kind, key),
                Entry { finding: describe(kind, call, hit), cost, first, last: call.ended() },
            );
        } else {
            self.unlisted_requests += hit.cost.requests;
        }
    }

    pub fn totals(&self) -> BTreeMap<Kind, Totals> {
        Kind::ALL.iter().copied().zip(self.totals).collect()
    }

    /// By kind, and then the most frequent first.
    pub fn findings(&self, start: Timestamp) -> Vec<Finding> {
        let at = |time: Millis| start.checked_add(Duration::from_millis(time)).unwrap_or(start);
        let filled = self.entries.values().map(|Entry { finding, cost, first, last }| Finding {
            count: cost.requests,
            bytes: cost.bytes,
            waited_seconds: cost.waited_micros as f64 / 1e6,
            first_time: at(*first),
            last_time: at(*last),
            ..finding.clone()
        });
        let mut findings: Vec<_> = filled.collect();
        findings.sort_by_key(|it| (it.kind, std::cmp::Reverse(it.count), it.first_time));
        findings
    }
}

fn describe(kind: Kind, call: &Call<'_>, hit: Hit) -> Finding {
    let target = if hit.is_about_type { Resource { name: "", ..call.target } } else { call.target };
    let mut object = if target.resource.is_empty() { call.info.path().into() } else { spoken(target) };
    if !target.subresource.is_empty() {
        object = format!("{object}/{}", target.subresource);
    }
    let selectors = [&call.asked.label_selector, &call.asked.field_selector];
    for selector in selectors.into_iter().filter(|it| !it.is_empty() && !hit.is_about_type) {
        object = format!("{object} ({selector})");
    }
    Finding {
        kind,
        context: call.context.into(),
        user_agent: call.user_agent.into(),
        verb: if kind == Kind::CreateFlood { "create" } else { call.info.verb.as_str() }.into(),
        namespace: cut(target.namespace),
        object: cut(&object),
        count: 0,
        first_time: Timestamp::UNIX_EPOCH,
        last_time: Timestamp::UNIX_EPOCH,
        bytes: 0,
        waited_seconds: 0.0,
        detail: hit.detail.into(),
        cure: kind.cure().into(),
    }
}
