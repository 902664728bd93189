//! Follows the policies' ConfigMaps, and writes each pod's policy to its annotation.
//!
//! A pod cannot mount another namespace's ConfigMap. A copy in each namespace would take a minute to arrive, and
//! once the chart had gone a pod could not mount it. The annotation is written through `pods/status`, which cannot
//! change a pod's spec.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::annotations::{self, INJECTOR};
use super::api::{RETRY, patch_unless_stale};
use super::settings::Settings;
use crate::cluster::client::Client;
use crate::fleet::manifest::layout::POLICY_ANNOTATION;
use crate::k8s::object::{ACCEPT_METADATA_LIST, Metadata};
use crate::k8s::query::escape;
use crate::k8s::request::Resource;
use crate::policy;

/// In the injector's namespace it is the fleet's policy, and in any other that namespace's.
pub const CONFIG_MAP: &str = "kubepawl-policy";
const KEY: &str = "policy.yaml";
/// Half of what a pod's annotations may hold.
const MAX_BYTES: usize = 128 << 10;
/// Small, since each pod may have 256 KiB of annotations.
const PODS_PER_PAGE: usize = 50;
const RESYNC: Duration = Duration::from_secs(120);
/// How soon after a change pods are listed again, to catch those that were admitted before it and stored after it.
const SETTLE: Duration = Duration::from_secs(5);

/// The policy in a ConfigMap, if a sidecar would load it.
pub fn read(config_map: &Value) -> anyhow::Result<&str> {
    let text = config_map["data"][KEY].as_str().with_context(|| format!("it has no key {KEY}"))?;
    check(text).map(|()| text)
}

/// Whether a pod can be given this policy.
pub fn check(text: &str) -> anyhow::Result<()> {
    ensure!(text.len() <= MAX_BYTES, "{KEY} is over 128 KiB, and must fit in a pod's annotations");
    policy::read::from_bytes(text.as_bytes())?;
    Ok(())
}

/// The last valid policy of a ConfigMap or a namespace, and what is wrong with the present one.
#[derive(Clone, Default, PartialEq)]
pub struct KnownPolicy {
    pub last_good: Option<String>,
    pub problem: Option<String>,
}

/// The policy in each namespace's ConfigMap. `None` until they have first been listed.
#[derive(Default)]
pub struct Policies(watch::Sender<Option<BTreeMap<String, KnownPolicy>>>);

impl Policies {
    pub async fn loaded(&self) {
        _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// The namespace's own policy, or else the fleet's.
    pub fn of(&self, namespace: &str, settings: &Settings) -> KnownPolicy {
        let all = self.0.borrow();
        let find = |namespace: &str| all.as_ref()?.get(namespace).cloned();
        let fleet = find(&settings.namespace).unwrap_or_else(|| KnownPolicy {
            last_good: None,
            problem: Some(format!("the ConfigMap {}/{CONFIG_MAP} is missing", settings.namespace)),
        });
        match find(namespace) {
            Some(own) => KnownPolicy { last_good: own.last_good.or(fleet.last_good), problem: own.problem },
            None => fleet,
        }
    }

    pub async fn follow(&self, client: &Client<'_>, settings: &Settings) -> Infallible {
        let mut limit = SETTLE;
        loop {
            limit = match self.round(client, settings, limit).await {
                Ok(true) => SETTLE,
                Ok(false) => RESYNC,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "the policies were not brought up to date");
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
    async fn round(&self, client: &Client<'_>, settings: &Settings, limit: Duration) -> anyhow::Result<bool> {
        let url = format!("/api/v1/configmaps?fieldSelector=metadata.name%3D{CONFIG_MAP}");
        let list = client.get(&url).await.with_context(|| format!("cannot read {url}"))?;
        self.learn(list["items"].as_array().map_or(&[], Vec::as_slice));
        self.deliver(client, settings).await?;
        let version = escape(&Metadata::of(&list).resource_version);
        let first_event = async {
            let events = client.watch(&format!("{url}&watch=true&resourceVersion={version}")).await;
            Ok(matches!(events.with_context(|| format!("cannot watch {url}"))?.frame().await, Some(Ok(_))))
        };
        tokio::time::timeout(limit, first_event).await.unwrap_or(Ok(false))
    }

    fn learn(&self, config_maps: &[Value]) {
        let mut before = self.0.borrow().clone().unwrap_or_default();
        let known = config_maps.iter().map(|config_map| {
            let namespace = Metadata::of(config_map).namespace;
            let old = before.remove(&namespace).unwrap_or_default();
            let new = match read(config_map) {
                Ok(text) => KnownPolicy { last_good: Some(text.into()), problem: None },
                Err(error) => {
                    let problem = format!("the ConfigMap {namespace}/{CONFIG_MAP} is invalid: {error:#}");
                    if old.problem.as_ref() != Some(&problem) {
                        tracing::warn!(problem, "pods keep the policy that they have");
                    }
                    KnownPolicy { problem: Some(problem), ..old }
                }
            };
            (namespace, new)
        });
        self.0.send_replace(Some(known.collect()));
    }

    fn is_stale(&self, pod: &Value, settings: &Settings) -> bool {
        let KnownPolicy { last_good: Some(wanted), problem: None } =
            self.of(&Metadata::of(pod).namespace, settings)
        else {
            return false;
        };
        match pod["metadata"]["annotations"][POLICY_ANNOTATION].as_str() {
            Some(has) => has != wanted,
            // It mounts a ConfigMap of its own, or someone took the annotation off.
            None => {
                annotations::options(pod, settings).is_ok_and(|options| options.policy_configmap.is_none())
            }
        }
    }

    async fn deliver(&self, client: &Client<'_>, settings: &Settings) -> anyhow::Result<()> {
        let selector = format!("labelSelector={}", escape(&format!("{INJECTOR}={}", settings.name)));
        let (mut pager, mut stale) = (client.pager("/api/v1/pods", &selector), Vec::new());
        while let Some((pods, _)) =
            pager.next::<Value>(ACCEPT_METADATA_LIST, PODS_PER_PAGE).await.context("cannot list pods")?
        {
            stale.extend(pods.iter().filter(|pod| self.is_stale(pod, settings)).map(Metadata::of));
        }
        let write = async |Metadata { namespace, name, uid, .. }| {
            let url = Resource { subresource: "status", ..Resource::of("pods", &namespace, &name) }.url();
            let policy = self.of(&namespace, settings).last_good;
            // One pod that cannot be written must not hold up the others. It is tried again at the next round.
            match patch_unless_stale(
                client,
                &url,
                &json!({"metadata": {"uid": uid, "annotations": {POLICY_ANNOTATION: policy}}}),
            )
            .await
            {
                Ok(true) => tracing::info!(namespace, pod = name, "gave a pod its new policy"),
                Ok(false) => {}
                Err(error) => tracing::warn!(error = format!("{error:#}"), "a pod keeps its old policy"),
            }
        };
        futures_util::stream::iter(stale).for_each_concurrent(8, write).await;
        Ok(())
    }
}
