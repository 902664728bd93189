//! Refusals and latches as Kubernetes Events, at a bounded rate.

use std::collections::HashMap;
use std::env;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::cluster::client::Client;
use crate::k8s::request::Resource;
use crate::proxy::home::Home;
use crate::text::escape::{Syntax, escape};

/// Each reason may have a burst of this many Events, and then one in each interval.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(30);

/// Writes one proxy's Events.
pub struct Events {
    home: Arc<Home>,
    /// For each reason, when its burst will be whole again.
    recovered: Mutex<HashMap<&'static str, Instant>>,
}

impl Events {
    pub fn new(home: Arc<Home>) -> Self {
        Self { home, recovered: Mutex::default() }
    }

    /// A future that sends a Warning Event, or `None` if the rate limit is reached.
    pub fn warn(&self, reason: &'static str, message: &str) -> Option<impl Future<Output = ()> + use<>> {
        let (mut all, now) = (self.recovered.lock(), Instant::now());
        let recovered = all.entry(reason).or_insert(now);
        if *recovered > now + INTERVAL * (BURST - 1) {
            return None;
        }
        *recovered = now.max(*recovered) + INTERVAL;
        let (home, event) = (self.home.clone(), event(&self.home.namespace, reason, message));
        Some(async move {
            if let Err(error) = send(&home, &event).await {
                tracing::warn!(
                    error,
                    "an Event was not recorded; the proxy's account needs the right to create events"
                );
            }
        })
    }
}

/// The Event is about the proxy's pod. If the proxy is not in a pod, it is about the namespace.
fn event(namespace: &str, reason: &str, message: &str) -> Value {
    let about = match env::var("POD_NAME") {
        Ok(name) => {
            json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": env::var("POD_UID").ok()})
        }
        Err(_) => json!({"apiVersion": "v1", "kind": "Namespace", "namespace": namespace, "name": namespace}),
    };
    let now = format!("{:.0}", Timestamp::now());
    json!({
        "metadata": {"generateName": "kubepawl."},
        "involvedObject": about,
        "type": "Warning",
        "reason": reason,
        "message": escape(message, Syntax::Line).chars().take(1000).collect::<String>(),
        "source": {"component": "kubepawl"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}

async fn send(home: &Home, event: &Value) -> Result<(), String> {
    let url = Resource::of("events", &home.namespace, "").url();
    let answer = Client::own(home.upstream()?).send(Method::POST, &url, event).await;
    answer.and_then(|answer| answer.json::<Value>()).map(drop).map_err(|failure| failure.to_string())
}
