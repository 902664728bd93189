//! What becomes of a pod that is being created. It does no I/O.

use anyhow::ensure;
use serde_json::{Value, json};

use super::annotations::{self, INJECTOR, SKIPPED};
use super::policies::KnownPolicy;
use super::room::Room;
use super::settings::Settings;
use crate::fleet::manifest::fields::{containers, list};
use crate::fleet::manifest::layout::CONTAINER;
use crate::fleet::manifest::{self, Options, sidecar_position};

const METRICS_LISTEN: &str = "KUBEPAWL_METRICS_LISTEN";
/// The apiserver refuses a pod with more.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// The pod as it should be stored, and warnings for whoever creates it.
pub fn admit(
    pod: &Value,
    namespace: &str,
    policy: KnownPolicy,
    room: &Room,
    settings: &Settings,
) -> (Value, Vec<String>) {
    let is_exempt = namespace == "kube-system"
        || namespace == settings.namespace
        // A mirror pod only reflects one that a kubelet runs from a file, so changing it would change nothing.
        || pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string()
        // Its sidecar is from `inject`, with the options that its author chose.
        || sidecar_position(&pod["spec"]).is_some() && pod["metadata"]["labels"][INJECTOR] != settings.name;
    if is_exempt {
        return (pod.clone(), Vec::new());
    }
    let (mut pod, notes) = inject(pod.clone(), policy, room, settings).unwrap_or_else(|error| {
        let outcome =
            if sidecar_position(&pod["spec"]).is_some() { "was not updated" } else { "was not added" };
        (pod.clone(), vec![format!("the sidecar {outcome}: {error:#}")])
    });
    if sidecar_position(&pod["spec"]).is_none() {
        let reason: String = notes.join("; ").chars().take(1000).collect();
        let name = pod["metadata"]["name"].as_str().or(pod["metadata"]["generateName"].as_str());
        tracing::warn!(namespace, pod = name, reason, "a pod starts without the sidecar");
        if annotation_bytes(&pod) + SKIPPED.len() + reason.len() <= MAX_ANNOTATION_BYTES {
            pod["metadata"]["annotations"][SKIPPED] = reason.into();
        }
    }
    (pod, notes)
}

fn inject(
    mut pod: Value,
    policy: KnownPolicy,
    room: &Room,
    settings: &Settings,
) -> anyhow::Result<(Value, Vec<String>)> {
    let (mut options, mut notes) = (annotations::options(&pod, settings)?, Vec::new());
    ensure!(
        pod["spec"]["hostNetwork"] != true || options.port.is_some(),
        "it uses the host's network, where two sidecars cannot share a port; give it a free one with kubepawl/port"
    );
    if options.policy_configmap.is_none() {
        options.policy_text = Some(policy.last_good.unwrap_or("{}".into()));
        notes.extend(policy.problem.map(|problem| format!("its policy is not up to date, since {problem}")));
    }
    let metrics_port = settings.metrics_port.filter(|port| can_serve_metrics(&pod, *port, &options));
    options.env.extend(metrics_port.map(|port| (METRICS_LISTEN.into(), format!(":{port}"))));
    notes.extend(manifest::inject_pod(&mut pod, &options)?);
    if let Some(index) = sidecar_position(&pod["spec"]) {
        if room.fit(&mut pod["spec"], index)? {
            notes.push("the sidecar's sizes were changed to fit a LimitRange, or the pod's own".into());
        }
        pod["metadata"]["labels"][INJECTOR] = settings.name.as_str().into();
        if let Some(port) = metrics_port {
            pod["spec"]["initContainers"][index]["ports"] =
                json!([{"name": CONTAINER, "containerPort": port, "protocol": "TCP"}]);
        }
    }
    ensure!(annotation_bytes(&pod) <= MAX_ANNOTATION_BYTES, "its annotations leave no room for the policy");
    Ok((pod, notes))
}

fn annotation_bytes(pod: &Value) -> usize {
    let annotations = pod["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum()
}

/// On the host's network, the port would be open on the node, and two pods could not share one.
fn can_serve_metrics(pod: &Value, port: u16, options: &Options) -> bool {
    let mut declared =
        containers(&pod["spec"]).filter(|it| it["name"] != CONTAINER).flat_map(|it| list(it, "ports"));
    pod["spec"]["hostNetwork"] != true
        && options.port != Some(port)
        && options.env.iter().all(|(name, _)| name != METRICS_LISTEN)
        && !declared.any(|declared| declared["containerPort"] == port)
}
