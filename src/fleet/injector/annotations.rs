//! The annotations of a pod that the injector reads and writes.

use anyhow::Context;
use serde_json::Value;

use super::assignment::{Assignment, NamespacePolicies};
use super::settings::Settings;
use crate::fleet::manifest::Options;
use crate::fleet::manifest::fields::annotation;
use crate::fleet::manifest::layout::POLICY_ANNOTATION;
use crate::fleet::marks::{POLICY_PROBLEM, POLICY_SOURCE, PolicySource};
use crate::proxy::pins::DEFAULT_CAPACITY;
use crate::text::keyword::Keyword;

/// The flags of `inject` that an annotation `kubepawl/FLAG` can give.
const FLAGS: [&str; 6] = ["image", "container", "port", "env", "resources", "policy-configmap"];
/// The most that an annotation says of a reason.
pub const REASON_LENGTH: usize = 1000;

/// The fleet's options, overridden by the pod's, and a line on each of those that the floor does not let pass. Each line
/// of an annotation is one use of its flag.
pub fn options(pod: &Value, settings: &Settings) -> anyhow::Result<(Options, Vec<String>)> {
    let mut flags = settings.inject_flags.clone();
    for flag in FLAGS {
        let text = annotation(pod, &format!("kubepawl/{flag}")).unwrap_or("");
        let values = text.lines().map(str::trim).filter(|line| !line.is_empty());
        flags.extend(values.map(|value| format!("--{flag}={value}")));
    }
    let mut options = (settings.parse_flags)(&flags).context("an annotation is wrong")?;
    let of_pod = options.env.split_off(settings.fleet_env.len());
    let (is_floor, mut notes) = (settings.layering.namespace_policies == NamespacePolicies::Add, Vec::new());
    for (name, value) in of_pod {
        if is_floor && loosens(&name, &value, &settings.fleet_env) {
            notes.push(format!("{name} is left out, since it could loosen the fleet's policy"));
            continue;
        }
        options.env.retain(|(earlier, _)| *earlier != name);
        options.env.push((name, value));
    }
    Ok((options, notes))
}

fn loosens(name: &str, value: &str, fleet_env: &[(String, String)]) -> bool {
    let fleets = fleet_env.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.as_str());
    let is_of_policy = match name {
        "KUBEPAWL_MODE" => !value.eq_ignore_ascii_case("enforce"),
        "KUBEPAWL_DEFAULTS" | "KUBEPAWL_WORKLOAD" => true,
        // A delete of what is not remembered is pinned to whatever has its name by then.
        "KUBEPAWL_MAX_REMEMBERED" => {
            let count = |text: &str| text.parse::<usize>().ok();
            count(value) < fleets.map_or(Some(DEFAULT_CAPACITY), count)
        }
        "KUBEPAWL_SHOW_SECRETS" => {
            fleet_env.iter().any(|(own, _)| own == "KUBEPAWL_READ_ONLY" || own == "KUBEPAWL_HIDE_SECRETS")
        }
        "KUBEPAWL_READ_ONLY" | "KUBEPAWL_LOCKED" | "KUBEPAWL_HIDE_SECRETS" => fleets.is_some(),
        _ => false,
    };
    is_of_policy && fleets != Some(value)
}

/// The policy that a pod has been given. One whose source is not known may have any namespace's rules in it.
pub fn policy_of(pod: &Value) -> Option<(&str, PolicySource)> {
    let source = annotation(pod, POLICY_SOURCE).and_then(PolicySource::parse);
    match (annotation(pod, POLICY_ANNOTATION), source) {
        (None, Some(PolicySource::FleetAndMounted)) => Some(("{}", PolicySource::FleetAndMounted)),
        (text, source) => Some((text?, source.unwrap_or(PolicySource::Own))),
    }
}

/// `None` takes one off.
pub fn of_policy(Assignment { text, source, problem }: &Assignment) -> [(&'static str, Option<String>); 3] {
    [
        (POLICY_ANNOTATION, Some(text.clone())),
        (POLICY_SOURCE, Some(source.as_str().into())),
        (POLICY_PROBLEM, problem.as_ref().map(|problem| problem.chars().take(REASON_LENGTH).collect())),
    ]
}
