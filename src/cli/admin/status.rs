//! `kubepawl status`. It succeeds exactly when the proxy answers: scripts wait on that, and so does a sidecar's probe.
//! With the links of `shellenv` each command has its own proxy, so there it shows them and the background process.

use serde::Serialize;

use super::always_on::AlwaysOn;
use super::connect::Budgets;
use super::describe::or_empty;
use super::offline::StoredStatus;
use super::sidecars::{self, InNamespace, Target};
use super::{Flags, describe, fleet_status};
use crate::admin::status_answer::{Cache, Context, Held, Limit, Pins, RuleCounts, Status, Upstream};
use crate::policy::rules::request::command_in;

// The arguments of `status`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sidecars: InNamespace,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(Args { sidecars, flags }: Args) -> anyhow::Result<()> {
    let target = sidecars.target(&flags).await?;
    match &target {
        Target::Local => of_local_proxy(flags).await,
        Target::Fleet(fleet) => fleet_status::run(fleet, flags.output).await,
        Target::Pod(_, pod) => {
            let (pod, context) = (pod.to_string(), flags.context().unwrap_or_default());
            let lines = |status: &Status| lines(status, &context, &["--pod", &pod]);
            target.print(&flags, async |client| client.status().await, lines).await
        }
    }
}

async fn of_local_proxy(flags: Flags) -> anyhow::Result<()> {
    // The status reports a damaged store only while that keeps a limit shut. Otherwise, say it on stderr.
    let tell_damage = async |damaged_files: &[String]| {
        if damaged_files.is_empty() {
            flags.tell_damage().await;
        }
    };
    let always_on = if flags.names_a_proxy() { None } else { AlwaysOn::find().await };
    match flags.budgets().await {
        Ok(Budgets::Proxy(mut client)) => {
            let status = client.status().await?;
            tell_damage(&status.damaged_files).await;
            let pod = sidecars::this_pod().map(|pod| pod.to_string());
            let found_by: Vec<_> = pod.iter().flat_map(|pod| ["--pod", pod]).collect();
            print(&flags, Some(status), always_on, |status| {
                lines(status, &status.upstream.context, &found_by)
            })
        }
        Ok(Budgets::Store(store)) => {
            let (status, is_always_on) = (store.status(), always_on.is_some());
            tell_damage(&status.damaged_files).await;
            print(&flags, Some(status), always_on, stored_lines)?;
            anyhow::ensure!(is_always_on, "no proxy answers, so that is only what is stored");
            Ok(())
        }
        Err(_) if always_on.is_some() => {
            tell_damage(&[]).await;
            print(&flags, None, always_on, stored_lines)
        }
        Err(error) => Err(error),
    }
}

/// The whole answer.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<T> {
    #[serde(flatten)]
    status: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    always_on: Option<AlwaysOn>,
}

fn print<T: Serialize>(
    flags: &Flags,
    status: Option<T>,
    always_on: Option<AlwaysOn>,
    lines: impl Fn(&T) -> Vec<String>,
) -> anyhow::Result<()> {
    flags.output.print(&Answer { status, always_on }, |answer| {
        let first = answer.always_on.iter().flat_map(AlwaysOn::rows).map(line);
        first.chain(answer.status.iter().flat_map(&lines)).collect()
    })
}

/// A label and its value.
type Row = (&'static str, String);

fn line((label, value): Row) -> String {
    format!("{label:<9} {value}")
}

fn stored_lines(status: &StoredStatus) -> Vec<String> {
    let mut rows = vec![
        ("proxy", "none was reached; this is what is stored".into()),
        ("upstream", status.upstream.server.clone()),
    ];
    rows.extend(
        status.limits.iter().map(|limit| limit_row(limit, Some((or_empty(&status.upstream.context), &[])))),
    );
    let consequence = "every limit with a latch is shut until `kubepawl budget reset NAME`";
    rows.extend(status.damaged_files.iter().map(|report| ("PROBLEM", format!("{report}; {consequence}"))));
    rows.into_iter().map(line).collect()
}

fn pin_count(Pins { source, sent, conflicts }: &Pins) -> String {
    if *conflicts == 0 {
        format!("{source} {sent}")
    } else {
        format!("{source} {sent} ({conflicts} conflicts)")
    }
}

/// `None` unless several contexts are served.
fn contexts_row(contexts: &[Context]) -> Option<Row> {
    let open = contexts.iter().filter(|context| context.open).map(|context| context.name.as_str());
    let (count, open) = (contexts.len(), open.collect::<Vec<_>>().join(", "));
    (count > 1).then(|| ("contexts", format!("{count} served, and open: {open}; --context shows another")))
}

/// `reset_in` is the context and the flags for the command that reopens a latched limit. Under `--locked` there is none
/// to print.
fn limit_row(
    Limit { name, used, max, per, latched, workload, .. }: &Limit,
    reset_in: Option<(&str, &[&str])>,
) -> Row {
    let window = max.map_or("not in use yet".into(), |max| format!("{used} of {max} per {}", or_empty(per)));
    let latch = match (latched, reset_in) {
        (false, _) => String::new(),
        (true, None) => ", LATCHED".into(),
        (true, Some((context, flags))) => {
            format!(
                ", LATCHED; reopen it with: {}",
                command_in(context, &[&["budget", "reset", name], flags].concat())
            )
        }
    };
    let whose = if workload.is_empty() { String::new() } else { format!(" for {workload}") };
    ("budget", format!("{name}: {window}{whose}{latch}"))
}

/// `context` and `found_by` are how its reader reaches the proxy.
fn lines(status: &Status, context: &str, found_by: &[&str]) -> Vec<String> {
    let mut rows = overview(status);
    rows.extend(status.read_only.then(|| ("access", "read-only".into())));
    rows.extend(status.locked.then(|| ("access", "locked".into())));
    rows.extend(status.grants.iter().map(|grant| ("allowed", describe::grant(grant))));
    rows.extend(status.held.iter().map(|Held { verb, object, expire_time, reason, .. }| {
        ("HELD", format!("{verb} {object} until {}: {reason}", or_empty(expire_time)))
    }));
    rows.extend(contexts_row(&status.contexts));
    rows.extend(status.contexts_around_proxy.iter().map(|name| {
        ("WARNING", format!("the context {name} goes around the proxy, and no rule applies to it"))
    }));
    let reset_in = (!status.locked).then_some((context, found_by));
    rows.extend(status.limits.iter().map(|limit| limit_row(limit, reset_in)));
    rows.extend(problems(status));
    rows.into_iter().map(line).chain([String::new()]).chain(rules_table(&status.rules)).collect()
}

fn overview(status: &Status) -> Vec<Row> {
    let Upstream { server, context, healthy, error } = &status.upstream;
    let health = if *healthy { "healthy".into() } else { format!("NOT HEALTHY: {error}") };
    let traffic = match status.requests {
        0 => "none: no request has come through this proxy. If a client is running, it is going around it"
            .into(),
        count => format!("{count} ({} watches open)", status.open_watches),
    };
    let Cache { entries, bytes, hit_rate, .. } = &status.cache;
    vec![
        (
            "proxy",
            format!("{}, version {}, since {}", status.url, status.version, or_empty(&status.start_time)),
        ),
        ("upstream", format!("{server} (context {context}), {health}")),
        ("requests", traffic),
        ("policy", describe::provenance(&status.policy)),
        ("cache", format!("{entries} entries, {bytes} bytes, hit rate {:.0}%", hit_rate * 100.0)),
        (
            "uids",
            format!(
                "{} remembered, {} answers unreadable",
                status.remembered_uids, status.unreadable_answers
            ),
        ),
        ("pins", status.pins.iter().map(pin_count).collect::<Vec<_>>().join(", ")),
    ]
}

fn problems(status: &Status) -> Vec<Row> {
    let mut rows = Vec::new();
    rows.extend(status.budget_error.lines().map(|error| ("PROBLEM", format!("delete budget: {error}"))));
    let alone = status.limits.iter().filter(|limit| !limit.not_shared_reason.is_empty());
    rows.extend(
        alone.map(|it| ("PROBLEM", format!("this pod counts {} alone: {}", it.name, it.not_shared_reason))),
    );
    let file_errors = status.policy_file_error.lines();
    rows.extend(file_errors.map(|error| ("PROBLEM", format!("the policy file is not in use: {error}"))));
    rows.extend(status.policy_warnings.iter().map(|warning| ("WARNING", warning.clone())));
    rows.extend(status.damaged_files.iter().map(|report| ("PROBLEM", report.clone())));
    let dropped = status.spans_dropped;
    rows.extend((dropped > 0).then(|| ("PROBLEM", format!("{dropped} spans were dropped"))));
    rows
}

fn rules_table(rules: &[RuleCounts]) -> Vec<String> {
    let row = |rule: &str, mode: &str, [a, b, c, d, e]: [String; 5]| {
        format!("{rule:<18} {mode:<9} {a:>7} {b:>13} {c:>8} {d:>13} {e:>6}")
    };
    let heading = ["CHANGED", "WOULD CHANGE", "REFUSED", "WOULD REFUSE", "NOTED"].map(String::from);
    let counts = rules.iter().map(|it| {
        let counts = [it.changed, it.would_change, it.refused, it.would_refuse, it.noted];
        row(&it.rule, or_empty(&it.mode), counts.map(|count| count.to_string()))
    });
    [row("RULE", "MODE", heading)].into_iter().chain(counts).collect()
}
