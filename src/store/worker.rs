//! The thread that owns the connection.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::error::{self, Error};
use super::file::{Database, open_read_only, set_aside};
use super::job::Job;
use super::migrations::clear_text;
use super::seal::Keys;

const RETRY: Duration = Duration::from_millis(250);

/// What the thread is sent.
pub type Task = Box<dyn FnOnce(&mut Worker) + Send>;

/// The connection, once there is one, and the jobs that have yet to succeed.
pub struct Worker {
    path: PathBuf,
    keys: Arc<Keys>,
    database: Option<Database>,
    backlog: VecDeque<Box<dyn Job<()>>>,
}

impl Worker {
    /// The thread ends when the sender is dropped.
    pub fn start(path: PathBuf, keys: Arc<Keys>) -> Result<Sender<Task>, Error> {
        let (sender, tasks) = mpsc::channel();
        let worker = Self { path: path.clone(), keys, database: None, backlog: VecDeque::new() };
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || worker.serve(&tasks));
        thread.map(|_| sender).map_err(|error| Error::new(&path, &error.into()))
    }

    pub fn run<T>(&mut self, job: &mut dyn Job<T>, deadline: Instant) -> Result<T, Error> {
        let mut result = self.attempt(job, deadline);
        if let Some(problem) = result.as_ref().err().and_then(error::damage)
            && let Some(damaged) = self.database.take()
        {
            result = damaged.replace(&self.path, problem, deadline).and_then(|database| {
                self.database = Some(database);
                self.attempt(job, deadline)
            });
        }
        result.map_err(|cause| Error::new(&self.path, &cause))
    }

    /// The connection that only reads is not kept, so the store mends once it can be written.
    pub fn read<T>(&mut self, job: &mut dyn Job<T>, deadline: Instant) -> Result<T, Error> {
        self.run(job, deadline).or_else(|error| {
            // SQLite would share its state with the new connection.
            self.database = None;
            open_read_only(&self.path).and_then(|mut db| job(&mut db)).map_err(|_| error)
        })
    }

    pub fn try_later(&mut self, job: Box<dyn Job<()>>) {
        self.backlog.push_back(job);
    }

    fn serve(mut self, tasks: &Receiver<Task>) {
        loop {
            let next = tasks.recv_timeout(if self.backlog.is_empty() { Duration::MAX } else { RETRY });
            self.catch_up();
            match next {
                Ok(task) => task(&mut self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Runs the jobs that failed before, in order, until one fails again.
    fn catch_up(&mut self) {
        while let Some(mut job) = self.backlog.pop_front() {
            if self.run(&mut *job, Instant::now()).is_err() {
                return self.backlog.push_front(job);
            }
        }
    }

    fn attempt<T>(&mut self, job: &mut dyn Job<T>, deadline: Instant) -> anyhow::Result<T> {
        let current = self.database.take().filter(|database| database.is_at(&self.path));
        let mut database = current.map_or_else(|| Database::open(&self.path, deadline), Ok)?;
        // Sealing reads the whole file, so it may be the first to meet damage.
        if let Some(problem) = self.seal(&mut database) {
            database = database.replace(&self.path, problem, deadline)?;
            self.seal(&mut database);
        }
        let connection = &mut self.database.insert(database).connection;
        connection.busy_timeout(deadline.saturating_duration_since(Instant::now()))?;
        job(connection)
    }

    /// Seals any clear text, once for each connection. Returns the damage that stopped it, if any did.
    fn seal(&self, Database { connection, is_new, .. }: &mut Database) -> Option<&'static str> {
        let mut seal = || -> anyhow::Result<()> {
            if std::mem::take(is_new) && clear_text::remains(connection)? {
                clear_text::seal(connection, &self.keys, &set_aside(&self.path))?;
            }
            Ok(())
        };
        let error = seal().err()?;
        error::damage(&error).or_else(|| {
            // Budgets and grants do not need the key, and the next process tries again.
            tracing::warn!(error = format!("{error:#}"), "the history is not all sealed yet");
            None
        })
    }
}
