//! A shared limit's window and latch, as its Lease holds them.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cluster::crypto::sha256;
use crate::policy::rules::limit::{Claim, Limit, Standing};

pub const VERSION: u32 = 1;
/// In seconds. The apiserver gives a request up after 60, so an older flight is of a proxy that was killed.
const LONGEST_FLIGHT: i64 = 70;

/// Times are the apiserver's, in whole seconds, so that replicas' clocks do not matter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub version: u32,
    pub latched: bool,
    /// Empty in the namespace's own.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub workload: String,
    /// The longest `per` that a replica has had, in seconds.
    keep: i64,
    /// Objects that were deleted, or may have been. Each is a digest of the UID, and the time.
    spent: Vec<(String, i64)>,
    /// Objects that requests in flight may delete: the digest, the time and the request's number.
    flying: Vec<(String, i64, u32)>,
}

impl Tally {
    pub fn damaged() -> Self {
        Self { version: VERSION, latched: true, ..Self::default() }
    }

    /// Counts the flights that will never be settled as deleted, and forgets what has left every window.
    pub fn advance(&mut self, limit: Option<&Limit>, now: i64) {
        self.version = VERSION;
        self.keep = self.keep.max(limit.map_or(0, window));
        let overdue: Vec<_> = self.flying.extract_if(.., |(_, at, _)| now - *at > LONGEST_FLIGHT).collect();
        self.spent.retain(|(_, at)| now - at <= self.keep);
        // The oldest can only matter to a replica with a longer `per`, and no `max` is above this.
        self.spent.drain(..self.spent.len().saturating_sub(Limit::MAX_SHARED as usize));
        for (object, at, _) in overdue {
            self.spend(object, at + LONGEST_FLIGHT, self.keep);
        }
    }

    pub fn standing(&self, claim: &Claim, now: i64) -> Standing {
        let mut spent: Vec<_> =
            self.spent.iter().filter(|(_, at)| now - at <= window(&claim.limit)).collect();
        spent.sort_by_key(|(_, at)| *at);
        let (used, own): (HashSet<_>, HashSet<_>) =
            (spent.iter().map(|(object, _)| object).collect(), objects(claim).collect());
        let others = self
            .flying
            .iter()
            .map(|(object, ..)| object)
            .filter(|object| !own.contains(*object) && !used.contains(object));
        let wanted = own.iter().filter(|object| !used.contains(object)).count();
        let last_to_leave = (spent.len() + wanted).checked_sub(claim.limit.max as usize + 1);
        let frees_at = last_to_leave
            .map_or(now, |index| spent.get(index).map_or(now, |(_, at)| *at) + window(&claim.limit) + 1);
        Standing {
            used: spent.len(),
            in_flight: others.collect::<HashSet<_>>().len(),
            wanted,
            latched: self.latched && claim.limit.latch,
            frees_in: Duration::from_secs((frees_at - now).max(0) as u64),
        }
    }

    pub fn reserve(&mut self, claim: &Claim, request: u32, now: i64) {
        self.flying.extend(objects(claim).take(self.room()).map(|object| (object, now, request)));
    }

    pub fn settle(&mut self, request: u32, deleted: Option<&Claim>, now: i64) {
        self.flying.retain(|(.., own)| *own != request);
        if let Some(claim) = deleted {
            for object in objects(claim).take(self.room()) {
                self.spend(object, now, window(&claim.limit));
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        !self.latched && self.spent.is_empty() && self.flying.is_empty()
    }

    pub fn reset(&mut self) {
        self.latched = false;
        self.spent.clear();
    }

    /// A repeat keeps the time of its first delete, so retries cannot hold a window full.
    fn spend(&mut self, object: String, now: i64, window: i64) {
        if !self.spent.iter().any(|(own, at)| *own == object && now - at <= window) {
            self.spent.push((object, now));
        }
    }

    /// How many more objects may be added. A limit that is not enforced counts past its `max`, and must still fit its
    /// Lease.
    fn room(&self) -> usize {
        (3 * Limit::MAX_SHARED as usize).saturating_sub(self.spent.len() + self.flying.len())
    }
}

/// In seconds, rounded up.
fn window(limit: &Limit) -> i64 {
    limit.per.0.as_secs_f64().ceil() as i64
}

/// A short digest for each object. An unknown UID gets a random one, so it never counts as a repeat.
fn objects(claim: &Claim) -> impl Iterator<Item = String> {
    let digest = |uid: &Option<String>| uid.as_ref().map(|uid| sha256(uid.as_bytes())[..12].to_owned());
    claim
        .uids
        .iter()
        .map(move |uid| digest(uid).unwrap_or_else(|| format!("{:012x}", fastrand::u64(..1 << 48))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(uids: &str) -> Claim {
        let text = b"rules: {deleteBudget: {limits: [{name: l, max: 2, per: 100s, shared: true}]}}";
        let limit =
            crate::policy::read::from_bytes(text).unwrap().rules.delete_budget.settings.limits.remove(0);
        Claim { limit, uids: uids.split(' ').map(|uid| Some(uid.into())).collect() }
    }

    #[test]
    fn a_flight_holds_its_place_until_it_is_settled_and_one_that_never_is_counts_as_deleted() {
        let (mut tally, next) = (Tally::default(), claim("c"));
        let mut standing_at = |now, change: &dyn Fn(&mut Tally)| {
            tally.advance(Some(&next.limit), now);
            change(&mut tally);
            let standing = tally.standing(&next, now);
            (standing.used, standing.in_flight, standing.admits(&next.limit), standing.frees_in.as_secs())
        };
        assert_eq!(standing_at(0, &|tally| tally.reserve(&claim("a b"), 1, 0)), (0, 2, false, 0));
        assert_eq!(standing_at(1, &|tally| tally.settle(1, Some(&claim("a")), 1)), (1, 0, true, 0));
        assert_eq!(standing_at(2, &|tally| tally.settle(2, Some(&claim("a")), 2)), (1, 0, true, 0));
        assert_eq!(standing_at(3, &|tally| tally.reserve(&claim("b"), 3, 3)), (1, 1, false, 0));
        assert_eq!(standing_at(80, &|_| {}), (2, 0, false, 22));
        assert_eq!(standing_at(102, &|_| {}), (1, 0, true, 0));
    }
}
