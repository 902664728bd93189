//! Reads a policy: its keys, and what each may be.

use std::io::Read;
use std::path::Path;

use anyhow::Context;
use serde_json::Value;

pub use super::section::Invalid;
use super::section::{Section, unknown};
use super::{API_VERSION, KIND, Policy};
use crate::k8s::yaml;
use crate::rules::scope::{Scope, Selector};
use crate::rules::settings::{Limit, Mode, Rule, Rules, Spelled};
use crate::rules::units::Period;

const MAX_BYTES: usize = 1 << 20;

/// Enough of a source to read a policy from it, or to see that it is too large.
pub fn bytes_of(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

pub fn file_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::File::open(path)
        .and_then(bytes_of)
        .with_context(|| format!("cannot read the policy {}", path.display()))
}

pub fn from_json(document: &Value) -> Result<Policy, Invalid> {
    from_bytes(yaml::to_string(document).as_bytes()).map_err(|mut invalid| {
        invalid.0.iter_mut().for_each(|violation| violation.line = None);
        invalid
    })
}

/// YAML or JSON.
pub fn from_bytes(bytes: &[u8]) -> Result<Policy, Invalid> {
    if bytes.len() > MAX_BYTES {
        return Err(Invalid::at("", None, "a policy may be at most 1 MiB"));
    }
    let root = yaml::decode(bytes).and_then(|text| yaml::parse_one(&text));
    let root = root.map_err(|error| Invalid::at("", Some(error.line), error.message))?;
    let (mut policy, mut violations) = (Policy::default(), Vec::new());
    if let Some(root) = &root {
        Section::read(root, String::new(), &mut violations, |section| document(section, &mut policy));
    }
    violations.sort_by_key(|violation| violation.line);
    if violations.is_empty() { Ok(policy) } else { Err(Invalid(violations)) }
}

fn document(s: &mut Section<'_>, policy: &mut Policy) {
    for (key, only) in [("apiVersion", API_VERSION), ("kind", KIND)] {
        s.value(key, &mut (), |text| {
            if text.eq_ignore_ascii_case(only) {
                Ok(())
            } else {
                Err(format!("{text:?} is unknown; did you mean {only}?"))
            }
        });
    }
    s.value("warnings", &mut policy.warnings, flag);
    s.section("rules", |s| rules(s, &mut policy.rules));
    s.section("cache", |s| {
        let cache = &mut policy.cache;
        s.section("discovery", |s| {
            s.value("enabled", &mut cache.discovery.enabled, flag);
            s.value("ttl", &mut cache.discovery.ttl, str::parse);
            s.value("maxBytes", &mut cache.discovery.max_bytes, str::parse);
            s.value("lastKnownGood", &mut cache.discovery.last_known_good, str::parse);
        });
        s.section("namespaceProbe", |s| _ = s.value("enabled", &mut cache.namespace_probe.enabled, flag));
    });
}

fn rules(s: &mut Section<'_>, rules: &mut Rules) {
    rule(s, "deleteOptions", &mut rules.delete_options, |_, _| {});
    rule(s, "gracePeriod", &mut rules.grace_period, |s, Rule { settings, .. }| {
        s.value("minSeconds", &mut settings.min_seconds, |text| count(text, 1));
        s.value("stuckAfter", &mut settings.stuck_after, str::parse);
        s.value("allowKubectlForce", &mut settings.allow_kubectl_force, flag);
    });
    rule(s, "uidPrecondition", &mut rules.uid_precondition, |s, Rule { settings, .. }| {
        s.value("remember", &mut settings.remember, str::parse);
        s.value("settle", &mut settings.settle, str::parse);
        s.value("fromWatches", &mut settings.from_watches, flag);
        s.value("onUnknown", &mut settings.on_unknown, choice);
    });
    rule(s, "deleteBudget", &mut rules.delete_budget, |s, Rule { settings, .. }| {
        s.sections("limits", |s| settings.limits.push(limit(s, &settings.limits)));
    });
    rule(s, "namespaceDeletion", &mut rules.namespace_deletion, |_, _| {});
    rule(s, "jobDeadline", &mut rules.job_deadline, |s, Rule { mode, settings, .. }| {
        if !s.value("seconds", &mut settings.seconds, |text| count(text, 1).map(Some))
            && *mode == Mode::Enforce
        {
            s.missing("seconds", "mode enforce needs the deadline to set");
        }
    });
}

fn rule<T>(
    s: &mut Section<'_>,
    key: &'static str,
    rule: &mut Rule<T>,
    own: impl FnOnce(&mut Section<'_>, &mut Rule<T>),
) {
    s.section(key, |s| {
        s.value("mode", &mut rule.mode, choice);
        rule.scope = scope(s);
        own(s, rule);
    });
}

fn limit(s: &mut Section<'_>, earlier: &[Limit]) -> Limit {
    let mut limit =
        Limit { name: String::new(), scope: scope(s), max: 0, per: Period::seconds(60), latch: false };
    let name = |text: &str| match text {
        _ if earlier.iter().any(|limit| limit.name == text) => {
            Err(format!("another limit is named {text:?}"))
        }
        // It goes into printed commands and metric labels.
        _ if text.len() > 63
            || !text.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) =>
        {
            Err(format!(
                "{text:?} must be up to 63 letters, digits, '-', '_' or '.', and start with a letter or digit"
            ))
        }
        _ => Ok(text.to_owned()),
    };
    if !s.value("name", &mut limit.name, name) {
        s.missing("name", "a limit needs a name");
    }
    if !s.value("max", &mut limit.max, |text| count(text, 0)) {
        s.missing("max", "a limit needs a max; 0 protects what it matches");
    }
    s.value("per", &mut limit.per, |text| text.parse().and_then(Period::above_zero));
    s.value("latch", &mut limit.latch, flag);
    limit
}

fn scope(s: &mut Section<'_>) -> Scope {
    let mut selectors = |key| {
        let mut all = Vec::new();
        s.sections(key, |s| {
            all.push(Selector {
                namespaces: s.patterns("namespaces", |_| Ok(())),
                resources: s.patterns("resources", resource),
                names: s.patterns("names", |_| Ok(())),
                user_agents: s.patterns("userAgents", |_| Ok(())),
            });
        });
        all
    };
    Scope { r#match: selectors("match"), except: selectors("except") }
}

/// A name that matches nothing would leave a guard silently open.
fn resource(text: &str) -> Result<(), String> {
    const COMMON: &str = "pods services secrets configmaps namespaces nodes persistentvolumes persistentvolumeclaims \
        serviceaccounts deployments.apps statefulsets.apps daemonsets.apps replicasets.apps jobs.batch cronjobs.batch \
        ingresses.networking.k8s.io leases.coordination.k8s.io customresourcedefinitions.apiextensions.k8s.io";
    let lower = text.to_lowercase();
    let (name, group) = lower.split_once('.').unwrap_or((&lower, ""));
    let meant = COMMON.split_whitespace().find(|known| {
        let (plural, known_group) = known.split_once('.').unwrap_or((known, ""));
        (group.is_empty() || group == known_group)
            && matches!(plural.strip_prefix(name), Some("" | "s" | "es"))
    });
    match meant.unwrap_or(&lower) {
        _ if text.contains(['/', ' ', ',']) => {
            Err(format!("{text:?} is not a resource such as pods or deployments.apps"))
        }
        meant if meant != text => Err(format!("{text:?} would match nothing; did you mean {meant}?")),
        _ => Ok(()),
    }
}

fn flag(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(unknown(text, &["true", "false"])),
    }
}

fn count(text: &str, least: u32) -> Result<u32, String> {
    match text.parse::<u32>() {
        // YAML versions disagree on whether it is octal.
        Ok(number) if text.starts_with('0') && text.len() > 1 => {
            Err(format!("{text} is ambiguous; did you mean {number}?"))
        }
        Ok(number) if (least..=i32::MAX.unsigned_abs()).contains(&number) => Ok(number),
        _ => Err(format!("{text:?} is not a whole number from {least} to {}", i32::MAX)),
    }
}

fn choice<T: Spelled>(text: &str) -> Result<T, String> {
    T::parse(text).ok_or_else(|| match text.to_lowercase().as_str() {
        "off" | "false" | "no" if T::parse("disabled").is_some() => unknown(text, &["disabled"]),
        _ => unknown(text, &T::ALL.iter().map(|value| value.as_str()).collect::<Vec<_>>()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::COMMENTED_DEFAULT;

    fn error(text: &str) -> String {
        from_bytes(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn the_commented_default_an_empty_file_and_the_printed_default_are_the_default() {
        for text in [
            COMMENTED_DEFAULT,
            "",
            "---\n# nothing\n",
            "{}",
            "rules:\n",
            &Policy::default().to_json().to_string(),
        ] {
            assert_eq!(from_bytes(text.as_bytes()).unwrap(), Policy::default(), "{text}");
        }
    }

    #[test]
    fn files_as_people_save_them_give_one_policy() {
        let mut expected = Policy::default();
        expected.rules.grace_period.mode = Mode::Warn;
        expected.rules.grace_period.settings.stuck_after = Period::seconds(90);
        for text in [
            "rules: {gracePeriod: {mode: warn, stuckAfter: 90s}}",
            "\u{feff}---\r\nrules: # why\r\n  gracePeriod:\r\n    mode: Warn\r\n    stuckAfter: 1m30s\r\n---\r\n",
            "{\n\t\"rules\": {\n\t\t\"gracePeriod\":{\"mode\":\"WARN\",\"stuckAfter\":\"1.5m\"}\n\t}\n}",
        ] {
            assert_eq!(from_bytes(text.as_bytes()).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn each_mistake_gets_its_line_and_the_nearest_spelling() {
        let message =
            error("rules:\n  gracePeriod:\n    minSecond: 1\n    mode: enforced\n    stuckAfter: 30\n");
        let lines: Vec<_> = message.lines().collect();
        assert!(
            lines[0].starts_with("line 3: rules.gracePeriod.minSecond:")
                && lines[0].contains("mean minSeconds?")
        );
        assert!(lines[1].starts_with("line 4") && lines[1].contains("mean enforce?"));
        assert!(lines[2].starts_with("line 5") && lines[2].contains("mean 30s?"));
    }

    #[test]
    fn what_is_ambiguous_or_incomplete_is_refused() {
        for (text, expected) in [
            ("warnings: true\nwarnings: false", "line 2: warnings: this key is given twice"),
            ("rules: {gracePeriod: {minSeconds: 0}}", "from 1"),
            ("rules: {gracePeriod: {minSeconds: 010}}", "ambiguous"),
            ("rules: {gracePeriod: {mode: off}}", "mean disabled?"),
            ("rules: {jobDeadline: {mode: enforce}}", "needs the deadline"),
            ("rules: {deleteBudget: {limits: [{name: a}]}}", "limits[0].max"),
            ("rules: {deleteBudget: {limits: [{name: a, max: 1}, {name: a, max: 1}]}}", "another limit"),
            ("rules: {deleteOptions: {match: [{resources: [Deployment]}]}}", "mean deployments.apps?"),
            ("rules: {deleteOptions: {match: {names: [a]}}}", "expected a list"),
            ("kind: Policy\n---\nkind: Policy", "one document"),
            ("apiVersion: kubepawl/v2", "kubepawl/v1"),
            (&"#".repeat(MAX_BYTES + 1), "1 MiB"),
        ] {
            assert!(error(text).contains(expected), "{}", error(text));
        }
    }

    #[test]
    fn the_schema_has_every_key_of_the_default() {
        let schema = Policy::schema();
        let grace = &schema["$defs"]["Rules"]["properties"]["gracePeriod"];
        let keys: Vec<_> = grace["properties"].as_object().unwrap().keys().collect();
        assert_eq!(keys, ["mode", "minSeconds", "stuckAfter", "allowKubectlForce", "match", "except"]);
        assert_eq!((&grace["additionalProperties"], &grace["required"]), (&false.into(), &Value::Null));
    }
}
