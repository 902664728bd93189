//! A second copy of each latch, which can be shut when the disk is full.
//!
//! It is an empty file, made beforehand as `KEY.open` and renamed to `KEY.shut`. That takes neither a new
//! block nor a new inode, and waits for no other process.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::cluster::crypto::sha256;
use crate::store::{create_private, create_private_dir};

/// The file of one limit of one cluster.
pub struct LatchFile {
    dir: PathBuf,
    open: PathBuf,
    shut: PathBuf,
}

impl LatchFile {
    pub fn new(store_dir: &Path, cluster: &str, name: &str) -> Self {
        let (dir, key) = (store_dir.join("latches"), sha256(format!("{cluster}\n{name}").as_bytes()));
        let named = |state| dir.join(&key[..32]).with_extension(state);
        Self { open: named("open"), shut: named("shut"), dir }
    }

    pub fn is_shut(&self) -> io::Result<bool> {
        self.shut.try_exists()
    }

    pub fn prepare(&self) -> io::Result<()> {
        if !self.open.try_exists()? && !self.is_shut()? {
            create_private_dir(&self.dir)?;
            create_private(&self.open)?;
        }
        Ok(())
    }

    pub fn shut(&self) -> io::Result<()> {
        if self.is_shut()? {
            return Ok(());
        }
        self.prepare()?;
        // Another process may be shutting it too.
        fs::rename(&self.open, &self.shut)
            .or_else(|error| if self.is_shut()? { Ok(()) } else { Err(error) })?;
        File::open(&self.dir)?.sync_all()
    }

    /// Not synced: a latch that a loss of power shuts again does no harm.
    pub fn open(&self) -> io::Result<()> {
        fs::rename(&self.shut, &self.open).or_else(|error| if self.is_shut()? { Err(error) } else { Ok(()) })
    }
}
