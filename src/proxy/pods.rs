//! Reads and removes one pod with only the RBAC rights that the caller has already used.

use http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::cluster::client::{Client, Failure};
use crate::k8s::delete::as_query;
use crate::k8s::object::{ACCEPT_JSON, List};
use crate::k8s::pod::Pod;
use crate::k8s::query::escape;
use crate::k8s::request::{Removal, Resource};
use crate::k8s::workload::PODS;
use crate::policy::rules::facts::Pods;

/// A grace period that no pod has, so that a dry run's own mark can be told from a real one.
const PROBING_GRACE: i64 = 1 << 30;

/// A pod's name, and how its caller removes pods. RBAC grants each of the three ways by itself.
#[derive(Clone)]
pub struct PodRemoval {
    pub removal: Removal,
    pub namespace: String,
    pub name: String,
}

/// A request of the proxy's own making.
pub struct RemovalRequest {
    pub method: Method,
    pub url: String,
    pub body: Value,
}

impl PodRemoval {
    fn collection(&self) -> String {
        Resource::of(PODS, &self.namespace, "").url()
    }

    pub fn url(&self) -> String {
        Resource::of(PODS, &self.namespace, &self.name).url()
    }

    /// The request that removes this pod alone, with these DeleteOptions.
    pub fn remove(&self, options: Value) -> RemovalRequest {
        if self.removal == Removal::Eviction {
            let body = json!({
                "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name}, "deleteOptions": options,
            });
            return RemovalRequest { method: Method::POST, url: self.url() + "/eviction", body };
        }
        let url = match self.removal {
            Removal::Collection => {
                format!("{}?fieldSelector=metadata.name%3D{}", self.collection(), escape(&self.name))
            }
            _ => self.url(),
        };
        delete(&url, options)
    }

    /// The pod, or none if it is gone.
    pub async fn look(&self, client: &Client<'_>) -> Result<Pods, Failure> {
        match client.json::<Value>(&self.url(), ACCEPT_JSON).await {
            Ok((pod, now)) => Ok(Pods { items: Pod::from_json(&pod).into_iter().collect(), now }),
            Err(Failure::FORBIDDEN) if self.removal == Removal::Collection => {
                look_by_dry_run(client, &self.remove(json!({})).url).await
            }
            Err(Failure::FORBIDDEN) => look_by_dry_run(client, &self.url()).await,
            Err(failure) => Err(failure),
        }
    }

    /// For a caller that may only evict. An eviction's answer shows no pod, but its conflict quotes the UID.
    pub async fn uid_by_dry_eviction(&self, client: &Client<'_>) -> Option<String> {
        // Without a resourceVersion of its own, an eviction retries a conflict for ten seconds.
        let preconditions = json!({"uid": "-", "resourceVersion": "1"});
        let RemovalRequest { method, url, body } =
            self.remove(json!({"dryRun": ["All"], "preconditions": preconditions}));
        let answer = client.send(method, &url, &body).await.ok()?;
        let status: Value = serde_json::from_slice(&answer.body).ok()?;
        let (_, rest) = status["message"].as_str()?.split_once("UID in record (")?;
        Some(rest.split_once(')')?.0.to_owned()).filter(|_| answer.status == StatusCode::CONFLICT)
    }
}

/// A DELETE with its options in the query too: some gateways drop the body, and a dry run must stay one.
fn delete(url: &str, mut options: Value) -> RemovalRequest {
    let (path, own) = url.split_once('?').unwrap_or((url, ""));
    let query = [&as_query(&options), own].join("&");
    options["apiVersion"] = "v1".into();
    options["kind"] = "DeleteOptions".into();
    RemovalRequest {
        method: Method::DELETE,
        url: format!("{path}?{}", query.trim_matches('&')),
        body: options,
    }
}

/// For a caller that may delete but not read: a dry run of its delete shows the pods, and changes nothing.
pub async fn look_by_dry_run(client: &Client<'_>, url: &str) -> Result<Pods, Failure> {
    let RemovalRequest { method, url, body } =
        delete(url, json!({"dryRun": ["All"], "gracePeriodSeconds": PROBING_GRACE}));
    let (shown, now) = client.send(method, &url, &body).await?.json::<Value>()?;
    let pods = match shown["kind"].as_str() {
        Some("PodList") => serde_json::from_value::<List<Value>>(shown).ok().and_then(|list| list.items),
        _ => Some(vec![shown]),
    };
    let without_dry_run_mark = |pod: Pod| match pod.deletion_grace_seconds {
        Some(PROBING_GRACE) => Pod { deletion_timestamp: None, deletion_grace_seconds: None, ..pod },
        _ => pod,
    };
    Ok(Pods {
        items: pods.iter().flatten().filter_map(Pod::from_json).map(without_dry_run_mark).collect(),
        now,
    })
}
