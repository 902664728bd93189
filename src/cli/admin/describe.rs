//! Phrases that several commands print.

use jiff::Timestamp;

use crate::admin::answers::{Decision, Provenance};
use crate::policy::rules::grant::Grant;
use crate::text::keyword::Keyword;

pub fn decision(Decision { rule, outcome, before, after, reason, .. }: &Decision) -> String {
    let change = if after.is_empty() { String::new() } else { format!(" {before} -> {after}") };
    format!("{rule} {}{change}: {reason}", or_empty(outcome).replace('_', " "))
}

pub fn provenance(policy: &Provenance) -> String {
    let mut phrase = format!("source {}, etag {}", or_empty(&policy.source), policy.etag);
    phrase.extend(policy.expire_time.iter().map(|time| format!(", until {time}")));
    phrase.extend(policy.mode_override.iter().map(|mode| format!(", under --mode {mode}")));
    phrase
}

pub fn or_empty(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or_default()
}

pub fn grant(grant: &Grant) -> String {
    let Grant { id, guard, object, namespace, by, expires: end, .. } = grant;
    let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
    let what = if guard.is_empty() {
        format!("{object}{place} passes every guard")
    } else {
        format!("everything passes guard {guard}")
    };
    let once = if grant.single_use { " once" } else { "" };
    let action = grant.action.map_or("any action", Keyword::as_str);
    let when = match (grant.used, *end > Timestamp::now()) {
        (true, _) => "used".into(),
        (false, true) => format!("until {end:.0}"),
        (false, false) => format!("ended {end:.0}"),
    };
    let by = if by.is_empty() { String::new() } else { format!(", from {by}") };
    format!("grant {id}: {what}{once}, for {action}, {when}{by}")
}
