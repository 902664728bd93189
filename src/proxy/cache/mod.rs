//! Cached discovery documents and namespace probes. Callers share bytes in memory, never an entry.

mod discovery;
mod last_good;
pub mod probe;
mod query;
mod reply;
mod shown;
mod store;
mod watch;

use std::collections::{HashMap, HashSet};
use std::sync::Weak;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::query::Query;
pub use self::shown::ChangeDetector;
use self::store::{Class, Store};
use crate::cluster::upstream::background::Background;
use crate::k8s::request::Resource;
use crate::policy::DiscoverySettings;

/// The apiserver's own documents lag a CRD write by up to a second, so one flush would refill with old data.
pub const BYPASS: Duration = Duration::from_secs(3);

/// All that changes, under one lock.
#[derive(Default)]
struct State {
    store: Store,
    /// Fetches in flight.
    flights: HashMap<u128, store::Flight>,
    /// Goes up when the cache is emptied, so that a fetch from before is not stored.
    generation: u64,
    bypass_until: Option<Instant>,
    /// Digests of the versions of CRDs and APIServices that callers have been shown.
    shown_versions: HashSet<u128>,
    /// The cache is bypassed while any of these lives.
    bypass_holders: Vec<Weak<dyn Send + Sync>>,
}

/// One cluster's answers, for all of its contexts.
#[derive(Default)]
pub struct Cache {
    state: Mutex<State>,
}

/// What the cache holds.
#[derive(Clone, Copy, Debug)]
pub struct Stats {
    pub entries: usize,
    pub bytes: usize,
}

impl Cache {
    pub fn stats(&self) -> Stats {
        let store = &self.state.lock().store;
        Stats { entries: store.documents(), bytes: store.bytes }
    }

    /// Empties the cache, and says what it held.
    pub fn flush(&self) -> Stats {
        let stats = self.stats();
        self.state.lock().drop_all(|_| true);
        stats
    }

    /// Shrinks the cache to what a new policy allows.
    pub fn apply(&self, settings: &DiscoverySettings) {
        self.state.lock().store.shrink_to(if settings.enabled { settings.max_bytes.0 as usize } else { 0 });
    }

    /// Whether a write to this resource changes discovery.
    pub fn is_changed_by(target: &Resource<'_>) -> bool {
        target.is("apiextensions.k8s.io", "customresourcedefinitions")
            || target.is("apiregistration.k8s.io", "apiservices")
    }

    /// Bypasses the cache for as long as `holder` lives.
    pub fn bypass_during(&self, holder: Weak<dyn Send + Sync>) {
        self.discovery_changed();
        let holders = &mut self.state.lock().bypass_holders;
        holders.retain(|holder| holder.strong_count() > 0);
        holders.push(holder);
    }

    /// Drops the documents, and stores none until the apiserver's own have caught up.
    pub fn discovery_changed(&self) {
        Background::in_use().inspect(|background| background.place.note_discovery_change());
        let mut state = self.state.lock();
        state.drop_all(|class| class == Class::Document);
        state.bypass_until = Some(Instant::now() + BYPASS);
    }
}

impl State {
    fn is_bypassed(&mut self) -> bool {
        let now = Instant::now();
        let held = self.bypass_holders.len();
        self.bypass_holders.retain(|holder| holder.strong_count() > 0);
        // A holder has just ended, and the apiserver's documents may lag behind the last write that it saw.
        if self.bypass_holders.len() < held {
            self.bypass_until = Some(now + BYPASS);
        }
        held > 0 || self.bypass_until.is_some_and(|until| now < until)
    }

    fn drop_all(&mut self, which: impl Fn(Class) -> bool) {
        self.store.remove_all(which);
        self.flights.clear();
        self.generation += 1;
    }
}
