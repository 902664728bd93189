//! What outlives a request.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::pending::PendingForces;
use super::types::Types;
use crate::budget::Budget;
use crate::cache::Cache;
use crate::policy::store::PolicyStore;
use crate::seen::Seen;
use crate::telemetry::Telemetry;
use crate::upstream::Upstream;

/// All that is known of one cluster, and the way to it.
pub struct Cluster {
    pub upstream: Arc<Upstream>,
    pub cache: Arc<Cache>,
    pub seen: Seen,
    pub types: Arc<Types>,
    pub budget: Budget,
    pub(super) forces: PendingForces,
}

impl Cluster {
    pub fn new(upstream: Arc<Upstream>, budget: Budget, max_remembered: usize) -> Self {
        let (cache, seen) = (Arc::new(Cache::new(upstream.clone())), Seen::new(max_remembered));
        let types = Types::new(upstream.clone(), cache.clone()).into();
        Self { upstream, cache, seen, types, budget, forces: PendingForces::default() }
    }
}

/// What belongs to the process, and is shared by all requests and the admin API.
pub struct ProxyState {
    pub cluster: Arc<Cluster>,
    pub policies: Arc<PolicyStore>,
    pub telemetry: Telemetry,
    /// What callers must present, if the proxy uses credentials of its own.
    pub token: Option<String>,
    /// Under `run` and in a sidecar, a kubectl command was started by the program that the proxy serves.
    pub serves_one_program: bool,
    /// Cancelled when the proxy begins to shut down.
    pub draining: CancellationToken,
    /// The connections, tunnels and unsettled deletes that shutdown waits for.
    pub tasks: TaskTracker,
}
