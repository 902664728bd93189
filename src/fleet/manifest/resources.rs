//! Sizes the sidecar so that the pod keeps its QoS class, and a quota that took it still does.

use std::str::FromStr;

use serde_json::{Value, json};

use super::fields::containers;

/// The resource, its request and its limit. docs/fleet.md says what these cover.
const SIZES: [(&str, &str, &str); 2] = [("cpu", "10m", "200m"), ("memory", "32Mi", "128Mi")];
const SIDES: [&str; 2] = ["requests", "limits"];
/// The least that a sidecar can work in, in thousandths of a byte.
pub const LEAST_MEMORY: u128 = 1000 * (32 << 20);

/// Sizes that the user chose, written as `requests.cpu=20m,limits.memory=256Mi`.
#[derive(Clone, Debug)]
pub struct Resources(Value);

impl FromStr for Resources {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut chosen = json!({});
        for part in text.split(',').map(str::trim) {
            let (key, size) = part.split_once('=').unwrap_or((part, ""));
            let is_known = |(side, name): &(&str, &str)| {
                SIDES.contains(side) && matches!(*name, "cpu" | "memory" | "ephemeral-storage")
            };
            let (side, name) = key.split_once('.').filter(is_known).ok_or_else(|| {
                format!("{key:?} is not requests.NAME or limits.NAME, of cpu, memory or ephemeral-storage")
            })?;
            chosen[side][name] = size.into();
            if amount(&chosen[side][name]).is_none() {
                return Err(format!("{key} needs a quantity above zero, such as 100m or 64Mi, not {size:?}"));
            }
            if is_inverted(&chosen, name) {
                return Err(format!("requests.{name} is above limits.{name}"));
            }
        }
        Ok(Self(chosen))
    }
}

/// A quantity in thousandths, to which the apiserver rounds. To QoS, zero is the same as none.
pub fn amount(quantity: &Value) -> Option<u128> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), |text| text.trim().into());
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
    let mut units = decimal
        .map(|(unit, power)| (unit, 1000f64.powi(power)))
        .chain(binary.map(|(unit, power)| (unit, 1024f64.powi(power))));
    let size = units.find_map(|(unit, scale)| {
        // An exponent stands in place of a unit, never beside one.
        let number =
            text.strip_suffix(unit).filter(|number| unit.is_empty() || !number.contains(['e', 'E']))?;
        Some(number.parse::<f64>().ok()? * scale)
    })?;
    (size.is_finite() && size > 0.0).then(|| (size * 1000.0).round() as u128)
}

/// The reverse of [`amount`].
pub fn quantity(thousandths: u128) -> String {
    let units = [(1000 << 20, "Mi"), (1000, "")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| thousandths.is_multiple_of(*size)).unwrap_or((1, "m"));
    format!("{}{unit}", thousandths / size)
}

fn is_inverted(resources: &Value, name: &str) -> bool {
    amount(&resources["limits"][name]).is_some_and(|limit| amount(&resources["requests"][name]) > Some(limit))
}

/// A pod's quality of service.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    BestEffort,
    Burstable,
    Guaranteed,
}

fn class<'a>(all: impl Iterator<Item = &'a Value>) -> Class {
    let of_resource = |resources: &Value, name: &str| {
        let (request, limit) = (&resources["requests"][name], amount(&resources["limits"][name]));
        // The apiserver sets a missing request to the limit.
        match (if request.is_null() { limit } else { amount(request) }, limit) {
            (None, None) => Class::BestEffort,
            (request, limit) if request == limit => Class::Guaranteed,
            _ => Class::Burstable,
        }
    };
    all.flat_map(|resources| SIZES.map(|(name, ..)| of_resource(resources, name)))
        .reduce(|one, other| if one == other { one } else { Class::Burstable })
        .unwrap_or(Class::BestEffort)
}

fn standard(class: Class, is_limited: impl Fn(&str) -> bool) -> Value {
    let mut resources = Value::Null;
    for (name, request, limit) in SIZES.into_iter().filter(|_| class != Class::BestEffort) {
        resources["requests"][name] = if class == Class::Guaranteed { limit } else { request }.into();
        if is_limited(name) {
            resources["limits"][name] = limit.into();
        }
    }
    resources
}

/// Whether these are sizes that `inject` itself chooses. If so they are not the user's, and may be replaced.
fn is_standard(resources: &Value) -> bool {
    let is_limited = |name: &str| !resources["limits"][name].is_null();
    *resources == json!({}) || *resources == standard(class([resources].into_iter()), is_limited)
}

/// The `resources` of a sidecar that is to join `spec`; null for none. `earlier` is what it had, if it was there.
pub fn of_sidecar(
    spec: &Value,
    earlier: Option<&Value>,
    chosen: Option<&Resources>,
    notes: &mut Vec<String>,
) -> Value {
    let others = || containers(spec).map(|container| &container["resources"]);
    // Sizes of the whole pod decide its class, and leave no room for a further request.
    let is_sized_whole = class([&spec["resources"]].into_iter()) != Class::BestEffort;
    let before = if is_sized_whole { Class::BestEffort } else { class(others()) };
    let is_limited = |name: &str| others().any(|resources| !resources["limits"][name].is_null());
    let is_users = |earlier: &&Value| {
        earlier.is_object()
            && SIDES.iter().all(|side| earlier[side].is_object() || earlier[side].is_null())
            && !is_standard(earlier)
    };
    let mut resources = earlier.filter(is_users).cloned().unwrap_or_else(|| standard(before, is_limited));
    for (side, other) in [("requests", "limits"), ("limits", "requests")] {
        let Some(Resources(chosen)) = chosen else { break };
        for (name, size) in chosen[side].as_object().into_iter().flatten() {
            resources[side][name] = size.clone();
            // The other side follows, if that keeps the pod Guaranteed or the request within the limit.
            if chosen[other][name].is_null() && (before == Class::Guaranteed || is_inverted(&resources, name))
            {
                resources[other][name] = size.clone();
            }
        }
    }
    if chosen.is_none() && earlier.is_some_and(|earlier| *earlier != resources && *earlier != json!({})) {
        notes.push("the sidecar's resources were changed to suit the app's; --resources sets others".into());
    }
    if is_sized_whole && chosen.is_some() {
        notes.push("the pod is sized as a whole, so its spec.resources must cover the sidecar's too".into());
    }
    let after = class(others().chain([&resources]));
    if !is_sized_whole && after != before {
        notes.push(format!("the sidecar's resources make the pod {after:?}, where it was {before:?}"));
    }
    for (name, ..) in SIZES.iter().filter(|_| !is_sized_whole) {
        if is_limited(name) && resources["limits"][name].is_null() {
            notes.push(format!("the sidecar has no limits.{name}, so a quota on that would refuse the pod"));
        }
    }
    resources
}
