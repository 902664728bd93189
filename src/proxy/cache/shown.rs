//! Empties the cache when a caller is shown a version of a CRD or an APIService that the cache has not seen.
//!
//! A script that has waited for `Established` expects the next discovery to have the kind. Statuses are not read:
//! each change of one makes a new version, and a version that was shown before has already emptied the cache.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use super::Cache;
use crate::cluster::body::{Tap, is_gzipped};
use crate::k8s::caller::digest;
use crate::k8s::encoding::Encoding;
use crate::k8s::scan::{Scanner, Shape, Sighting};

/// Beyond this many, all are forgotten, which only empties the cache once more.
const MAX_VERSIONS: usize = 20_000;

/// Reads an answer about CRDs or APIServices. It sees each chunk before the caller does.
pub struct ChangeDetector {
    cache: Arc<Cache>,
    /// `None` if the answer cannot be scanned. Any chunk of it then counts as a change.
    scanner: Option<Scanner>,
}

impl ChangeDetector {
    pub fn new(cache: Arc<Cache>, shape: Shape, answer: &HeaderMap) -> Self {
        let scanner =
            Encoding::of(answer).and_then(|encoding| Scanner::new(shape, encoding, is_gzipped(answer)).ok());
        Self { cache, scanner }
    }

    fn shows_change(&mut self, chunk: &[u8]) -> bool {
        let Some(scanner) = &mut self.scanner else { return !chunk.is_empty() };
        let mut shows_change = false;
        if scanner.feed(chunk, &mut |sighting| shows_change |= self.cache.remember_version(sighting)).is_err()
        {
            self.scanner = None;
            return true;
        }
        shows_change
    }
}

impl Tap for ChangeDetector {
    fn data(&mut self, chunk: &Bytes) {
        if self.shows_change(chunk) {
            self.cache.discovery_changed();
        }
    }
}

impl Cache {
    /// Returns whether this version of the object is new.
    fn remember_version(&self, object: Sighting<'_>) -> bool {
        let versions = &mut self.state.lock().shown_versions;
        if versions.len() >= MAX_VERSIONS {
            versions.clear();
        }
        let version = digest([object.uid, object.resource_version, &[u8::from(object.deleted)]]);
        object.resource_version.is_empty() || versions.insert(version)
    }
}
