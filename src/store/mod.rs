//! The database that all of a user's proxies share.
//!
//! One thread owns the connection and runs jobs in the order given, so requests never wait on the disk
//! themselves. Neither the thread nor the file exists before the first job.

mod checksum;
mod error;
mod file;
pub mod files;
pub mod grants;
mod job;
mod key;
pub mod migrations;
pub mod pending;
pub mod presence;
mod salvage;
pub mod seal;
pub mod socket;
pub mod type_notes;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tokio::sync::oneshot;

pub use self::checksum::{checksum, is_intact};
pub use self::error::{Damaged, Error};
pub use self::files::{create_private, create_private_dir};
pub use self::job::{Job, begin, durably};
pub use self::key::ClusterKey;
use self::seal::{KeyPlace, Keys};
use self::worker::{Task, Worker};

const FILE: &str = "state.db";
/// How long a job waits for other processes, from when it was given.
const PATIENCE: Duration = Duration::from_secs(10);

/// A handle on the database in one directory.
pub struct Store {
    /// `None` for a user with no home, which matters only once something is to be stored.
    dir: Option<PathBuf>,
    keys: Arc<Keys>,
    tasks: OnceLock<Result<mpsc::Sender<Task>, Error>>,
}

impl Store {
    /// Touches nothing.
    pub fn with_key(dir: Option<PathBuf>, place: KeyPlace) -> Self {
        let keys = Keys::new(dir.clone().unwrap_or_default(), place).into();
        Self { dir, keys, tasks: OnceLock::new() }
    }

    #[cfg(test)]
    pub fn new(dir: Option<PathBuf>) -> Self {
        Self::with_key(dir, KeyPlace::InStore)
    }

    /// Whether whoever has a copy of the directory can open what is sealed.
    pub fn has_its_key_inside(&self) -> bool {
        self.keys.place == KeyPlace::InStore
    }

    pub fn keys(&self) -> &Arc<Keys> {
        &self.keys
    }

    pub fn dir(&self) -> Result<&Path, Error> {
        self.dir.as_deref().ok_or_else(|| Error::no_home(FILE))
    }

    pub fn exists(&self) -> bool {
        self.dir().is_ok_and(|dir| dir.join(FILE).exists())
    }

    /// Opens it, if it exists, so that the first job need not wait for that. That job reports any failure.
    pub fn open_ahead(&self) {
        if self.exists() {
            drop(self.run(|_: &mut Connection| Ok(())));
        }
    }

    /// The databases that were set aside as damaged, and their logs.
    pub fn set_aside(&self) -> Vec<PathBuf> {
        self.dir.iter().flat_map(|dir| file::set_aside(&dir.join(FILE))).collect()
    }

    /// Queues the job at once: it runs whether or not its result is awaited.
    pub fn run<T: Send + 'static, J: Job<T>>(
        &self,
        mut job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        self.queue(move |worker, deadline| worker.run(&mut job, deadline))
    }

    /// Like [`Self::run`], for a job that only reads. It works on a disk that is full or read-only too.
    pub fn read<T: Send + 'static, J: Job<T>>(
        &self,
        mut job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        self.queue(move |worker, deadline| worker.read(&mut job, deadline))
    }

    /// Like [`Self::run`], but a job that fails is kept, and tried again until it succeeds.
    pub fn run_until_done<T: Send + 'static, J: Job<T>>(
        &self,
        mut job: J,
    ) -> impl Future<Output = Result<T, Error>> + use<T, J> {
        self.queue(move |worker, deadline| {
            let result = worker.run(&mut job, deadline);
            result.inspect_err(|_| worker.try_later(Box::new(move |db: &mut Connection| job(db).map(drop))))
        })
    }

    fn queue<T, F>(&self, work: F) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Worker, Instant) -> Result<T, Error> + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let deadline = Instant::now() + PATIENCE;
        let task: Task = Box::new(move |worker| _ = sender.send(work(worker, deadline)));
        let tasks = self.tasks.get_or_init(|| Worker::start(self.dir()?.join(FILE), self.keys.clone()));
        let queued = tasks.clone().and_then(|tasks| tasks.send(task).map_err(|_| Error::stopped(FILE)));
        async move {
            queued?;
            result.await.map_err(|_| Error::stopped(FILE))?
        }
    }
}

#[cfg(test)]
mod tests;
