//! `retryStorm`: a failing request repeated with no backoff.

use http::StatusCode;

use crate::k8s::body::hash::quick_hash;
use crate::k8s::request::Verb;
use crate::telemetry::report::request::{Call, Millis};
use crate::telemetry::report::streaks::{FEW, Hit, Recent, Streak};

/// client-go's work queue starts at 5 ms and doubles, so it has passed `MAX_PAUSE` after ten tries. A controller's
/// events add tries of their own.
const MIN_FAILURES: u64 = 30;
/// Above the common fixed pause of one second, and below the two of leader election.
const MAX_PAUSE: Millis = 1_500;

#[derive(Default)]
pub struct RetryStorms(pub Recent<Storm, FEW>);

#[derive(Default)]
pub struct Storm {
    failures: Streak,
    /// What the last answer asked for.
    retry_after: Millis,
}

impl RetryStorms {
    pub fn see(&mut self, call: &Call<'_>) -> Option<Hit> {
        let status = call.answered.status?;
        // That an object is missing is an answer. Asking again and again is polling.
        let has_failed =
            status.as_u16() >= 400 && (call.info.verb, status) != (Verb::Get, StatusCode::NOT_FOUND);
        if !has_failed && self.0.is_empty() {
            return None;
        }
        let key = quick_hash((call.target_key(), call.info.verb, call.target.subresource));
        if !has_failed {
            self.0.reset(key);
            return None;
        }
        // A create is the same request only with the same body. If ours was the refusal, that is not known.
        let is_create = call.info.verb == Verb::Create && call.target.name.is_empty();
        let counter = if is_create { quick_hash((key, call.sent?.hash)) } else { key };
        let Storm { failures, retry_after } = self.0.entry(counter, call.ended(), MAX_PAUSE);
        // One that was under way before the last had failed is no retry.
        if failures.count > 0 && call.started < failures.last {
            return None;
        }
        if *retry_after > 0 && failures.pause_before(call) >= *retry_after {
            *failures = Streak::default();
        }
        // Less a little, since our times are rounded.
        *retry_after = (call.answered.retry_after.as_millis() as Millis).saturating_sub(10);
        failures.extend(call, MAX_PAUSE);
        (failures.count >= MIN_FAILURES).then(|| failures.hit(key, format!("each got {status}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::{counted, with_call};

    #[test]
    fn only_the_same_failure_at_a_steady_fast_pace_is_a_storm() {
        for (lines, rounds, pause, expected) in [
            ("PUT /api/v1/nodes/n 409", 30, 0, 30),
            ("GET /api/v1/nodes/n 200; PUT /api/v1/nodes/n 422", 30, 10, 30),
            ("GET /api/v1/secrets 403", 30, 1000, 30),
            ("POST /api/v1/nodes 409 body=a", 30, 10, 30),
            ("DELETE /api/v1/nodes/n 404", 30, 10, 30),
            ("GET /api/v1/secrets 429 <retry-after=1", 30, 10, 30),
            ("GET /api/v1/secrets 429 <retry-after=1", 100, 1000, 0),
            ("PUT /api/v1/nodes/n 409", 29, 0, 0),
            ("PUT /api/v1/nodes/n 409; PUT /api/v1/nodes/n 200", 100, 0, 0),
            ("POST /api/v1/nodes 409 body=#", 1000, 10, 0),
            ("DELETE /api/v1/nodes/n# 404", 1000, 10, 0),
            ("GET /api/v1/nodes/n 404", 1000, 10, 0),
            ("POST /api/v1/namespaces/n/pods/p/eviction 429", 100, 5000, 0),
        ] {
            let mut check = RetryStorms::default();
            assert_eq!(counted(|call| check.see(call), lines, rounds, pause), expected, "{lines} {pause}");
        }
    }

    #[test]
    fn neither_an_exponential_backoff_nor_a_parallel_batch_is_a_storm() {
        for starts in [Vec::from_iter((0..40).map(|tries| 5 << tries)), vec![1; 100]] {
            let mut check = RetryStorms::default();
            for start in starts {
                assert!(with_call("POST /api/v1/nodes 403 took=3", start, |call| check.see(call)).is_none());
            }
        }
    }
}
