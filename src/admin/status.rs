//! `GetStatus`.

use std::collections::BTreeSet;
use std::time::Duration;

use http::HeaderMap;

use super::{pb, wire};
use crate::cache;
use crate::policy::lint;
use crate::proxy::ProxyState;
use crate::rules::decision::Outcome;
use crate::upstream::lookup::{Failure, Lookup};
use crate::upstream::{Credentials, Upstream};

pub async fn of(shared: &ProxyState) -> pb::GetStatusResponse {
    let snapshot = shared.policies.current();
    let (upstream, unmatched) =
        tokio::join!(probe(&shared.cluster.upstream), shared.cluster.types.unmatched(&snapshot.policy));
    let (counts, seen) = (shared.telemetry.activity.counts(), shared.cluster.seen.stats());
    let limits = &snapshot.policy.rules.delete_budget.settings.limits;
    let standings = shared.cluster.budget.states(limits).await;
    let failure = standings.clone().err().or_else(|| shared.cluster.budget.failure());
    let damage: BTreeSet<_> =
        limits.iter().filter_map(|limit| shared.cluster.budget.damage(&limit.name)).collect();
    let limits = limits.iter().zip(standings.unwrap_or_default()).map(|(limit, standing)| {
        let (name, per) = (limit.name.clone(), wire::duration(limit.per));
        pb::LimitStatus {
            name,
            used: standing.used as u64,
            max: limit.max.into(),
            per,
            latched: standing.latched,
        }
    });
    let limits = limits.collect();
    let mut modes: Vec<_> = snapshot.policy.rules.modes().collect();
    modes.sort_by_key(|(rule, _)| wire::rule_number(rule));
    let rules = modes.into_iter().map(|(rule, mode)| {
        let count = |outcome| counts.decisions.get(&(rule, outcome)).copied().unwrap_or(0);
        pb::RuleStatus {
            rule: wire::rule_number(rule),
            mode: wire::number(mode),
            changed: count(Outcome::Changed),
            would_change: count(Outcome::WouldChange),
            refused: count(Outcome::Refused),
            would_refuse: count(Outcome::WouldRefuse),
            noted: count(Outcome::Noted),
            passed: count(Outcome::Passed),
        }
    });
    let hits: u64 = [cache::Outcome::Hit, cache::Outcome::Shared, cache::Outcome::ProbeHit]
        .iter()
        .filter_map(|o| counts.cache.get(o))
        .sum();
    let (all, held) = (counts.cache.values().sum::<u64>(), shared.cluster.cache.stats());
    let hit_rate = hits as f64 / all.max(1) as f64;
    pb::GetStatusResponse {
        version: env!("CARGO_PKG_VERSION").into(),
        upstream: Some(upstream),
        policy_warnings: [lint::warnings(&snapshot.policy), unmatched].concat(),
        requests: counts.requests,
        open_watches: counts.open_watches,
        effective: wire::effective(&snapshot),
        policy_file_error: shared.policies.health().file_error.unwrap_or_default(),
        rules: rules.collect(),
        cache: Some(pb::CacheStatus {
            entries: held.entries as u64,
            bytes: held.bytes as u64,
            hits,
            misses: all - hits,
            hit_rate,
        }),
        limits,
        budget_error: failure.map(|error| error.to_string()).unwrap_or_default(),
        damaged_files: damage.into_iter().collect(),
        pins: seen
            .pins_by_source()
            .map(|(source, counts)| pb::PinStatus {
                source: source.into(),
                sent: counts.sent,
                conflicts: counts.conflicts,
            })
            .collect(),
        remembered_uids: seen.entries as u64,
        unreadable_answers: seen.lost,
        spans_dropped: shared.telemetry.tracer.as_ref().map_or(0, |tracer| tracer.queue().counts().1),
        ..Default::default()
    }
}

async fn probe(upstream: &Upstream) -> pb::UpstreamStatus {
    let mut lookup = Lookup::new(upstream, &HeaderMap::new());
    lookup.timeout = Duration::from_secs(2);
    let error = match lookup.bytes("/version", "*/*").await {
        Ok(_) => None,
        // With no credentials of our own, a refusal is as healthy an answer as we can get.
        Err(Failure::Status(status))
            if status.is_client_error() && upstream.credentials == Credentials::Client =>
        {
            None
        }
        Err(Failure::Status(status)) => Some(format!("it answers {status}")),
        Err(Failure::Other(why)) => Some(why),
    };
    let (server, context) = (upstream.target.server.to_string(), upstream.target.context.clone());
    pb::UpstreamStatus { server, context, healthy: error.is_none(), error: error.unwrap_or_default() }
}
