//! The labels and annotations of a pod that the injector reads and writes.

use anyhow::Context;
use serde_json::Value;

use super::settings::Settings;
use crate::fleet::manifest::Options;

/// A label: the name of the injector that gave the pod its sidecar.
pub const INJECTOR: &str = "kubepawl/injector";
/// An annotation: why the pod has no sidecar. The webhook warns too, but a controller shows its warnings to nobody.
pub const SKIPPED: &str = "kubepawl/skipped";

/// The flags of `inject` that an annotation `kubepawl/FLAG` can give.
const FLAGS: [&str; 6] = ["image", "container", "port", "env", "resources", "policy-configmap"];

/// The fleet's options, overridden by the pod's. Each line of an annotation is one use of its flag.
pub fn options(pod: &Value, settings: &Settings) -> anyhow::Result<Options> {
    let mut flags = settings.inject_flags.clone();
    for flag in FLAGS {
        let text = pod["metadata"]["annotations"][format!("kubepawl/{flag}")].as_str().unwrap_or("");
        let values = text.lines().map(str::trim).filter(|line| !line.is_empty());
        flags.extend(values.map(|value| format!("--{flag}={value}")));
    }
    let mut options = (settings.parse_flags)(&flags).context("an annotation is wrong")?;
    // Of variables with one name only the last is kept, so that the pod's wins over the fleet's.
    for (name, value) in std::mem::take(&mut options.env) {
        options.env.retain(|(earlier, _)| *earlier != name);
        options.env.push((name, value));
    }
    Ok(options)
}
