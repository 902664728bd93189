//! The metrics that are read off the proxy's state at each scrape.

use crate::policy::Policy;
use crate::proxy::{Cluster, ProxyState};
use crate::telemetry::logs;
use crate::telemetry::metrics::{Reading, by, one};
use crate::text::keyword::Keyword;

/// With `by_context`, what belongs to a cluster has a series for each context that is open.
pub async fn of(shared: &ProxyState, by_context: bool) -> Vec<Reading> {
    let (policy, mut readings) = (shared.policies.current(), of_process(shared, by_context));
    for cluster in shared.contexts.opened() {
        for mut reading in of_cluster(&cluster, &policy.policy).await {
            for (labels, _) in reading.samples.iter_mut().filter(|_| by_context) {
                labels.push(("context", cluster.context().into()));
            }
            match readings.iter_mut().find(|known| known.name == reading.name) {
                Some(known) => known.samples.append(&mut reading.samples),
                None => readings.push(reading),
            }
        }
    }
    readings
}

fn of_process(shared: &ProxyState, by_context: bool) -> Vec<Reading> {
    let (counts, health) = (shared.telemetry.activity.counts(), shared.policies.health());
    let (exported, dropped) =
        shared.telemetry.tracer.as_ref().map_or((0, 0), |tracer| tracer.queue().counts());
    let decisions = counts.decisions_in.iter().map(|((context, rule, outcome), count)| {
        let mut labels = vec![("rule", (*rule).into()), ("outcome", outcome.as_str().into())];
        labels.extend(by_context.then(|| ("context", context.to_string())));
        (labels, *count)
    });
    let opened = shared.contexts.opened();
    let cache = counts.cache.iter().map(|(outcome, count)| (outcome.as_str(), *count));
    let (found, dropped_counters) = shared.telemetry.report.totals();
    let findings = found.iter().map(|(kind, totals)| (kind.as_str(), totals.findings));
    let flagged = found.iter().map(|(kind, totals)| (kind.as_str(), totals.requests));
    let policy = shared.policies.current();
    let about = vec![
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("etag", policy.etag.clone()),
        ("source", policy.origin.as_str().into()),
        ("mode", policy.mode_override.map_or("", Keyword::as_str).into()),
    ];
    vec![
        Reading { name: "policy_info", help: "The policy in force", samples: vec![(about, 1)] },
        one(
            "policy_file_failing",
            "1 while the policy file is not in use",
            health.file_error.is_some().into(),
        ),
        one("start_time_seconds", "When the proxy started", shared.started.as_second().unsigned_abs()),
        by("findings_total", "Findings in the report", "kind", findings),
        by("finding_requests_total", "Requests that showed a bad habit", "kind", flagged),
        one(
            "report_counters_dropped_total",
            "Counters that the report dropped to make room",
            dropped_counters,
        ),
        by(
            "context_open",
            "1 for each context that is in use",
            "context",
            opened.iter().map(|it| (it.context(), 1)),
        ),
        Reading { name: "decisions_total", help: "Decisions made", samples: decisions.collect() },
        by("cache_requests_total", "Requests that the cache handled", "outcome", cache),
        one("open_watches", "Watches that are open", counts.open_watches),
        by(
            "policy_reloads_total",
            "Changes of policy",
            "result",
            [("ok", health.reloads), ("failed", health.failed_reloads)],
        ),
        one("spans_exported_total", "Spans that the exporter took", exported),
        one("spans_dropped_total", "Spans lost to a full queue or a failed export", dropped),
        one("log_lines_dropped_total", "Log lines lost because stderr was not read", logs::dropped()),
    ]
}

async fn of_cluster(cluster: &Cluster, policy: &Policy) -> Vec<Reading> {
    let (cache, seen) = (cluster.cache.stats(), cluster.seen.stats());
    let limits = &policy.rules.delete_budget.settings.limits;
    let (standings, failures) = cluster.budget.states(limits).await;
    let store_failing = !failures.is_empty();
    let sent = seen.pins_by_source().map(|(source, counts)| (source, counts.sent));
    let conflicts = seen.pins_by_source().map(|(source, counts)| (source, counts.conflicts));
    let used = standings.iter().map(|(limit, standing)| (limit.name.as_str(), standing.used as u64));
    let latched = standings.iter().map(|(limit, standing)| {
        let workload = Some(cluster.budget.workload_for(limit)).filter(|it| !it.is_empty());
        let labels =
            [("limit", limit.name.clone())].into_iter().chain(workload.map(|it| ("workload", it.into())));
        (labels.collect(), standing.latched.into())
    });
    let alone =
        limits.iter().map(|limit| (limit.name.as_str(), cluster.budget.why_alone(limit).is_some().into()));
    let allowed = limits.iter().map(|limit| (limit.name.as_str(), limit.max.into()));
    let connections = cluster.upstream.open_connections() as u64;
    vec![
        one("cache_entries", "Documents in the cache", cache.entries as u64),
        one("cache_bytes", "Memory that the cache holds", cache.bytes as u64),
        one("upstream_connections", "Connections to the apiserver, tunnels aside", connections),
        by("pins_total", "Deletes sent with a UID", "source", sent),
        by("pin_conflicts_total", "Deletes that got 409 for their UID", "source", conflicts),
        one("remembered_uids", "UIDs in the store", seen.entries as u64),
        one("remembered_uids_evicted_total", "UIDs dropped to make room", seen.evicted),
        one("unreadable_answers_total", "Answers that no UIDs could be learned from", seen.lost),
        by("budget_used", "Deletes in a limit's window", "limit", used),
        by("budget_max", "Deletes that a limit allows", "limit", allowed),
        Reading {
            name: "budget_latched",
            help: "1 while a limit is latched shut",
            samples: latched.collect(),
        },
        by("budget_not_shared", "1 while a shared limit is counted by this sidecar alone", "limit", alone),
        one("budget_store_failing", "1 while the budget cannot be read or stored", store_failing.into()),
    ]
}
