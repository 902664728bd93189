//! Counts of requests that keep coming, within a fixed amount of memory.

use std::borrow::Cow;
use std::time::Duration;

use foldhash::HashMap;

use super::request::{Call, Millis};
use crate::k8s::request::Verb;

/// With one more, the map would double: it fills 7/8 of a power of two.
pub const MANY: usize = 14_336;
pub const FEW: usize = 3_584;

/// What some requests have cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub requests: u64,
    pub bytes: u64,
    pub waited_micros: u64,
}

impl Cost {
    pub fn of(call: &Call<'_>) -> Self {
        let waited = if call.info.verb == Verb::Watch { Duration::ZERO } else { call.took };
        let bytes = call.answered.bytes + call.sent.map_or(0, |sent| sent.bytes);
        Self { requests: 1, bytes, waited_micros: waited.as_micros() as u64 }
    }

    pub fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.bytes += more.bytes;
        self.waited_micros += more.waited_micros;
    }
}

/// What a check says of a request that shows its habit.
#[derive(Debug)]
pub struct Hit {
    /// Hits of one kind with the same key add up to one finding.
    pub key: u64,
    /// Of this request, and at a streak's first hit of those that led up to it.
    pub cost: Cost,
    pub since: Millis,
    /// Whether the finding is about a type, whichever of its objects this request named.
    pub is_about_type: bool,
    pub detail: Cow<'static, str>,
}

impl Hit {
    /// For a habit that one request is enough to show.
    pub fn of_type(call: &Call<'_>, key: u64, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { key, cost: Cost::of(call), since: call.started, is_about_type: true, detail: detail.into() }
    }
}

/// Requests that are alike, with no long pause among them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streak {
    pub count: u64,
    pub first: Millis,
    pub last: Millis,
    /// What no hit has told of yet.
    pub untold: Cost,
}

impl Streak {
    /// After a longer pause than `max_pause`, it starts over.
    pub fn extend(&mut self, call: &Call<'_>, max_pause: Millis) {
        if self.count == 0 || self.pause_before(call) > max_pause {
            *self = Self { first: call.started, ..Self::default() };
        }
        self.count += 1;
        self.last = call.ended();
        self.untold.add(Cost::of(call));
    }

    pub fn pause_before(&self, call: &Call<'_>) -> Millis {
        call.started.saturating_sub(self.last)
    }

    pub fn hit(&mut self, key: u64, detail: impl Into<Cow<'static, str>>) -> Hit {
        let cost = std::mem::take(&mut self.untold);
        Hit { key, cost, since: self.first, is_about_type: false, detail: detail.into() }
    }
}

/// A map that keeps the `SIZE` keys that were used last, and at most as many more.
#[derive(Default)]
pub struct Recent<V, const SIZE: usize> {
    young: HashMap<u64, (Millis, V)>,
    old: HashMap<u64, (Millis, V)>,
    /// Values that had to go while they still mattered.
    pub dropped: u64,
}

impl<V: Default, const SIZE: usize> Recent<V, SIZE> {
    /// Once `matters_for` has passed, the value can make room without counting as dropped.
    pub fn entry(&mut self, key: u64, now: Millis, matters_for: Millis) -> &mut V {
        if self.young.len() >= SIZE && !self.young.contains_key(&key) {
            let kept = self.old.remove_entry(&key);
            self.dropped += self.old.values().filter(|(until, _)| *until >= now).count() as u64;
            self.old.clear();
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.extend(kept);
        }
        let (until, value) =
            self.young.entry(key).or_insert_with(|| self.old.remove(&key).unwrap_or_default());
        *until = now + matters_for;
        value
    }

    pub fn get(&mut self, key: u64) -> Option<&mut V> {
        self.young.get_mut(&key).or_else(|| self.old.get_mut(&key)).map(|(_, value)| value)
    }

    /// The key keeps its place, since a removal would leave a mark that makes the map grow.
    pub fn reset(&mut self, key: u64) {
        if let Some(slot) = self.young.get_mut(&key).or_else(|| self.old.get_mut(&key)) {
            *slot = Default::default();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_use_outlasts_any_number_of_others_and_only_live_ones_count_as_dropped() {
        for (matters_for, is_dropped) in [(1, false), (1000, true)] {
            let mut recent = Recent::<u64, 8>::default();
            for now in 1..=1000 {
                *recent.entry(0, now, matters_for) += 1;
                recent.entry(now, now, matters_for);
                assert!(recent.young.len() + recent.old.len() <= 16);
            }
            assert_eq!(recent.get(0), Some(&mut 1000));
            assert_eq!(recent.dropped > 0, is_dropped);
        }
    }
}
