//! The sidecar's container. Whatever an earlier one had stays, unless an option says otherwise.

use anyhow::ensure;
use serde_json::{Value, json};

use super::fields::{change, list, named};
use super::layout::{CONTAINER, FLOOR_FILE, POLICY_DIR, POLICY_FILE};
use super::options::Options;
use super::{resources, volumes};
use crate::k8s::APP_VARIABLES;

const LISTEN: &str = "KUBEPAWL_LISTEN";
const POLICY: &str = "KUBEPAWL_POLICY";
const FLOOR: &str = "KUBEPAWL_POLICY_FLOOR";
const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";
const STARTED: [&str; 2] = ["/kubepawl", "status"];
const ALIVE: [&str; 3] = ["/kubepawl", "sidecar", "--probe"];
/// The resource attribute, its variable, and the pod's field.
const POD_FACTS: [(&str, &str, &str); 4] = [
    ("k8s.namespace.name", "POD_NAMESPACE", "metadata.namespace"),
    ("k8s.pod.name", "POD_NAME", "metadata.name"),
    ("k8s.pod.uid", "POD_UID", "metadata.uid"),
    ("k8s.node.name", "NODE_NAME", "spec.nodeName"),
];

/// The sidecar's index in `initContainers`. It is recognised by its name and volumes, since users may change its
/// arguments.
pub fn position(spec: &Value) -> Option<usize> {
    list(spec, "initContainers").iter().position(|container| {
        container["name"] == CONTAINER && list(container, "volumeMounts").iter().any(volumes::is_ours)
    })
}

pub fn port(sidecar: &Value) -> Option<u16> {
    named(list(sidecar, "env"), LISTEN)?["value"].as_str()?.rsplit(':').next()?.parse().ok()
}

/// `earlier` is null if the pod had no sidecar.
pub fn container(
    spec: &Value,
    earlier: &Value,
    port: u16,
    mounts: Vec<Value>,
    options: &Options,
    notes: &mut Vec<String>,
) -> Value {
    let image = options.image.as_deref().or(earlier["image"].as_str()).unwrap_or_else(|| {
        notes.push(format!(
            "using the image {}, which `make image` builds; --image names one in your registry",
            options.default_image
        ));
        options.default_image
    });
    let mut container = json!({
        "name": CONTAINER,
        "image": image,
        "args": ["sidecar"],
        "startupProbe": {"exec": {"command": STARTED}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 30},
        "livenessProbe": {
            "exec": {"command": ALIVE},
            "periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 3,
            // A hung process does not act on SIGTERM.
            "terminationGracePeriodSeconds": 2,
        },
    });
    overlay(&mut container, earlier);
    // In a pod that is never restarted, kubelets before 1.34 stop probing a sidecar that has once died, and the app waits
    // for ever. The kubelet waits for this hook as it does for that probe.
    if spec["restartPolicy"] == "Never" && container["startupProbe"]["exec"]["command"] == json!(STARTED) {
        container.as_object_mut().map(|fields| fields.shift_remove("startupProbe"));
        let mut hooks = json!({"postStart": {"exec": {"command": ALIVE}}});
        overlay(&mut hooks, &earlier["lifecycle"]);
        container["lifecycle"] = hooks;
    }
    container["image"] = image.into();
    // A native sidecar: it starts before the app, and stops after it.
    container["restartPolicy"] = "Always".into();
    let has_policy = named(&mounts, volumes::POLICY).is_some();
    container["env"] = env(list(earlier, "env"), port, has_policy, options).into();
    let sizes = earlier.is_object().then(|| &earlier["resources"]);
    match resources::of_sidecar(spec, sizes, options.resources.as_ref(), notes) {
        Value::Null if container["resources"] == json!({}) => {}
        Value::Null => _ = container.as_object_mut().map(|fields| fields.shift_remove("resources")),
        resources => container["resources"] = resources,
    }
    container["securityContext"] = security(spec, &earlier["securityContext"]);
    container["volumeMounts"] = mounts.into();
    container
}

/// Whether this is one of the variables that tell a sidecar of its pod.
pub fn is_pod_fact(name: &str) -> bool {
    POD_FACTS.iter().any(|(_, variable, _)| *variable == name)
}

/// A sidecar that cannot start, or is killed for its memory, takes its app's apiserver along.
pub fn check_it_can_start(sidecar: &Value, options: &Options) -> anyhow::Result<()> {
    let limit =
        resources::amount(&sidecar["resources"]["limits"]["memory"]).filter(|_| options.resources.is_some());
    let least = resources::LEAST_MEMORY;
    ensure!(
        limit.is_none_or(|limit| limit >= least),
        "the sidecar needs a limits.memory of at least {}",
        resources::quantity(least)
    );
    let rivals = ["KUBEPAWL_HIDE_SECRETS", "KUBEPAWL_SHOW_SECRETS"];
    let has_both = rivals.iter().all(|name| named(list(sidecar, "env"), name).is_some());
    ensure!(!has_both, "the sidecar would not start with both {}", rivals.join(" and "));
    Ok(())
}

/// A ConfigMap may give an app another address for the apiserver, and only the kubelet can tell. So the sidecar
/// gets the apps' ConfigMaps under a prefix, and goes where they would have gone.
pub fn copy_env_from<'a>(sidecar: &mut Value, apps: impl Iterator<Item = &'a Value>) {
    change(sidecar, "envFrom", |own| {
        own.retain(|source| source["prefix"] != APP_VARIABLES);
        for source in apps.flat_map(|app| list(app, "envFrom")) {
            let name = &source["configMapRef"]["name"];
            let seen = json!({"prefix": APP_VARIABLES, "configMapRef": {"name": name, "optional": true}});
            if name.is_string() && source["prefix"].as_str().is_none_or(str::is_empty) && !own.contains(&seen)
            {
                own.push(seen);
            }
        }
    });
}

fn overlay(base: &mut Value, over: &Value) {
    for (key, value) in over.as_object().into_iter().flatten() {
        base[key] = value.clone();
    }
}

fn security(spec: &Value, earlier: &Value) -> Value {
    let mut security = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    // `runAsNonRoot` fails if the pod's user is root. Any other, from the image, the pod or the platform, will do.
    if spec["securityContext"]["runAsUser"] == 0 {
        security["runAsUser"] = 65532.into();
    }
    overlay(&mut security, earlier);
    security
}

fn set(env: &mut Vec<Value>, name: &str, value: &str) {
    let variable = json!({"name": name, "value": value});
    match env.iter_mut().rfind(|old| old["name"] == name) {
        Some(old) => *old = variable,
        None => env.push(variable),
    }
}

fn env(earlier: &[Value], port: u16, has_policy: bool, options: &Options) -> Vec<Value> {
    // First, because `$(NAME)` sees only the variables before it.
    let mut env: Vec<_> = POD_FACTS
        .iter()
        .filter(|(_, name, _)| named(earlier, name).is_none())
        .map(|(_, name, field)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}))
        .chain(earlier.iter().cloned())
        .collect();
    set(&mut env, LISTEN, &format!("127.0.0.1:{port}"));
    let names_policy = options.policy_configmap.is_some() || options.policy_text.is_some();
    if names_policy || has_policy && named(&env, POLICY).is_none() {
        set(&mut env, POLICY, &format!("{POLICY_DIR}/{POLICY_FILE}"));
    }
    if options.policy_configmap.is_some() && options.policy_text.is_some() {
        set(&mut env, FLOOR, &format!("{POLICY_DIR}/{FLOOR_FILE}"));
    } else if names_policy {
        env.retain(|variable| variable["name"] != FLOOR);
    }
    let of_pod = POD_FACTS.map(|(attribute, variable, _)| format!("{attribute}=$({variable})")).join(",");
    for (name, value) in &options.env {
        // The kubelet expands `$(NAME)`, and a user's text must stay text.
        let value = value.replace('$', "$$");
        set(&mut env, name, &if name == ATTRIBUTES { format!("{of_pod},{value}") } else { value });
    }
    let is_traced =
        |variable: &Value| variable["name"].as_str().is_some_and(|name| name.starts_with("OTEL_"));
    if env.iter().any(is_traced) && named(&env, ATTRIBUTES).is_none() {
        set(&mut env, ATTRIBUTES, &of_pod);
    }
    env
}
