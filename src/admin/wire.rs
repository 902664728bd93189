//! Between our types and the generated ones.

use jiff::Timestamp;

use super::{pb, policy_message};
use crate::policy::diff::Change;
use crate::policy::rules::decision::{Decision, HIDE_SECRETS, Mode, Outcome, READ_ONLY};
use crate::policy::rules::engine::Rules;
use crate::policy::rules::scope::Selector;
use crate::policy::rules::units::Period;
use crate::proxy::state::policies::{Origin, Snapshot};
use crate::text::keyword::Keyword;

/// One of our enums that the API has too.
pub trait Numbered: Keyword {
    fn number(self) -> i32;
}

impl Numbered for Mode {
    fn number(self) -> i32 {
        i32::from(match self {
            Self::Disabled => pb::Mode::Disabled,
            Self::Observe => pb::Mode::Observe,
            Self::Warn => pb::Mode::Warn,
            Self::Enforce => pb::Mode::Enforce,
        })
    }
}

impl Numbered for Outcome {
    fn number(self) -> i32 {
        i32::from(match self {
            Self::Changed => pb::Outcome::Changed,
            Self::WouldChange => pb::Outcome::WouldChange,
            Self::Refused => pb::Outcome::Refused,
            Self::WouldRefuse => pb::Outcome::WouldRefuse,
            Self::Noted => pb::Outcome::Noted,
            Self::Passed => pb::Outcome::Passed,
        })
    }
}

impl Numbered for Origin {
    fn number(self) -> i32 {
        i32::from(match self {
            Self::Default => pb::Source::Default,
            Self::File => pb::Source::File,
            Self::Api => pb::Source::Api,
        })
    }
}

pub fn number(value: impl Numbered) -> i32 {
    value.number()
}

/// `None` for unspecified. An unknown number stays as it is, for validation to report.
pub fn spelling<T: Numbered>(number: i32) -> Option<String> {
    let known = T::ALL.iter().find(|value| value.number() == number);
    (number != 0).then(|| known.map_or_else(|| number.to_string(), |value| value.as_str().into()))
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
    let known =
        Rules::NAMES.iter().chain([&READ_ONLY, &HIDE_SECRETS]).find(|name| rule_number(name) == number);
    known.map_or_else(|| number.to_string(), |name| (*name).to_owned())
}

pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

/// To the second.
pub fn time_text(time: Option<prost_types::Timestamp>) -> Option<String> {
    Some(Timestamp::from_second(time?.seconds).ok()?.to_string())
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
    fn from(
        Selector { contexts, namespaces, resources, names, labels, annotations, user_agents, .. }: Selector,
    ) -> Self {
        Self { contexts, namespaces, resources, names, labels, annotations, user_agents }
    }
}

impl From<pb::Selector> for Selector {
    fn from(
        pb::Selector { contexts, namespaces, resources, names, labels, annotations, user_agents }: pb::Selector,
    ) -> Self {
        Self {
            contexts,
            namespaces,
            resources,
            names,
            labels,
            annotations,
            user_agents,
            empty_lists: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn enum_numbers_match_the_proto() {
        fn check<T: Numbered, P: TryFrom<i32> + std::fmt::Debug>() {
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
        check::<crate::telemetry::report::finding::Kind, pb::FindingKind>();
    }
}
