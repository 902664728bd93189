//! The queues in which the writes of a slowed object wait, first come first served.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

/// Longer than the pause between two turns, which the queue has to remember.
const KEPT_IDLE: Duration = Duration::from_secs(5);

/// When the last turn was taken. tokio's lock is fair, so it is the queue too.
type Queue = Arc<tokio::sync::Mutex<Instant>>;

/// By object.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<u64, Queue>>);

/// The next in the queue waits until this is dropped.
pub struct Turn(OwnedMutexGuard<Instant>);

fn is_in_use(queue: &Queue) -> bool {
    Arc::strong_count(queue) > 1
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
                    is_in_use(it) || it.try_lock().is_ok_and(|last| last.elapsed() < KEPT_IDLE)
                });
            }
            queues.entry(object).or_insert_with(|| Arc::new(Instant::now().into())).clone()
        };
        Turn(queue.lock_owned().await)
    }
}

impl Turn {
    pub fn last_taken(&self) -> Instant {
        *self.0
    }

    pub fn take(&mut self) {
        *self.0 = Instant::now();
    }
}
