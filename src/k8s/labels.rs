//! Label selectors, as `kubectl -l` takes them.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fields::{items, text};

pub type Labels = BTreeMap<String, String>;

/// Guards treat annotations just as labels, so the two share a map. No label's key starts with this.
const ANNOTATION: char = '@';
/// The longest value that a selector can name.
const MAX_VALUE: usize = 63;

/// Its key among the labels.
pub fn annotation_key(key: &str) -> String {
    format!("{ANNOTATION}{key}")
}

/// A value that no selector can name is left out, since it may be a copy of the whole object.
pub fn add_annotation(labels: &mut Labels, key: &str, value: String) {
    labels.insert(annotation_key(key), if value.len() <= MAX_VALUE { value } else { "...".into() });
}

pub fn annotation<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    labels.get(&annotation_key(key)).map(String::as_str)
}

/// One of a selector's parts, all of which must hold.
struct Requirement<'a> {
    key: &'a str,
    test: Test<'a>,
}

enum Test<'a> {
    Exists,
    Absent,
    In(Vec<&'a str>),
    /// Also holds where the label is absent.
    NotIn(Vec<&'a str>),
    Above(i64),
    Below(i64),
}

pub fn check(selector: &str) -> Result<(), String> {
    parse(selector).map(drop)
}

/// A key of which the selector asks two things that no label can be at once.
pub fn contradicted_key(selector: &str) -> Option<&str> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    parse(selector).ok()?.into_iter().for_each(|part| by_key.entry(part.key).or_default().push(part.test));
    let can_hold = |tests: &[Test<'_>]| {
        let all_hold = |value| tests.iter().all(|test| test.holds(value));
        match tests.iter().find(|test| matches!(test, Test::In(_) | Test::Absent)) {
            Some(Test::In(values)) => values.iter().any(|value| all_hold(Some(value))),
            Some(_) => all_hold(None),
            None => true,
        }
    };
    by_key.into_iter().find(|(_, tests)| !can_hold(tests)).map(|(key, _)| key)
}

pub fn asks_about(selector: &str, key: &str) -> bool {
    parse(selector).is_ok_and(|requirements| requirements.iter().any(|it| it.key == key))
}

/// `key` is as [`annotation_key`] gives it.
pub fn asks_about_annotation(selector: &str, key: &str) -> bool {
    key.strip_prefix(ANNOTATION).is_some_and(|key| asks_about(selector, key))
}

/// For the `selector` of a workload's spec. A ReplicationController's is only a map.
pub fn workload_selects(selector: &Value, labels: &Labels) -> bool {
    let is_structured = selector["matchLabels"].is_object() || selector["matchExpressions"].is_array();
    let exact =
        (if is_structured { &selector["matchLabels"] } else { selector }).as_object().into_iter().flatten();
    let exact = exact.map(|(key, value)| Requirement { key, test: Test::In(vec![text(value)]) });
    let expressions = items(&selector["matchExpressions"]).iter().map(|expression| {
        let values = items(&expression["values"]).iter().map(text).collect();
        let test = match text(&expression["operator"]) {
            "In" => Test::In(values),
            "NotIn" => Test::NotIn(values),
            "Exists" => Test::Exists,
            _ => Test::Absent,
        };
        Requirement { key: text(&expression["key"]), test }
    });
    selector.is_object()
        && exact.chain(expressions).all(|it| it.test.holds(labels.get(it.key).map(String::as_str)))
}

/// A selector that is not valid selects nothing.
pub fn selects(selector: &str, labels: &Labels) -> bool {
    all_hold(selector, |key| labels.get(key).map(String::as_str))
}

pub fn selects_annotations(selector: &str, labels: &Labels) -> bool {
    all_hold(selector, |key| annotation(labels, key))
}

fn all_hold<'a>(selector: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
    parse(selector).is_ok_and(|requirements| requirements.iter().all(|it| it.test.holds(value_of(it.key))))
}

impl Test<'_> {
    fn holds(&self, value: Option<&str>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::In(values) => value.is_some_and(|value| values.contains(&value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(&value)),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

fn parse(selector: &str) -> Result<Vec<Requirement<'_>>, String> {
    let mut is_in_set = false;
    let ends_part = |c: char| {
        is_in_set = c == '(' || is_in_set && c != ')';
        c == ',' && !is_in_set
    };
    let invalid = |part: &str| {
        format!("{part:?} is not a label selector such as app=web, !temporary or tier in (a, b)")
    };
    selector.split(ends_part).map(|part| requirement(part.trim()).ok_or_else(|| invalid(part))).collect()
}

fn requirement(part: &str) -> Option<Requirement<'_>> {
    if let Some(key) = part.strip_prefix('!') {
        return Some(Requirement { key: key.trim(), test: Test::Absent }).filter(|it| is_key(it.key));
    }
    let (key, rest) = part.split_at(part.find([' ', '\t', '=', '!', '<', '>']).unwrap_or(part.len()));
    let rest = rest.trim_start();
    let operator =
        ["==", "=", "!=", ">", "<", "in", "notin", ""].into_iter().find(|it| rest.starts_with(it))?;
    let operand = rest[operator.len()..].trim();
    let test = match operator {
        "==" | "=" => Test::In(vec![value(operand)?]),
        "!=" => Test::NotIn(vec![value(operand)?]),
        "in" => Test::In(set(operand)?),
        "notin" => Test::NotIn(set(operand)?),
        ">" => Test::Above(operand.parse().ok()?),
        "<" => Test::Below(operand.parse().ok()?),
        _ => operand.is_empty().then_some(Test::Exists)?,
    };
    is_key(key).then_some(Requirement { key, test })
}

fn set(text: &str) -> Option<Vec<&str>> {
    text.strip_prefix('(')?.strip_suffix(')')?.split(',').map(|item| value(item.trim())).collect()
}

fn value(text: &str) -> Option<&str> {
    (text.is_empty() || text.len() <= MAX_VALUE && is_name(text)).then_some(text)
}

fn is_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("none", text));
    let is_domain = is_name(prefix) && !prefix.contains(|c: char| c.is_ascii_uppercase() || c == '_');
    is_domain && name.len() <= 63 && is_name(name)
}

fn is_name(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_end) && text.ends_with(is_end) && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_kubectl() {
        let labels =
            Labels::from([("a.io/app", "web"), ("n", "5"), ("empty", "")].map(|(k, v)| (k.into(), v.into())));
        for selector in
            ["a.io/app=web", "a.io/app == web, n", "!x", "x!=1", "x notin (1,2)", "n in (4, 5),n>4", "empty="]
        {
            assert!(selects(selector, &labels), "{selector}");
        }
        for selector in ["a.io/app=we", "n,x", "!n", "n!=5", "n notin(5)", "x in ()", "n<5", "x="] {
            assert!(check(selector).is_ok() && !selects(selector, &labels), "{selector}");
        }
        for selector in ["a: b", "a=b c", "a=*", "a,", "a in b", "=b", "a/b/c", "a>b", "!a=b", "a in (b"] {
            assert!(check(selector).is_err(), "{selector}");
        }
    }
}
