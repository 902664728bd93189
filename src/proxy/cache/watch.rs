//! Watches CRD and APIService metadata, to see the writes that go around the proxy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use http_body_util::BodyExt;

use super::Cache;
use crate::cluster::client::{Client, Failure};
use crate::cluster::upstream::Upstream;
use crate::k8s::object::{ACCEPT_METADATA_LIST, Object};
use crate::k8s::query::escape;

impl Cache {
    /// Runs for as long as it is polled, with the proxy's own credentials.
    pub async fn follow_changes(self: Arc<Self>, upstream: Arc<Upstream>) {
        tokio::join!(
            self.follow(&upstream, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"),
            self.follow(&upstream, "/apis/apiregistration.k8s.io/v1/apiservices"),
        );
    }

    async fn follow(&self, upstream: &Upstream, path: &str) {
        let mut missed_some = false;
        let mut refused_since = None;
        loop {
            let result = self.watch(upstream, path, missed_some).await;
            let pause = if result.as_ref().is_err_and(is_refusal) {
                pause_after_refusals(refused_since.get_or_insert_with(Instant::now).elapsed())
            } else {
                refused_since = None;
                if result.is_ok() { Duration::from_millis(500) } else { Duration::from_secs(2) }
            };
            tracing::debug!(path, ?pause, "not watching for discovery changes");
            missed_some = true;
            tokio::time::sleep(pause).await;
        }
    }

    async fn watch(&self, upstream: &Upstream, path: &str, missed_some: bool) -> Result<(), Failure> {
        let client = Client::own(upstream);
        // Only for its resourceVersion. A watch without one would start with an event for every object.
        let (list, _) = client.json::<Object>(&format!("{path}?limit=1"), ACCEPT_METADATA_LIST).await?;
        let url = format!("{path}?watch=true&resourceVersion={}", escape(&list.metadata.resource_version));
        let mut events = client.watch(&url).await?;
        if missed_some {
            self.discovery_changed();
        }
        // No bookmarks were asked for, so any bytes at all mean a change.
        while let Some(Ok(frame)) = events.frame().await {
            if frame.data_ref().is_some_and(|data| !data.is_empty()) {
                self.discovery_changed();
            }
        }
        Ok(())
    }
}

/// Without the right to watch, the ttl bounds staleness. That is normal, and not worth a warning.
fn is_refusal(failure: &Failure) -> bool {
    matches!(failure, Failure::Status(status) if status.is_client_error() && *status != StatusCode::TOO_MANY_REQUESTS)
}

/// An apiserver that is starting refuses everyone until it has loaded its roles. So the first retries are quick, and
/// the pause grows with the time that refusals have lasted.
fn pause_after_refusals(lasted: Duration) -> Duration {
    (lasted / 2).clamp(Duration::from_secs(1), Duration::from_secs(300))
}
