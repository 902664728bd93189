//! `bigList`: a large list with no `limit`, selector or cache.

use crate::k8s::request::Verb;
use crate::telemetry::report::request::{Call, Sender};
use crate::telemetry::report::streaks::Hit;

/// Twice the page that kubectl and client-go ask for.
const MIN_OBJECTS: usize = 1000;
/// About what such a page of small objects weighs. The apiserver holds several times this while it answers.
const MIN_BYTES: u64 = 1 << 20;

pub fn see(call: &Call<'_>) -> Option<Hit> {
    let (asked, answered) = (call.asked, call.answered);
    let is_narrowed = asked.limit.is_some()
        || asked.is_later_page
        || asked.has_version
        || !asked.label_selector.is_empty()
        || !asked.field_selector.is_empty();
    let is_large =
        answered.plain_bytes >= MIN_BYTES || answered.objects.is_some_and(|count| count >= MIN_OBJECTS);
    // `kubectl get` pages unless it is told not to. Other commands cannot be told to.
    let had_a_choice = !matches!(asked.sender, Sender::Command { is_get: false, .. }) && !call.is_computed();
    (call.info.verb == Verb::List && call.succeeded() && is_large && !is_narrowed && had_a_choice)
        .then(|| Hit::of_type(call, call.type_key(), "with no limit, selector or resourceVersion"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::counted;

    #[test]
    fn only_a_large_list_that_nothing_narrows_is_big() {
        for (line, expected) in [
            ("GET /api/v1/secrets 200 bytes=2000000", 1),
            ("GET /api/v1/secrets?limit=0&labelSelector=&resourceVersion= 200 objects=1000", 1),
            ("GET /api/v1/secrets 200 bytes=2000000 by=kubectl/1 >kubectl-command=kubectl+get", 1),
            ("GET /api/v1/secrets 200 bytes=900000 objects=900", 0),
            ("GET /api/v1/secrets?limit=500 200 bytes=2000000", 0),
            ("GET /api/v1/secrets?continue=x 200 bytes=2000000", 0),
            ("GET /api/v1/secrets?resourceVersion=0 200 bytes=2000000", 0),
            ("GET /api/v1/secrets?labelSelector=a 200 bytes=2000000", 0),
            ("GET /api/v1/secrets?fieldSelector=type%3Da 200 bytes=2000000", 0),
            ("GET /api/v1/secrets?watch=1 200 bytes=2000000", 0),
            ("GET /api/v1/nodes/n 200 bytes=2000000", 0),
            ("GET /apis/metrics.k8s.io/v1beta1/pods 200 bytes=2000000", 0),
            ("GET /api/v1/secrets 200 bytes=2000000 by=Helm/4", 0),
        ] {
            assert_eq!(counted(see, line, 1, 0), expected, "{line}");
        }
    }
}
