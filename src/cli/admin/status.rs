//! `kubepawl status`. It succeeds exactly when the proxy answers: scripts wait on that, and so does a sidecar's probe.

use serde_json::Value;

use super::connect::Budgets;
use super::{Flags, describe};
use crate::cli::output::text;
use crate::k8s::fields::items;
use crate::rules::request::command_in;

pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let (status, is_running) = match flags.budgets().await? {
        Budgets::Proxy(mut client) => (client.status().await?, true),
        Budgets::Store(store) => (store.status(), false),
    };
    // The status has a damaged store only while a latch is shut for it.
    if items(&status["damagedFiles"]).is_empty() {
        flags.tell_damage().await;
    }
    flags.output.print(&status, if is_running { lines } else { stored_lines })?;
    anyhow::ensure!(is_running, "no proxy answers, so that is only what is stored");
    Ok(())
}

/// A label, and what is said of it.
type Row = (&'static str, String);

fn line((label, value): Row) -> String {
    format!("{label:<9} {value}")
}

fn stored_lines(status: &Value) -> Vec<String> {
    let mut rows = vec![
        ("proxy", "none was reached; this is what is stored".into()),
        ("upstream", text(&status["upstream"]["server"])),
    ];
    rows.extend(items(&status["limits"]).iter().map(|limit| limit_row(limit, status)));
    let consequence = "every limit with a latch is shut until `kubepawl budget reset NAME`";
    let damage = items(&status["damagedFiles"]).iter();
    rows.extend(damage.map(|report| ("PROBLEM", format!("{}; {consequence}", text(report)))));
    rows.into_iter().map(line).collect()
}

fn pin_count(pins: &Value) -> String {
    let [source, sent, conflicts] = ["source", "sent", "conflicts"].map(|key| text(&pins[key]));
    if conflicts == "0" {
        format!("{source} {sent}")
    } else {
        format!("{source} {sent} ({conflicts} conflicts)")
    }
}

/// Only where there are several.
fn contexts_row(contexts: &[Value]) -> Option<Row> {
    let open =
        contexts.iter().filter(|context| context["open"] == true).map(|context| text(&context["name"]));
    let (count, open) = (contexts.len(), open.collect::<Vec<_>>().join(", "));
    (count > 1).then(|| ("contexts", format!("{count} served, and open: {open}; --context shows another")))
}

fn limit_row(limit: &Value, status: &Value) -> Row {
    let context = &text(&status["upstream"]["context"]);
    let [name, used, max, per] = ["name", "used", "max", "per"].map(|key| text(&limit[key]));
    let window = if max.is_empty() { "not in use yet".into() } else { format!("{used} of {max} per {per}") };
    let latch = if limit["latched"] == true && status["locked"] == true {
        ", LATCHED".into()
    } else if limit["latched"] == true {
        format!(", LATCHED; reopen it with: {}", command_in(context, &["budget", "reset", &name]))
    } else {
        String::new()
    };
    ("budget", format!("{name}: {window}{latch}"))
}

fn lines(status: &Value) -> Vec<String> {
    let at = |pointer: &str| status.pointer(pointer).map(text).unwrap_or_default();
    let health = if status["upstream"]["healthy"] == true {
        "healthy".into()
    } else {
        format!("NOT HEALTHY: {}", at("/upstream/error"))
    };
    let traffic = match status["requests"].as_u64() {
        Some(0) => {
            "none: no request has come through this proxy. If a client is running, it is going around it"
                .into()
        }
        _ => format!("{} ({} watches open)", at("/requests"), at("/openWatches")),
    };
    let hit_rate = status["cache"]["hitRate"].as_f64().unwrap_or(0.0) * 100.0;
    let mut rows = vec![
        ("proxy", format!("{}, version {}, since {}", at("/url"), at("/version"), at("/startTime"))),
        ("upstream", format!("{} (context {}), {health}", at("/upstream/server"), at("/upstream/context"))),
        ("requests", traffic),
        ("policy", describe::provenance(&status["policy"])),
        (
            "cache",
            format!(
                "{} entries, {} bytes, hit rate {hit_rate:.0}%",
                at("/cache/entries"),
                at("/cache/bytes")
            ),
        ),
        (
            "uids",
            format!("{} remembered, {} answers unreadable", at("/rememberedUids"), at("/unreadableAnswers")),
        ),
        ("pins", items(&status["pins"]).iter().map(pin_count).collect::<Vec<_>>().join(", ")),
    ];
    rows.extend((status["readOnly"] == true).then(|| ("access", "read-only".into())));
    rows.extend((status["locked"] == true).then(|| ("access", "locked".into())));
    rows.extend(items(&status["grants"]).iter().map(|grant| ("allowed", describe::grant(grant))));
    rows.extend(items(&status["held"]).iter().map(|held| {
        (
            "HELD",
            format!(
                "{} {} until {}: {}",
                text(&held["verb"]),
                text(&held["object"]),
                text(&held["expireTime"]),
                text(&held["reason"])
            ),
        )
    }));
    rows.extend(contexts_row(items(&status["contexts"])));
    rows.extend(items(&status["contextsAroundProxy"]).iter().map(|name| {
        ("WARNING", format!("the context {} goes around the proxy, and no rule applies to it", text(name)))
    }));
    rows.extend(items(&status["limits"]).iter().map(|limit| limit_row(limit, status)));
    rows.extend(at("/budgetError").lines().map(|error| ("PROBLEM", format!("delete budget: {error}"))));
    rows.extend(
        at("/policyFileError")
            .lines()
            .map(|error| ("PROBLEM", format!("the policy file is not in use: {error}"))),
    );
    rows.extend(items(&status["policyWarnings"]).iter().map(|warning| ("WARNING", text(warning))));
    rows.extend(items(&status["damagedFiles"]).iter().map(|report| ("PROBLEM", text(report))));
    rows.extend(
        (status["spansDropped"] != 0)
            .then(|| ("PROBLEM", format!("{} spans were dropped", at("/spansDropped")))),
    );

    let table = |[rule, mode, a, b, c, d, e]: [String; 7]| {
        format!("{rule:<18} {mode:<9} {a:>7} {b:>13} {c:>8} {d:>13} {e:>6}")
    };
    let heading =
        ["RULE", "MODE", "CHANGED", "WOULD CHANGE", "REFUSED", "WOULD REFUSE", "NOTED"].map(String::from);
    let keys = ["rule", "mode", "changed", "wouldChange", "refused", "wouldRefuse", "noted"];
    let rules = items(&status["rules"]).iter().map(|rule| table(keys.map(|key| text(&rule[key]))));
    rows.into_iter().map(line).chain([String::new(), table(heading)]).chain(rules).collect()
}
