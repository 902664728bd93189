//! Adding the sidecar to manifests, and taking it out.

mod documents;
pub mod fields;
pub mod layout;
mod lists;
mod options;
mod pod;
mod resources;
mod role;
mod sidecar;
mod volumes;

use anyhow::{Context, ensure};
use serde_json::Value;

use self::documents::Documents;
use self::fields::list;
use self::lists::each_object;
pub use self::options::Options;
pub use self::resources::{LEAST_MEMORY, Resources, amount, quantity};
pub use self::sidecar::{is_pod_fact, port as sidecar_port, position as sidecar_position};
pub use self::volumes::PolicyVolume;
use crate::k8s::yaml;

/// What is learned across the documents of one input.
#[derive(Default)]
struct Pass {
    /// The ServiceAccounts of the input.
    accounts: Vec<Value>,
    roles: Vec<Value>,
    /// The names of the containers that now go through a sidecar.
    wired: Vec<String>,
    workloads: usize,
    notes: Vec<String>,
}

/// Edits a whole Pod as an admission webhook sees it, and returns notes. By then the cluster has mounted its token,
/// so a container without one is left as it is. A second call changes nothing, and nor does one that fails.
pub fn inject_pod(pod: &mut Value, options: &Options) -> anyhow::Result<Vec<String>> {
    let is_there =
        |name: &&String| fields::containers(&pod["spec"]).any(|container| container["name"] == **name);
    if let Some(name) = options.containers.iter().find(|name| !is_there(name)) {
        anyhow::bail!("it has no container named {name:?}");
    }
    Ok(pod::edit(pod, false, options)?.notes)
}

/// Returns the manifests in the format that they came in, and notes for the user. It edits all or none.
pub fn edit(input: &[u8], options: &Options) -> anyhow::Result<(String, Vec<String>)> {
    let mut pass = Pass::default();
    let text = match yaml::decode(input) {
        Ok(text) => text,
        Err(error) if yaml::has_byte_order_mark(input) => return Err(error.into()),
        // With no byte order mark, kubectl replaces invalid UTF-8 in a manifest, though not in a kubeconfig.
        Err(error) => {
            pass.notes.push(format!("{error}; as in kubectl, each letter that is not becomes U+FFFD"));
            String::from_utf8_lossy(input)
        }
    };
    let mut documents = Documents::read(&text)?;
    each_object(&mut documents.contents, &mut |object| {
        pass.accounts.extend((object["kind"] == "ServiceAccount").then(|| object.clone()));
    });
    let mut result = Ok(());
    each_object(&mut documents.contents, &mut |object| {
        if result.is_ok() {
            result = pass.edit(object, options);
        }
    });
    result?;
    let missing = options.containers.iter().find(|name| !options.remove && !pass.wired.contains(name));
    ensure!(missing.is_none(), "no workload has a container named {:?}", missing.map_or("", String::as_str));
    if pass.workloads == 0 {
        pass.notes.push("found no Pod or workload; nothing has changed".into());
    }
    if options.remove {
        role::remove_all(&mut documents.contents);
    }
    pass.roles.into_iter().for_each(|object| role::add(&mut documents.contents, object));
    Ok((documents.write(), pass.notes))
}

/// Where the pod, or its template, is in an object of this kind.
fn place_of_pod(group: &str, kind: &str) -> Option<&'static str> {
    match (group, kind) {
        ("", "Pod") => Some(""),
        ("", "ReplicationController")
        | ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
        | ("batch", "Job")
        | ("argoproj.io", "Rollout")
        | ("apps.openshift.io" | "", "DeploymentConfig") => Some("/spec/template"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template"),
        _ => None,
    }
}

fn has_containers(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            list(value, "containers").iter().any(Value::is_object) || fields.values().any(has_containers)
        }
        Value::Array(items) => items.iter().any(has_containers),
        _ => false,
    }
}

fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

impl Pass {
    /// Whether a ServiceAccount of the input turns token mounting off. An object with no namespace may be applied to
    /// any, so in doubt the answer is yes, which gives no pod a token.
    fn turns_token_off(&self, namespace: Option<&str>, name: &str) -> bool {
        let named = || self.accounts.iter().filter(|account| account["metadata"]["name"] == name);
        let is_off = |account: &Value| account["automountServiceAccountToken"] == false;
        match named().rfind(|account| text(account, "/metadata/namespace") == namespace) {
            Some(account) => is_off(account),
            None => named().any(|it| is_off(it) && namespace.and(text(it, "/metadata/namespace")).is_none()),
        }
    }

    fn edit(&mut self, object: &mut Value, options: &Options) -> anyhow::Result<()> {
        let (kind, metadata) = (text(object, "/kind").unwrap_or("").to_owned(), object["metadata"].clone());
        let group = text(object, "/apiVersion").map(|it| it.rsplit_once('/').map_or("", |(group, _)| group));
        let label = format!("{kind} {}", text(&metadata, "/name").unwrap_or("without a name"));
        let mut note = |note: &str| self.notes.push(format!("{label}: {note}"));
        let Some(place) = group.and_then(|group| place_of_pod(group, &kind)) else {
            if !options.remove && has_containers(object) {
                note(
                    "skipped: it has containers, but inject does not know this kind; the injector can take its pods",
                );
            }
            return Ok(());
        };
        if object["spec"]["workloadRef"].is_object() {
            note("skipped: its pods are those of the workload in its workloadRef");
            return Ok(());
        }
        if !options.remove && object["spec"]["strategy"].to_string().contains("\"execNewPod\"") {
            note(
                "the pods of its hooks get the sidecar's address but no sidecar, so they cannot reach the cluster",
            );
        }
        let pod = object.pointer_mut(place).with_context(|| format!("{label} has no pod spec"))?;
        self.workloads += 1;
        let account = text(pod, "/spec/serviceAccountName").or(text(pod, "/spec/serviceAccount"));
        let account = account.unwrap_or("default").to_owned();
        let has_token = pod["spec"]["automountServiceAccountToken"]
            .as_bool()
            .unwrap_or(!self.turns_token_off(text(&metadata, "/namespace"), &account));
        let edited = pod::edit(pod, has_token, options).with_context(|| label.clone())?;
        if options.role && !edited.wired.is_empty() {
            self.roles.extend(role::for_workload(&kind, &metadata, &account));
        }
        self.wired.extend(edited.wired);
        self.notes.extend(edited.notes.iter().map(|note| format!("{label}: {note}")));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
