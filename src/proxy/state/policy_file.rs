//! A proxy's policy file, and the floor under it if it has one.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};

use crate::cluster::crypto::sha256;
use crate::policy::{Defaults, floor, read};

pub struct PolicyFile {
    pub path: PathBuf,
    pub floor: Option<PathBuf>,
    pub defaults: Defaults,
}

/// The bytes of the files at one moment, or why they cannot be read.
pub struct Content {
    own: Result<Vec<u8>, String>,
    floor: Option<Result<Vec<u8>, String>>,
}

impl Content {
    /// It changes when either file does.
    pub fn fingerprint(&self) -> String {
        let of =
            |file: &Result<Vec<u8>, String>| file.as_ref().map_or_else(String::clone, |bytes| sha256(bytes));
        [&self.own].into_iter().chain(&self.floor).map(of).collect()
    }
}

impl PolicyFile {
    pub fn read(&self) -> Content {
        let bytes = |path: &Path| bytes_of(path).map_err(|error| format!("{error:#}"));
        Content { own: bytes(&self.path), floor: self.floor.as_deref().map(bytes) }
    }

    /// The text of the policy that is to be in force, and why that is not the file's. In its place comes `last_good`.
    /// The floor applies to that too, and stands alone if there is none.
    pub fn choose(
        &self,
        content: Content,
        last_good: Option<Vec<u8>>,
    ) -> (Option<Vec<u8>>, Option<anyhow::Error>) {
        let floor = match content.floor.transpose() {
            Ok(floor) => floor,
            Err(error) => return (last_good, Some(anyhow!(error))),
        };
        let whole = |own: &[u8]| match &floor {
            None => self.defaults.read(own).map(|_| own.to_vec()),
            Some(floor) => floor::combine(self.defaults, floor, own).map(|both| both.text.into()),
        };
        let invalid = || format!("the policy {} is invalid", self.path.display());
        match content.own.map_err(|error| anyhow!(error)).and_then(|own| whole(&own).with_context(invalid)) {
            Ok(text) => (Some(text), None),
            Err(error) => {
                let raised = floor.as_ref().and_then(|_| whole(last_good.as_deref().unwrap_or(b"{}")).ok());
                (raised.or(last_good), Some(error))
            }
        }
    }
}

pub fn bytes_of(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::File::open(path)
        .and_then(read::bytes_of)
        .with_context(|| format!("cannot read the policy {}", path.display()))
}
