//! What the injector asks of the apiserver, as its own service account.

use std::time::Duration;

use anyhow::Context;
use http::{Method, StatusCode};
use serde_json::Value;

use super::room::Room;
use crate::cluster::client::Client;
use crate::k8s::fields::items;
use crate::k8s::request::Resource;

/// How long to wait after a call has failed.
pub const RETRY: Duration = Duration::from_secs(2);
/// The chart gives a review 5 s.
const ROOM_TIMEOUT: Duration = Duration::from_secs(3);

/// The namespace's LimitRanges and quotas. A list that cannot be read in time counts as empty, since the pod is
/// waiting.
pub async fn room_in(client: &Client<'_>, namespace: &str) -> Room {
    let list = async |resource: &str| {
        let url = Resource::of(resource, namespace, "").url();
        let list = async { anyhow::Ok(tokio::time::timeout(ROOM_TIMEOUT, client.get(&url)).await??) };
        list.await.map(|list| items(&list["items"]).to_vec()).unwrap_or_else(|error| {
            tracing::warn!(namespace, resource, error = format!("{error:#}"), "a sidecar may not fit");
            Vec::new()
        })
    };
    let (ranges, quotas) = tokio::join!(list("limitranges"), list("resourcequotas"));
    Room { ranges, quotas }
}

/// False if the object has gone, or is no longer the one that the patch names.
pub async fn patch_unless_stale(client: &Client<'_>, url: &str, patch: &Value) -> anyhow::Result<bool> {
    let answer =
        client.send_as("application/strategic-merge-patch+json", Method::PATCH, url, patch.to_string()).await;
    let status = answer.with_context(|| format!("cannot patch {url}"))?.status;
    // The error has only the status code: the apiserver's message could quote a private key from the patch.
    let is_stale = matches!(status, StatusCode::NOT_FOUND | StatusCode::CONFLICT);
    anyhow::ensure!(status.is_success() || is_stale, "cannot patch {url}: {status}");
    Ok(!is_stale)
}
