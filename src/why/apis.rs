//! Aggregated APIs that fail discovery. One is enough to hold every namespace that is being deleted.

use serde_json::Value;

use super::cluster::Cluster;
use super::fix::{Kubectl, READS};
use super::report::{Cause, CauseKind};
use crate::k8s::object::conditions;

pub async fn failing(cluster: &Cluster<'_>, kubectl: &Kubectl) -> Vec<Cause> {
    let mut causes = Vec::new();
    for stale in &cluster.kinds.stale {
        let (group, version) = stale.split_once('/').unwrap_or_default();
        let Some(api) = cluster.item("apiservices.apiregistration.k8s.io", "", &format!("{version}.{group}"))
        else {
            continue;
        };
        let object = format!("apiservices/{}", api.metadata.name);
        let found = cluster.get(&api).await.flatten().unwrap_or(Value::Null);
        let mut cause =
            Cause::new(CauseKind::FailingApi, object.clone(), "", format!("{stale} fails discovery"));
        cause.summary.extend(conditions(&found, "False").map(|(_, message)| format!(" ({message})")));
        name_service(cluster, kubectl, &found["spec"]["service"], &mut cause).await;
        let risk = "the API goes for the whole cluster, and any objects that its server keeps for this namespace are stranded";
        let mut delete = kubectl.delete(&api, risk);
        delete.command = kubectl.command("", &["delete", &object]);
        cause.fixes.push(delete);
        causes.push(cause);
    }
    causes
}

/// Adds the Service behind an API or a webhook, if it has one, and how to look at it.
pub async fn name_service(cluster: &Cluster<'_>, kubectl: &Kubectl, service: &Value, cause: &mut Cause) {
    let (Some(namespace), Some(name)) = (service["namespace"].as_str(), service["name"].as_str()) else {
        return;
    };
    cause.summary += &format!("; its Service is {namespace}/{name}");
    if let Some(service) = cluster.item("services", namespace, name)
        && cluster.get(&service).await == Some(None)
    {
        cause.summary += ", which does not exist";
    }
    let risk =
        format!("{READS}. If the server behind the Service is repaired, the deletion finishes by itself");
    cause.fixes.push(kubectl.fix(namespace, &["get", "services,endpointslices,pods"], &risk));
}
