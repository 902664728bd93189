//! Recent lists, so that a run of deletes does not list a namespace's hundreds of types for each one.
//!
//! A list is reused only for the identity that made it, and never after a write of its type through this
//! proxy, or after one through another that may have changed an object's owners or labels.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::failure::lasts;
use super::kinds::Kinds;
use super::lister::{Items, Place};
use super::locks::Locks;
use crate::k8s::discovery::{DEFINITIONS, Kind};
use crate::k8s::graph::Item;
use crate::k8s::request::Resource;
use crate::upstream::lookup::Failure;

/// The longest that anything is reused.
const MAX_AGE: Duration = Duration::from_secs(10);
/// A type that has objects is listed anew for each command, unless it has so many that this would be a burden.
const AGE_PER_OBJECT: Duration = Duration::from_millis(5);
/// What a controller gets to make a new object's first dependents, with a second for the clocks' rounding.
const SETTLING: SignedDuration = SignedDuration::from_secs(2);

/// Whose request the lists are for.
#[derive(Clone, Copy)]
pub struct Asker {
    /// The context and the credentials.
    pub identity: u128,
    /// One kubectl command, whose deletes are all judged by the same lists.
    pub command: Option<u128>,
    pub arrived: Instant,
    /// When the newest object that it deletes was made. `None` trusts no list of another command's.
    pub newest: Option<Timestamp>,
}

/// One list.
pub struct Listed {
    pub items: Items,
    pub server_time: Timestamp,
}

struct Kept<T> {
    value: T,
    started: Instant,
    command: Option<u128>,
}

/// Locked while it is filled, so that requests which come together share one list.
type Slot<T> = Arc<tokio::sync::Mutex<Option<Kept<T>>>>;

/// One cluster's recent lists.
pub struct Memory {
    slots: Mutex<Slots>,
    pub locks: Locks,
}

#[derive(Default)]
struct Slots {
    kinds: HashMap<u128, Slot<Arc<Kinds>>>,
    lists: HashMap<(u128, String, Place), Slot<Listed>>,
    /// When each type was last written through the proxy.
    written: HashMap<String, Instant>,
    swept: Option<Instant>,
}

impl Memory {
    pub fn new(locks: Locks) -> Self {
        Self { slots: Mutex::default(), locks }
    }

    pub fn note_write(&self, target: Resource<'_>) {
        let mut slots = self.slots.lock();
        if !slots.kinds.is_empty() {
            slots.written.insert(target.type_name(), Instant::now());
        }
    }

    /// Forgets what is too old to be used.
    pub fn sweep(&self) {
        fn is_live<T>(slot: &Slot<T>) -> bool {
            let is_recent =
                |kept: &Option<Kept<T>>| kept.as_ref().is_some_and(|kept| kept.started.elapsed() < MAX_AGE);
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|kept| is_recent(&kept))
        }
        let mut slots = self.slots.lock();
        if slots.swept.is_some_and(|swept| swept.elapsed() < MAX_AGE / 10) {
            return;
        }
        slots.swept = Some(Instant::now());
        slots.lists.retain(|_, slot| is_live(slot));
        let has_lists = !slots.lists.is_empty();
        slots.kinds.retain(|_, slot| has_lists || is_live(slot));
        slots.written.retain(|_, written| written.elapsed() < MAX_AGE);
    }

    /// The list of the target's type that the asker's own command has made, if it is still of use.
    pub fn listed_for(&self, asker: &Asker, target: Resource<'_>, place: Place) -> Option<Arc<[Arc<Item>]>> {
        let kind = target.type_name();
        let slot = self.slots.lock().lists.get(&(asker.identity, kind.clone(), place))?.clone();
        let slot = slot.try_lock().ok()?;
        slot.as_ref().filter(|kept| self.serves(kept, &kind, asker, false))?.value.items.clone().ok()
    }

    pub(super) async fn kinds(
        &self,
        asker: &Asker,
        discover: impl Future<Output = Result<Arc<Kinds>, Failure>>,
    ) -> Result<Arc<Kinds>, Failure> {
        self.sweep();
        let slot = self.slots.lock().kinds.entry(asker.identity).or_default().clone();
        let mut slot = slot.lock().await;
        let may_serve_others = asker.newest.is_some();
        if let Some(kept) =
            slot.as_ref().filter(|kept| self.serves(kept, DEFINITIONS, asker, may_serve_others))
        {
            return Ok(kept.value.clone());
        }
        let (started, value) = (Instant::now(), discover.await?);
        Ok(slot.insert(Kept { value, started, command: asker.command }).value.clone())
    }

    pub(super) async fn list(
        &self,
        asker: &Asker,
        kind: &Kind,
        place: &Place,
        fetch: impl Future<Output = Listed>,
    ) -> Items {
        let slot = self
            .slots
            .lock()
            .lists
            .entry((asker.identity, kind.name.clone(), place.clone()))
            .or_default()
            .clone();
        let mut slot = slot.lock().await;
        if let Some(kept) =
            slot.as_ref().filter(|kept| self.serves(kept, &kind.name, asker, kept.may_serve_others(asker)))
        {
            return kept.value.items.clone();
        }
        let (started, value) = (Instant::now(), fetch.await);
        let items = value.items.clone();
        let may_pass = items.as_ref().is_err_and(|failure| !lasts(kind, failure));
        *slot = (!may_pass).then_some(Kept { value, started, command: asker.command });
        items
    }

    fn serves<T>(&self, kept: &Kept<T>, kind: &str, asker: &Asker, may_serve_others: bool) -> bool {
        let is_written = || {
            self.slots.lock().written.get(kind).is_some_and(|written| *written >= kept.started)
                || self.locks.was_attached_since(kind, kept.started)
        };
        let is_own = asker.command.is_some() && kept.command == asker.command;
        kept.started >= asker.arrived
            || kept.started.elapsed() < MAX_AGE && (is_own || may_serve_others) && !is_written()
    }
}

impl Kept<Listed> {
    fn may_serve_others(&self, asker: &Asker) -> bool {
        let count = self.value.items.as_ref().map_or(0, |items| items.len() as u32);
        let knew_them =
            asker.newest.is_some_and(|newest| self.value.server_time.duration_since(newest) >= SETTLING);
        knew_them && (count == 0 || self.started.elapsed() < AGE_PER_OBJECT * count)
    }
}
