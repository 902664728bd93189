//! The pods of a fleet: those that have the sidecar, and those that were meant to.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;

use super::manifest::fields::{list, mount_path, named};
use super::manifest::layout::{CONTAINER, WORKLOAD_VARIABLE};
use super::manifest::sidecar_position;
use super::marks::{INJECT, INJECTOR, POLICY_PROBLEM, POLICY_SOURCE, SKIPPED};
use super::pod_name::PodName;
use crate::cluster::client::{Client, Failure};
use crate::k8s::fields::{items, text};
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA_LIST, Object, Owner};
use crate::k8s::query::escape;
use crate::k8s::request::Resource;
use crate::k8s::{SERVICE_ACCOUNT, owner};

const NOT_ENDED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// What a pod's object says of it.
#[derive(Clone, Deserialize)]
#[serde(from = "Written")]
pub struct Member {
    pub pod: PodName,
    pub workload: String,
    pub sidecar: Sidecar,
    pub restarts: u64,
    /// These three are empty unless an injector has given it its sidecar.
    pub injector: String,
    pub policy_source: String,
    pub policy_problem: String,
    is_terminating: bool,
    asks_for_it: bool,
    has_token: bool,
}

#[derive(Clone, PartialEq)]
pub enum Sidecar {
    Running,
    /// With the kubelet's reason.
    NotRunning(String),
    /// With the injector's reason.
    Skipped(String),
    NotInjected,
    OptedOut,
}

/// The parts of a pod that are read. The rest of a large list is never held.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    metadata: WrittenMetadata,
    spec: WrittenSpec,
    status: WrittenStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenMetadata {
    namespace: String,
    name: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenSpec {
    init_containers: Value,
    containers: Vec<WrittenContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenContainer {
    volume_mounts: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenStatus {
    init_container_statuses: Value,
}

impl From<Written> for Member {
    fn from(Written { metadata, spec, status }: Written) -> Self {
        let label = |key: &str| metadata.labels.get(key).map(String::as_str);
        let annotation = |key: &str| metadata.annotations.get(key).cloned();
        let has_token = (spec.containers.iter().flat_map(|container| &container.volume_mounts))
            .chain(items(&spec.init_containers).iter().flat_map(|container| list(container, "volumeMounts")))
            .any(|mount| mount_path(mount) == SERVICE_ACCOUNT);
        let spec = serde_json::json!({"initContainers": spec.init_containers});
        let container = sidecar_position(&spec).map(|index| &spec["initContainers"][index]);
        let status = named(items(&status.init_container_statuses), CONTAINER).unwrap_or(&Value::Null);
        let state = &status["state"];
        let sidecar = match (container, annotation(SKIPPED)) {
            (Some(_), _) if state["running"].is_object() => Sidecar::Running,
            (Some(_), _) => {
                let reason = state["waiting"]["reason"].as_str().or(state["terminated"]["reason"].as_str());
                Sidecar::NotRunning(reason.unwrap_or("Pending").into())
            }
            (None, Some(reason)) => Sidecar::Skipped(reason),
            (None, None) if label(INJECT) == Some("false") => Sidecar::OptedOut,
            (None, None) => Sidecar::NotInjected,
        };
        let told = container.and_then(|container| named(list(container, "env"), WORKLOAD_VARIABLE));
        let controller = metadata.owner_references.iter().find(|owner| owner.controller);
        Self {
            workload: told.map_or_else(
                || owner::workload(&metadata.name, controller, label),
                |it| text(&it["value"]).into(),
            ),
            sidecar,
            restarts: status["restartCount"].as_u64().unwrap_or(0),
            injector: label(INJECTOR).unwrap_or("").into(),
            policy_source: annotation(POLICY_SOURCE).unwrap_or_default(),
            policy_problem: annotation(POLICY_PROBLEM).unwrap_or_default(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            asks_for_it: label(INJECT) == Some("true"),
            has_token,
            pod: PodName { namespace: metadata.namespace.clone(), name: metadata.name.clone() },
        }
    }
}

/// Of one namespace, or with an empty one of all. Someone who may not read namespaces is not shown the pods that only
/// their namespace's label asks a sidecar for.
pub async fn members(client: &Client<'_>, namespace: &str) -> anyhow::Result<Vec<Member>> {
    let labelled = match labelled_namespaces(client, namespace).await {
        Err(Failure::FORBIDDEN) => BTreeSet::new(),
        Err(Failure::NOT_FOUND) => anyhow::bail!("there is no namespace {namespace}"),
        other => other.context("cannot read the namespaces")?,
    };
    let is_member = |it: &Member| match it.sidecar {
        Sidecar::NotInjected | Sidecar::OptedOut => it.asks_for_it || labelled.contains(&it.pod.namespace),
        _ => true,
    };
    let place = if namespace.is_empty() { "all namespaces" } else { namespace };
    pods(client, namespace, "", is_member).await.map_err(|failure| match failure {
        Failure::FORBIDDEN => anyhow::anyhow!("you lack the right to list pods in {place}"),
        other => anyhow::anyhow!("cannot list the pods in {place}: {other}"),
    })
}

/// The pods that should have a sidecar and have none. One with no token has no use for it.
pub async fn without_sidecar(client: &Client<'_>) -> Result<Vec<Member>, Failure> {
    let lacks_it =
        |it: &Member| it.has_token && matches!(it.sidecar, Sidecar::Skipped(_) | Sidecar::NotInjected);
    let mut found = pods(client, "", &format!("!{INJECTOR},{INJECT}=true"), lacks_it).await?;
    for namespace in labelled_namespaces(client, "").await? {
        found.extend(
            pods(client, &namespace, &format!("!{INJECTOR},{INJECT} notin (true,false)"), lacks_it).await?,
        );
    }
    Ok(found)
}

async fn pods(
    client: &Client<'_>,
    namespace: &str,
    labels: &str,
    is_wanted: impl Fn(&Member) -> bool,
) -> Result<Vec<Member>, Failure> {
    let (mut found, url) = (Vec::new(), Resource::of("pods", namespace, "").url());
    let options = format!("fieldSelector={}&labelSelector={}", escape(NOT_ENDED), escape(labels));
    let keep = |page: Vec<Member>| {
        found.extend(page.into_iter().filter(|it| !it.is_terminating && is_wanted(it)));
        true
    };
    client.list(&url, &options, ACCEPT_JSON, keep).await?;
    Ok(found)
}

async fn labelled_namespaces(client: &Client<'_>, only: &str) -> Result<BTreeSet<String>, Failure> {
    let (mut found, url) = (BTreeSet::new(), Resource::of("namespaces", "", only).url());
    if only.is_empty() {
        let keep = |page: Vec<Object>| {
            found.extend(page.into_iter().map(|it| it.metadata.name));
            true
        };
        client
            .list(
                &url,
                &format!("labelSelector={}", escape(&format!("{INJECT}=true"))),
                ACCEPT_METADATA_LIST,
                keep,
            )
            .await?;
    } else if client.metadata(&url).await?.labels.get(INJECT).is_some_and(|value| value == "true") {
        found.insert(only.into());
    }
    Ok(found)
}
