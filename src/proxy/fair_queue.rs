//! Long work on the proxy's one thread runs one piece at a time, so a small request waits for one piece at most.

use tokio::sync::{Semaphore, oneshot};

static RUNNING: Semaphore = Semaphore::const_new(1);

/// Ends when the caller may do its next piece. Before the piece after that, the runtime looks for new input.
pub fn next() -> oneshot::Receiver<()> {
    let (go, ready) = oneshot::channel();
    // A task of its own holds the permit, because a caller whose client has stalled would never give it back.
    tokio::spawn(async move {
        let _permit = RUNNING.acquire().await;
        _ = go.send(());
        tokio::task::yield_now().await;
    });
    ready
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn one_who_never_takes_its_turn_holds_up_nobody() {
        let _stalled = super::next();
        assert_eq!(tokio::time::timeout(std::time::Duration::from_secs(90), super::next()).await, Ok(Ok(())));
    }
}
