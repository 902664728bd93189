//! One policy over another, which it can add to and tighten but not loosen: a namespace's over the fleet's.

use serde_json::{Value, json};

use super::Defaults;
use super::read::{self, Invalid};
use super::rules::decision::Mode;
use super::rules::limit::Limit;
use super::rules::units::{Period, Size};
use crate::k8s::fields::{at, at_mut, items};
use crate::k8s::yaml;
use crate::text::keyword::Keyword;

/// What a limit or a guard gets after its name, if the floor has another of that name. The chart's Roles know it too.
pub const RENAMED: &str = ".own";
const MAX_NAME: usize = 63;

/// Both policies as one.
#[derive(Debug)]
pub struct Combined {
    /// It has only the keys that one of the two gives, so that an older sidecar can read what it could read apart.
    pub text: String,
    /// A line on each part of the upper policy that does not apply as it is written.
    pub notes: Vec<String>,
}

pub fn combine(defaults: Defaults, floor: &[u8], own: &[u8]) -> Result<Combined, Invalid> {
    let (fixed, asked) = (defaults.read(floor)?.to_json(), defaults.read(own)?.to_json());
    let (mut document, given) = (read::stated(floor)?.to_json(), read::stated(own)?.keys);
    let mut notes = Vec::new();
    // A rule that is named is at least as far on as it would be with no floor.
    let modes = given.iter().filter_map(|key| Some(format!("{}.mode", rule_of(key)?)));
    for key in given.iter().cloned().chain(modes.filter(|mode| !given.contains(mode))) {
        let (low, wanted) = (at(&fixed, &key), at(&asked, &key));
        let rule = rule_of(&key).map(|rule| (at(&fixed, rule), at(&asked, rule)));
        let value = match (rule, key.rsplit('.').next().unwrap_or("")) {
            (Some((low, _)), _) if does_nothing(low) => wanted.clone(),
            (Some((under, over)), list @ ("limits" | "guards")) => {
                let is_given = |scope: &str| given.contains(&key.replace(list, scope));
                one_list(&key, [under, over], is_given, &mut notes)
            }
            (_, name) => {
                let value = stricter(&key, name, low, wanted);
                if value != *wanted && given.contains(&key) {
                    notes.push(format!("{key}: it cannot be looser than the fleet's"));
                }
                value
            }
        };
        // A null would read as a key that is not given, and so as the floor's.
        let is_scope = key.ends_with(".match") || key.ends_with(".except");
        let value = if is_scope && value.is_null() { json!([]) } else { value };
        *at_mut(&mut document, &key) = value;
    }
    let text = yaml::to_string(&if document.is_null() { json!({}) } else { document });
    defaults.read(text.as_bytes())?;
    Ok(Combined { text, notes })
}

/// Whether a limit of `own` has a latch that, once the floor has taken its name, is no longer found under that name.
pub fn renames_a_latch(floor: &[u8], own: &[u8]) -> bool {
    let limits =
        |text| read::from_bytes(text).map(|it| it.rules.delete_budget.settings.limits).unwrap_or_default();
    let (fixed, own) = (limits(floor), limits(own));
    own.iter().filter(|own| own.latch).any(|own| {
        let keeps_it = |fixed: &Limit| fixed.latch && fixed.shared == own.shared;
        fixed.iter().any(|fixed| fixed.name == own.name && !keeps_it(fixed))
    })
}

/// `rules.undo` for `rules.undo.keep`.
fn rule_of(key: &str) -> Option<&str> {
    key.rsplit_once('.').map(|(rule, _)| rule).filter(|rule| rule.starts_with("rules."))
}

fn mode(value: &Value) -> Option<Mode> {
    Mode::parse(value.as_str()?)
}

fn period(value: &Value) -> Option<std::time::Duration> {
    Some(value.as_str()?.parse::<Period>().ok()?.0)
}

fn does_nothing(rule: &Value) -> bool {
    mode(&rule["mode"]) == Some(Mode::Disabled) || rule["limits"] == json!([]) || rule["guards"] == json!([])
}

fn stricter(key: &str, name: &str, low: &Value, wanted: &Value) -> Value {
    let size = |value: &Value| Some(value.as_str()?.parse::<Size>().ok()?.0);
    let is_taken = match name {
        // These protect nothing, and to save no Secrets is a caution of its own.
        _ if key.starts_with("cache.") => true,
        "apiVersion" | "kind" | "warnings" | "secrets" => true,
        "mode" => mode(wanted) > mode(low),
        "minSeconds" => wanted.as_u64() > low.as_u64(),
        "seconds" => low.is_null() || wanted.as_u64() < low.as_u64(),
        "stuckAfter" | "remember" | "settle" | "keep" => period(wanted) > period(low),
        "maxBytes" => size(wanted) > size(low),
        "events" | "fromWatches" => *wanted == true,
        "allowKubectlForce" => *wanted == false,
        "onUnknown" | "onFailure" => *wanted == "deny",
        // No `match` is every request.
        "match" if low.is_null() || wanted.is_null() => return Value::Null,
        "match" => {
            let missing = items(low).iter().filter(|selector| !items(wanted).contains(selector));
            return items(wanted).iter().chain(missing).cloned().collect();
        }
        "except" if wanted.is_null() => true,
        "except" => return items(wanted).iter().filter(|it| items(low).contains(it)).cloned().collect(),
        _ => false,
    };
    if is_taken { wanted.clone() } else { low.clone() }
}

/// The limits or the guards of two rules, which must then share one mode and one scope. `is_given` is whether the
/// upper rule has a key.
fn one_list(
    key: &str,
    [under, over]: [&Value; 2],
    is_given: impl Fn(&str) -> bool,
    notes: &mut Vec<String>,
) -> Value {
    let list = key.rsplit('.').next().unwrap_or("");
    let (low, wanted) = (items(&under[list]), items(&over[list]));
    let (low_mode, wanted_mode) = (mode(&under["mode"]), mode(&over["mode"]));
    if wanted.is_empty() {
        return low.into();
    }
    if wanted_mode < low_mode {
        notes.push(format!("{key}: left out, since they would be under the fleet's stricter mode"));
        return low.into();
    }
    for scope in ["match", "except"].into_iter().filter(|it| !under[it].is_null() && !is_given(it)) {
        notes.push(format!(
            "{key}: the fleet's `{scope}` narrows these too; to lift it, give the rule `{scope}: []`"
        ));
    }
    if wanted_mode == Some(Mode::Enforce) && low_mode < wanted_mode {
        if low.iter().any(|fixed| !wanted.contains(fixed)) {
            notes.push(format!("{key}: the fleet's are left out, since it is only trying them"));
        }
        return wanted.into();
    }
    joined(key, low, wanted, notes)
}

/// A request must pass every limit and every guard, so to keep all of the floor's is enough. A limit's latch is
/// stored under its name, so the floor's keep their names.
fn joined(key: &str, low: &[Value], wanted: &[Value], notes: &mut Vec<String>) -> Value {
    let mut all = low.to_vec();
    for item in wanted {
        let name = item["name"].as_str().unwrap_or("");
        match all[..low.len()].iter_mut().find(|fixed| fixed["name"] == name) {
            None => all.push(item.clone()),
            Some(fixed) if fixed == item => {}
            Some(fixed) if is_as_strict(item, fixed) => *fixed = item.clone(),
            Some(fixed) if is_as_strict(fixed, item) => {
                notes.push(format!("{key}[{name}]: it cannot be looser than the fleet's"));
            }
            Some(_) => {
                let mut renamed = item.clone();
                let free = free_name(name, |name| all.iter().chain(wanted).any(|it| it["name"] == name));
                notes.push(format!("{key}[{name}]: the fleet's of that name stays, and this one is {free}"));
                renamed["name"] = free.into();
                all.push(renamed);
            }
        }
    }
    all.into()
}

/// Whether a limit counts the same deletes in the same place as another, and refuses all that the other would.
fn is_as_strict(one: &Value, other: &Value) -> bool {
    one["max"].is_u64()
        && ["match", "except", "shared", "each"].iter().all(|key| one[key] == other[key])
        && one["max"].as_u64() <= other["max"].as_u64()
        && period(&one["per"]) >= period(&other["per"])
        && one["latch"].as_bool() >= other["latch"].as_bool()
}

fn free_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let ends = std::iter::once(RENAMED.to_owned()).chain((2..).map(|number| format!("{RENAMED}{number}")));
    // Names are ASCII.
    let start = |end: &str| name[..name.len().min(MAX_NAME - end.len())].trim_end_matches(['-', '.']);
    ends.map(|end| format!("{}{end}", start(&end))).find(|name| !is_taken(name)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;

    fn combined(floor: &str, own: &str) -> Combined {
        combine(Defaults::Sidecar, floor.as_bytes(), own.as_bytes()).unwrap()
    }

    fn policy(text: &str) -> Policy {
        read::from_bytes(text.as_bytes()).unwrap()
    }

    /// `rule` has these keys in each of the two policies, and in what comes of them.
    fn check(rule: &str, cases: &[(&str, &str, &str, usize)]) {
        for (floor, own, expected, notes) in cases {
            let [floor, own, expected] =
                [floor, own, expected].map(|it| format!("rules: {{{rule}: {{{it}}}}}"));
            let result = combined(&floor, &own);
            assert_eq!((policy(&result.text), result.notes.len()), (policy(&expected), *notes), "{own}");
            assert_eq!(policy(&combined(&floor, &result.text).text), policy(&expected), "again: {own}");
        }
    }

    #[test]
    fn each_key_has_the_stricter_value() {
        for (rule, key, loose, strict) in [
            ("gracePeriod", "mode", "observe", "warn"),
            ("gracePeriod", "minSeconds", "2", "10"),
            ("gracePeriod", "stuckAfter", "50s", "2m"),
            ("gracePeriod", "allowKubectlForce", "true", "false"),
            ("uidPrecondition", "remember", "9s", "1h"),
            ("uidPrecondition", "settle", "0s", "1s"),
            ("uidPrecondition", "fromWatches", "false", "true"),
            ("uidPrecondition", "onUnknown", "forward", "deny"),
            ("jobDeadline", "seconds", "100", "20"),
            ("undo", "mode: warn, keep", "1h", "2h"),
            ("undo", "mode: warn, maxBytes", "9Mi", "1Gi"),
            ("undo", "mode: warn, onFailure", "forward", "deny"),
            ("emptyName", "match", "[{names: [a]}]", "[]"),
            ("emptyName", "except", "[{names: [a]}, {names: [b]}]", "[{names: [b]}]"),
            ("emptyName", "except", "[{names: [a]}]", "[]"),
        ] {
            let [loose, strict] = [loose, strict].map(|value| format!("{key}: {value}"));
            check(rule, &[(&loose, &strict, &strict, 0), (&strict, &loose, &strict, 1)]);
        }
        assert!(policy(&combined("events: true", "events: false").text).events);
        assert!(!policy(&combined("{}", "warnings: false").text).warnings);
    }

    #[test]
    fn what_is_left_out_is_the_floors_and_a_floors_default_counts_too() {
        check(
            "gracePeriod",
            &[
                ("", "mode: disabled", "", 1),
                ("", "match: [{names: [a]}]", "", 1),
                ("mode: observe", "", "mode: observe", 0),
                ("mode: observe", "minSeconds: 5", "minSeconds: 5", 0),
                ("except: [{names: [a]}]", "minSeconds: 5", "except: [{names: [a]}], minSeconds: 5", 0),
                ("match: [{names: [a]}]", "match: [{names: [b]}]", "match: [{names: [b]}, {names: [a]}]", 1),
                (
                    "mode: disabled, minSeconds: 9",
                    "mode: warn, minSeconds: 2",
                    "mode: warn, minSeconds: 2",
                    0,
                ),
            ],
        );
    }

    #[test]
    fn a_limit_of_the_floor_keeps_its_name_its_place_and_its_latch() {
        let floor = "{name: a, max: 5, latch: true, shared: true}";
        let beside = |own: &str| format!("{floor}, {}", own.replace("name: a", "name: a.own"));
        let (tighter, unshared) =
            ("{name: a, max: 2, per: 1h, latch: true, shared: true}", "{name: a, max: 2, latch: true}");
        let (unlatched, narrow) = (
            "{name: a, max: 2, shared: true}",
            "{name: a, max: 2, latch: true, shared: true, match: [{resources: [pods]}]}",
        );
        for (own, expected, notes) in [
            ("", floor.to_owned(), 0),
            (floor, floor.into(), 0),
            ("{name: b, max: 9}", beside("{name: b, max: 9}"), 0),
            (tighter, tighter.into(), 0),
            ("{name: a, max: 50, shared: true}", floor.into(), 1),
            (unshared, beside(unshared), 1),
            (unlatched, beside(unlatched), 1),
            (narrow, beside(narrow), 1),
        ] {
            let [floor, own, expected] = [floor, own, &expected].map(|list| format!("limits: [{list}]"));
            check("deleteBudget", &[(&floor, &own, &expected, notes)]);
        }
    }

    #[test]
    fn what_is_only_being_tried_is_never_enforced() {
        let (trial, floor) = ("mode: observe, limits: [{name: b, max: 1}]", "limits: [{name: a, max: 5}]");
        check("deleteBudget", &[("", trial, trial, 0), (floor, trial, floor, 2), (trial, floor, floor, 1)]);
        let adopted = trial.replace("observe", "enforce");
        check("deleteBudget", &[(trial, "mode: enforce", &adopted, 0)]);
    }

    #[test]
    fn a_namespace_is_told_if_the_fleets_scope_narrows_its_own_limits() {
        let (own, both) = ("limits: [{name: b, max: 1}]", "limits: [{name: a, max: 5}, {name: b, max: 1}]");
        for key in ["match", "except"] {
            let scope = format!("{key}: [{{namespaces: [n]}}]");
            let (floor, lifting) =
                (format!("{scope}, limits: [{{name: a, max: 5}}]"), format!("{key}: [], {own}"));
            check(
                "deleteBudget",
                &[(&floor, own, &format!("{scope}, {both}"), 1), (&floor, &lifting, both, 0)],
            );
        }
    }

    #[test]
    fn a_guard_of_the_floor_cannot_be_replaced_or_dropped() {
        let floor = "guards: [{name: g}]";
        let both = "guards: [{name: g}, {name: g.own2, against: [exec]}, {name: g.own}]";
        check(
            "protect",
            &[
                (floor, "guards: []", floor, 0),
                (floor, "guards: [{name: g, against: [exec]}, {name: g.own}]", both, 1),
            ],
        );
        let built_in =
            combine(Defaults::Personal, b"{}", b"rules: {protect: {guards: []}, undo: {mode: disabled}}");
        assert_eq!(policy(&built_in.unwrap().text), Defaults::Personal.policy());
    }

    #[test]
    fn the_result_names_no_key_that_neither_policy_has() {
        assert_eq!(policy(&combined("{}", "{}").text), Policy::default());
        let text = combined("events: true", "rules: {gracePeriod: {minSeconds: 3}}").text;
        assert_eq!(read::stated(text.as_bytes()).unwrap().keys.len(), 3, "{text}");
        assert_eq!(free_name(&"a".repeat(MAX_NAME), |_| false).len(), MAX_NAME);
    }
}
