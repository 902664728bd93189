//! Between our types and the generated ones. A policy comes in as a document, so that one reader validates all.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::pb;
use crate::policy::Policy;
use crate::policy::diff::Change;
use crate::policy::store::Snapshot;
use crate::rules::decision::Decision;
use crate::rules::scope::Selector;
use crate::rules::settings::{Mode, OnUnknown, Rules, Spelled};
use crate::rules::units::Period;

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
    let exact = |d: prost_types::Duration| match std::time::Duration::try_from(d) {
        Ok(length) if length.subsec_nanos() % 1_000_000 == 0 => Period(length).to_string(),
        _ => d.to_string(),
    };
    duration.map(exact)
}

pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
}

pub fn effective(snapshot: &Snapshot) -> Option<pb::EffectivePolicy> {
    Some(pb::EffectivePolicy {
        policy: Some(policy(&snapshot.policy)),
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
        rule: number(decision.rule),
        mode: number(decision.mode),
        outcome: number(decision.outcome),
        before: decision.before.clone(),
        after: decision.after.clone(),
        reason: decision.reason.clone(),
        warning: decision.warning.clone().unwrap_or_default(),
    }
}

impl From<Selector> for pb::Selector {
    fn from(Selector { namespaces, resources, names, user_agents }: Selector) -> Self {
        Self { namespaces, resources, names, user_agents }
    }
}

impl From<pb::Selector> for Selector {
    fn from(pb::Selector { namespaces, resources, names, user_agents }: pb::Selector) -> Self {
        Self { namespaces, resources, names, user_agents }
    }
}

fn convert<A: Clone + Into<B>, B>(selectors: &[A]) -> Vec<B> {
    selectors.iter().cloned().map(Into::into).collect()
}

pub fn policy(policy: &Policy) -> pb::Policy {
    macro_rules! rule {
        ($message:ident, $rule:expr $(, $field:ident: $value:expr)*) => {
            Some(pb::$message {
                mode: number($rule.mode),
                r#match: convert(&$rule.scope.r#match),
                except: convert(&$rule.scope.except),
                $($field: $value,)*
            })
        };
    }
    let Rules {
        delete_options,
        grace_period,
        uid_precondition,
        delete_budget,
        namespace_deletion,
        job_deadline,
    } = &policy.rules;
    let (grace, uid, discovery) =
        (&grace_period.settings, &uid_precondition.settings, &policy.cache.discovery);
    let limits = delete_budget.settings.limits.iter().map(|limit| pb::Limit {
        name: limit.name.clone(),
        r#match: convert(&limit.scope.r#match),
        except: convert(&limit.scope.except),
        max: Some(limit.max.cast_signed()),
        per: duration(limit.per),
        latch: limit.latch,
    });
    let rules = pb::Rules {
        delete_options: rule!(DeleteOptionsRule, delete_options),
        grace_period: rule!(GracePeriodRule, grace_period,
            min_seconds: Some(grace.min_seconds.cast_signed()),
            stuck_after: duration(grace.stuck_after),
            allow_kubectl_force: Some(grace.allow_kubectl_force)),
        uid_precondition: rule!(UidPreconditionRule, uid_precondition,
            remember: duration(uid.remember),
            settle: duration(uid.settle),
            from_watches: Some(uid.from_watches),
            on_unknown: number(uid.on_unknown)),
        delete_budget: rule!(DeleteBudgetRule, delete_budget, limits: limits.collect()),
        namespace_deletion: rule!(NamespaceDeletionRule, namespace_deletion),
        job_deadline: rule!(JobDeadlineRule, job_deadline, seconds: job_deadline.settings.seconds.map(u32::cast_signed)),
    };
    let discovery = pb::DiscoveryCache {
        enabled: Some(discovery.enabled),
        ttl: duration(discovery.ttl),
        max_bytes: Some(discovery.max_bytes.0.cast_signed()),
        last_known_good: duration(discovery.last_known_good),
    };
    let namespace_probe =
        Some(pb::NamespaceProbeCache { enabled: Some(policy.cache.namespace_probe.enabled) });
    pb::Policy {
        warnings: Some(policy.warnings),
        rules: Some(rules),
        cache: Some(pb::Cache { discovery: Some(discovery), namespace_probe }),
    }
}

/// What is not set is null, which the reader takes for the default.
pub fn document(policy: pb::Policy) -> Value {
    macro_rules! rule {
        ($message:expr, |$rule:ident| {$($key:literal: $value:expr),* $(,)?}) => {
            $message.map(|$rule| json!({
                "mode": spelling::<Mode>($rule.mode),
                "match": convert::<_, Selector>(&$rule.r#match),
                "except": convert::<_, Selector>(&$rule.except),
                $($key: $value,)*
            }))
        };
    }
    let limit = |limit: &pb::Limit| {
        let (r#match, except) =
            (convert::<_, Selector>(&limit.r#match), convert::<_, Selector>(&limit.except));
        json!({"name": limit.name, "match": r#match, "except": except, "max": limit.max, "per": duration_text(limit.per), "latch": limit.latch})
    };
    let (rules, cache) = (policy.rules.unwrap_or_default(), policy.cache.unwrap_or_default());
    let discovery = cache.discovery.unwrap_or_default();
    json!({
        "warnings": policy.warnings,
        "rules": {
            "deleteOptions": rule!(rules.delete_options, |rule| {}),
            "gracePeriod": rule!(rules.grace_period, |rule| {
                "minSeconds": rule.min_seconds,
                "stuckAfter": duration_text(rule.stuck_after),
                "allowKubectlForce": rule.allow_kubectl_force,
            }),
            "uidPrecondition": rule!(rules.uid_precondition, |rule| {
                "remember": duration_text(rule.remember),
                "settle": duration_text(rule.settle),
                "fromWatches": rule.from_watches,
                "onUnknown": spelling::<OnUnknown>(rule.on_unknown),
            }),
            "deleteBudget": rule!(rules.delete_budget, |rule| {"limits": rule.limits.iter().map(limit).collect::<Value>()}),
            "namespaceDeletion": rule!(rules.namespace_deletion, |rule| {}),
            "jobDeadline": rule!(rules.job_deadline, |rule| {"seconds": rule.seconds}),
        },
        "cache": {
            "discovery": {
                "enabled": discovery.enabled,
                "ttl": duration_text(discovery.ttl),
                "maxBytes": discovery.max_bytes,
                "lastKnownGood": duration_text(discovery.last_known_good),
            },
            "namespaceProbe": {"enabled": cache.namespace_probe.and_then(|probe| probe.enabled)},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::read;
    use crate::policy::store::Origin;
    use crate::rules::decision::Outcome;
    use crate::rules::settings::RuleName;

    #[test]
    fn every_key_survives_the_wire() {
        let scope = "mode: observe, match: [{namespaces: [a], resources: [pods]}], except: [{names: [b], userAgents: [c]}]";
        let text = format!(
            "warnings: false\nrules:\n  deleteOptions: {{{scope}}}\n  namespaceDeletion: {{{scope}}}\n  jobDeadline: {{{scope}, seconds: 9}}
  gracePeriod: {{{scope}, minSeconds: 2, stuckAfter: 1500ms, allowKubectlForce: true}}
  uidPrecondition: {{{scope}, remember: 3s, settle: 4s, fromWatches: false, onUnknown: deny}}
  deleteBudget: {{{scope}, limits: [{{name: l, max: 0, per: 5s, latch: true, match: [{{names: [d]}}], except: [{{names: [e]}}]}}]}}
cache: {{discovery: {{enabled: false, ttl: 6s, maxBytes: 7Ki, lastKnownGood: 8s}}, namespaceProbe: {{enabled: false}}}}"
        );
        let original = read::from_bytes(text.as_bytes()).unwrap();
        assert_eq!(read::from_json(&document(policy(&original))).unwrap(), original);
        assert_eq!(read::from_json(&document(pb::Policy::default())).unwrap(), Policy::default());
    }

    #[test]
    fn enum_numbers_match_the_proto() {
        fn check<T: Spelled + PartialEq, P: TryFrom<i32> + std::fmt::Debug>() {
            for value in T::ALL {
                let name = format!("{:?}", P::try_from(number(*value)).ok().unwrap());
                assert!(name.eq_ignore_ascii_case(&value.as_str().replace('_', "")), "{name}");
            }
        }
        check::<Mode, pb::Mode>();
        check::<OnUnknown, pb::OnUnknown>();
        check::<Origin, pb::Source>();
        check::<RuleName, pb::Rule>();
        check::<Outcome, pb::Outcome>();
    }
}
