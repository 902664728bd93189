//! The sidecar's container and volumes.

use serde_json::{Value, json};

use super::layout::{self, CONTAINER, POLICY_DIR, STATE_VOLUME};
use super::options::Options;
use crate::k8s::SERVICE_ACCOUNT;

pub const ACCOUNT: &str = "kubepawl-account";
pub const PUBLISHED: &str = "kubepawl-published";
const STATE: &str = "kubepawl-state";
const POLICY: &str = "kubepawl-policy";
pub const VOLUMES: [&str; 4] = [ACCOUNT, PUBLISHED, STATE, POLICY];

const LISTEN: &str = "KUBEPAWL_LISTEN";
const POLICY_FILE: &str = "KUBEPAWL_POLICY";
const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";
/// The resource attribute, its variable, and the pod's field.
const POD_FACTS: [(&str, &str, &str); 4] = [
    ("k8s.namespace.name", "POD_NAMESPACE", "metadata.namespace"),
    ("k8s.pod.name", "POD_NAME", "metadata.name"),
    ("k8s.pod.uid", "POD_UID", "metadata.uid"),
    ("k8s.node.name", "NODE_NAME", "spec.nodeName"),
];

fn pod_attributes() -> String {
    POD_FACTS.map(|(attribute, variable, _)| format!("{attribute}=$({variable})")).join(",")
}

pub fn container(spec: &Value, port: u16, options: &Options) -> Value {
    let mut mounts = vec![
        json!({"name": ACCOUNT, "mountPath": SERVICE_ACCOUNT, "readOnly": true}),
        json!({"name": PUBLISHED, "mountPath": layout::PUBLISHED}),
        json!({"name": STATE, "mountPath": STATE_VOLUME}),
    ];
    mounts.extend(
        options
            .policy_configmap
            .as_ref()
            .map(|_| json!({"name": POLICY, "mountPath": POLICY_DIR, "readOnly": true})),
    );
    let mut security = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    // Otherwise the image's user, or the one that the pod or the platform assigns, will do.
    if spec["securityContext"]["runAsUser"] == 0 {
        security["runAsUser"] = 65532.into();
    }
    json!({
        "name": CONTAINER,
        "image": options.image.as_deref().unwrap_or(options.default_image),
        "args": ["sidecar"],
        // A native sidecar: it starts before the app, and stops after it.
        "restartPolicy": "Always",
        "env": env(port, options),
        "startupProbe": {"exec": {"command": ["/kubepawl", "status"]}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 30},
        // docs/sidecar.md says what these cover.
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "securityContext": security,
        "volumeMounts": mounts,
    })
}

fn env(port: u16, options: &Options) -> Vec<Value> {
    let plain = |name: &str, value: String| json!({"name": name, "value": value});
    // The kubelet expands `$(NAME)`, and a user's text must stay text.
    let literal = |value: &str| value.replace('$', "$$");
    let mut env = vec![plain(LISTEN, format!("127.0.0.1:{port}"))];
    env.extend(
        options.policy_configmap.as_ref().map(|_| plain(POLICY_FILE, format!("{POLICY_DIR}/policy.yaml"))),
    );
    env.extend(
        options
            .env
            .iter()
            .filter(|(name, _)| name != ATTRIBUTES)
            .map(|(name, value)| plain(name, literal(value))),
    );
    if options.env.iter().any(|(name, _)| name.starts_with("OTEL_")) {
        env.extend(
            POD_FACTS.map(
                |(_, name, field)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}),
            ),
        );
        let own = options.env.iter().filter(|(name, _)| name == ATTRIBUTES).map(|(_, value)| literal(value));
        env.push(plain(ATTRIBUTES, [pod_attributes()].into_iter().chain(own).collect::<Vec<_>>().join(",")));
    }
    env
}

pub fn volumes(with_token: bool, options: &Options) -> Vec<Value> {
    let mut sources = vec![
        json!({"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}),
        json!({"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}}),
    ];
    // With this lifetime the apiserver extends the token for clients that never reload it, as it does for its own.
    sources.extend(
        with_token.then(|| json!({"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}})),
    );
    let mut volumes = vec![
        json!({"name": ACCOUNT, "projected": {"sources": sources}}),
        json!({"name": PUBLISHED, "emptyDir": {"medium": "Memory"}}),
        json!({"name": STATE, "emptyDir": {"medium": "Memory"}}),
    ];
    volumes.extend(
        options.policy_configmap.as_ref().map(|name| json!({"name": POLICY, "configMap": {"name": name}})),
    );
    volumes
}

/// The options, with what they leave open taken from an earlier injection, so that a policy is not dropped unasked.
pub fn carried_over(sidecar: &Value, wired: Vec<String>, volumes: &[Value], options: &Options) -> Options {
    let mut options = options.clone();
    let configmap = volumes
        .iter()
        .find(|volume| volume["name"] == POLICY)
        .and_then(|volume| volume["configMap"]["name"].as_str());
    options.image = options.image.or(sidecar["image"].as_str().map(Into::into));
    options.policy_configmap = options.policy_configmap.or(configmap.map(Into::into));
    if options.containers.is_empty() {
        options.containers = wired;
    }
    let mut env = Vec::new();
    for variable in sidecar["env"].as_array().into_iter().flatten() {
        let (Some(name), Some(value)) = (variable["name"].as_str(), variable["value"].as_str()) else {
            continue;
        };
        let value = if name == ATTRIBUTES {
            value.trim_start_matches(&pod_attributes()).trim_start_matches(',')
        } else {
            value
        };
        let is_generated = name == POLICY_FILE || name == ATTRIBUTES && value.is_empty();
        let is_overridden = options.env.iter().any(|(own, _)| own == name);
        if name == LISTEN {
            options.port = options.port.or(value.rsplit(':').next().and_then(|port| port.parse().ok()));
        } else if !is_generated && !is_overridden {
            env.push((name.into(), value.replace("$$", "$")));
        }
    }
    options.env.splice(..0, env);
    options
}
