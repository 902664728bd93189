//! A store of answers within a number of bytes. The least recently used go first, and equal bodies are held once.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::upstream::Error;
use crate::k8s::caller::digest;

/// A fetch that is under way. It ends with the answer, or with none if that was too large to hold.
pub type Flight = watch::Receiver<Option<Result<Answer, Error>>>;

/// What an entry costs beyond its headers and body: its slots in three tables, and its header map.
const OVERHEAD: usize = 1024;

/// A whole response.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// What an entry is, which decides what outdates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Document,
    /// A document whose URL has its hash in it.
    Immutable,
    /// No answer: only the time when the apiserver last accepted an identity.
    Accepted,
    LastGood,
    Probe,
}

/// An answer in the store.
pub struct Entry {
    pub answer: Answer,
    pub class: Class,
    pub stored: Instant,
    /// For [`Class::LastGood`].
    pub failing_since: Option<Instant>,
    /// The digest of its body.
    body: u128,
    /// Its key in `by_use`.
    used: u64,
}

/// Entries by key, and in order of use.
#[derive(Default)]
pub struct Store {
    entries: HashMap<u128, Entry>,
    by_use: BTreeMap<u64, u128>,
    /// Bodies by digest, each with the number of entries that share it.
    bodies: HashMap<u128, (Bytes, usize)>,
    clock: u64,
    pub bytes: usize,
    /// Taken by answers that are still arriving.
    pub reserved: usize,
}

fn size_without_body(headers: &HeaderMap) -> usize {
    OVERHEAD + headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 128).sum::<usize>()
}

impl Store {
    pub fn get(&mut self, key: u128) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&key)?;
        self.clock += 1;
        self.by_use.remove(&std::mem::replace(&mut entry.used, self.clock));
        self.by_use.insert(self.clock, key);
        Some(entry)
    }

    pub fn insert(&mut self, key: u128, class: Class, mut answer: Answer, max_bytes: usize) {
        self.remove(key);
        if size_without_body(&answer.headers) + answer.body.len() > max_bytes {
            return;
        }
        // A header's value is a view of its connection's read buffer, and would keep all of that alive.
        for value in answer.headers.values_mut() {
            *value = http::HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone());
        }
        let body = digest([&answer.body[..]]);
        let (shared, sharers) = self.bodies.entry(body).or_insert_with(|| (answer.body.clone(), 0));
        self.bytes += size_without_body(&answer.headers) + if *sharers == 0 { shared.len() } else { 0 };
        *sharers += 1;
        answer.body = shared.clone();
        self.clock += 1;
        self.by_use.insert(self.clock, key);
        self.entries.insert(
            key,
            Entry { answer, class, stored: Instant::now(), failing_since: None, body, used: self.clock },
        );
        self.shrink_to(max_bytes);
    }

    pub fn remove(&mut self, key: u128) -> Option<Answer> {
        let entry = self.entries.remove(&key)?;
        self.by_use.remove(&entry.used);
        self.bytes -= size_without_body(&entry.answer.headers);
        match self.bodies.get_mut(&entry.body) {
            Some((_, sharers @ 2..)) => *sharers -= 1,
            _ => self.bytes -= self.bodies.remove(&entry.body).map_or(0, |(body, _)| body.len()),
        }
        Some(entry.answer)
    }

    pub fn remove_all(&mut self, which: impl Fn(Class) -> bool) {
        let keys: Vec<_> =
            self.entries.iter().filter(|(_, entry)| which(entry.class)).map(|(key, _)| *key).collect();
        keys.into_iter().for_each(|key| _ = self.remove(key));
    }

    pub fn shrink_to(&mut self, max_bytes: usize) {
        while let Some((_, &oldest)) =
            self.by_use.first_key_value().filter(|_| self.bytes + self.reserved > max_bytes)
        {
            self.remove(oldest);
        }
    }

    pub fn documents(&self) -> usize {
        self.entries
            .values()
            .filter(|entry| matches!(entry.class, Class::Document | Class::Immutable))
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(byte: u8) -> Answer {
        Answer { body: vec![byte; 10_000].into(), ..Answer::default() }
    }

    #[test]
    fn equal_bodies_are_held_once_and_all_bytes_come_back() {
        let mut store = Store::default();
        (0..5).for_each(|key| store.insert(key, Class::Document, answer(0), 1 << 20));
        assert_eq!(store.bytes, 10_000 + 5 * OVERHEAD);
        store.remove_all(|_| true);
        assert_eq!((store.bytes, store.bodies.len(), store.by_use.len()), (0, 0, 0));
    }

    #[test]
    fn the_least_recently_used_go_first() {
        let mut store = Store::default();
        for key in 0..100 {
            store.insert(key, Class::Document, answer(key as u8), 50_000);
            assert!(store.get(0).is_some() && store.bytes <= 50_000);
        }
        assert!(store.get(99).is_some() && store.get(1).is_none());
    }
}
