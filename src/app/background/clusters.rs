//! The connections that are kept warm, for each way to an apiserver.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::cluster::upstream::Upstream;
use crate::cluster::upstream::background::Way;
use crate::cluster::upstream::background::wire::HeldCluster;

/// A plugin that issues a new certificate at each login makes a new way each time.
const MAX_CLUSTERS: usize = 64;
/// Longer than a command waits, so that the connections over a very slow line are still kept.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// If the wall clock has gained this much on the process's own, the machine has slept.
const SLEEP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Clusters {
    all: Mutex<Vec<Arc<Cluster>>>,
    made: AtomicU64,
}

/// One pool.
pub struct Cluster {
    way: Way,
    context: String,
    pub upstream: Arc<Upstream>,
    used: Mutex<(Instant, SystemTime)>,
    reads: AtomicU64,
}

impl Cluster {
    pub fn note_read(&self) {
        self.reads.fetch_add(1, Relaxed);
        *self.used.lock() = (Instant::now(), SystemTime::now());
    }

    /// Its connections have then probably been cut without a word.
    fn has_slept(&self) -> bool {
        let (own_clock, wall_clock) = *self.used.lock();
        wall_clock.elapsed().unwrap_or_default() > own_clock.elapsed() + SLEEP
    }
}

impl Clusters {
    /// It dials at once, while the command's program is still starting.
    pub fn along(self: &Arc<Self>, way: Way, context: String) -> anyhow::Result<Arc<Cluster>> {
        let mut all = self.all.lock();
        all.retain(|cluster| !cluster.has_slept());
        let cluster = match all.iter().position(|cluster| cluster.way == way) {
            Some(index) => all.remove(index),
            None => {
                // The cache keeps answers apart by this name. A new one also shares no fetch with a dead connection.
                let name = self.made.fetch_add(1, Relaxed).to_string();
                let upstream = Upstream::along(way.clone(), name)?.into();
                let used = (Instant::now(), SystemTime::now()).into();
                Arc::new(Cluster { way, context, upstream, used, reads: 0.into() })
            }
        };
        // The most recently used is last.
        all.push(cluster.clone());
        if all.len() > MAX_CLUSTERS {
            all.remove(0);
        }
        self.connect(&cluster);
        Ok(cluster)
    }

    /// Drops those that were not used within `limit`. It dials the others again if the apiserver has closed an idle
    /// connection, as it does after 90 s.
    pub fn keep_warm(self: &Arc<Self>, limit: Duration) {
        let mut all = self.all.lock();
        all.retain(|cluster| !cluster.has_slept() && cluster.used.lock().0.elapsed() < limit);
        all.iter().filter(|cluster| cluster.upstream.open_connections() == 0).for_each(|it| self.connect(it));
    }

    /// Whether the apiserver answers a ping. If not, later commands get new connections.
    pub async fn check(self: Arc<Self>, cluster: Arc<Cluster>) -> bool {
        let answers = timeout(PING_TIMEOUT, cluster.upstream.ping()).await == Ok(true);
        if !answers {
            self.forget(&cluster);
        }
        answers
    }

    fn connect(self: &Arc<Self>, cluster: &Arc<Cluster>) {
        let (this, cluster) = (self.clone(), cluster.clone());
        tokio::spawn(async move {
            if !cluster.upstream.connect().await {
                this.forget(&cluster);
            }
        });
    }

    fn forget(&self, cluster: &Arc<Cluster>) {
        self.all.lock().retain(|other| !Arc::ptr_eq(other, cluster));
    }

    pub fn is_empty(&self) -> bool {
        self.all.lock().is_empty()
    }

    pub fn held(&self) -> Vec<HeldCluster> {
        let describe = |cluster: &Arc<Cluster>| HeldCluster {
            context: cluster.context.clone(),
            server: cluster.upstream.target.server.to_string(),
            connections: cluster.upstream.open_connections(),
            reads: cluster.reads.load(Relaxed),
        };
        self.all.lock().iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn connections_are_shared_until_the_machine_has_slept() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let way = serde_json::json!({"server": format!("http://{}", server.local_addr().unwrap()), "insecure": false});
        let clusters = Arc::new(Clusters::default());
        let find = || clusters.along(serde_json::from_value(way.clone()).unwrap(), "c".into()).unwrap();
        let first = find();
        assert!(Arc::ptr_eq(&first, &find()));
        first.used.lock().1 -= Duration::from_secs(60);
        assert!(!Arc::ptr_eq(&first, &find()));
    }
}
