//! Keeps a user's proxies from changing what another of them is judging.
//!
//! A precondition ties a request to its own object, but no precondition covers the object's dependents or their
//! other owners. So requests take a lock from before their lookups until their answer. Locks are files in the
//! state directory, which the kernel releases when a process dies.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::hash::Hasher;
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use siphasher::sip::SipHasher13;
use tokio::sync::{Mutex, MutexGuard};

/// Namespaces share so many locks, so that the files stay few.
const SHARDS: u64 = 16;
/// The longest wait for a lock. Its holder may be suspended.
const PATIENCE: Duration = Duration::from_secs(5);
/// For so long after a wait in vain, a proxy hardly waits, so that a command does not pay for each of its requests.
const REMEMBER_STUCK: Duration = Duration::from_secs(30);

/// A side of a lock. Any number of requests can be on one side, as long as none is on the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Removing,
    Adding,
    /// Nothing runs beside it.
    Both,
}

/// The sides that a request takes of a namespace's two locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// Between the delete of a namespace or a CRD, and the making of objects in it.
    pub contents: Option<Side>,
    /// Between any delete, and a write that gives an object an owner or a guard's label.
    pub owners: Option<Side>,
}

impl Access {
    /// What covers both.
    pub fn and(self, other: Self) -> Self {
        let and = |a: Option<Side>, b| {
            if a.zip(b).is_some_and(|(a, b)| a != b) { Some(Side::Both) } else { a.or(b) }
        };
        Self { contents: and(self.contents, other.contents), owners: and(self.owners, other.owners) }
    }

    pub fn is_exclusive(self) -> bool {
        self.owners == Some(Side::Both)
    }
}

/// One cluster's locks.
pub struct Locks {
    /// `None` for a user with no state directory.
    dir: Option<PathBuf>,
    last_timeout: parking_lot::Mutex<Option<tokio::time::Instant>>,
}

/// Released when it is dropped.
pub struct Lock {
    pub access: Access,
    files: Vec<File>,
    _in_process: Option<MutexGuard<'static, ()>>,
    /// Why other proxies are not kept out, if they are not.
    pub failure: Option<io::Error>,
}

/// By a hash of each type, when a write last gave one of its objects an owner or a guard's label.
pub struct Linked(HashMap<u64, i64>);

impl Linked {
    /// It changes with each such write. Zero if there was none.
    pub fn mark_of(&self, kind: &str) -> i64 {
        self.0.get(&hash(kind)).copied().unwrap_or(0)
    }
}

/// The same in every process.
fn hash(text: &str) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(text.as_bytes());
    hasher.finish()
}

impl Locks {
    /// Touches nothing.
    pub fn new(state_dir: Option<PathBuf>, cluster: &str) -> Self {
        Self {
            dir: state_dir.map(|dir| dir.join(format!("locks/{:016x}", hash(cluster)))),
            last_timeout: None.into(),
        }
    }

    /// An empty `namespace` is for what is in none.
    pub async fn take(&self, access: Access, namespace: &str) -> Lock {
        // Without files, this still keeps one proxy from deleting both of an object's owners at once.
        static EXCLUSIVE: Mutex<()> = Mutex::const_new(());
        let mut lock = Lock { access, files: Vec::new(), _in_process: None, failure: None };
        let is_stuck = self.last_timeout.lock().is_some_and(|time| time.elapsed() < REMEMBER_STUCK);
        let patience = if is_stuck && !access.is_exclusive() { PATIENCE / 20 } else { PATIENCE };
        lock.failure =
            match tokio::time::timeout(patience, self.take_all(access, namespace, &mut lock.files)).await {
                Ok(taken) => taken.err(),
                Err(_) => {
                    let mut last = self.last_timeout.lock();
                    *last = last.filter(|_| is_stuck).or(Some(tokio::time::Instant::now()));
                    return Lock { failure: Some(io::ErrorKind::TimedOut.into()), ..lock };
                }
            };
        if lock.failure.is_some() && access.is_exclusive() {
            lock._in_process = tokio::time::timeout(PATIENCE, EXCLUSIVE.lock()).await.ok();
        }
        lock
    }

    async fn take_all(&self, access: Access, namespace: &str, files: &mut Vec<File>) -> io::Result<()> {
        // Always in this order, so that no two requests wait for each other.
        let mut wanted = Vec::new();
        for (name, side) in [("contents", access.contents), ("owners", access.owners)] {
            // The delete of what is in no namespace can reach into any.
            let is_everywhere = namespace.is_empty() && side != Some(Side::Adding);
            let shards = (0..SHARDS).filter(|shard| is_everywhere || *shard == hash(namespace) % SHARDS);
            wanted.extend(shards.filter_map(|shard| Some((format!("{shard}.{name}"), side?))));
        }
        if wanted.len() > 2 {
            // A slow request in one namespace is waited out first, with the others left open.
            for (name, side) in &wanted {
                self.take_one(name, *side).await?;
            }
        }
        for (name, side) in &wanted {
            files.extend(self.take_one(name, *side).await?);
        }
        Ok(())
    }

    async fn take_one(&self, name: &str, side: Side) -> io::Result<Vec<File>> {
        let open = |part| self.open(&format!("{name}.{part}"));
        let (gate, removing, adding) = (open("gate")?, open("removing")?, open("adding")?);
        // Whoever waits holds the gate, so that a stream of requests on the other side cannot keep it out for ever.
        wait_for(&gate).await?;
        let (own, other) = if side == Side::Adding { (adding, removing) } else { (removing, adding) };
        wait_for(&other).await?;
        if side == Side::Both {
            wait_for(&own).await?;
            return Ok(vec![own, other]);
        }
        // Only one who is on both sides could refuse this, and that one would have held `other` too.
        own.try_lock_shared()?;
        Ok(vec![own])
    }

    fn open(&self, name: &str) -> io::Result<File> {
        let dir = self.dir.as_ref().ok_or_else(|| io::Error::other("there is no state directory"))?;
        let open = || File::options().append(true).create(true).mode(0o600).open(dir.join(name));
        open()
            .or_else(|_| fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| open()))
    }

    /// Tells every proxy that its lists of this type are out of date.
    pub fn note_attached(&self, kind: &str) {
        self.touch(&marker(kind));
    }

    /// Tells every proxy that its notes on this type are out of date. An empty file needs no room on the disk.
    pub fn note_linked(&self, kind: &str, namespace: &str) {
        self.touch(&format!("{}.{}.linked", hash(namespace) % SHARDS, hash(kind)));
    }

    /// In a namespace and those that share its locks, or with an empty one in any.
    pub fn linked(&self, namespace: &str) -> Linked {
        let read = |file: fs::DirEntry| {
            let name = file.file_name();
            let (shard, kind) = name.to_str()?.strip_suffix(".linked")?.split_once('.')?;
            (namespace.is_empty() || shard.parse() == Ok(hash(namespace) % SHARDS)).then_some(())?;
            let time = jiff::Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok()?;
            Some((kind.parse().ok()?, time.as_microsecond()))
        };
        let mut marks = HashMap::<u64, i64>::new();
        for (kind, time) in self.dir.iter().flat_map(fs::read_dir).flatten().flatten().filter_map(read) {
            let mark = marks.entry(kind).or_default();
            *mark = mark.wrapping_add(time);
        }
        Linked(marks)
    }

    fn touch(&self, name: &str) {
        // The time that the kernel would give it is some milliseconds behind the clock.
        let noted = self.open(name).and_then(|file| file.set_modified(SystemTime::now()));
        _ = noted.inspect_err(|error| tracing::debug!(error = error.to_string(), "a write was not marked"));
    }

    pub fn was_attached_since(&self, kind: &str, time: Instant) -> bool {
        let modified =
            self.dir.as_ref().and_then(|dir| fs::metadata(dir.join(marker(kind))).ok()?.modified().ok());
        modified.is_some_and(|modified| modified.elapsed().unwrap_or_default() <= time.elapsed())
    }
}

fn marker(kind: &str) -> String {
    format!("{:03x}.attached", hash(kind) % 0x1000)
}

/// Takes the file's exclusive lock. It polls, since a thread that was blocked on it could not be called off.
async fn wait_for(file: &File) -> io::Result<()> {
    let mut pause = Duration::from_millis(1);
    while let Err(error) = file.try_lock() {
        if let TryLockError::Error(error) = error {
            return Err(error);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(16));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Side::*;
    use super::*;

    fn owners(side: Side) -> Access {
        Access { owners: Some(side), contents: None }
    }

    #[tokio::test(start_paused = true)]
    async fn only_requests_on_one_side_of_a_lock_run_together_in_a_namespace() {
        let dir = tempfile::tempdir().unwrap();
        let [mine, theirs] = [(); 2].map(|()| Locks::new(Some(dir.path().into()), "cluster"));
        for (first, second, namespace, is_free) in [
            (owners(Removing), owners(Removing), "a", true),
            (owners(Adding), owners(Adding), "a", true),
            (owners(Removing), owners(Adding), "a", false),
            (owners(Adding), owners(Removing), "a", false),
            (owners(Removing), owners(Both), "a", false),
            (owners(Both), owners(Removing), "a", false),
            (owners(Both), owners(Adding), "a", false),
            (owners(Both), owners(Both), "b", true),
            (owners(Adding), owners(Removing), "", false),
            (owners(Both), Access { contents: Some(Adding), owners: None }, "a", true),
        ] {
            let held = mine.take(first, "a").await;
            assert!(held.failure.is_none());
            let lock = theirs.take(second, namespace).await;
            assert_eq!(lock.failure.is_none(), is_free, "{first:?} then {second:?} in {namespace:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspended_holder_is_waited_for_once() {
        let dir = tempfile::tempdir().unwrap();
        let [mine, theirs] = [(); 2].map(|()| Locks::new(Some(dir.path().into()), "cluster"));
        let (_held, start) = (theirs.take(owners(Removing), "").await, tokio::time::Instant::now());
        for _ in 0..10 {
            assert!(mine.take(owners(Adding), "a").await.failure.is_some());
        }
        assert!(start.elapsed() < 2 * PATIENCE);
    }

    #[test]
    fn a_write_through_one_proxy_outdates_anothers_list_of_that_type() {
        let dir = tempfile::tempdir().unwrap();
        let [mine, theirs] = [(); 2].map(|()| Locks::new(Some(dir.path().into()), "cluster"));
        let listed = Instant::now();
        theirs.note_attached("secrets");
        assert_eq!(["secrets", "pods"].map(|kind| mine.was_attached_since(kind, listed)), [true, false]);
    }
}
