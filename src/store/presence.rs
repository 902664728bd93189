//! Tells whether the process that wrote a row still lives.
//!
//! Each holds a lock on a file of its own, which the kernel releases however it ends. Unlike a process ID,
//! that holds across containers and reboots. Call these only inside a write transaction, which keeps one
//! process from sweeping away the file that another has made but not yet locked.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use super::files::{create_private, create_private_dir};

const DIR: &str = "processes";

/// This process's sign of life.
pub struct Presence {
    pub id: String,
    _lock: File,
}

impl Presence {
    /// Also removes the files of processes that have ended.
    pub fn announce(store_dir: &Path) -> io::Result<Self> {
        let dir = store_dir.join(DIR);
        create_private_dir(&dir)?;
        for entry in fs::read_dir(&dir)?.flatten() {
            if has_ended(store_dir, &entry.file_name().to_string_lossy()) {
                _ = fs::remove_file(entry.path());
            }
        }
        let id = format!("{}-{:016x}", std::process::id(), fastrand::u64(..));
        let lock = create_private(&dir.join(&id))?;
        lock.try_lock()?;
        Ok(Self { id, _lock: lock })
    }
}

/// False if that cannot be told.
pub fn has_ended(store_dir: &Path, id: &str) -> bool {
    match File::open(store_dir.join(DIR).join(id)) {
        Ok(file) => file.try_lock_shared().is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}
