//! What some kinds need around their creation, so that they work and do not merely exist.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use super::api::{Api, Rejected};
use super::manifest::{is_finished_job, remove};
use crate::history::SavedObject;
use crate::k8s::object::{Owner, conditions};
use crate::k8s::query::escape;

const TO_BE_SERVED: Duration = Duration::from_secs(30);

/// Frees the claim's volume for it, or lets it find another. Returns what the user must know.
pub async fn before_claim(api: &Api<'_>, claim: &SavedObject, manifest: &mut Value) -> Option<String> {
    let name = manifest["spec"]["volumeName"].as_str().filter(|name| !name.is_empty())?.to_owned();
    let url = format!("/api/v1/persistentvolumes/{}", escape(&name));
    let volume = match api.get(&url).await {
        Ok(volume) => volume.unwrap_or_default(),
        Err(rejected) => {
            return Some(format!("it binds once spec.claimRef.uid is taken out of pv/{name} ({rejected})"));
        }
    };
    let bound_to = &volume["spec"]["claimRef"];
    let was_its_own = bound_to["uid"] == claim.uid;
    let policy = &volume["spec"]["persistentVolumeReclaimPolicy"];
    // A recycled volume stays, but empty and with no word of its claim.
    let is_going = volume["metadata"]["deletionTimestamp"].is_string()
        || was_its_own && policy == "Delete"
        || policy == "Recycle";
    let is_anothers =
        !bound_to.is_null() && (bound_to["name"] != claim.name || bound_to["namespace"] != claim.namespace);
    if volume.is_null() || is_going || is_anothers {
        remove(manifest, "/spec", &["volumeName"]);
        remove(manifest, "/metadata/annotations", &["volume.kubernetes.io/selected-node"]);
        let fate = if is_anothers { "is another claim's now" } else { "was erased" };
        return Some(format!("its volume {name} {fate}, so it starts empty"));
    }
    // The volume stays reserved for the name.
    let freed = json!({"metadata": {"uid": volume["metadata"]["uid"]}, "spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
    let rejected = if was_its_own { api.merge(&url, &freed).await.err()? } else { return None };
    Some(format!("it binds once spec.claimRef.uid is taken out of pv/{name} ({rejected})"))
}

/// Gives up the addresses or ports of a Service that the apiserver says are taken, and says which.
pub fn give_up_taken(manifest: &mut Value, rejected: &Rejected) -> Option<String> {
    if manifest["kind"] != "Service" || !rejected.is(StatusCode::UNPROCESSABLE_ENTITY) {
        return None;
    }
    rejected.fields.iter().find_map(|field| {
        let path = field.replace(['.', '['], "/").replace(']', "");
        let (parent, keys, what) = match path.rsplit_once('/')? {
            _ if path.starts_with("spec/clusterIP") => {
                ("spec", vec!["clusterIP", "clusterIPs"], "cluster IP")
            }
            (parent, key @ ("nodePort" | "healthCheckNodePort")) => (parent, vec![key], "node port"),
            _ => return None,
        };
        let old = manifest.pointer(&format!("/{parent}/{}", keys[0]))?.to_string().replace('"', "");
        remove(manifest, &format!("/{parent}"), &keys);
        Some(format!("its {what} {old} is taken, so it has a new one"))
    })
}

/// Returns what the user must know.
pub async fn after_create(api: &Api<'_>, object: &SavedObject, original: &Value) -> Option<String> {
    let url = object.url();
    if object.is("apiextensions.k8s.io", "customresourcedefinitions") {
        let is_served = |crd: Option<&Value>| {
            crd.is_some_and(|crd| conditions(crd, "True").any(|(kind, _)| kind == "Established"))
        };
        let last = api.wait(&url, TO_BE_SERVED, is_served).await.ok().flatten();
        return (!is_served(last.as_ref())).then(|| "it is not established".into());
    }
    if object.is("batch", "jobs") && is_finished_job(original) {
        let rejected = finish_job(api, &url, original).await.err()?;
        return Some(format!("it had finished, and is suspended so that it does not run again ({rejected})"));
    }
    None
}

/// The controller leaves a finished Job alone, so then it need not stay suspended.
async fn finish_job(api: &Api<'_>, url: &str, original: &Value) -> Result<(), Rejected> {
    let job = api.merge(&format!("{url}/status"), &json!({"status": original["status"]})).await?;
    if !is_finished_job(&job) {
        return Err(Rejected::because("its status was not taken"));
    }
    api.merge(url, &json!({"spec": {"suspend": original["spec"]["suspend"] == true}})).await.map(drop)
}

/// Why the object is not to be created at all, going by its content.
pub fn would_run_again(object: &SavedObject, original: &Value) -> bool {
    object.is("", "pods") && matches!(original["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

/// A Service with a selector gets its Endpoints from a controller, though it does not own them.
pub fn is_managed_endpoints(object: &SavedObject, original: &Value) -> bool {
    let mut managers = original["metadata"]["managedFields"].as_array().into_iter().flatten();
    object.is("", "endpoints") && managers.any(|manager| manager["manager"] == "kube-controller-manager")
}

/// A CronJob also owns a Job that `kubectl create job --from` made of it, but never makes that one again.
pub fn is_scheduled_job(object: &SavedObject, original: &Value) -> bool {
    let is_cron_job = |owner: &Owner| owner.kind == "CronJob" && owner.api_version.starts_with("batch/");
    object.is("batch", "jobs")
        && !object.is_named()
        && object.owners.iter().any(|owner| owner.controller && is_cron_job(owner))
        && original["metadata"]["annotations"]["cronjob.kubernetes.io/instantiate"] != "manual"
}

/// Every namespace has one, which a controller makes as soon as it is missing.
pub fn is_default_account(object: &SavedObject) -> bool {
    object.is("", "serviceaccounts") && object.name == "default"
}

/// Whether a service account has nothing but what its controller gives it.
pub fn is_blank_account(account: &Value) -> bool {
    let metadata = ["labels", "annotations", "finalizers"].map(|key| &account["metadata"][key]);
    let fields = ["secrets", "imagePullSecrets", "automountServiceAccountToken"].map(|key| &account[key]);
    metadata.into_iter().chain(fields).all(Value::is_null)
}
