//! Keeps a user's proxies from changing what another of them is judging.
//!
//! A precondition ties a request to its own object, but no precondition covers the object's dependents or their
//! other owners. So requests take a lock from before their lookups until their answer. Locks are files in the
//! state directory, which the kernel releases when a process dies.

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
const PATIENCE: Duration = Duration::from_secs(10);

/// What a request does to the question of who goes with whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It deletes, beside any number of other deletes.
    Remove,
    /// It makes an object, or changes its owners or labels, beside any number of its like.
    Attach,
    /// It counts on another owner to stay, or it both attaches and removes. Nothing runs beside it.
    Exclusive,
}

/// One cluster's locks.
pub struct Locks {
    /// `None` for a user with no state directory.
    dir: Option<PathBuf>,
}

/// Released when it is dropped.
pub struct Lock {
    access: Access,
    files: Vec<File>,
    _in_process: Option<MutexGuard<'static, ()>>,
    /// Why other proxies are not kept out, if they are not.
    pub failure: Option<io::Error>,
}

impl Lock {
    pub fn covers(&self, wanted: Access) -> bool {
        [wanted, Access::Exclusive].contains(&self.access)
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
        Self { dir: state_dir.map(|dir| dir.join(format!("locks/{:016x}", hash(cluster)))) }
    }

    /// What is in no namespace can own anything, so an empty `namespace` takes every shard.
    pub async fn take(&self, access: Access, namespace: &str) -> Lock {
        // Without files, this still keeps one proxy from deleting both of an object's owners at once.
        static EXCLUSIVE: Mutex<()> = Mutex::const_new(());
        let mut lock = Lock { access, files: Vec::new(), _in_process: None, failure: None };
        let own = hash(namespace) % SHARDS;
        let take_all = async {
            // Always in this order, so that no two requests wait for each other.
            for shard in (0..SHARDS).filter(|shard| namespace.is_empty() || *shard == own) {
                lock.files.extend(self.take_shard(access, shard).await?);
            }
            Ok(())
        };
        let taken = tokio::time::timeout(PATIENCE, take_all).await;
        lock.failure = taken.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).err();
        if lock.failure.is_some() && access == Access::Exclusive {
            lock._in_process = tokio::time::timeout(PATIENCE, EXCLUSIVE.lock()).await.ok();
        }
        lock
    }

    async fn take_shard(&self, access: Access, shard: u64) -> io::Result<Vec<File>> {
        let open = |name| self.open(&format!("{shard}.{name}"));
        let (gate, removing, attaching) = (open("gate")?, open("removing")?, open("attaching")?);
        // Whoever waits holds the gate, so that a stream of the other kind cannot keep it out for ever.
        wait_for(&gate).await?;
        let (own, other) =
            if access == Access::Attach { (attaching, removing) } else { (removing, attaching) };
        wait_for(&other).await?;
        if access == Access::Exclusive {
            wait_for(&own).await?;
            return Ok(vec![own, other]);
        }
        // Only an exclusive holder could refuse this, and that one would have held `other` too.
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
        // The time that the kernel would give it is some milliseconds behind the clock.
        let noted = self.open(&marker(kind)).and_then(|file| file.set_modified(SystemTime::now()));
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
    use super::Access::*;
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_requests_of_one_kind_run_side_by_side_in_a_namespace() {
        let dir = tempfile::tempdir().unwrap();
        let [mine, theirs] = [(); 2].map(|()| Locks::new(Some(dir.path().into()), "cluster"));
        for (first, second, namespace, is_free) in [
            (Remove, Remove, "a", true),
            (Attach, Attach, "a", true),
            (Remove, Attach, "a", false),
            (Attach, Remove, "a", false),
            (Remove, Exclusive, "a", false),
            (Exclusive, Remove, "a", false),
            (Exclusive, Attach, "a", false),
            (Exclusive, Exclusive, "b", true),
            (Remove, Attach, "", false),
        ] {
            let held = mine.take(first, "a").await;
            assert!(held.failure.is_none());
            let lock = theirs.take(second, namespace).await;
            assert_eq!(lock.failure.is_none(), is_free, "{first:?} then {second:?} in {namespace:?}");
        }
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
