//! What runs in the background for as long as the proxy does.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::kubeconfig::Generated;
use crate::cluster::upstream::Credentials;
use crate::policy::lint;
use crate::proxy::{Cluster, ProxyState};
use crate::undo::history;

/// mimalloc returns freed memory only while it is being used, which an idle proxy does not do.
pub const RETURN_MEMORY_INTERVAL: Duration = Duration::from_secs(3);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
const KUBECONFIG_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Starts each context's own upkeep when it is opened.
pub async fn of_contexts(shared: Arc<ProxyState>, is_long_lived: bool) {
    let (mut opened, mut tasks, mut started) = (shared.contexts.subscribe(), JoinSet::new(), 0);
    loop {
        let clusters = opened.borrow_and_update().clone();
        for cluster in &clusters[started..] {
            tasks.spawn(cluster.types.clone().check_policies(shared.policies.clone()));
            tasks.spawn(remember_limits(shared.clone(), cluster.clone()));
            if is_long_lived && cluster.upstream.credentials == Credentials::Proxy {
                tasks.spawn(cluster.cache.clone().follow_changes(cluster.upstream.clone()));
            }
        }
        started = clusters.len();
        if opened.changed().await.is_err() {
            return;
        }
    }
}

/// Stores each policy's limits, so that other proxies keep the rows that these need. The budget logs a failure.
async fn remember_limits(shared: Arc<ProxyState>, cluster: Arc<Cluster>) {
    let mut policies = shared.policies.subscribe();
    loop {
        _ = cluster
            .budget
            .stored
            .remember(&shared.policies.current().policy.rules.delete_budget.settings.limits)
            .await;
        if policies.changed().await.is_err() {
            return;
        }
    }
}

/// At each change of policy, warns of selectors that match no context.
pub async fn check_contexts(shared: Arc<ProxyState>) {
    let mut policies = shared.policies.subscribe();
    loop {
        for warning in lint::unfit_contexts(&shared.policies.current().policy, &shared.contexts.listed) {
            tracing::warn!(warning, "the policy may not do what it seems to");
        }
        if policies.changed().await.is_err() {
            return;
        }
    }
}

/// Erases history entries older than `undo.keep`. Saves and the commands do so too, since many proxies end sooner.
pub async fn expire_history(shared: Arc<ProxyState>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        if let Err(error) = history::expire(shared.contexts.store()).await {
            tracing::debug!(error = error.to_string(), "expired entries are still in the history");
        }
    }
}

/// Drops what has expired or what a new policy no longer keeps, and returns freed memory to the system.
pub async fn release_memory(shared: Arc<ProxyState>) {
    let mut policies = shared.policies.subscribe();
    let mut sweeps = tokio::time::interval_at(Instant::now() + SWEEP_INTERVAL, SWEEP_INTERVAL);
    let mut returns =
        tokio::time::interval_at(Instant::now() + RETURN_MEMORY_INTERVAL, RETURN_MEMORY_INTERVAL);
    loop {
        tokio::select! {
            _ = returns.tick() => {
                #[cfg(target_os = "linux")]
                mimalloc::collect(true);
            }
            _ = policies.changed() => for cluster in shared.contexts.clusters() {
                cluster.cache.apply(&shared.policies.current().policy.cache.discovery);
            },
            _ = sweeps.tick() => for cluster in shared.contexts.clusters() {
                cluster.inventory.sweep();
                cluster.seen.sweep(&shared.policies.current().policy.rules.uid_precondition.settings);
            },
        }
    }
}

/// Polls the generated kubeconfig for edits, on another thread, since saving one may wait for kubectl's lock.
pub async fn follow_edits(shared: Arc<ProxyState>, generated: Arc<Mutex<Generated>>) {
    loop {
        tokio::time::sleep(KUBECONFIG_POLL_INTERVAL).await;
        let (shared, generated) = (shared.clone(), generated.clone());
        let poll = move || {
            let mut generated = generated.lock();
            generated.poll();
            shared.contexts.set_current(&generated.current_context);
            shared.around.lock().clone_from(&generated.around);
        };
        _ = tokio::task::spawn_blocking(poll).await;
    }
}
