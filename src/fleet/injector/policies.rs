//! Follows the policies' ConfigMaps, and writes each pod's policy to its annotation.
//!
//! A pod cannot mount another namespace's ConfigMap. A copy in each namespace would take a minute to arrive, and
//! once the chart had gone a pod could not mount it. The annotation is written through `pods/status`, which cannot
//! change a pod's spec.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::annotations;
use super::api::{RETRY, patch_unless_stale};
use super::assignment::{Assignment, Assignments, CONFIG_MAP};
use super::health::{Health, Task};
use super::settings::Settings;
use crate::cluster::client::Client;
use crate::fleet::marks::INJECTOR;
use crate::k8s::fields::items;
use crate::k8s::object::{ACCEPT_METADATA_LIST, Metadata};
use crate::k8s::query::escape;
use crate::k8s::request::Resource;

/// Small, since each pod may have 256 KiB of annotations.
const PODS_PER_PAGE: usize = 50;
const RESYNC: Duration = Duration::from_secs(120);
/// How soon after a change pods are listed again, to catch those that were admitted before it and stored after it.
const SETTLE: Duration = Duration::from_secs(5);

/// `None` until the ConfigMaps have first been listed.
#[derive(Default)]
pub struct Policies(watch::Sender<Option<Arc<Assignments>>>);

impl Policies {
    pub fn known(&self) -> Option<Arc<Assignments>> {
        self.0.borrow().clone()
    }

    pub async fn loaded(&self) {
        _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn follow(&self, client: &Client<'_>, settings: &Settings, health: &Health) -> Infallible {
        let mut limit = SETTLE;
        loop {
            limit = match self.round(client, settings, health, limit).await {
                Ok(true) => SETTLE,
                Ok(false) => RESYNC,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "the policies were not brought up to date");
                    health.set_failing(Task::Policies, true);
                    tokio::time::sleep(RETRY).await;
                    SETTLE
                }
            };
            // So that a watch which ends at once does not make this spin.
            tokio::time::sleep(RETRY / 10).await;
        }
    }

    /// Lists the ConfigMaps and updates the pods. Then waits up to `limit` for a ConfigMap to change, and says if one
    /// did.
    async fn round(
        &self,
        client: &Client<'_>,
        settings: &Settings,
        health: &Health,
        limit: Duration,
    ) -> anyhow::Result<bool> {
        let url = format!("/api/v1/configmaps?fieldSelector=metadata.name%3D{CONFIG_MAP}");
        let list = client.get(&url).await.with_context(|| format!("cannot read {url}"))?;
        let has_reached_all = deliver(client, settings, &self.learn(items(&list["items"]), settings)).await?;
        let version = escape(&Metadata::of(&list).resource_version);
        let first_event = async {
            let events = client.watch(&format!("{url}&watch=true&resourceVersion={version}")).await;
            let mut events = events.with_context(|| format!("cannot watch {url}"))?;
            health.set_failing(Task::Policies, !has_reached_all);
            Ok(matches!(events.frame().await, Some(Ok(_))))
        };
        tokio::time::timeout(limit, first_event).await.unwrap_or(Ok(false))
    }

    fn learn(&self, config_maps: &[Value], settings: &Settings) -> Arc<Assignments> {
        let (before, home) = (self.known(), &settings.namespace);
        let last_good = before.as_ref().map(|before| &*before.fleet.text);
        let now = Arc::new(Assignments::new(config_maps, home, settings.layering, last_good));
        let told: Vec<_> = before.iter().flat_map(|before| before.problems(home)).collect();
        for (_, problem) in now.problems(home).filter(|problem| !told.contains(problem)) {
            tracing::warn!(problem, "a policy is not in use");
        }
        self.0.send_replace(Some(now.clone()));
        now
    }
}

/// What a pod's annotations should become, if they are not that already.
fn change_for(pod: &Value, all: &Assignments, settings: &Settings) -> Option<Assignment> {
    let has = annotations::policy_of(pod);
    // With no annotation, it mounts a ConfigMap and has no floor, or someone has taken the annotation off.
    if has.is_none() && annotations::options(pod, settings).ok()?.0.policy_configmap.is_some() {
        return None;
    }
    let wanted = all.for_running_pod(&Metadata::of(pod).namespace, has);
    let fields = annotations::of_policy(&wanted);
    fields
        .iter()
        .any(|(key, value)| pod["metadata"]["annotations"][key].as_str() != value.as_deref())
        .then_some(wanted)
}

/// False if some pod could not be given its policy.
async fn deliver(client: &Client<'_>, settings: &Settings, all: &Assignments) -> anyhow::Result<bool> {
    let selector = format!("labelSelector={}", escape(&format!("{INJECTOR}={}", settings.name)));
    let (mut pager, mut has_reached_all) = (client.pager("/api/v1/pods", &selector), true);
    let write = async |(Metadata { namespace, name, uid, .. }, policy): (Metadata, Assignment)| {
        let url = Resource { subresource: "status", ..Resource::of("pods", &namespace, &name) }.url();
        let fields: Value = annotations::of_policy(&policy).into_iter().collect();
        // One pod that cannot be written must not hold up the others. It is tried again at the next round.
        let written =
            patch_unless_stale(client, &url, &json!({"metadata": {"uid": uid, "annotations": fields}})).await;
        match &written {
            Ok(true) => tracing::info!(namespace, pod = name, "gave a pod its new policy"),
            Ok(false) => {}
            Err(error) => tracing::warn!(error = format!("{error:#}"), "a pod keeps its old policy"),
        }
        written.is_ok()
    };
    while let Some((pods, _)) =
        pager.next::<Value>(ACCEPT_METADATA_LIST, PODS_PER_PAGE).await.context("cannot list pods")?
    {
        let stale: Vec<_> = pods
            .iter()
            .filter_map(|pod| Some((Metadata::of(pod), change_for(pod, all, settings)?)))
            .collect();
        let written: Vec<_> =
            futures_util::stream::iter(stale).map(write).buffer_unordered(8).collect().await;
        has_reached_all &= !written.contains(&false);
    }
    Ok(has_reached_all)
}
