//! A command that deletes many objects of a type has them read by one list, and not each by a round trip of its own.
//!
//! Such a copy may be some seconds old. It is only for a delete that is tied to the copy's resourceVersion.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::throttle::throttled;
use crate::cluster::client::Client;
use crate::cluster::discovery::dry_run::honours_dry_run;
use crate::k8s::json;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA, ACCEPT_METADATA_LIST, Metadata, Object};
use crate::k8s::query::escape;
use crate::k8s::request::Resource;

const MAX_AGE: Duration = Duration::from_secs(10);
/// So many objects are read one by one, unless selectors narrow their list.
const ALONE: usize = 2;
const PAGE_OBJECTS: usize = 250;
/// Larger objects take longer to fetch than a round trip saves.
const PAGE_BYTES: usize = 4 << 20;
const HELD_BYTES: usize = 8 << 20;
/// Of the objects that no page has had, the most that are read one by one.
const MAX_READS: usize = 8;
/// The pages that are read on trust. Each further one has to be earned by so many deletes that needed no read.
const FREE_PAGES: usize = 3;
const HITS_PER_PAGE: usize = 10;

type ByCommand<T> = Mutex<HashMap<(u128, String), T>>;

/// The commands that are deleting now.
#[derive(Default)]
pub struct Batches {
    /// By command and collection.
    batches: ByCommand<Arc<tokio::sync::Mutex<Batch>>>,
    /// By command and type, the selectors with which it has chosen what to delete.
    selectors: ByCommand<(String, Instant)>,
}

/// One command's deletes in one collection.
#[derive(Default)]
pub struct Batch {
    /// If not, it has only metadata.
    is_whole: bool,
    used: Option<Instant>,
    selectors: Option<String>,
    deletes: usize,
    hits: usize,
    pages: usize,
    has_failed: bool,
    /// When the oldest copy was asked for.
    begun: Option<Instant>,
    /// The token for the next page. Empty after the last.
    next: String,
    /// The `kind` and `apiVersion` that the items of a built-in type's list lack.
    head: Map<String, Value>,
    /// By name.
    copies: HashMap<String, Box<RawValue>>,
    bytes: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    kind: String,
    api_version: String,
    #[serde(default)]
    metadata: Metadata,
    items: Option<Vec<Box<RawValue>>>,
}

impl Batches {
    /// Notes selectors that the command's objects of this type are likely to fit.
    pub fn note_selectors(&self, command: u128, target: Resource<'_>, selectors: String) {
        self.selectors.lock().insert((command, target.type_name()), (selectors, Instant::now()));
    }

    /// That of the target's collection. The command's other deletes wait while it is held, and so share its pages.
    pub async fn of(&self, command: u128, target: Resource<'_>, is_whole: bool) -> OwnedMutexGuard<Batch> {
        let key = (command, Resource { name: "", ..target }.url());
        let slot = self.batches.lock().entry(key).or_default().clone();
        let mut batch = slot.lock_owned().await;
        if batch.used.is_none() || batch.is_whole != is_whole {
            let selectors = self.selectors.lock().get(&(command, target.type_name())).map(|it| it.0.clone());
            *batch = Batch { is_whole, selectors, ..Batch::default() };
        }
        if batch.begun.is_some_and(|time| time.elapsed() >= MAX_AGE) {
            (batch.begun, batch.next, batch.copies, batch.bytes) = Default::default();
        }
        batch.used = Some(Instant::now());
        batch
    }

    pub fn sweep(&self) {
        let is_recent = |time: Instant| time.elapsed() < MAX_AGE;
        self.selectors.lock().retain(|_, (_, time)| is_recent(*time));
        self.batches
            .lock()
            .retain(|_, slot| slot.try_lock().map_or(true, |it| it.used.is_some_and(is_recent)));
    }
}

impl Batch {
    /// For a delete. Each copy is given out once, so a delete that is judged again reads its object anew.
    pub async fn take(&mut self, client: &Client<'_>, target: Resource<'_>) -> Option<Value> {
        self.deletes += 1;
        if !self.copies.contains_key(target.name) && self.is_worth_a_page(self.deletes) {
            // Commands mostly go by the order of the list, so the earlier page is done with.
            (self.copies, self.bytes) = Default::default();
            self.read_page(client, target, |_| true).await;
        }
        let copy = json::from_slice::<Map<_, _>>(self.copies.remove(target.name)?.get().as_bytes()).ok()?;
        self.hits += 1;
        Some(self.head.clone().into_iter().chain(copy).collect())
    }

    /// Reads the objects that the command is about to delete. Those that are neither returned nor taken out of `names`
    /// are too many to be read one by one.
    pub async fn read_named(
        &mut self,
        client: &Client<'_>,
        collection: Resource<'_>,
        names: &mut BTreeSet<String>,
    ) -> Vec<Metadata> {
        let mut found = Vec::new();
        while self.bytes < HELD_BYTES && self.is_worth_a_page(names.len()) {
            let page = self.read_page(client, collection, |name| names.remove(name)).await;
            self.hits += page.len();
            found.extend(page);
        }
        if names.len() > MAX_READS {
            return found;
        }
        self.begun.get_or_insert_with(Instant::now);
        let (accept, urls) =
            (if self.is_whole { ACCEPT_JSON } else { ACCEPT_METADATA }, std::mem::take(names));
        let read =
            |url: String| async move { throttled(|| client.json::<Box<RawValue>>(&url, accept)).await };
        let reads: Vec<_> = urls.iter().map(|name| read(Resource { name, ..collection }.url())).collect();
        let is_trusted = async { urls.is_empty() || honours_dry_run(client, collection).await };
        let (copies, is_trusted) = tokio::join!(join_all(reads), is_trusted);
        self.has_failed |= !is_trusted;
        found.extend(copies.into_iter().flatten().filter_map(|(copy, _)| self.keep(copy, |_| true)));
        found
    }

    fn is_worth_a_page(&self, objects: usize) -> bool {
        let has_more = self.begun.is_none() || !self.next.is_empty();
        objects > if self.selectors.is_some() { 1 } else { ALONE }
            && has_more
            && !self.has_failed
            && self.pages < FREE_PAGES + self.hits / HITS_PER_PAGE
    }

    /// Returns the objects whose names are wanted.
    async fn read_page(
        &mut self,
        client: &Client<'_>,
        target: Resource<'_>,
        mut is_wanted: impl FnMut(&str) -> bool,
    ) -> Vec<Metadata> {
        self.begun.get_or_insert_with(Instant::now);
        self.pages += 1;
        // A server that is not trusted with a dry run may disregard a precondition too.
        let (page, is_trusted) = tokio::join!(self.fetch(client, target), honours_dry_run(client, target));
        self.has_failed = page.is_none() || !is_trusted;
        let Some(Page { kind, api_version, metadata, items }) = page else { return Vec::new() };
        let kind = kind.strip_suffix("List").unwrap_or_default();
        self.head = Map::from_iter([("kind".into(), kind.into()), ("apiVersion".into(), api_version.into())]);
        self.next = metadata.r#continue;
        items.into_iter().flatten().filter_map(|copy| self.keep(copy, &mut is_wanted)).collect()
    }

    fn keep(&mut self, copy: Box<RawValue>, mut is_wanted: impl FnMut(&str) -> bool) -> Option<Metadata> {
        let Object { metadata } = json::from_slice(copy.get().as_bytes()).ok()?;
        let metadata = is_wanted(&metadata.name).then_some(metadata)?;
        if !self.has_failed {
            self.bytes += copy.get().len();
            self.copies.insert(metadata.name.clone(), copy);
        }
        Some(metadata)
    }

    async fn fetch(&self, client: &Client<'_>, target: Resource<'_>) -> Option<Page> {
        let (collection, selectors) = (Resource { name: "", ..target }.url(), self.selectors.as_deref());
        let url = format!(
            "{collection}?limit={PAGE_OBJECTS}&continue={}&{}",
            escape(&self.next),
            selectors.unwrap_or_default()
        );
        let accept = if self.is_whole { ACCEPT_JSON } else { ACCEPT_METADATA_LIST };
        let (body, _) =
            throttled(|| client.stream(url.trim_end_matches('&'), accept, PAGE_BYTES)).await.ok()?;
        json::from_slice(body.as_full()?).ok()
    }
}
