//! Objects that one kubectl command is about to delete, read many at once so that each costs no round trip.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::impact::whole::{self, PAGE_BYTES};
use crate::k8s::graph::Item;
use crate::k8s::object::ACCEPT_JSON;
use crate::upstream::lookup::{Failure, Lookup};

/// How old a saved object can be.
const MAX_AGE: Duration = Duration::from_secs(2);
/// A command is taken for a long run of deletes once it has read so many objects of one type.
const READS_BEFORE_LIST: u32 = 2;

/// By the command, and the URL of the collection.
#[derive(Default)]
pub struct Siblings(Mutex<HashMap<(u128, String), Run>>);

struct Run {
    reads: u32,
    /// The size of the last object.
    size: usize,
    used: Instant,
    listed: Option<Instant>,
    by_uid: HashMap<String, Box<str>>,
}

impl Siblings {
    pub fn sweep(&self) {
        self.0.lock().retain(|_, run| run.used.elapsed() < MAX_AGE);
    }

    /// The JSON of whatever has the item's name.
    pub(super) async fn read(
        &self,
        lookup: &Lookup<'_>,
        command: u128,
        item: &Item,
    ) -> Result<Box<str>, Failure> {
        let key = (command, item.kind.url(&item.metadata.namespace, ""));
        self.sweep();
        let taken = self.0.lock().remove(&key);
        let mut run = taken.unwrap_or(Run {
            reads: 0,
            size: 1,
            used: Instant::now(),
            listed: None,
            by_uid: HashMap::new(),
        });
        if run.reads >= READS_BEFORE_LIST && run.listed.is_none_or(|listed| listed.elapsed() >= MAX_AGE) {
            run.listed = Some(Instant::now());
            let page =
                whole::page(&mut lookup.pager(&key.1, ""), &item.kind, (PAGE_BYTES / run.size).clamp(1, 500))
                    .await;
            let page = page.ok().flatten().into_iter().flatten();
            run.by_uid = page.map(|(item, json)| (item.metadata.uid.clone(), json)).collect();
        }
        let json = match run.by_uid.remove(&item.metadata.uid) {
            Some(json) => json,
            None => String::from_utf8_lossy(&lookup.bytes(&item.url(), ACCEPT_JSON).await?.0).into(),
        };
        self.0
            .lock()
            .insert(key, Run { reads: run.reads + 1, size: json.len().max(1), used: Instant::now(), ..run });
        Ok(json)
    }
}
