//! Which policy a pod is to have, given the ConfigMaps. It does no I/O.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::fleet::marks::PolicySource;
use crate::k8s::object::Metadata;
use crate::policy::floor::{self, Combined};
use crate::policy::rules::decision::Mode;
use crate::policy::rules::undo::OnFailure;
use crate::policy::{self, Defaults};
use crate::text::keyword::keywords;

/// In the injector's namespace it is the fleet's policy, and in any other that namespace's.
pub const CONFIG_MAP: &str = "kubepawl-policy";
const KEY: &str = "policy.yaml";
/// Half of what a pod's annotations may hold.
const MAX_BYTES: usize = 128 << 10;
/// Below this, a size has surely lost its unit.
const LEAST_HISTORY_BYTES: u64 = 1 << 10;

keywords!(
    /// What a namespace's own policy does to the fleet's.
    NamespacePolicies {
        Add = "add",
        Replace = "replace",
    }
);

/// How policies are put together.
#[derive(Clone, Copy)]
pub struct Layering {
    pub namespace_policies: NamespacePolicies,
    /// The sidecars' own.
    pub defaults: Defaults,
}

/// The policy in a ConfigMap, if a sidecar would load it.
pub fn read(config_map: &Value) -> anyhow::Result<&str> {
    let text = config_map["data"][KEY].as_str().with_context(|| format!("it has no key {KEY}"))?;
    check(text).map(|()| text)
}

/// Whether a pod can be given this policy.
pub fn check(text: &str) -> anyhow::Result<()> {
    ensure!(text.len() <= MAX_BYTES, "{KEY} is over 128 KiB, and must fit in a pod's annotations");
    let undo = policy::read::from_bytes(text.as_bytes())?.rules.undo;
    let (must_save, room) = (undo.settings.on_failure == OnFailure::Deny, undo.settings.max_bytes);
    ensure!(
        undo.mode != Mode::Enforce || !must_save || room.0 >= LEAST_HISTORY_BYTES,
        "rules.undo.maxBytes: {room} bytes hold no object, so `onFailure: deny` would refuse every change; give it a unit, as in 16Mi"
    );
    Ok(())
}

/// What a pod's annotations are to say.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub text: String,
    pub source: PolicySource,
    pub problem: Option<String>,
}

/// What one list of the ConfigMaps comes to.
pub struct Assignments {
    layering: Layering,
    /// With a problem, it has the last good text, or the defaults.
    pub fleet: Assignment,
    own: BTreeMap<String, Result<Assignment, String>>,
    /// By namespace, the policies whose latch a sidecar of 0.2.0 would lose under the floor.
    kept_apart: BTreeMap<String, String>,
}

impl Assignments {
    /// `home` is the injector's namespace. `last_good` is the fleet's text from the list before.
    pub fn new(config_maps: &[Value], home: &str, layering: Layering, last_good: Option<&str>) -> Self {
        let mut by_namespace: BTreeMap<_, _> =
            config_maps.iter().map(|it| (Metadata::of(it).namespace, it)).collect();
        let invalid = |namespace: &str, error: anyhow::Error| {
            format!("the ConfigMap {namespace}/{CONFIG_MAP} is invalid: {error:#}")
        };
        let text = match by_namespace.remove(home) {
            Some(config_map) => read(config_map).map_err(|error| invalid(home, error)),
            None => Err(format!("the ConfigMap {home}/{CONFIG_MAP} is missing")),
        };
        let fleet = Assignment {
            text: text.as_ref().ok().copied().or(last_good).unwrap_or("{}").into(),
            source: PolicySource::Fleet,
            problem: text.err(),
        };
        let mut all = Self { layering, fleet, own: BTreeMap::new(), kept_apart: BTreeMap::new() };
        for (namespace, config_map) in by_namespace {
            let text = read(config_map);
            if let Ok(own) = text
                && all.is_floor()
                && floor::renames_a_latch(all.fleet.text.as_bytes(), own.as_bytes())
            {
                all.kept_apart.insert(namespace.clone(), own.into());
            }
            let own = text.and_then(|own| all.with_own(own)).map_err(|error| invalid(&namespace, error));
            all.own.insert(namespace, own);
        }
        all
    }

    pub fn is_floor(&self) -> bool {
        self.layering.namespace_policies == NamespacePolicies::Add
    }

    /// What a namespace's valid policy comes to.
    pub fn combine(&self, own: &str) -> anyhow::Result<Combined> {
        if !self.is_floor() {
            return Ok(Combined { text: own.into(), notes: Vec::new() });
        }
        let both = floor::combine(self.layering.defaults, self.fleet.text.as_bytes(), own.as_bytes())?;
        check(&both.text).context("together with the fleet's")?;
        Ok(both)
    }

    fn with_own(&self, own: &str) -> anyhow::Result<Assignment> {
        let (source, problem) = match self.is_floor() {
            true => (PolicySource::FleetAndOwn, self.fleet.problem.clone()),
            false => (PolicySource::Own, None),
        };
        Ok(Assignment { text: self.combine(own)?.text, source, problem })
    }

    /// The namespaces whose ConfigMap is not in use, each with the reason.
    pub fn problems<'a>(&'a self, home: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let own = self.own.iter().filter_map(|(namespace, own)| Some((&**namespace, &**own.as_ref().err()?)));
        self.fleet.problem.iter().map(move |problem| (home, &**problem)).chain(own)
    }

    pub fn for_new_pod(&self, namespace: &str) -> Assignment {
        match self.own.get(namespace) {
            None => self.fleet.clone(),
            Some(Ok(own)) => own.clone(),
            Some(Err(problem)) => Assignment { problem: Some(problem.clone()), ..self.fleet.clone() },
        }
    }

    /// The floor of a pod that mounts a ConfigMap of its own.
    pub fn under_mounted(&self) -> Assignment {
        Assignment { source: PolicySource::FleetAndMounted, ..self.fleet.clone() }
    }

    /// For a pod that `has` a policy already. While a ConfigMap is not in use, the pod loses nothing. That goes by what
    /// the pod has, and not by what this replica remembers, so that two replicas never undo each other's work.
    pub fn for_running_pod(&self, namespace: &str, has: Option<(&str, PolicySource)>) -> Assignment {
        if let (Some((text, PolicySource::Own)), Some(own)) = (has, self.kept_apart.get(namespace))
            && text == own
        {
            let problem = "the fleet's would rename a limit that may be latched, so only a new pod gets it";
            return Assignment {
                text: own.clone(),
                source: PolicySource::Own,
                problem: Some(problem.into()),
            };
        }
        let is_mounted = has.is_some_and(|(_, source)| source == PolicySource::FleetAndMounted);
        let wanted = if is_mounted { self.under_mounted() } else { self.for_new_pod(namespace) };
        let Some((text, source)) = has.filter(|_| wanted.problem.is_some()) else { return wanted };
        let kept = Assignment { text: text.into(), source, problem: wanted.problem.clone() };
        if self.fleet.problem.is_some() {
            return kept;
        }
        match source {
            PolicySource::Fleet => wanted,
            _ => self.with_own(text).map_or(wanted, |raised| Assignment { problem: kept.problem, ..raised }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A policy whose `minSeconds` is this, which is valid if it is a number.
    fn text(seconds: &str) -> String {
        format!("rules: {{gracePeriod: {{minSeconds: {seconds}}}}}")
    }

    #[test]
    fn a_pod_from_before_the_floor_keeps_its_policy_only_if_it_would_lose_a_latch() {
        let limit =
            |keys: &str| format!("rules: {{deleteBudget: {{limits: [{{name: a, max: 1, {keys}}}]}}}}");
        for (fleet, own, expected) in [
            ("latch: true, shared: true", "latch: true", PolicySource::Own),
            ("shared: true", "latch: true, shared: true", PolicySource::Own),
            ("latch: true, each: workload", "latch: true, shared: true", PolicySource::FleetAndOwn),
            ("latch: true", "shared: true", PolicySource::FleetAndOwn),
        ] {
            let maps = [("home", fleet), ("apps", own)].map(
                |(namespace, keys)| json!({"metadata": {"namespace": namespace}, "data": {KEY: limit(keys)}}),
            );
            let layering =
                Layering { namespace_policies: NamespacePolicies::Add, defaults: Defaults::Sidecar };
            let all = Assignments::new(&maps, "home", layering, None);
            assert_eq!(
                all.for_running_pod("apps", Some((&limit(own), PolicySource::Own))).source,
                expected,
                "{own}"
            );
            assert_eq!(all.for_new_pod("apps").source, PolicySource::FleetAndOwn);
        }
    }

    #[test]
    fn a_pod_never_has_less_than_the_fleets_and_loses_nothing_to_a_mistake() {
        use {NamespacePolicies::*, PolicySource::*};
        for (namespace_policies, fleet, own, has, expected) in [
            (Add, "5", "", None, (5, Fleet, false)),
            (Add, "5", "2", None, (5, FleetAndOwn, false)),
            (Add, "5", "7", Some(("9", FleetAndOwn)), (7, FleetAndOwn, false)),
            (Replace, "5", "2", None, (2, Own, false)),
            (Add, "5", "bad", None, (5, Fleet, true)),
            (Replace, "5", "bad", None, (5, Fleet, true)),
            (Add, "5", "bad", Some(("7", FleetAndOwn)), (7, FleetAndOwn, true)),
            (Add, "5", "bad", Some(("2", Own)), (5, FleetAndOwn, true)),
            (Add, "5", "bad", Some(("7", Fleet)), (5, Fleet, true)),
            (Add, "bad", "", Some(("7", Fleet)), (7, Fleet, true)),
            (Add, "bad", "2", Some(("7", FleetAndOwn)), (7, FleetAndOwn, true)),
            (Add, "bad", "", None, (3, Fleet, true)),
            (Add, "5", "7", Some(("2", FleetAndMounted)), (5, FleetAndMounted, false)),
        ] {
            let maps =
                [("home", fleet), ("apps", own)].into_iter().filter(|(_, seconds)| !seconds.is_empty());
            let map = |(namespace, seconds)| json!({"metadata": {"namespace": namespace}, "data": {KEY: text(seconds)}});
            let layering = Layering { namespace_policies, defaults: Defaults::Sidecar };
            let all =
                Assignments::new(&maps.map(map).collect::<Vec<_>>(), "home", layering, Some(&text("3")));
            let had = has.map(|(seconds, _)| text(seconds));
            let given = all.for_running_pod("apps", had.as_deref().zip(has.map(|(_, source)| source)));
            let policy = policy::read::from_bytes(given.text.as_bytes()).unwrap();
            let found =
                (policy.rules.grace_period.settings.min_seconds, given.source, given.problem.is_some());
            assert_eq!(found, expected, "{fleet} {own} {has:?}");
            assert_eq!(all.for_running_pod("apps", Some((&given.text, given.source))), given, "it stays so");
        }
    }
}
