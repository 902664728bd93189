//! What becomes of a pod that is being created. It does no I/O.

use anyhow::ensure;
use serde_json::{Value, json};

use super::annotations::{self, REASON_LENGTH};
use super::assignment::Assignments;
use super::room::Room;
use super::settings::Settings;
use crate::fleet::manifest::fields::{annotate, containers, list, named};
use crate::fleet::manifest::layout::{CONTAINER, DEFAULT_PORT, WORKLOAD_VARIABLE};
use crate::fleet::manifest::{self, Options, PolicyVolume, sidecar_port, sidecar_position};
use crate::fleet::marks::{INJECTOR, POLICY_SOURCE, PolicySource, SKIPPED};
use crate::k8s::object::Metadata;
use crate::k8s::owner;
use crate::text::keyword::Keyword;

const METRICS_LISTEN: &str = "KUBEPAWL_METRICS_LISTEN";
/// The apiserver refuses a pod with more.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// The pod as it should be stored, and warnings for whoever creates it.
pub fn admit(
    pod: &Value,
    namespace: &str,
    policies: &Assignments,
    room: &Room,
    settings: &Settings,
) -> (Value, Vec<String>) {
    let is_exempt = namespace == "kube-system"
        || namespace == settings.namespace
        // A mirror pod only reflects one that a kubelet runs from a file, so changing it would change nothing.
        || pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string()
        || sidecar_position(&pod["spec"]).is_some() && !is_ours(pod, settings);
    if is_exempt {
        return (pod.clone(), Vec::new());
    }
    let injected = inject(pod.clone(), namespace, policies, room, settings);
    let (mut pod, mut notes, failure) = match injected {
        Ok((pod, notes)) => (pod, notes, None),
        Err(error) => (pod.clone(), Vec::new(), Some(format!("{error:#}"))),
    };
    let has_sidecar = sidecar_position(&pod["spec"]).is_some();
    let outcome = if has_sidecar { "was not updated" } else { "was not added" };
    notes.extend(failure.iter().map(|why| format!("the sidecar {outcome}: {why}")));
    if !has_sidecar {
        let reason: String = failure.unwrap_or(notes.join("; ")).chars().take(REASON_LENGTH).collect();
        let name = pod["metadata"]["name"].as_str().or(pod["metadata"]["generateName"].as_str());
        tracing::warn!(namespace, pod = name, reason, "a pod starts without the sidecar");
        if annotation_bytes(&pod) + SKIPPED.len() + reason.len() <= MAX_ANNOTATION_BYTES {
            pod["metadata"]["annotations"][SKIPPED] = reason.into();
        }
    }
    (pod, notes)
}

/// A sidecar from `inject` keeps the options that its author chose. One that reads its policy from an annotation is an
/// injector's, even in the copy that `kubectl debug` makes, which has no labels or annotations.
fn is_ours(pod: &Value, settings: &Settings) -> bool {
    match pod["metadata"]["labels"][INJECTOR].as_str() {
        Some(injector) => injector == settings.name,
        None => PolicyVolume::of(&pod["spec"]).reads_annotation,
    }
}

fn workload_of(pod: &Value) -> String {
    let metadata = Metadata::of(pod);
    let name = pod["metadata"]["generateName"].as_str().unwrap_or(&metadata.name);
    let controller = metadata.owner_references.iter().find(|owner| owner.controller);
    owner::workload(name, controller, |key| metadata.labels.get(key).map(String::as_str))
}

fn inject(
    mut pod: Value,
    namespace: &str,
    policies: &Assignments,
    room: &Room,
    settings: &Settings,
) -> anyhow::Result<(Value, Vec<String>)> {
    let (mut options, mut notes) = annotations::options(&pod, settings)?;
    let earlier = sidecar_position(&pod["spec"]).map(|index| &pod["spec"]["initContainers"][index]);
    options.port = options.port.or(earlier.and_then(sidecar_port));
    ensure!(
        pod["spec"]["hostNetwork"] != true || options.port.is_some(),
        "it uses the host's network, where two sidecars cannot share a port; give it a free one with kubepawl/port"
    );
    // A copy counts as its original's workload, so that it is under the same latch.
    let has_workload =
        earlier.is_some_and(|sidecar| named(list(sidecar, "env"), WORKLOAD_VARIABLE).is_some());
    if !has_workload && options.env.iter().all(|(name, _)| name != WORKLOAD_VARIABLE) {
        options.env.push((WORKLOAD_VARIABLE.into(), workload_of(&pod)));
    }
    options.policy_configmap = options.policy_configmap.or(PolicyVolume::of(&pod["spec"]).config_map);
    let policy = match options.policy_configmap {
        None => Some(policies.for_new_pod(namespace)),
        Some(_) => policies.is_floor().then(|| policies.under_mounted()),
    };
    options.policy_text = policy.as_ref().map(|policy| policy.text.clone());
    let problem = policy.iter().flat_map(|policy| &policy.problem);
    notes.extend(problem.map(|problem| format!("it lacks some of its policy, since {problem}")));
    let metrics_port = settings.metrics_port.filter(|port| can_serve_metrics(&pod, *port, &options));
    options.env.extend(metrics_port.map(|port| (METRICS_LISTEN.into(), format!(":{port}"))));
    notes.extend(manifest::inject_pod(&mut pod, &options)?);
    if let Some(index) = sidecar_position(&pod["spec"]) {
        if room.fit(&mut pod["spec"], index)? {
            notes.push("the sidecar's sizes were changed to fit a LimitRange, or the pod's own".into());
        }
        pod["metadata"]["labels"][INJECTOR] = settings.name.as_str().into();
        annotate(&mut pod, POLICY_SOURCE, Some(PolicySource::Mounted.as_str()));
        for (key, value) in policy.iter().flat_map(annotations::of_policy) {
            annotate(&mut pod, key, value.as_deref());
        }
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
        && options.port.unwrap_or(DEFAULT_PORT) != port
        && options.env.iter().all(|(name, _)| name != METRICS_LISTEN)
        && !declared.any(|declared| declared["containerPort"] == port)
}
