//! The UIDs that each program has been shown.
//!
//! Losing an entry is always safe, since the delete falls back to a lookup. Keeping a stale one causes a
//! false conflict, so every entry either expires or belongs to a watch that will correct it.

mod entry;
mod table;
mod uid;
mod watches;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::quality::RandomState;
use parking_lot::Mutex;

use self::entry::{Entry, Observation};
pub use self::entry::{Pin, Shown};
pub use self::table::ScopeId;
use self::table::{Scope, Table};
use self::uid::Uid;
pub use self::watches::View;
use self::watches::{Clock, Watches};
use crate::k8s::request::Resource;
use crate::k8s::scan::Sighting;
use crate::policy::rules::facts::Source;
use crate::policy::rules::uid_precondition::UidPrecondition;
use crate::text::keyword::Keyword;

pub const DEFAULT_CAPACITY: usize = 200_000;

/// What `status` and the metrics show of the store.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub entries: usize,
    pub evicted: u64,
    /// Answers that the scanner could not follow.
    pub lost: u64,
    pins: BTreeMap<Source, PinCounts>,
}

impl Stats {
    /// Every source, also one that has given no pin.
    pub fn pins_by_source(&self) -> impl Iterator<Item = (&'static str, PinCounts)> {
        Source::ALL.iter().map(|source| (source.as_str(), self.pins.get(source).copied().unwrap_or_default()))
    }
}

/// The deletes that were sent with a UID from one source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PinCounts {
    pub sent: u64,
    pub conflicts: u64,
}

/// The store. A namespace and a name are kept only as a keyed hash.
pub struct Seen {
    table: Mutex<Table>,
    counts: Mutex<Stats>,
    capacity: usize,
    names: RandomState,
    epoch: Instant,
}

impl Seen {
    pub fn new(capacity: usize) -> Self {
        let (table, counts) = Default::default();
        Self { table, counts, capacity, names: RandomState::default(), epoch: Instant::now() }
    }

    pub fn stats(&self) -> Stats {
        let table = self.table.lock();
        Stats { entries: table.entries, evicted: table.evicted, ..self.counts.lock().clone() }
    }

    pub fn count_pin(&self, source: Source, conflicted: bool) {
        let mut counts = self.counts.lock();
        let counts = counts.pins.entry(source).or_default();
        counts.sent += 1;
        counts.conflicts += u64::from(conflicted);
    }

    fn clock(&self, settings: &UidPrecondition) -> Clock {
        let millis = |period: Duration| period.as_millis() as u64;
        Clock {
            now: millis(self.epoch.elapsed()),
            remember: millis(settings.remember.0),
            settle: millis(settings.settle.0),
        }
    }

    fn key(&self, target: &Resource<'_>) -> u64 {
        self.names.hash_one((target.namespace.as_bytes(), target.name.as_bytes()))
    }

    fn update(
        &self,
        id: ScopeId,
        key: u64,
        settings: &UidPrecondition,
        change: impl FnOnce(Option<Entry>, &Scope, Clock) -> Option<Entry>,
    ) {
        let mut table = self.table.lock();
        let clock = self.clock(settings);
        table.update(id, key, clock, |old, scope| change(old, scope, clock));
        table.keep_within(self.capacity, clock);
    }

    pub fn record(&self, id: ScopeId, shown: Shown, sighting: Sighting<'_>, settings: &UidPrecondition) {
        let key = self.names.hash_one((sighting.namespace, sighting.name));
        let version =
            str::from_utf8(sighting.resource_version).ok().and_then(|text| text.parse().ok()).unwrap_or(0);
        let observed = Observation { shown, uid: Uid::new(sighting.uid), version, is_gone: sighting.deleted };
        self.update(id, key, settings, |old, scope, clock| {
            // A spent pin matters only to a program whose watch may yet show the object.
            let is_of_use =
                scope.unreadable_watches == 0 && (shown != Shown::Deleted || !scope.watches.is_empty());
            is_of_use
                .then(|| Entry::after(old, observed, scope.creating.contains(&key), clock, &scope.watches))
        });
    }

    pub fn pin(&self, id: ScopeId, target: &Resource<'_>, settings: &UidPrecondition) -> Option<Pin> {
        let table = self.table.lock();
        let (Scope { entries, watches, .. }, clock) = (table.scopes.get(&id)?, self.clock(settings));
        entries.get(&self.key(target)).filter(|entry| entry.is_live(clock, watches))?.pin(clock, watches)
    }

    pub fn is_watching(&self, id: ScopeId) -> bool {
        self.table.lock().scopes.get(&id).is_some_and(|scope| !scope.watches.is_empty())
    }

    /// The program has evicted or deleted whatever had this name.
    pub fn deleted_by_name(&self, id: ScopeId, target: &Resource<'_>, settings: &UidPrecondition) {
        self.update(id, self.key(target), settings, |old, _, _| old.map(Entry::spent));
    }

    /// The program's delete was pinned to this UID, and the object has another.
    pub fn conflicted(&self, id: ScopeId, target: &Resource<'_>, uid: &str, settings: &UidPrecondition) {
        let uid = Uid::new(uid.as_bytes());
        self.update(id, self.key(target), settings, |old, _, clock| {
            old.map(|old| old.conflicted(&uid, clock))
        });
    }

    /// The program has learned in another way that the object is gone. A watched entry stays, since an informer's cache
    /// keeps the object until the watch says so.
    pub fn forget_unless_watched(&self, id: ScopeId, target: &Resource<'_>, settings: &UidPrecondition) {
        self.update(id, self.key(target), settings, |old, scope, clock| {
            old.filter(|entry| entry.is_watched(clock, &scope.watches))
        });
    }

    /// A whole list of `count` objects, asked for at `asked`, has ended. What its view had and it lacks is gone.
    pub fn listed(&self, id: ScopeId, view: View, count: usize, asked: Instant, settings: &UidPrecondition) {
        let mut table = self.table.lock();
        let (clock, since) =
            (self.clock(settings), asked.saturating_duration_since(self.epoch).as_millis() as u64);
        let Some(Scope { entries, watches, .. }) = table.scopes.get_mut(&id) else { return };
        let before = entries.len();
        // A small list must not cost a walk through all of a large informer's entries.
        if before <= 2000 + 10 * count {
            entries.retain(|_, entry| entry.survives_list(view, since, clock, watches));
        }
        table.entries -= before - entries.len();
    }

    /// Forgets the object, or with no name all of its type, because what the program knows is newer than our entry.
    pub fn forget(&self, id: ScopeId, target: &Resource<'_>) {
        let mut table = self.table.lock();
        let Some(scope) = table.scopes.get_mut(&id) else { return };
        table.entries -= match target.name {
            "" => std::mem::take(&mut scope.entries).len(),
            _ => usize::from(scope.entries.remove(&self.key(target)).is_some()),
        };
    }

    /// The program has been shown what the scanner cannot follow, so what we knew may be stale.
    pub fn lost_track(&self, id: ScopeId, target: &Resource<'_>) {
        self.forget(id, target);
        self.counts.lock().lost += 1;
    }

    /// Notes a request that is open until [`Self::ended`].
    pub fn began(&self, id: ScopeId, open: Open) {
        let mut table = self.table.lock();
        let scope = table.scopes.entry(id).or_default();
        match open {
            Open::Watch(view) => scope.watches.opened(view),
            Open::UnreadableWatch => scope.unreadable_watches += 1,
            Open::Create(name) => scope.creating.push(name.0),
        }
    }

    pub fn ended(&self, id: ScopeId, open: Open, settings: &UidPrecondition) {
        let mut table = self.table.lock();
        let clock = self.clock(settings);
        let Some(scope) = table.scopes.get_mut(&id) else { return };
        match open {
            Open::Watch(view) => scope.watches.closed(view, clock),
            Open::UnreadableWatch => scope.unreadable_watches -= 1,
            Open::Create(name) => {
                if let Some(at) = scope.creating.iter().position(|key| *key == name.0) {
                    scope.creating.swap_remove(at);
                }
            }
        }
        table.keep_within(self.capacity, clock);
    }

    /// Notes that a watcher is filling its cache again, until [`Self::load_ended`]. False if it is no watcher.
    pub fn load_began(
        &self,
        id: ScopeId,
        view: View,
        is_later_page: bool,
        settings: &UidPrecondition,
    ) -> bool {
        self.with_watches(id, settings, |watches, clock| watches.load_began(view, is_later_page, clock))
            == Some(true)
    }

    pub fn load_ended(&self, id: ScopeId, view: View, settings: &UidPrecondition) {
        self.with_watches(id, settings, |watches, clock| watches.load_ended(view, clock));
    }

    /// A list or a watch has failed, in a way that a watcher will try again.
    pub fn retry_failed(&self, id: ScopeId, view: View, settings: &UidPrecondition) {
        self.with_watches(id, settings, |watches, clock| watches.retry_failed(view, clock));
    }

    fn with_watches<T>(
        &self,
        id: ScopeId,
        settings: &UidPrecondition,
        change: impl FnOnce(&mut Watches, Clock) -> T,
    ) -> Option<T> {
        let mut table = self.table.lock();
        Some(change(&mut table.scopes.get_mut(&id)?.watches, self.clock(settings)))
    }

    pub fn name(&self, target: &Resource<'_>) -> Name {
        Name(self.key(target))
    }

    /// Frees what has expired.
    pub fn sweep(&self, settings: &UidPrecondition) {
        let mut table = self.table.lock();
        let clock = self.clock(settings);
        table.sweep(clock);
    }
}

/// A request that changes what sightings mean for as long as it is open.
#[derive(Clone, Copy)]
pub enum Open {
    Watch(View),
    UnreadableWatch,
    /// The program's watch may show the new object before the create's answer does.
    Create(Name),
}

/// A namespace and a name, as the store keeps them.
#[derive(Clone, Copy)]
pub struct Name(u64);

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(program: u128) -> ScopeId {
        ScopeId::of(program, &Resource::default())
    }

    fn show(seen: &Seen, program: u128, shown: Shown, name: &str) {
        let sighting = Sighting {
            namespace: b"",
            name: name.as_bytes(),
            uid: b"a",
            resource_version: b"",
            deleted: false,
        };
        seen.record(scope(program), shown, sighting, &UidPrecondition::default());
    }

    fn is_pinned(seen: &Seen, program: u128, name: &str) -> bool {
        seen.pin(scope(program), &Resource { name, ..Resource::default() }, &UidPrecondition::default())
            .is_some()
    }

    #[test]
    fn one_programs_pins_are_not_anothers() {
        let seen = Seen::new(100);
        show(&seen, 1, Shown::ByName, "p");
        assert!(is_pinned(&seen, 1, "p") && !is_pinned(&seen, 2, "p") && !is_pinned(&seen, 1, "q"));
    }

    #[test]
    fn nothing_is_remembered_beside_a_watch_that_cannot_be_read() {
        let seen = Seen::new(100);
        seen.began(scope(1), Open::UnreadableWatch);
        show(&seen, 1, Shown::ByName, "p");
        assert!(!is_pinned(&seen, 1, "p"));
        seen.ended(scope(1), Open::UnreadableWatch, &UidPrecondition::default());
        show(&seen, 1, Shown::ByName, "p");
        assert!(is_pinned(&seen, 1, "p"));
    }

    #[test]
    fn many_short_lived_programs_do_not_push_out_an_informer() {
        let (seen, view) = (Seen::new(1000), View::named("a"));
        seen.began(scope(0), Open::Watch(view));
        (0..500).for_each(|n| show(&seen, 0, Shown::Watch(view), &n.to_string()));
        (1..5000).for_each(|program| show(&seen, program, Shown::ByName, "p"));
        assert!((0..500).all(|n| is_pinned(&seen, 0, &n.to_string())));
    }

    #[test]
    fn the_store_holds_its_capacity_and_no_more() {
        let (seen, watch) = (Seen::new(1000), Open::Watch(View::named("a")));
        (0..1000).for_each(|n| show(&seen, 1, Shown::ByName, &n.to_string()));
        assert_eq!(seen.stats(), Stats { entries: 1000, ..Stats::default() });
        for n in 0..5000 {
            show(&seen, n % 2 * n, Shown::ByName, &n.to_string());
            seen.began(scope(10_000 + n), watch);
            seen.ended(scope(10_000 + n), watch, &UidPrecondition::default());
            assert!(seen.stats().entries <= 1000 && seen.table.lock().scopes.len() <= 52);
        }
        // With its key and the tree's slack, this is about 100 bytes.
        assert!(size_of::<Entry>() <= 56);
    }
}
