//! Aggregated APIs that fail discovery. One is enough to hold every namespace that is being deleted.

use serde_json::Value;

use super::cluster::Cluster;
use super::report::{Cause, CauseKind, Kubectl};
use crate::k8s::object::conditions;
use crate::k8s::query::escape;

pub async fn failing(cluster: &Cluster<'_>, kubectl: &Kubectl) -> Vec<Cause> {
    let mut causes = Vec::new();
    for stale in &cluster.stale {
        let (group, version) = stale.split_once('/').unwrap_or_default();
        let name = format!("{version}.{group}");
        let object = format!("apiservices/{name}");
        let url = format!("/apis/apiregistration.k8s.io/v1/apiservices/{}", escape(&name));
        let found = cluster.get(&url, &object).await.flatten().unwrap_or(Value::Null);
        let mut cause =
            Cause::new(CauseKind::FailingApi, object.clone(), "", format!("{stale} fails discovery"));
        cause.summary.extend(conditions(&found, "False").map(|(_, message)| format!(" ({message})")));
        let service = &found["spec"]["service"];
        if let (Some(namespace), Some(name)) = (service["namespace"].as_str(), service["name"].as_str()) {
            let url = format!("/api/v1/namespaces/{}/services/{}", escape(namespace), escape(name));
            let is_gone = cluster.get(&url, &format!("the Service {namespace}/{name}")).await == Some(None);
            cause.summary += &format!(
                "; its Service is {namespace}/{name}{}",
                if is_gone { ", which does not exist" } else { "" }
            );
            let risk = "none; it only reads. If the server behind the Service is repaired, the deletion finishes by itself";
            cause.fixes.push(kubectl.fix(namespace, &["get", "services,endpointslices,pods"], risk));
        }
        let risk = "the API goes for the whole cluster, and any objects that its server keeps for this namespace are stranded";
        cause.fixes.push(kubectl.fix("", &["delete", &object], risk));
        causes.push(cause);
    }
    causes
}
