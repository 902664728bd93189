//! The UIDs that each caller has been shown.
//!
//! Losing an entry is always safe, since the delete falls back to a lookup. Keeping a stale one causes a
//! false conflict, so every entry either expires or belongs to a watch that will correct it.

mod entry;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::Mutex;

pub use self::entry::Shown;
use self::entry::{Entry, Uid};
use crate::k8s::caller::{Caller, digest};
use crate::k8s::query;
use crate::k8s::request::Resource;
use crate::k8s::scan::Sighting;
use crate::rules::facts::Source;
use crate::rules::uid_precondition::UidPrecondition;

pub const DEFAULT_CAPACITY: usize = 200_000;

/// One caller's knowledge of one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(u128);

impl ScopeId {
    pub fn of(caller: Caller, target: &Resource<'_>) -> Self {
        Self(digest([&caller.0.to_le_bytes(), target.group.as_bytes(), target.resource.as_bytes()]))
    }
}

/// A namespace and selectors. A watch keeps alive what it, or the list before it, showed of its view.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct View(u32);

impl View {
    pub fn of(target: &Resource<'_>, query: &str) -> Self {
        let selector = |key| query::first(query, key).unwrap_or_default();
        let (labels, fields) = (selector("labelSelector"), selector("fieldSelector"));
        Self(digest([target.namespace, target.name, &labels, &fields].map(str::as_bytes)) as u32 | 1)
    }
}

#[derive(Default)]
struct Scope {
    /// A tree, because a hash table needs three times its size at the moment when it grows.
    entries: BTreeMap<u64, Entry>,
    /// How many watches of each view are open.
    watches: HashMap<View, u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub entries: usize,
    pub evicted: u64,
    /// Answers that the scanner could not follow.
    pub lost: u64,
}

#[derive(Default)]
struct State {
    scopes: HashMap<ScopeId, Scope>,
    stats: Stats,
    /// Scopes that open watches held when room was last made. No eviction frees those.
    watched: usize,
}

pub struct Seen {
    state: Mutex<State>,
    capacity: usize,
    names: RandomState,
    epoch: Instant,
}

/// Times in milliseconds since the store began.
#[derive(Clone, Copy)]
struct Clock {
    now: u64,
    remember: u64,
    settle: u64,
}

impl Seen {
    pub fn new(capacity: usize) -> Self {
        Self { state: Mutex::default(), capacity, names: RandomState::default(), epoch: Instant::now() }
    }

    pub fn stats(&self) -> Stats {
        self.state.lock().stats
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_millis() as u64
    }

    fn clock(&self, settings: &UidPrecondition) -> Clock {
        let millis = |period: Duration| period.as_millis() as u64;
        Clock { now: self.now(), remember: millis(settings.remember.0), settle: millis(settings.settle.0) }
    }

    fn key(&self, target: &Resource<'_>) -> u64 {
        self.names.hash_one((target.namespace.as_bytes(), target.name.as_bytes()))
    }

    /// Replaces one entry by what `change` makes of it. `change` never sees one that has expired.
    fn update(&self, id: ScopeId, key: u64, now: u64, change: impl FnOnce(Option<Entry>) -> Option<Entry>) {
        let mut guard = self.state.lock();
        let State { scopes, stats, .. } = &mut *guard;
        let scope = scopes.entry(id).or_default();
        let old = scope.entries.remove(&key).inspect(|_| stats.entries -= 1);
        if let Some(new) = change(old.filter(|entry| entry.is_live(now, &scope.watches))) {
            scope.entries.insert(key, new);
            stats.entries += 1;
        }
        // Each kubectl command makes scopes of an entry or two, and a scope weighs ten.
        if guard.stats.entries > self.capacity || guard.scopes.len() > guard.watched + self.capacity / 20 + 1
        {
            guard.make_room(now, self.capacity);
        }
    }

    pub fn record(&self, id: ScopeId, shown: Shown, sighting: Sighting<'_>, settings: &UidPrecondition) {
        let (clock, key) = (self.clock(settings), self.names.hash_one((sighting.namespace, sighting.name)));
        self.update(id, key, clock.now, |old| {
            Entry::shown(old, shown, Uid::new(sighting.uid), sighting.deleted, clock)
        });
    }

    pub fn pin(&self, id: ScopeId, target: &Resource<'_>) -> Option<(String, Source)> {
        let (state, now) = (self.state.lock(), self.now());
        let scope = state.scopes.get(&id)?;
        scope
            .entries
            .get(&self.key(target))
            .filter(|entry| entry.is_live(now, &scope.watches))
            .map(|entry| entry.pin(now))
    }

    /// The caller's delete of this UID went through.
    pub fn deleted(&self, id: ScopeId, target: &Resource<'_>, uid: &str, settings: &UidPrecondition) {
        let clock = self.clock(settings);
        self.update(id, self.key(target), clock.now, |old| {
            Some(Entry::deleted(old, Uid::new(uid.as_bytes()), clock))
        });
    }

    /// The caller's delete was pinned to this UID, and the object has another.
    pub fn conflicted(&self, id: ScopeId, target: &Resource<'_>, uid: &str, settings: &UidPrecondition) {
        let clock = self.clock(settings);
        self.update(id, self.key(target), clock.now, |old| {
            Some(Entry::conflicted(old, Uid::new(uid.as_bytes()), clock))
        });
    }

    /// The caller has read something newer of this object, or with no name of them all, and we do not know what.
    pub fn forget(&self, id: ScopeId, target: &Resource<'_>) {
        let mut guard = self.state.lock();
        let State { scopes, stats, .. } = &mut *guard;
        let Some(scope) = scopes.get_mut(&id) else { return };
        stats.entries -= match target.name {
            "" => std::mem::take(&mut scope.entries).len(),
            _ => usize::from(scope.entries.remove(&self.key(target)).is_some()),
        };
    }

    /// The caller goes on seeing what the scanner cannot, so what we knew may be stale.
    pub fn lost_track(&self, id: ScopeId, target: &Resource<'_>) {
        self.forget(id, target);
        self.state.lock().stats.lost += 1;
    }

    pub fn watch_opened(&self, id: ScopeId, view: View) {
        *self.state.lock().scopes.entry(id).or_default().watches.entry(view).or_default() += 1;
    }

    pub fn watch_closed(&self, id: ScopeId, view: View) {
        if let Some(Scope { watches, .. }) = self.state.lock().scopes.get_mut(&id) {
            let open = watches.remove(&view).filter(|open| *open > 1);
            watches.extend(open.map(|open| (view, open - 1)));
        }
    }

    /// Frees what has expired.
    pub fn sweep(&self) {
        let now = self.now();
        self.state.lock().retain(|entry, watches| entry.is_live(now, watches));
    }
}

impl State {
    fn retain(&mut self, mut keep: impl FnMut(&Entry, &HashMap<View, u32>) -> bool) {
        self.scopes.retain(|_, Scope { entries, watches }| {
            entries.retain(|_, entry| keep(entry, watches));
            !entries.is_empty() || !watches.is_empty()
        });
        self.scopes.shrink_to_fit();
        self.stats.entries = self.scopes.values().map(|scope| scope.entries.len()).sum();
    }

    /// Drops the expired, then a good part of the oldest if that was not enough, so that it is seldom needed.
    fn make_room(&mut self, now: u64, capacity: usize) {
        self.retain(|entry, watches| entry.is_live(now, watches));
        let before = self.stats.entries;
        let unwatched = self.scopes.iter().filter(|(_, scope)| scope.watches.is_empty());
        let mut idle: Vec<_> = unwatched
            .map(|(id, scope)| (scope.entries.values().map(|entry| entry.age(now)).min(), *id))
            .collect();
        self.watched = self.scopes.len() - idle.len();
        idle.sort_unstable_by_key(|(age, _)| *age);
        for (_, id) in idle.into_iter().skip(capacity / 30) {
            self.stats.entries -= self.scopes.remove(&id).map_or(0, |scope| scope.entries.len());
        }
        if self.stats.entries > capacity - capacity / 8 {
            self.drop_oldest_quarter(now);
        }
        self.stats.evicted += (before - self.stats.entries) as u64;
    }

    fn drop_oldest_quarter(&mut self, now: u64) {
        let mut ages: Vec<_> = self
            .scopes
            .values()
            .flat_map(|scope| scope.entries.values())
            .map(|entry| entry.age(now))
            .collect();
        let mut to_drop = ages.len().div_ceil(4);
        let oldest = *ages.select_nth_unstable(self.stats.entries - to_drop).1;
        self.retain(|entry, _| {
            let goes = to_drop > 0 && entry.age(now) >= oldest;
            to_drop -= usize::from(goes);
            !goes
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::engine::Rules;

    fn show(seen: &Seen, caller: u128, shown: Shown, name: &str) {
        let sighting = Sighting {
            namespace: b"",
            name: name.as_bytes(),
            uid: b"a",
            resource_version: b"",
            deleted: false,
        };
        seen.record(ScopeId(caller), shown, sighting, &Rules::default().uid_precondition.settings);
    }

    fn is_pinned(seen: &Seen, caller: u128, name: &str) -> bool {
        seen.pin(ScopeId(caller), &Resource { name, ..Resource::default() }).is_some()
    }

    #[test]
    fn one_callers_pins_are_not_anothers() {
        let seen = Seen::new(100);
        show(&seen, 1, Shown::ByName, "p");
        assert!(is_pinned(&seen, 1, "p") && !is_pinned(&seen, 2, "p") && !is_pinned(&seen, 1, "q"));
    }

    #[test]
    fn what_a_watch_showed_lasts_while_a_watch_of_that_view_is_open() {
        let (seen, id) = (Seen::new(100), ScopeId(1));
        [View(1), View(1), View(3)].into_iter().for_each(|view| seen.watch_opened(id, view));
        show(&seen, 1, Shown::Watch(View(1)), "p");
        seen.watch_closed(id, View(1));
        assert!(is_pinned(&seen, 1, "p"));
        seen.watch_closed(id, View(1));
        assert!(!is_pinned(&seen, 1, "p"));
    }

    #[test]
    fn many_short_lived_callers_do_not_push_out_an_informer() {
        let seen = Seen::new(1000);
        seen.watch_opened(ScopeId(0), View(1));
        (0..500).for_each(|n| show(&seen, 0, Shown::Watch(View(1)), &n.to_string()));
        (1..5000).for_each(|caller| show(&seen, caller, Shown::ByName, "p"));
        assert!((0..500).all(|n| is_pinned(&seen, 0, &n.to_string())));
    }

    #[test]
    fn the_store_holds_its_capacity_and_no_more() {
        let seen = Seen::new(1000);
        (0..1000).for_each(|n| show(&seen, 1, Shown::ByName, &n.to_string()));
        assert_eq!(seen.stats(), Stats { entries: 1000, evicted: 0, lost: 0 });
        for n in 0..5000 {
            show(&seen, n % 2 * n, Shown::ByName, &n.to_string());
            assert!(seen.stats().entries <= 1000 && seen.state.lock().scopes.len() <= 52);
        }
        // With its key and the tree's slack, this is under 100 bytes.
        assert!(size_of::<Entry>() <= 48);
    }
}
