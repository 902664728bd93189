//! Reads a policy: its keys, and what each may be.

use std::io::Read;

use serde_json::Value;

pub use super::rules::section::Invalid;
use super::rules::section::{Section, Violation, flag};
use super::{API_VERSION, Defaults, KIND, Policy};
use crate::k8s::fields::{at, at_mut};
use crate::k8s::yaml::{self, Content, Node};

const MAX_BYTES: usize = 1 << 20;
const EMPTY: &str = "the file is empty, or has only comments, as a failed copy or a write that has just begun \
                     leaves it; for the defaults, write {}";
const ZEROED: &str =
    "the policy has NUL bytes, as a crash in the middle of a write leaves it; write it again, as UTF-8";

/// Enough of a source to read a policy from it, or to see that it is too large.
pub fn bytes_of(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
}

impl Defaults {
    /// What a policy in YAML or JSON makes of these.
    pub fn read(self, bytes: &[u8]) -> Result<Policy, Invalid> {
        from_tree(self, Some(&parse_whole(bytes)?), |_| true)
    }

    pub fn read_json(self, document: &Value) -> Result<Policy, Invalid> {
        self.read(yaml::to_string(document).as_bytes()).map_err(without_lines)
    }

    /// For a policy that is already in force. Entries that can never match are let through, since to refuse it would
    /// drop its other guards too.
    pub fn read_stored(self, bytes: &[u8]) -> Result<Policy, Invalid> {
        from_tree(self, parse(bytes)?.as_ref(), |violation| !violation.is_dead_entry)
    }

    pub fn read_stored_json(self, document: &Value) -> Result<Policy, Invalid> {
        self.read_stored(yaml::to_string(document).as_bytes()).map_err(without_lines)
    }
}

fn without_lines(mut invalid: Invalid) -> Invalid {
    invalid.0.iter_mut().for_each(|violation| violation.line = None);
    invalid
}

/// With no guard but its own.
pub fn from_bytes(bytes: &[u8]) -> Result<Policy, Invalid> {
    Defaults::Sidecar.read(bytes)
}

fn parse_whole(bytes: &[u8]) -> Result<Node, Invalid> {
    let root = parse(bytes)?.ok_or_else(|| Invalid::at("", None, EMPTY))?;
    if let Some(line) = open_end(&root) {
        let message = "the policy ends at a key or a dash with no value, as if it were cut short; \
                       write the rest, or remove that line";
        return Err(Invalid::at("", Some(line), message));
    }
    Ok(root)
}

/// The line of a last key or item that has nothing after it. Between braces, a cut is a syntax error already.
fn open_end(node: &Node) -> Option<usize> {
    let (line, last) = match &node.content {
        Content::Mapping { entries, indent: Some(_) } => {
            entries.last().map(|(key, value)| (key.line, value))?
        }
        Content::Sequence(items) => items.last().map(|item| (item.line, item))?,
        _ => return None,
    };
    // A null that is spelled out takes up bytes.
    if last.is_null() && last.span.is_empty() { Some(line) } else { open_end(last) }
}

/// The keys that a file gives, for a proxy that has its own defaults for the others.
pub struct Stated {
    pub policy: Policy,
    /// The path of each. A list is one key.
    pub keys: Vec<String>,
}

impl Stated {
    pub fn to_json(&self) -> Value {
        let (whole, mut stated) = (self.policy.to_json(), Value::Null);
        for key in &self.keys {
            *at_mut(&mut stated, key) = at(&whole, key).clone();
        }
        stated
    }
}

pub fn stated(bytes: &[u8]) -> Result<Stated, Invalid> {
    let mut keys = Vec::new();
    given_keys(&parse_whole(bytes)?, "", &mut keys);
    Ok(Stated { policy: from_bytes(bytes)?, keys })
}

/// Some keys of a policy, to be merged into another.
pub fn partial(bytes: &[u8]) -> Result<Stated, Invalid> {
    let (root, mut keys) = (parse(bytes)?, Vec::new());
    if let Some(root) = &root {
        given_keys(root, "", &mut keys);
    }
    // A required key that is missing here may be in the other policy. The proxy validates the two together.
    let counts = |Violation { path, .. }: &Violation| {
        !Policy::has_key(path) || keys.iter().any(|key| key.starts_with(path))
    };
    let policy = from_tree(Defaults::Sidecar, root.as_ref(), counts)?;
    keys.retain(|key| key != "apiVersion" && key != "kind");
    if keys.is_empty() {
        return Err(Invalid::at("", None, "it sets no key, so there is nothing to merge"));
    }
    Ok(Stated { policy, keys })
}

fn given_keys(node: &Node, path: &str, keys: &mut Vec<String>) {
    for (key, value) in node.entries().unwrap_or_default() {
        let path = format!("{path}{}", key.text().unwrap_or_default());
        if value.entries().is_some() {
            given_keys(value, &format!("{path}."), keys);
        } else if !value.is_null() {
            keys.push(path);
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Option<Node>, Invalid> {
    if bytes.len() > MAX_BYTES {
        return Err(Invalid::at("", None, "a policy may be at most 1 MiB"));
    }
    let invalid = |error: yaml::Error| Invalid::at("", Some(error.line), error.message);
    let text = yaml::decode(bytes).map_err(invalid)?;
    // A YAML parser may take a NUL byte for the end of the file.
    if let Some((before, _)) = text.split_once('\0') {
        return Err(Invalid::at("", Some(before.matches('\n').count() + 1), ZEROED));
    }
    yaml::parse_one(&text).map_err(invalid)
}

fn from_tree(
    defaults: Defaults,
    root: Option<&Node>,
    counts: impl Fn(&Violation) -> bool,
) -> Result<Policy, Invalid> {
    let (mut policy, mut violations) = (defaults.policy(), Vec::new());
    if let Some(root) = root {
        Section::read(root, String::new(), &mut violations, |section| document(section, &mut policy));
    }
    violations.retain(counts);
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
    s.value("events", &mut policy.events, flag);
    s.section("rules", |s| policy.rules.read(s));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::decision::Mode;
    use crate::policy::rules::units::Period;

    fn error(text: &str) -> String {
        from_bytes(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn the_commented_default_empty_braces_and_the_printed_default_are_the_default() {
        for text in [
            &Defaults::Sidecar.commented(),
            "{}",
            "rules:\nwarnings: true\n",
            "rules: null\n",
            "{rules: }",
            &Policy::default().to_json().to_string(),
        ] {
            assert_eq!(from_bytes(text.as_bytes()).unwrap(), Policy::default(), "{text}");
        }
    }

    #[test]
    fn what_a_failed_write_leaves_is_no_policy() {
        for (text, expected) in [
            ("", "is empty"),
            (" \r\n\t\n", "is empty"),
            ("\u{feff}", "is empty"),
            ("---\n# nothing\n", "for the defaults, write {}"),
            ("null", "is empty"),
            ("\0\0\0\0", "line 1: the policy has NUL bytes"),
            ("warnings: true\n\0\0", "line 2: the policy has NUL bytes"),
            ("rules:", "line 1: the policy ends at a key"),
            ("rules:\n  protect:\n    guards:\n      # The data\n", "line 3: the policy ends at a key"),
            ("rules:\n  protect:\n    guards:\n    - name: a\n      match:\n      -", "cut short"),
        ] {
            assert!(error(text).contains(expected), "{text:?}: {}", error(text));
        }
    }

    #[test]
    fn the_personal_default_is_what_it_prints_with_either_defaults_under_it() {
        let personal = Defaults::Personal.policy();
        assert_eq!(personal.rules.protect.settings.guards.len(), 2);
        for text in [Defaults::Personal.commented(), personal.to_json().to_string()] {
            assert_eq!(from_bytes(text.as_bytes()).unwrap(), personal);
            assert_eq!(Defaults::Personal.read(text.as_bytes()).unwrap(), personal);
        }
    }

    #[test]
    fn a_files_guards_join_the_built_in_ones_or_replace_those_of_their_names() {
        for (guards, expected) in [
            ("mode: enforce", "data+ labelled"),
            ("guards: null", "data+ labelled"),
            ("guards: [{name: mine}]", "mine data+ labelled"),
            ("guards: [{name: data}]", "data labelled"),
            ("guards: []", ""),
        ] {
            let policy =
                Defaults::Personal.read(format!("rules: {{protect: {{{guards}}}}}").as_bytes()).unwrap();
            let guards = policy.rules.protect.settings.guards.iter();
            let names: Vec<_> =
                guards.map(|it| it.name.clone() + if it.only_with_data { "+" } else { "" }).collect();
            assert_eq!(names.join(" "), expected);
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
            ("rules: {deleteOptions: {match: [{resources: [Deploy*]}]}}", "mean deploy*?"),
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
