//! The entries of every program, within a bound.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::entry::Entry;
use super::watches::{Clock, Watches};
use crate::k8s::caller::digest;
use crate::k8s::request::Resource;

/// One program's knowledge of one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(u128);

impl ScopeId {
    pub fn of(program: u128, target: &Resource<'_>) -> Self {
        Self(digest([&program.to_le_bytes(), target.group.as_bytes(), target.resource.as_bytes()]))
    }
}

#[derive(Default)]
pub struct Scope {
    /// By the hash of namespace and name. A tree, because a hash table needs three times its size when it grows.
    pub entries: BTreeMap<u64, Entry>,
    pub watches: Watches,
    /// The names that the program is creating just now.
    pub creating: Vec<u64>,
    /// Open watches that we cannot read. While there is one, whatever we know may be stale.
    pub unreadable_watches: u32,
}

impl Scope {
    /// Whether an open request refers to it, so that no eviction frees it.
    fn is_held(&self) -> bool {
        self.watches.any_open() || self.unreadable_watches > 0 || !self.creating.is_empty()
    }
}

#[derive(Default)]
pub struct Table {
    pub scopes: HashMap<ScopeId, Scope>,
    pub entries: usize,
    pub evicted: u64,
    /// How many scopes had open requests at the last eviction.
    held: usize,
}

impl Table {
    /// Replaces one entry by what `change` makes of it. `change` never sees one that has expired.
    pub fn update(
        &mut self,
        id: ScopeId,
        key: u64,
        clock: Clock,
        change: impl FnOnce(Option<Entry>, &Scope) -> Option<Entry>,
    ) {
        let scope = self.scopes.entry(id).or_default();
        let old = scope.entries.remove(&key).inspect(|_| self.entries -= 1);
        if let Some(new) = change(old.filter(|entry| entry.is_live(clock, &scope.watches)), scope) {
            scope.entries.insert(key, new);
            self.entries += 1;
        }
    }

    pub fn sweep(&mut self, clock: Clock) {
        self.scopes.values_mut().for_each(|scope| scope.watches.sweep(clock));
        self.retain(|entry, watches| entry.is_live(clock, watches));
    }

    /// Drops the expired, then a good part of the oldest if that was not enough, so that it is seldom needed.
    pub fn keep_within(&mut self, capacity: usize, clock: Clock) {
        // Scopes are bounded too: each kubectl command makes some, and one takes the memory of ten entries.
        if self.entries <= capacity && self.scopes.len() <= self.held + capacity / 20 + 1 {
            return;
        }
        self.sweep(clock);
        let before = self.entries;
        let idle = self.scopes.iter().filter(|(_, scope)| !scope.is_held());
        let mut idle: Vec<_> =
            idle.map(|(id, scope)| (scope.entries.values().map(Entry::last_seen).max(), *id)).collect();
        self.held = self.scopes.len() - idle.len();
        idle.sort_unstable_by_key(|(last_seen, _)| std::cmp::Reverse(*last_seen));
        for (_, id) in idle.into_iter().skip(capacity / 30) {
            self.entries -= self.scopes.remove(&id).map_or(0, |scope| scope.entries.len());
        }
        if self.entries > capacity - capacity / 8 {
            self.drop_oldest_quarter();
        }
        self.evicted += (before - self.entries) as u64;
    }

    fn retain(&mut self, mut keep: impl FnMut(&Entry, &Watches) -> bool) {
        self.scopes.retain(|_, scope| {
            scope.entries.retain(|_, entry| keep(entry, &scope.watches));
            !scope.entries.is_empty() || !scope.watches.is_empty() || scope.is_held()
        });
        self.scopes.shrink_to_fit();
        self.entries = self.scopes.values().map(|scope| scope.entries.len()).sum();
    }

    fn drop_oldest_quarter(&mut self) {
        let mut times: Vec<_> =
            self.scopes.values().flat_map(|scope| scope.entries.values()).map(Entry::last_seen).collect();
        let mut to_drop = times.len().div_ceil(4);
        let newest_to_go = *times.select_nth_unstable(to_drop - 1).1;
        self.retain(|entry, _| {
            let goes = to_drop > 0 && entry.last_seen() <= newest_to_go;
            to_drop -= usize::from(goes);
            !goes
        });
    }
}
