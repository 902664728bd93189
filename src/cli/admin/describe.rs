//! Phrases that several commands print.

use serde_json::Value;

use crate::cli::output::text;

pub fn decision(decision: &Value) -> String {
    let [rule, outcome, before, after, reason] =
        ["rule", "outcome", "before", "after", "reason"].map(|key| text(&decision[key]));
    let change = if after.is_empty() { String::new() } else { format!(" {before} -> {after}") };
    format!("{rule} {}{change}: {reason}", outcome.replace('_', " "))
}

pub fn provenance(policy: &Value) -> String {
    let mut phrase = format!("source {}, etag {}", text(&policy["source"]), text(&policy["etag"]));
    phrase.extend(policy["expireTime"].as_str().map(|time| format!(", until {time}")));
    phrase.extend(policy["modeOverride"].as_str().map(|mode| format!(", under --mode {mode}")));
    phrase
}
