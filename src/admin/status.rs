//! `GetStatus`.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{grants, pb, wire};
use crate::cluster::client::{Client, Failure};
use crate::cluster::upstream::{Credentials, Upstream};
use crate::policy::rules::decision::Outcome;
use crate::policy::{Policy, lint};
use crate::proxy::{Cluster, Context, HeldRequest, ProxyState};
use crate::telemetry::cache_outcome::CacheOutcome;

/// The proxy's status. The parts that differ by cluster, such as budgets and the cache, are those of `context`.
pub async fn of(shared: &ProxyState, context: &Context) -> pb::GetStatusResponse {
    let snapshot = shared.policies.current();
    let mut status = match shared.contexts.open(context) {
        Ok(cluster) => of_cluster(&cluster, &snapshot.policy).await,
        Err(error) => {
            let upstream = pb::UpstreamStatus {
                context: context.name().into(),
                error: format!("{error:#}"),
                ..Default::default()
            };
            pb::GetStatusResponse { upstream: Some(upstream), ..Default::default() }
        }
    };
    let counts = shared.telemetry.activity.counts();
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
    let hits: u64 = [CacheOutcome::Hit, CacheOutcome::Shared, CacheOutcome::ProbeHit]
        .iter()
        .filter_map(|o| counts.cache.get(o))
        .sum();
    let all: u64 = counts.cache.values().sum();
    let cache = status.cache.get_or_insert_default();
    (cache.hits, cache.misses, cache.hit_rate) = (hits, all - hits, hits as f64 / all.max(1) as f64);
    pb::GetStatusResponse {
        version: env!("CARGO_PKG_VERSION").into(),
        url: context.url.clone(),
        policy_warnings: [
            lint::warnings(&snapshot.policy),
            snapshot.notes.clone(),
            unfit_contexts(shared),
            status.policy_warnings,
        ]
        .concat(),
        requests: counts.requests,
        open_watches: counts.open_watches,
        effective: wire::effective(&snapshot),
        policy_file_error: shared.policies.health().file_error.unwrap_or_default(),
        rules: rules.collect(),
        spans_dropped: shared.telemetry.tracer.as_ref().map_or(0, |tracer| tracer.queue().counts().1),
        contexts: shared.contexts.served.iter().flat_map(|context| context_messages(context)).collect(),
        contexts_around_proxy: shared.around.lock().clone(),
        held: shared.held.all().into_iter().map(held_message).collect(),
        read_only: shared.is_read_only,
        locked: shared.is_locked,
        ..status
    }
}

fn unfit_contexts(shared: &ProxyState) -> Vec<String> {
    lint::unfit_contexts(&shared.policies.current().policy, &shared.contexts.listed)
}

fn held_message(
    HeldRequest { context, verb, object, namespace, user_agent, reason, until }: HeldRequest,
) -> pb::HeldRequest {
    let expire_time = Some(wire::timestamp(until));
    pb::HeldRequest { context, verb: verb.into(), object, namespace, user_agent, reason, expire_time }
}

fn context_messages(context: &Context) -> impl Iterator<Item = pb::ContextStatus> {
    context.names.iter().map(|name| pb::ContextStatus {
        name: name.clone(),
        cluster: context.cluster_name.clone(),
        url: context.url.clone(),
        open: context.if_open().is_some(),
    })
}

async fn of_cluster(cluster: &Cluster, policy: &Policy) -> pb::GetStatusResponse {
    let (limits, budget) = (&policy.rules.delete_budget.settings.limits, &cluster.budget);
    // Side by side, so that a silent apiserver does not make a sidecar's probes time out.
    let (upstream, unmatched, (standings, failures)) =
        tokio::join!(probe(&cluster.upstream), cluster.types.unmatched(policy), budget.states(limits));
    let (seen, held) = (cluster.seen.stats(), cluster.cache.stats());
    let damage: BTreeSet<_> = limits.iter().filter_map(|limit| budget.stored.damage(&limit.name)).collect();
    let limits = standings.into_iter().map(|(limit, standing)| pb::LimitStatus {
        name: limit.name.clone(),
        used: standing.used as u64,
        max: limit.max.into(),
        per: wire::duration(limit.per),
        latched: standing.latched,
        workload: budget.workload_for(limit).into(),
        not_shared_reason: budget.why_alone(limit).unwrap_or_default(),
    });
    let pins = seen.pins_by_source().map(|(source, counts)| pb::PinStatus {
        source: source.into(),
        sent: counts.sent,
        conflicts: counts.conflicts,
    });
    pb::GetStatusResponse {
        upstream: Some(upstream),
        policy_warnings: unmatched,
        cache: Some(pb::CacheStatus {
            entries: held.entries as u64,
            bytes: held.bytes as u64,
            ..Default::default()
        }),
        limits: limits.collect(),
        budget_error: Vec::from_iter(failures).join("\n"),
        damaged_files: damage.into_iter().collect(),
        pins: pins.collect(),
        remembered_uids: seen.entries as u64,
        unreadable_answers: seen.lost,
        grants: cluster
            .grants
            .list(false)
            .await
            .unwrap_or_default()
            .into_iter()
            .map(grants::message)
            .collect(),
        ..Default::default()
    }
}

async fn probe(upstream: &Upstream) -> pb::UpstreamStatus {
    let mut client = Client::own(upstream);
    client.timeout = Duration::from_secs(2);
    let error = match client.bytes("/version", "*/*").await {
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
