//! Shows each request to the checks, and keeps what they find.

use std::collections::BTreeMap;
use std::time::Instant;

use foldhash::HashMap;
use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::checks::create_flood::CreateFloods;
use super::checks::polling::Polls;
use super::checks::retry_storm::RetryStorms;
use super::checks::watch_churn::WatchChurns;
use super::checks::write_loop::WriteLoops;
use super::checks::{big_list, deprecated_api, forbidden};
use super::finding::{Kind, Report};
use super::informers::Informers;
use super::ledger::{Ledger, Totals};
use super::probes::Probes;
use super::request::{Call, Millis, Sender};
use super::rights::Rights;
use super::role::{Lookup, Needed};
use super::streaks::{Cost, Hit};

/// What the checks have made of one request, for its span.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// One bit for each [`Kind`].
    kinds: u8,
    /// Whether a write changed its object, if that is known.
    pub changed: Option<bool>,
    is_probe: bool,
}

impl Verdict {
    pub fn has(&self, kind: Kind) -> bool {
        self.kinds & 1 << kind as u8 != 0
    }
}

/// The report of one proxy.
pub struct Reporter {
    started: Instant,
    start_time: Timestamp,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    write_loops: WriteLoops,
    floods: CreateFloods,
    polls: Polls,
    storms: RetryStorms,
    churns: WatchChurns,
    probes: Probes,
    informers: Informers,
    ledger: Ledger,
    rights: Rights,
    /// By context.
    traffic: HashMap<String, Cost>,
}

impl Default for Reporter {
    fn default() -> Self {
        let now = Timestamp::now();
        let start_time = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        Self { started: Instant::now(), start_time, state: Mutex::default() }
    }
}

impl Reporter {
    pub fn millis(&self, time: Instant) -> Millis {
        time.duration_since(self.started).as_millis() as Millis
    }

    /// For each request, once. A watch or a tunnel is shown as soon as it has its answer's head, since it may still be
    /// open when the report is read. Any other is shown when it ends.
    pub fn answered(&self, call: &Call<'_>, method: &Method, lookups: &[Lookup], verdict: &mut Verdict) {
        let state = &mut *self.state.lock();
        verdict.is_probe = state.probes.is_one(call);
        if !verdict.is_probe {
            state.rights.see(call, method, lookups);
        }
        state.count(call, Cost { requests: 1, ..Cost::default() });
        if verdict.is_probe || call.asked.sender == Sender::Kubepawl {
            return;
        }
        state.ledger.take(Kind::Forbidden, call, forbidden::see(call), verdict);
        if !call.target.resource.is_empty() {
            state.ledger.take(Kind::DeprecatedApi, call, deprecated_api::see(call), verdict);
            state.ledger.take(Kind::RetryStorm, call, state.storms.see(call), verdict);
            state.informers.answered(call);
            state.ledger.take(Kind::Polling, call, state.polls.see(call, &state.informers), verdict);
        }
    }

    /// For each request, after [`Self::answered`].
    pub fn ended(&self, call: &Call<'_>, verdict: &mut Verdict) {
        let state = &mut *self.state.lock();
        state.count(call, Cost { requests: 0, ..Cost::of(call) });
        if verdict.is_probe || call.asked.sender == Sender::Kubepawl || call.target.resource.is_empty() {
            return;
        }
        state.informers.ended(call);
        if call.info.is_update() && !call.asked.is_dry_run {
            let has_created = call.has_status(http::StatusCode::CREATED);
            verdict.changed = if has_created { Some(true) } else { state.write_loops.changed(call) };
        }
        state.ledger.take(Kind::WriteLoop, call, state.write_loops.see(call), verdict);
        state.ledger.take(Kind::CreateFlood, call, state.floods.see(call), verdict);
        state.ledger.take(Kind::BigList, call, big_list::see(call), verdict);
        state.ledger.take(Kind::WatchChurn, call, state.churns.see(call), verdict);
    }

    /// `None` unless the object is in a hot write loop. Then it says whether to tell this client so now.
    pub fn is_hot(&self, object: u64, client: u64, now: Instant) -> Option<bool> {
        self.state.lock().write_loops.is_hot(object, client, self.millis(now))
    }

    /// Whether to read all of a large answer to a write of this object.
    pub fn wants_content(&self, object: u64) -> bool {
        self.state.lock().write_loops.wants_content(object)
    }

    /// Of one context, or of all.
    pub fn report(&self, context: Option<&str>) -> Report {
        let state = self.state.lock();
        let is_wanted = |name: &str| context.is_none_or(|wanted| wanted == name);
        let mut traffic = Cost::default();
        state.traffic.iter().filter(|(name, _)| is_wanted(name)).for_each(|(_, cost)| traffic.add(*cost));
        let mut findings = state.ledger.findings(self.start_time);
        findings.retain(|finding| is_wanted(&finding.context));
        Report {
            findings,
            requests: traffic.requests,
            bytes: traffic.bytes,
            start_time: self.start_time,
            end_time: Timestamp::now(),
            dropped_counters: state.dropped(),
            unlisted_requests: state.ledger.unlisted_requests,
        }
    }

    pub fn needed(&self, context: &str) -> Needed {
        self.state.lock().rights.needed(context)
    }

    /// For metrics, with the count of dropped counters.
    pub fn totals(&self) -> (BTreeMap<Kind, Totals>, u64) {
        let state = self.state.lock();
        (state.ledger.totals(), state.dropped())
    }
}

impl State {
    fn count(&mut self, call: &Call<'_>, cost: Cost) {
        match self.traffic.get_mut(call.context) {
            Some(traffic) => traffic.add(cost),
            None => _ = self.traffic.insert(call.context.into(), cost),
        }
    }

    fn dropped(&self) -> u64 {
        let Self { write_loops, floods, polls, storms, churns, .. } = self;
        write_loops.0.dropped + floods.floods.dropped + polls.0.dropped + storms.0.dropped + churns.0.dropped
    }
}

impl Ledger {
    fn take(
        &mut self,
        kind: Kind,
        call: &Call<'_>,
        hits: impl IntoIterator<Item = Hit>,
        verdict: &mut Verdict,
    ) {
        for hit in hits {
            verdict.kinds |= 1 << kind as u8;
            self.add(kind, call, hit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::with_call;

    fn show(reporter: &Reporter, line: &str) {
        with_call(line, 0, |call| {
            let mut verdict = Verdict::default();
            reporter.answered(call, &Method::GET, &[], &mut verdict);
            reporter.ended(call, &mut verdict);
        });
    }

    #[test]
    fn a_loop_is_found_among_more_objects_than_are_kept_and_the_report_says_what_was_dropped() {
        let reporter = Reporter::default();
        for n in 0..30_000 {
            show(&reporter, &format!("PUT /api/v1/namespaces/n{n}/pods/p 200 version=1"));
            if n % 1000 == 0 {
                show(&reporter, "PUT /api/v1/nodes/hot 200 version=1");
            }
            if n < 150 {
                show(
                    &reporter,
                    &format!("GET /api/v1/namespaces/n{n}/pods 403 <x-content-type-options=nosniff"),
                );
            }
        }
        let report = reporter.report(None);
        assert_eq!((report.findings[0].object.as_str(), report.findings[0].count), ("node/hot", 29));
        assert_eq!((report.findings.len(), report.unlisted_requests), (101, 50));
        assert!(report.dropped_counters > 0 && reporter.needed("c").notes()[0].contains("not complete"));
        assert_eq!(reporter.report(Some("other")).requests, 0);
    }

    #[test]
    fn kubectls_look_at_a_namespace_after_a_404_is_no_finding_and_needs_no_right() {
        let reporter = Reporter::default();
        let namespace = "GET /api/v1/namespaces/n 403 by=kubectl/1 <x-content-type-options=nosniff";
        show(&reporter, "GET /api/v1/namespaces/n/pods/p 404 by=kubectl/1");
        show(&reporter, namespace);
        assert_eq!((reporter.report(None).findings.len(), reporter.needed("c").roles.len()), (0, 1));
        show(&reporter, namespace);
        assert_eq!((reporter.report(None).findings.len(), reporter.needed("c").roles.len()), (1, 2));
    }
}
