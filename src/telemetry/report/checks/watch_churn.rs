//! `watchChurn`: watches that keep starting over.

use std::time::Duration;

use crate::k8s::body::hash::quick_hash;
use crate::k8s::request::Verb;
use crate::telemetry::report::request::{Call, Millis, Sender};
use crate::telemetry::report::streaks::{FEW, Hit, Recent, Streak};

/// An informer starts over a few times when the apiserver restarts, or when a CRD is new.
const MIN_RESTARTS: u64 = 10;
/// An informer's watch lasts five to ten minutes. A loop around an SDK's watch often sets 60 seconds.
const SHORT: Duration = Duration::from_secs(30);
/// A watch that resumes costs little, unless it ends before even the least `timeoutSeconds`.
const SHORT_IF_RESUMED: Duration = Duration::from_millis(900);
/// client-go's backoff has passed this by its sixth try.
const MAX_PAUSE: Millis = 15_000;

#[derive(Default)]
pub struct WatchChurns(pub Recent<Churn, FEW>);

#[derive(Default)]
pub struct Churn {
    restarts: Streak,
    /// A watch that resumes from a new list has started over all the same.
    has_listed: bool,
}

impl WatchChurns {
    /// For a request that has ended.
    pub fn see(&mut self, call: &Call<'_>) -> Option<Hit> {
        if !matches!(call.info.verb, Verb::List | Verb::Watch) || !call.succeeded() {
            return None;
        }
        // Each `kubectl wait` and each `helm --wait` has a short watch of its own.
        let command = if let Sender::Command { id, .. } = call.asked.sender { id } else { 0 };
        let key = quick_hash((call.target_key(), command));
        if call.info.verb == Verb::List {
            self.0.get(key)?.has_listed = true;
            return None;
        }
        let Churn { restarts, has_listed } = self.0.entry(key, call.ended(), MAX_PAUSE);
        let starts_over = std::mem::take(has_listed) || !call.asked.resumes;
        if call.took >= if starts_over { SHORT } else { SHORT_IF_RESUMED } {
            *restarts = Streak::default();
            return None;
        }
        // Watches that were open side by side, as when a program ends, did not restart each other.
        if restarts.count > 0 && call.started + 100 < restarts.last {
            return None;
        }
        restarts.extend(call, MAX_PAUSE);
        let detail = if starts_over { "each read every object again" } else { "each ended at once" };
        (restarts.count >= MIN_RESTARTS).then(|| restarts.hit(key, detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::{counted, with_call};

    #[test]
    fn only_short_watches_of_the_same_thing_one_after_another_are_churn() {
        for (lines, rounds, pause, expected) in [
            ("GET /api/v1/pods?watch=1 200 took=5000", 10, 0, 10),
            ("GET /api/v1/pods?watch=1&resourceVersion=0 200 took=1000", 10, 0, 10),
            ("GET /api/v1/pods?watch=1&resourceVersion=7&sendInitialEvents=true 200 took=1000", 10, 0, 10),
            ("GET /api/v1/pods?watch=1&resourceVersion=7 200 took=10", 10, 0, 10),
            ("GET /api/v1/pods 200; GET /api/v1/pods?watch=1&resourceVersion=7 200 took=2000", 11, 0, 10),
            ("GET /api/v1/pods?watch=1 200 took=5000", 9, 0, 0),
            ("GET /api/v1/pods?watch=1&resourceVersion=7 200 took=1000", 100, 0, 0),
            ("GET /api/v1/pods 200; GET /api/v1/pods?watch=1&resourceVersion=7 200 took=60000", 100, 0, 0),
            ("GET /api/v1/pods?watch=1 200 took=10", 100, 30_000, 0),
            ("GET /api/v1/pods?watch=1&fieldSelector=metadata.name%3D# 200 took=10", 100, 0, 0),
            ("GET /api/v1/pods?watch=1 200 took=10 by=kubectl/1 >kubectl-session=#", 100, 0, 0),
            ("GET /api/v1/pods?watch=1 403", 100, 0, 0),
        ] {
            let mut check = WatchChurns::default();
            assert_eq!(counted(|call| check.see(call), lines, rounds, pause), expected, "{lines} {pause}");
        }
    }

    #[test]
    fn watches_that_end_together_are_no_churn() {
        let mut check = WatchChurns::default();
        assert!((0..100).all(|_| {
            with_call("GET /api/v1/pods?watch=1 200 took=5000", 0, |call| check.see(call)).is_none()
        }));
    }
}
