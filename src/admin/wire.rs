//! Between our types and the generated ones.

use jiff::Timestamp;

use super::{pb, policy_message};
use crate::policy::diff::Change;
use crate::policy::store::Snapshot;
use crate::rules::decision::{Decision, READ_ONLY};
use crate::rules::engine::Rules;
use crate::rules::scope::Selector;
use crate::rules::units::Period;
use crate::spelled::Spelled;

/// Each enum's numbers follow the order of its variants, from 1.
pub fn number<T: Spelled + PartialEq>(value: T) -> i32 {
    (1..).zip(T::ALL).find(|(_, other)| **other == value).map_or(0, |(number, _)| number)
}

pub fn variant<T: Spelled>(number: i32) -> Option<T> {
    (1..).zip(T::ALL).find(|(other, _)| *other == number).map(|(_, value)| *value)
}

/// `None` for unspecified. An unknown number stays as it is, for validation to report.
pub fn spelling<T: Spelled>(number: i32) -> Option<String> {
    (number != 0)
        .then(|| variant::<T>(number).map_or_else(|| number.to_string(), |value| value.as_str().into()))
}

pub fn duration(period: Period) -> Option<prost_types::Duration> {
    period.0.try_into().ok()
}

pub fn duration_text(duration: Option<prost_types::Duration>) -> Option<String> {
    duration.map(policy_message::duration_text)
}

/// `gracePeriod` is `RULE_GRACE_PERIOD`.
pub fn rule_number(name: &str) -> i32 {
    let words = name.chars().flat_map(|c| c.is_ascii_uppercase().then_some('_').into_iter().chain([c]));
    pb::Rule::from_str_name(&format!("RULE_{}", words.collect::<String>().to_uppercase()))
        .map_or(0, i32::from)
}

/// A rule of a later release stays a number.
pub fn rule_name(number: i32) -> String {
    let known = Rules::NAMES.iter().chain([&READ_ONLY]).find(|name| rule_number(name) == number);
    known.map_or_else(|| number.to_string(), |name| (*name).to_owned())
}

pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

pub fn effective(snapshot: &Snapshot) -> Option<pb::EffectivePolicy> {
    Some(pb::EffectivePolicy {
        policy: Some(policy_message::from_policy(&snapshot.policy)),
        etag: snapshot.etag.clone(),
        source: number(snapshot.origin),
        expire_time: snapshot.expires.map(timestamp),
        mode_override: snapshot.mode_override.map_or(0, number),
    })
}

pub fn changes(changes: Vec<Change>) -> Vec<pb::PolicyChange> {
    changes
        .into_iter()
        .map(|Change { path, before, after }| pb::PolicyChange { path, before, after })
        .collect()
}

pub fn decision(decision: &Decision) -> pb::Decision {
    pb::Decision {
        rule: rule_number(decision.rule),
        mode: number(decision.mode),
        outcome: number(decision.outcome),
        before: decision.before.clone(),
        after: decision.after.clone(),
        reason: decision.reason.clone(),
        warning: decision.warning.clone().unwrap_or_default(),
    }
}

impl From<Selector> for pb::Selector {
    fn from(Selector { contexts, namespaces, resources, names, labels, user_agents, .. }: Selector) -> Self {
        Self { contexts, namespaces, resources, names, labels, user_agents }
    }
}

impl From<pb::Selector> for Selector {
    fn from(
        pb::Selector { contexts, namespaces, resources, names, labels, user_agents }: pb::Selector,
    ) -> Self {
        Self { contexts, namespaces, resources, names, labels, user_agents, empty_lists: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::store::Origin;
    use crate::rules::decision::{Mode, Outcome};

    #[test]
    fn enum_numbers_match_the_proto() {
        fn check<T: Spelled + PartialEq, P: TryFrom<i32> + std::fmt::Debug>() {
            for value in T::ALL {
                let name = format!("{:?}", P::try_from(number(*value)).ok().unwrap());
                assert!(name.eq_ignore_ascii_case(&value.as_str().replace('_', "")), "{name}");
            }
        }
        check::<Mode, pb::Mode>();
        check::<Origin, pb::Source>();
        assert!(
            Rules::NAMES.iter().all(|name| rule_number(name) != 0 && rule_name(rule_number(name)) == *name)
        );
        check::<Outcome, pb::Outcome>();
    }
}
