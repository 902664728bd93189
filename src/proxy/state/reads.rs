//! The objects that callers have just been shown. Most tools read an object before they write it, and that answer
//! spares the proxy a round trip of its own.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;

use crate::cluster::body::inflate;
use crate::cluster::client::{Client, Failure};
use crate::k8s::body::MAX_BYTES;
use crate::k8s::caller::{Caller, digest};
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::request::Resource;
use crate::k8s::{helm, json};

/// For so long an answer is taken to be how the object still is.
const FRESH: Duration = Duration::from_secs(1);
/// A pending record is one command's lock on its release, and helm may wait this long before it writes that again.
const HELMS_WAIT: Duration = Duration::from_secs(300);
const MAX_COUNT: usize = 256;
const MAX_HELD: usize = 6 << 20;

/// One object, and who is shown it in which version.
#[derive(Clone, Copy)]
pub struct Key {
    object: u128,
    view: u128,
}

impl Key {
    pub fn new(headers: &HeaderMap, target: Resource<'_>) -> Self {
        let Resource { group, version, namespace, resource, name, .. } = target;
        Self {
            object: digest([group, namespace, resource, name].map(str::as_bytes)),
            view: digest([&Caller::of(headers).0.to_le_bytes(), version.as_bytes()]),
        }
    }
}

/// An object as it was at one moment.
#[derive(Clone)]
pub struct Read {
    /// Its JSON, or `None` if it did not exist.
    body: Option<Bytes>,
    /// Only for their `Content-Encoding`. Most answers are never needed, and so never inflated.
    headers: HeaderMap,
    at: Instant,
    /// A revision that the cluster had reached before this was read.
    pub floor: u64,
    /// Whether the proxy has read it, for the write at hand.
    pub is_own: bool,
}

impl Read {
    pub fn new(body: Option<Bytes>, headers: HeaderMap, floor: u64) -> Self {
        Self { body, headers, at: Instant::now(), floor, is_own: false }
    }

    /// Whether it can stand in for a read by this program.
    pub fn is_fresh(&self, user_agent: &str, target: Resource<'_>) -> bool {
        let (age, is_pending) =
            (self.at.elapsed(), |read: Result<Value, _>| read.is_ok_and(|it| helm::is_pending(&it)));
        age < FRESH
            || age < HELMS_WAIT
                && helm::is_its_own_record(user_agent, target)
                && self.object().is_some_and(is_pending)
    }

    /// As a lookup would give it. `None` if the answer was something else, such as a table.
    pub fn object(&self) -> Option<Result<Value, Failure>> {
        let Some(body) = &self.body else { return Some(Err(Failure::NOT_FOUND)) };
        json::from_slice(&inflate(&self.headers, body, MAX_BYTES)?).ok().filter(is_whole).map(Ok)
    }

    fn bytes(&self) -> usize {
        self.body.as_ref().map_or(0, Bytes::len)
    }
}

/// Whether it is an object itself, and not a view of one or a Status.
pub fn is_whole(answer: &Value) -> bool {
    answer["metadata"]["name"].is_string()
        && !answer["apiVersion"].as_str().is_some_and(|it| it.starts_with("meta.k8s.io/"))
}

/// The last read of each of a few objects, newest first.
#[derive(Default)]
pub struct Reads {
    recent: Mutex<VecDeque<(Key, Read)>>,
    /// The resourceVersion in the answer to the last write, or 0.
    revision: Mutex<u64>,
}

impl Reads {
    pub fn find(&self, key: Key) -> Option<Read> {
        let recent = self.recent.lock();
        let (own, read) = recent.iter().find(|(own, _)| own.object == key.object)?;
        (own.view == key.view).then(|| read.clone())
    }

    pub fn keep(&self, key: Key, read: Read) {
        self.forget(key);
        let (mut recent, mut held) = (self.recent.lock(), 0);
        recent.push_front((key, read));
        let fitting = recent.iter().take(MAX_COUNT).take_while(|(_, read)| {
            held += read.bytes();
            held <= MAX_HELD
        });
        let count = fitting.count();
        recent.truncate(count);
    }

    /// For every caller.
    pub fn forget(&self, key: Key) {
        self.recent.lock().retain(|(own, _)| own.object != key.object);
    }

    pub fn floor(&self) -> u64 {
        *self.revision.lock()
    }

    pub fn note_revision(&self, revision: u64) {
        *self.revision.lock() = revision;
    }

    /// Reads an object that is about to be written, and keeps the answer for the layers below.
    pub async fn look_up(&self, client: &Client<'_>, key: Key, url: &str) -> Result<Read, Failure> {
        let floor = self.floor();
        let body = match client.bytes(url, ACCEPT_JSON).await {
            Err(Failure::Status(StatusCode::NOT_FOUND)) => None,
            answer => Some(answer?.0),
        };
        let read = Read { is_own: true, ..Read::new(body, HeaderMap::new(), floor) };
        self.keep(key, read.clone());
        Ok(read)
    }
}
