//! The injector's calls to the apiserver, as its own service account.

use std::time::Duration;

use anyhow::{Context, ensure};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value;

use super::room::Room;
use crate::body::Body;
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::query::escape;
use crate::manifest::fields;
use crate::upstream::lookup::Lookup;
use crate::upstream::{Call, Lane, Upstream};

/// How long to wait after a call has failed.
pub const RETRY: Duration = Duration::from_secs(2);
/// The chart gives a review 5 s.
const ROOM_TIMEOUT: Duration = Duration::from_secs(3);

/// The cluster.
pub struct Api<'a> {
    upstream: &'a Upstream,
    pub lookup: Lookup<'a>,
}

impl<'a> Api<'a> {
    pub fn new(upstream: &'a Upstream) -> Self {
        Self { upstream, lookup: Lookup::new(upstream, &HeaderMap::new()).patient() }
    }

    pub async fn get(&self, url: &str) -> anyhow::Result<Value> {
        Ok(self.lookup.json(url, ACCEPT_JSON).await.with_context(|| format!("cannot read {url}"))?.0)
    }

    /// What cannot be read in time is taken to allow anything, since the pod is waiting.
    pub async fn room_in(&self, namespace: &str) -> Room {
        let items = async |resource: &str| {
            let url = format!("/api/v1/namespaces/{}/{resource}", escape(namespace));
            let list = async { tokio::time::timeout(ROOM_TIMEOUT, self.get(&url)).await? };
            list.await.map(|list| fields::list(&list, "items").to_vec()).unwrap_or_else(|error| {
                tracing::warn!(namespace, resource, error = format!("{error:#}"), "a sidecar may not fit");
                Vec::new()
            })
        };
        let (ranges, quotas) = tokio::join!(items("limitranges"), items("resourcequotas"));
        Room { ranges, quotas }
    }

    /// False if the object has gone, or is no longer the one that the patch names.
    pub async fn patch(&self, url: &str, patch: &Value) -> anyhow::Result<bool> {
        let content_type = "application/strategic-merge-patch+json";
        let answer = self.lookup.send_as(content_type, Method::PATCH, url, patch.to_string()).await;
        let status = answer.with_context(|| format!("cannot patch {url}"))?.status;
        let is_stale = matches!(status, StatusCode::NOT_FOUND | StatusCode::CONFLICT);
        ensure!(status.is_success() || is_stale, "cannot patch {url}: {status}");
        Ok(!is_stale)
    }

    /// Whether the watch has an event within `limit`.
    pub async fn changes(&self, watch: &str, limit: Duration) -> anyhow::Result<bool> {
        let first_event = async {
            let request = self.lookup.request(watch, ACCEPT_JSON)?;
            let call = Call { lane: Lane::LongRunning, is_lookup: true, observer: None };
            let mut response = self.upstream.send(&request, Body::empty(), call).await?;
            ensure!(response.status().is_success(), "cannot watch {watch}: {}", response.status());
            Ok(matches!(response.body_mut().frame().await, Some(Ok(_))))
        };
        tokio::time::timeout(limit, first_event).await.unwrap_or(Ok(false))
    }
}
