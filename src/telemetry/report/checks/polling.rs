//! `polling`: the same get or list repeated, where a watch would do.

use http::StatusCode;

use crate::k8s::request::Verb;
use crate::telemetry::report::informers::Informers;
use crate::telemetry::report::request::{Call, Millis, Sender};
use crate::telemetry::report::streaks::{Cost, Hit, MANY, Recent, Streak};

/// A short wait for something, such as ten looks a second apart, is not worth a watch.
const MIN_LISTS: u64 = 20;
/// A get costs far less than a list.
const MIN_GETS: u64 = 30;
/// Timers mostly take 30 or 60 seconds.
const MAX_PAUSE: Millis = 90_000;
/// A person who waits for a pod may repeat `kubectl get` a dozen times. Only a loop keeps this up.
const MIN_COMMANDS: u64 = 50;
const MAX_PAUSE_OF_COMMANDS: Millis = 5_000;

#[derive(Default)]
pub struct Polls(pub Recent<Streak, MANY>);

impl Polls {
    pub fn see(&mut self, call: &Call<'_>, informers: &Informers) -> Option<Hit> {
        let (least, max_pause) = match (call.info.verb, call.asked.sender) {
            (Verb::Create | Verb::Other, _) => return None,
            // The read before it was an informer's first step, or the first half of a read-modify-write.
            (Verb::Watch | Verb::Update | Verb::Patch | Verb::Delete | Verb::DeleteCollection, _) => {
                self.0.reset(call.target_key());
                return None;
            }
            (_, Sender::Command { is_get: true, .. }) => (MIN_COMMANDS, MAX_PAUSE_OF_COMMANDS),
            // `helm --wait`, `kubectl drain` and `kubectl wait --for create` poll, and their user has no say in it.
            (_, Sender::Command { .. }) => return None,
            // It has the watch already, and reads past its cache on purpose, as a garbage collector does.
            (Verb::Get, _) if informers.cover(call) => return None,
            (Verb::Get, _) => (MIN_GETS, MAX_PAUSE),
            (Verb::List, _) => (MIN_LISTS, MAX_PAUSE),
        };
        let is_missing = call.info.verb == Verb::Get && call.has_status(StatusCode::NOT_FOUND);
        let can_be_watched = matches!(call.target.subresource, "" | "status") && !call.is_computed();
        let is_election = call.info.verb == Verb::Get && call.target.is_lease() || call.answered.is_lock;
        let is_answered = call.succeeded() || is_missing;
        if !is_answered || !can_be_watched || is_election {
            return None;
        }
        let key = call.target_key();
        let streak = self.0.entry(key, call.ended(), max_pause);
        if call.asked.is_later_page {
            streak.untold.add(Cost { requests: 0, ..Cost::of(call) });
        } else {
            streak.extend(call, max_pause);
        }
        (streak.count >= least).then(|| streak.hit(key, if is_missing { "it does not exist" } else { "" }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::report::checks::cases::{counted, with_call};

    #[test]
    fn only_a_repeated_read_that_a_watch_could_replace_is_polling() {
        for (lines, rounds, pause, expected) in [
            ("GET /api/v1/secrets 200", 52, 860, 52),
            ("GET /api/v1/secrets?timeoutSeconds=# 200", 20, 60_000, 20),
            ("GET /api/v1/secrets?limit=5 200; GET /api/v1/secrets?limit=5&continue=# 200", 20, 10, 20),
            ("GET /api/v1/secrets 200; POST /api/v1/secrets 201", 20, 10, 20),
            ("GET /api/v1/nodes/n/status 200", 30, 1000, 30),
            ("GET /api/v1/nodes/n 404", 30, 1000, 30),
            ("GET /api/v1/pods 200 by=kubectl/1 >kubectl-command=kubectl+get", 50, 2000, 50),
            ("GET /api/v1/secrets 200", 19, 10, 0),
            ("GET /api/v1/secrets 200", 100, 600_000, 0),
            ("GET /api/v1/secrets 403", 100, 10, 0),
            ("GET /api/v1/secrets 200 >authorization=#", 100, 10, 0),
            ("GET /api/v1/secrets?continue=# 200", 100, 10, 0),
            ("GET /api/v1/secrets?labelSelector=a# 200", 100, 10, 0),
            ("GET /api/v1/nodes/n# 200", 100, 10, 0),
            ("GET /api/v1/secrets 200; GET /api/v1/secrets?watch=1&resourceVersion=# 200", 100, 30_000, 0),
            ("GET /api/v1/nodes/n 200; PUT /api/v1/nodes/n/status 200", 100, 10, 0),
            ("GET /apis/coordination.k8s.io/v1/namespaces/n/leases/l 200", 100, 2000, 0),
            ("GET /api/v1/namespaces/n/configmaps/l 200 lock", 100, 2000, 0),
            ("GET /apis/metrics.k8s.io/v1beta1/pods 200", 100, 2000, 0),
            ("GET /apis/apps/v1/namespaces/n/deployments/d/scale 200", 100, 15_000, 0),
            ("GET /api/v1/nodes/n 200 by=Helm/3", 150, 2000, 0),
            ("GET /api/v1/nodes/n 404 by=kubectl/1 >kubectl-command=kubectl+wait", 600, 500, 0),
            ("GET /api/v1/pods 200 by=kubectl/1 >kubectl-command=kubectl+get", 1000, 20_000, 0),
        ] {
            let (mut check, none) = (Polls::default(), Informers::default());
            assert_eq!(
                counted(|call| check.see(call, &none), lines, rounds, pause),
                expected,
                "{lines} {pause}"
            );
        }
    }

    #[test]
    fn gets_are_no_polling_only_while_their_program_watches_all_of_the_type() {
        let get = "GET /api/v1/namespaces/n/pods/p 200";
        for (watch, read, expected) in [
            ("GET /api/v1/pods?watch=1 200 by=operator/1/informers", get, 0),
            ("GET /api/v1/namespaces/n/pods?watch=1 200", get, 0),
            ("GET /api/v1/namespaces/other/pods?watch=1 200", get, 30),
            ("GET /api/v1/pods?watch=1&labelSelector=a 200", get, 30),
            ("GET /api/v1/pods?watch=1 403", get, 30),
            ("GET /api/v1/pods?watch=1 200 by=other/1", get, 30),
            ("GET /api/v1/secrets?watch=1 200", get, 30),
            ("GET /api/v1/pods?watch=1 200", "GET /api/v1/pods 200", 30),
        ] {
            let polls = |informers: &Informers| {
                let mut check = Polls::default();
                counted(|call| check.see(call, informers), read, 30, 10)
            };
            let mut informers = Informers::default();
            with_call(watch, 0, |call| informers.answered(call));
            assert_eq!(polls(&informers), expected, "{watch}");
            with_call(watch, 0, |call| informers.ended(call));
            assert_eq!(polls(&informers), 30, "{watch}");
        }
    }
}
