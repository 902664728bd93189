//! Recent lists, so that a run of deletes does not list a namespace's hundreds of types for each one.
//!
//! A list is reused only for the identity that made it, and never after a write of its type through this
//! proxy, or after one through another that may have changed an object's owners or labels.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::batch::Batches;
use super::failure::lasts;
use super::locks::Locks;
use super::place::{Items, Place};
use crate::cluster::client::Failure;
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::discovery::{DEFINITIONS, Kind};
use crate::k8s::request::Resource;

/// The longest that anything is reused.
const MAX_AGE: Duration = Duration::from_secs(10);
/// A type that has objects is listed anew for each command, unless it has so many that this would be a burden.
const AGE_PER_OBJECT: Duration = Duration::from_millis(5);
/// The time that a controller is given to create a new object's first dependents, plus a second for rounded clocks.
pub const SETTLING: SignedDuration = SignedDuration::from_secs(2);

/// Whose request the lists are for.
#[derive(Clone, Copy)]
pub struct Requester {
    /// The context and the credentials.
    pub identity: u128,
    /// One kubectl or helm command, whose deletes are all judged by the same lists.
    pub command: Option<u128>,
    pub arrived: std::time::Instant,
    /// When the newest object that it deletes was created. With `None`, no other command's list is reused.
    pub newest: Option<Timestamp>,
}

/// One list.
#[derive(Clone)]
pub struct Listed {
    pub items: Items,
    pub server_time: Timestamp,
    /// By UID, the JSON of each, if it was asked for.
    pub contents: Arc<HashMap<String, Arc<str>>>,
}

impl Listed {
    pub fn new(items: Items, server_time: Timestamp) -> Self {
        Self { items, server_time, contents: Arc::default() }
    }
}

struct Cached<T> {
    value: T,
    started: Instant,
    command: Option<u128>,
}

/// Locked while it is filled, so that requests which come together share one list.
type Slot<T> = Arc<tokio::sync::Mutex<Option<Cached<T>>>>;

/// One cluster's recent lists.
pub struct Memory {
    slots: Mutex<Slots>,
    pub locks: Locks,
    pub batches: Batches,
}

#[derive(Default)]
struct Slots {
    kinds: HashMap<u128, Slot<Arc<Kinds>>>,
    /// By identity, type, version and place. A version from the stored notes may no longer be served.
    lists: HashMap<(u128, String, String, Place), Slot<Listed>>,
    /// When each type was last written through the proxy.
    written: HashMap<String, Instant>,
    swept: Option<Instant>,
}

impl Memory {
    pub fn new(locks: Locks) -> Self {
        Self { slots: Mutex::default(), locks, batches: Batches::default() }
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
            let is_recent = |cached: &Option<Cached<T>>| {
                cached.as_ref().is_some_and(|cached| cached.started.elapsed() < MAX_AGE)
            };
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|cached| is_recent(&cached))
        }
        let mut slots = self.slots.lock();
        if slots.swept.is_some_and(|swept| swept.elapsed() < MAX_AGE / 10) {
            return;
        }
        slots.swept = Some(Instant::now());
        self.batches.sweep();
        slots.lists.retain(|_, slot| is_live(slot));
        let has_lists = !slots.lists.is_empty();
        slots.kinds.retain(|_, slot| has_lists || is_live(slot));
        slots.written.retain(|_, written| written.elapsed() < MAX_AGE);
    }

    pub(super) async fn kinds(
        &self,
        requester: &Requester,
        discover: impl Future<Output = Result<Arc<Kinds>, Failure>>,
    ) -> Result<Arc<Kinds>, Failure> {
        self.sweep();
        let slot = self.slots.lock().kinds.entry(requester.identity).or_default().clone();
        let mut slot = slot.lock().await;
        let may_serve_others = requester.newest.is_some();
        if let Some(cached) =
            slot.as_ref().filter(|cached| self.is_reusable(cached, DEFINITIONS, requester, may_serve_others))
        {
            return Ok(cached.value.clone());
        }
        let (started, value) = (Instant::now(), discover.await?);
        Ok(slot.insert(Cached { value, started, command: requester.command }).value.clone())
    }

    pub(super) async fn list(
        &self,
        requester: &Requester,
        kind: &Kind,
        place: &Place,
        fetch: impl Future<Output = Listed>,
    ) -> Listed {
        let slot = self
            .slots
            .lock()
            .lists
            .entry((requester.identity, kind.name.clone(), kind.version.clone(), place.clone()))
            .or_default()
            .clone();
        let mut slot = slot.lock().await;
        if let Some(cached) = slot.as_ref().filter(|cached| {
            self.is_reusable(cached, &kind.name, requester, cached.may_serve_others(requester))
        }) {
            return cached.value.clone();
        }
        let (started, value) = (Instant::now(), fetch.await);
        let is_transient = value.items.as_ref().is_err_and(|failure| !lasts(kind, failure));
        *slot = (!is_transient).then(|| Cached { value: value.clone(), started, command: requester.command });
        value
    }

    fn is_reusable<T>(
        &self,
        cached: &Cached<T>,
        kind: &str,
        requester: &Requester,
        may_serve_others: bool,
    ) -> bool {
        let is_written = || {
            self.slots.lock().written.get(kind).is_some_and(|written| *written >= cached.started)
                || self.locks.was_attached_since(kind, cached.started.into_std())
        };
        let is_own = requester.command.is_some() && cached.command == requester.command;
        // A list that began after the request arrived is as fresh as one made for it.
        cached.started.into_std() >= requester.arrived
            || cached.started.elapsed() < MAX_AGE && (is_own || may_serve_others) && !is_written()
    }
}

impl Cached<Listed> {
    fn may_serve_others(&self, requester: &Requester) -> bool {
        let count = self.value.items.as_ref().map_or(0, |items| items.len() as u32);
        let includes_new_dependents =
            requester.newest.is_some_and(|newest| self.value.server_time.duration_since(newest) >= SETTLING);
        includes_new_dependents && (count == 0 || self.started.elapsed() < AGE_PER_OBJECT * count)
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use tokio::time::advance;

    use super::*;
    use crate::k8s::graph::Item;

    /// Arrives now, to delete what was made so many seconds before the apiserver's time in each list.
    fn requester(identity: u128, command: Option<u128>, newest: Option<i64>) -> Requester {
        let newest = newest.map(|age| Timestamp::UNIX_EPOCH - SignedDuration::from_secs(age));
        Requester { identity, command, arrived: Instant::now().into_std(), newest }
    }

    fn pods(count: usize) -> Items {
        Ok(vec![Item::sample("pods n/a"); count].into())
    }

    /// Whether the apiserver had to be asked.
    async fn fetches(memory: &Memory, requester: &Requester, items: Items) -> bool {
        let mut fetched = false;
        let fetch = async {
            fetched = true;
            Listed::new(items, Timestamp::UNIX_EPOCH)
        };
        memory.kinds(requester, async { Ok(Arc::new(Kinds::of_items(&[]))) }).await.unwrap();
        _ = memory.list(requester, &Kind::of_name("pods"), &Place::In("n".into()), fetch).await;
        fetched
    }

    async fn after_a_list(items: Items, millis: u64) -> Memory {
        let memory = Memory::new(Locks::new(None, "cluster"));
        assert!(fetches(&memory, &requester(1, Some(1), None), items).await);
        advance(Duration::from_millis(millis)).await;
        memory
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_serves_its_own_command_and_others_only_if_it_is_empty_or_large() {
        for (objects, millis, identity, command, newest, is_reused) in [
            (1, 9_999, 1, Some(1), None, true),
            (1, 10_000, 1, Some(1), None, false),
            (0, 1, 2, Some(1), Some(60), false),
            (0, 9_999, 1, Some(2), Some(60), true),
            (0, 9_999, 1, None, Some(60), true),
            (0, 10_000, 1, Some(2), Some(60), false),
            // The object's first dependents may have come after the list.
            (0, 1, 1, Some(2), Some(1), false),
            (0, 1, 1, Some(2), Some(2), true),
            (0, 1, 1, Some(2), None, false),
            (1, 5, 1, Some(2), Some(60), false),
            (1000, 4_999, 1, Some(2), Some(60), true),
            (1000, 5_000, 1, Some(2), Some(60), false),
            (5000, 10_000, 1, Some(2), Some(60), false),
            // It began no earlier than the request came.
            (1, 0, 1, Some(2), None, true),
        ] {
            let memory = after_a_list(pods(objects), millis).await;
            let fetched = fetches(&memory, &requester(identity, command, newest), pods(0)).await;
            assert_eq!(!fetched, is_reused, "{:?}", (objects, millis, identity, command, newest));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_outdates_the_lists_of_its_own_type() {
        for (written, is_outdated) in [("pods", true), ("secrets", false)] {
            let memory = after_a_list(pods(1), 1).await;
            memory.note_write(Kind::of_name(written).resource("n", "a"));
            assert_eq!(
                fetches(&memory, &requester(1, Some(1), None), pods(1)).await,
                is_outdated,
                "{written}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_remembered_only_if_it_lasts() {
        for (status, asks_again) in [(403, false), (429, true), (500, true)] {
            let memory = after_a_list(Err(Failure::Status(StatusCode::from_u16(status).unwrap())), 1).await;
            assert_eq!(fetches(&memory, &requester(1, Some(1), None), pods(1)).await, asks_again, "{status}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_sweep_frees_all_that_is_too_old() {
        for (millis, expected) in [(9_999, 1), (10_000, 0)] {
            let memory = after_a_list(pods(1), 0).await;
            memory.note_write(Kind::of_name("secrets").resource("n", "a"));
            advance(Duration::from_millis(millis)).await;
            memory.sweep();
            let slots = memory.slots.lock();
            assert_eq!(
                [slots.kinds.len(), slots.lists.len(), slots.written.len()],
                [expected; 3],
                "{millis}"
            );
        }
    }
}
