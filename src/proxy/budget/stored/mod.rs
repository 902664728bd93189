//! The windows and latches of the delete budget, shared through the store by every proxy of a cluster.
//!
//! A delete reserves its objects before it is sent, and settles when it is known what became of them. What
//! is never settled counts as deleted. What to count, and when a latch shuts, is for the rule to say.

mod clock;
mod flights;
mod latch_file;
mod ledger;
mod limits;
mod summary;
#[cfg(test)]
mod tests;
mod window;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Notify;

use self::flights::Flight;
use self::latch_file::LatchFile;
use self::ledger::{Ledger, Notes, needs_store, standing_when_empty};
pub use self::summary::{Remembered, Summary};
use crate::policy::rules::limit::{Claim, Limit, Standing};
pub use crate::store::Error;
use crate::store::migrations::latches;
use crate::store::{ClusterKey, Job, Store};

/// How soon a change by another process is noticed.
const POLL: Duration = Duration::from_millis(50);

/// One cluster's budget. Clones are handles on the same one.
#[derive(Clone)]
pub struct Budget {
    store: Arc<Store>,
    cluster: ClusterKey,
    legacy_file: Option<PathBuf>,
    /// Locked on the store's thread only.
    ledger: Arc<Mutex<Ledger>>,
    notes: Arc<Mutex<Notes>>,
    changes: Arc<Notify>,
    failure: Arc<Mutex<Option<Error>>>,
}

/// The objects that one request may delete. If this is dropped before it is settled, they count as deleted.
pub struct Reservation {
    budget: Budget,
    flight: Option<Flight>,
    /// False while it is on its way to the caller. If the caller has gone by then, nothing was sent.
    received: bool,
}

impl Budget {
    /// Touches nothing. A `budget.json` in `legacy_dir` is imported on first use.
    pub fn new(store: Arc<Store>, cluster: ClusterKey, legacy_dir: Option<PathBuf>) -> Self {
        let (legacy_file, notes) = (legacy_dir.map(|dir| dir.join(latches::FILE)), Arc::default());
        // With no directory the store runs no job, so the ledger is never used.
        let dir = store.dir().map(PathBuf::from).unwrap_or_default();
        let ledger = Ledger::new(dir, cluster.0.clone(), legacy_file.clone(), Arc::clone(&notes));
        let ledger = Arc::new(Mutex::new(ledger));
        Self { store, cluster, legacy_file, ledger, notes, changes: Arc::default(), failure: Arc::default() }
    }

    /// Where each claim stands. A claim with no UIDs gives its limit's plain state.
    pub async fn standings(&self, claims: &[Claim]) -> Result<Vec<Standing>, Error> {
        if !claims.iter().any(|claim| needs_store(&claim.limit)) {
            return Ok(claims.iter().map(standing_when_empty).collect());
        }
        let claims = claims.to_vec();
        self.store.run(self.job(move |ledger, db| ledger.standings(db, &claims))).await
    }

    /// Marks the objects as in flight if every limit admits them, or `regardless`. The standings are
    /// those from before.
    pub async fn reserve(
        &self,
        claims: &[Claim],
        regardless: bool,
    ) -> Result<(Vec<Standing>, Option<Reservation>), Error> {
        if !claims.iter().any(|claim| needs_store(&claim.limit)) {
            let reservation = (regardless || claims.is_empty()).then(|| self.reservation(None));
            return Ok((claims.iter().map(standing_when_empty).collect(), reservation));
        }
        let (claims, budget) = (claims.to_vec(), self.clone());
        let job = self.job(move |ledger, db| {
            let (standings, flight) = ledger.reserve(db, &claims, regardless)?;
            Ok((standings, flight.map(|flight| budget.reservation(Some(flight)))))
        });
        let (standings, mut reservation) =
            self.store.run(job).await.inspect_err(|error| self.failed(error))?;
        if let Some(reservation) = &mut reservation {
            reservation.received = true;
            *self.failure.lock() = None;
        }
        Ok((standings, reservation))
    }

    /// Releases the reservation and charges `deleted`, whatever was reserved. After an error the objects stay marked as
    /// in flight, and the store retries until it succeeds.
    pub async fn settle(&self, mut reservation: Reservation, deleted: &[Claim]) -> Result<(), Error> {
        let counts = |claim: &&Claim| needs_store(&claim.limit) && !claim.uids.is_empty();
        let (flight, deleted): (_, Vec<_>) =
            (reservation.flight.take(), deleted.iter().filter(counts).cloned().collect());
        if flight.is_none() && deleted.is_empty() {
            return Ok(());
        }
        let job = self.waking_job(move |ledger, db| ledger.settle(db, flight.as_ref(), &deleted));
        self.store.run_until_done(job).await.inspect_err(|error| self.failed(error))
    }

    /// Returns when this process has settled or reset something, or when another may have.
    pub async fn changed(&self) {
        _ = tokio::time::timeout(POLL, self.changes.notified()).await;
    }

    /// Shuts a latch, in the database and in a file. An error means that neither took it: it then holds in
    /// this process, and is stored as soon as it can be.
    pub async fn latch(&self, limit: &Limit) -> Result<(), Error> {
        if !limit.latch || !needs_store(limit) {
            return Ok(());
        }
        self.notes.lock().unsaved.insert(limit.name.clone());
        let file = LatchFile::new(self.store.dir()?, &self.cluster.0, &limit.name);
        let (notes, limit, name) = (self.notes.clone(), limit.clone(), limit.name.clone());
        let in_file = tokio::task::spawn_blocking(move || file.shut());
        let in_database = self.store.run_until_done(self.job(move |ledger, db| {
            // A reset, or the file, may have made this needless while it waited.
            if notes.lock().unsaved.contains(&limit.name) {
                ledger.latch(db, &limit)?;
                notes.lock().unsaved.remove(&limit.name);
            }
            Ok(())
        }));
        let (in_file, in_database) =
            (in_file.await, in_database.await.inspect_err(|error| self.failed(error)));
        if matches!(in_file, Ok(Ok(()))) {
            self.notes.lock().unsaved.remove(&name);
            return Ok(());
        }
        in_database
    }

    /// Opens a limit's latch and empties its window. Says whether it was latched. A failure opens nothing.
    pub async fn reset(&self, name: &str) -> Result<bool, Error> {
        let name = name.to_owned();
        let job = self.waking_job(move |ledger, db| ledger.reset(db, &name));
        let was_latched = self.store.run(job).await.inspect_err(|error| self.failed(error))?;
        *self.failure.lock() = None;
        Ok(was_latched)
    }

    /// Notes a policy's limits, so that other proxies keep the rows that they need.
    pub async fn remember(&self, limits: &[Limit]) -> Result<(), Error> {
        let limits: Vec<_> = limits.iter().filter(|limit| needs_store(limit)).cloned().collect();
        if limits.is_empty() {
            return Ok(());
        }
        let job = self.job(move |ledger, db| ledger.remember(db, &limits));
        self.store.run(job).await.inspect_err(|error| self.failed(error))
    }

    /// What the store holds on this cluster. If there is no store, none is created.
    pub async fn summary(&self) -> Result<Summary, Error> {
        if !self.store.exists() && !self.legacy_file.as_ref().is_some_and(|file| file.exists()) {
            return Ok(Summary::default());
        }
        self.store.run(self.job(Ledger::summary)).await
    }

    /// The report of lost state, if that is why this limit was latched when it was last read.
    pub fn damage(&self, name: &str) -> Option<String> {
        self.notes.lock().damage.get(name).cloned()
    }

    /// Why the store could not be written, unless it has been since.
    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    /// Logs a failure once, however many requests meet it.
    fn failed(&self, error: &Error) {
        if self.failure.lock().replace(error.clone()).as_ref() != Some(error) {
            tracing::error!(error = error.to_string(), "the delete budget cannot be stored");
        }
    }

    fn reservation(&self, flight: Option<Flight>) -> Reservation {
        Reservation { budget: self.clone(), flight, received: false }
    }

    fn job<T, F>(&self, mut work: F) -> impl Job<T> + use<T, F>
    where
        F: FnMut(&mut Ledger, &mut Connection) -> anyhow::Result<T> + Send + 'static,
    {
        let ledger = self.ledger.clone();
        move |db: &mut Connection| work(&mut ledger.lock(), db)
    }

    /// A job that wakes those who wait in [`Self::changed`].
    fn waking_job<T, F>(&self, mut work: F) -> impl Job<T> + use<T, F>
    where
        F: FnMut(&mut Ledger, &mut Connection) -> anyhow::Result<T> + Send + 'static,
    {
        let (ledger, changes) = (self.ledger.clone(), self.changes.clone());
        move |db: &mut Connection| work(&mut ledger.lock(), db).inspect(|_| changes.notify_waiters())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let Some(flight) = self.flight.take() else { return };
        let may_have_been_sent = self.received;
        let job = self.budget.waking_job(move |ledger, db| {
            if may_have_been_sent {
                ledger.abandon(db, &flight)
            } else {
                ledger.settle(db, Some(&flight), &[])
            }
        });
        drop(self.budget.store.run_until_done(job));
    }
}
