//! A bound on the load that lookups put on an apiserver.

use tokio::sync::Semaphore;

/// The whole process makes only so many of these reads at once.
pub async fn throttled<F: Future>(read: impl FnOnce() -> F) -> F::Output {
    static PERMITS: Semaphore = Semaphore::const_new(32);
    let _permit = PERMITS.acquire().await;
    read().await
}
