//! The queues in which the writes of a slowed object wait, first come first served.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// Longer than the pause between two turns, which the queue has to remember.
const KEPT_IDLE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Queue {
    /// When the last turn was taken. tokio's lock is fair, so it is the queue too.
    last: Arc<tokio::sync::Mutex<Instant>>,
    /// Ends the pauses of all who have joined so far.
    hurry: CancellationToken,
}

/// By object.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<u64, Queue>>);

/// The next in the queue waits until this is dropped.
pub struct Turn {
    last: OwnedMutexGuard<Instant>,
    hurry: CancellationToken,
}

fn is_in_use(queue: &Queue) -> bool {
    Arc::strong_count(&queue.last) > 1
}

impl Turns {
    pub fn has_queue(&self, object: u64) -> bool {
        self.0.lock().get(&object).is_some_and(is_in_use)
    }

    pub async fn next(&self, object: u64) -> Turn {
        let queue = {
            let mut queues = self.0.lock();
            if !queues.contains_key(&object) {
                queues.retain(|_, it| {
                    is_in_use(it) || it.last.try_lock().is_ok_and(|last| last.elapsed() < KEPT_IDLE)
                });
            }
            let new = || Queue { last: Arc::new(Instant::now().into()), hurry: CancellationToken::new() };
            queues.entry(object).or_insert_with(new).clone()
        };
        Turn { last: queue.last.lock_owned().await, hurry: queue.hurry }
    }

    /// Lets those who wait go with no pause, in their order, and returns when they have gone.
    pub async fn flush(&self, object: u64) {
        if let Some(queue) = self.0.lock().get_mut(&object) {
            std::mem::take(&mut queue.hurry).cancel();
        }
        self.next(object).await;
    }
}

impl Turn {
    /// Waits until `pause` has passed since the last turn, but not past `latest`.
    pub async fn pause(&self, pause: Duration, latest: Instant) {
        self.hurry.run_until_cancelled(sleep_until(latest.min(*self.last + pause))).await;
    }

    pub fn take(&mut self) {
        *self.last = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn writes_whose_wait_is_cut_keep_their_order_though_the_first_are_the_slowest() {
        let (turns, stored) = (&Turns::default(), &Mutex::new(Vec::new()));
        let write = |n: u64| async move {
            let latest = Instant::now() + Duration::from_millis(20);
            let mut turn = turns.next(1).await;
            turn.pause(Duration::from_secs(3600), latest).await;
            turn.take();
            tokio::time::sleep(Duration::from_millis(10 - n)).await;
            stored.lock().push(n);
        };
        join_all((0..10).map(write)).await;
        assert_eq!(*stored.lock(), Vec::from_iter(0..10));
    }
}
