//! A relay before a real control plane, which lets a test act between two of the proxy's requests.

use super::stand_in::{Answer, Seen};
use super::{Cluster, Proxy, StandIn, full};

/// `meddle` runs before each request goes on, and may answer it instead. The relay takes no watch.
pub fn relay(
    cluster: &'static Cluster,
    meddle: impl Fn(&Seen) -> Option<Answer> + Send + Sync + 'static,
) -> StandIn {
    StandIn::start(move |seen| {
        meddle(seen).unwrap_or_else(|| {
            let mut call =
                cluster.direct.call(seen.method().as_str(), seen.uri().path_and_query().unwrap().as_str());
            for name in ["accept", "content-type", "user-agent"] {
                if let Some(value) = seen.headers().get(name) {
                    call = call.header(name, value.to_str().unwrap());
                }
            }
            let reply = call.body(seen.body().clone()).send();
            full(reply.code, reply.body)
        })
    })
}

/// A proxy whose first real write is overtaken by `first`, after all of its lookups.
pub fn overtaken(
    cluster: &'static Cluster,
    policy: &str,
    first: impl FnOnce() + Send + 'static,
) -> (Proxy, StandIn) {
    let first = parking_lot::Mutex::new(Some(first));
    let relay = relay(cluster, move |seen| {
        if seen.method() != "GET" && !seen.uri().to_string().contains("dryRun") {
            first.lock().take().into_iter().for_each(|first| first());
        }
        None
    });
    (relay.proxy(policy), relay)
}
