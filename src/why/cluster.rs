//! What the cluster holds, read once each, and a list of what could not be seen.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Context;
use serde_json::Value;

use crate::cluster::client::{Client, Failure};
use crate::cluster::discovery::kinds::Kinds;
use crate::cluster::impact::{Lister, Place};
use crate::cluster::upstream::Upstream;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::object::{ACCEPT_JSON, Metadata};

/// Up to this many objects are read one by one. For more, their types are listed.
const MAX_SINGLE_READS: usize = 20;

/// Shows a line while the user waits.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// An object with its spec and status.
pub struct FullObject {
    pub item: Arc<Item>,
    pub body: Value,
}

/// Full objects, by their URLs.
pub type FullObjects = Rc<BTreeMap<String, FullObject>>;

/// The cluster, as far as the user may read it.
pub struct Cluster<'a> {
    pub client: Client<'a>,
    pub kinds: Kinds,
    pub progress: Progress<'a>,
    pub unseen: RefCell<BTreeSet<String>>,
    /// The resource types that the server failed to list.
    pub unlisted: RefCell<Vec<(String, Failure)>>,
    /// Once many objects are in question, a list is cheaper than a read of each.
    prefers_lists: Cell<bool>,
    objects: RefCell<HashMap<String, Result<Option<Value>, Failure>>>,
    lists: RefCell<HashMap<String, Result<FullObjects, Failure>>>,
}

impl<'a> Cluster<'a> {
    pub async fn discover(upstream: &'a Upstream, progress: Progress<'a>) -> anyhow::Result<Self> {
        let client = Client::own(upstream).patient();
        progress("reading discovery");
        let kinds = Kinds::discover(&client).await.context("cannot read the cluster's discovery")?;
        Ok(Self {
            client,
            kinds,
            progress,
            unseen: RefCell::default(),
            unlisted: RefCell::default(),
            prefers_lists: Cell::new(false),
            objects: RefCell::default(),
            lists: RefCell::default(),
        })
    }

    /// An object of which only the name is known. `None` if the cluster has no such type.
    pub fn item(&self, kind: &str, namespace: &str, name: &str) -> Option<Item> {
        let metadata = Metadata { namespace: namespace.into(), name: name.into(), ..Metadata::default() };
        Some(Item { kind: self.kinds.named(kind)?.clone(), metadata })
    }

    fn could_not_see(&self, what: &str, failure: &Failure) {
        self.unseen.borrow_mut().insert(format!("{what}: {}", failure.briefly()));
    }

    /// Says how many objects are about to be read.
    pub fn expect_reads(&self, count: usize) {
        self.prefers_lists.set(self.prefers_lists.get() || count > MAX_SINGLE_READS);
    }

    /// `None` if it could not be read, and `Some(None)` if it does not exist.
    pub async fn get(&self, item: &Item) -> Option<Option<Value>> {
        self.try_get(item).await.inspect_err(|failure| self.could_not_see(&item.to_string(), failure)).ok()
    }

    async fn try_get(&self, item: &Item) -> Result<Option<Value>, Failure> {
        if let Some(known) = self.objects.borrow().get(&item.url()) {
            return known.clone();
        }
        let found = match self.client.get(&item.url()).await {
            Ok(object) => Ok(Some(object)),
            Err(Failure::NOT_FOUND) => Ok(None),
            Err(failure) => Err(failure),
        };
        self.objects.borrow_mut().insert(item.url(), found.clone());
        found
    }

    /// The spec and status of an object that is known to exist.
    pub async fn whole(&self, item: &Item) -> Option<Value> {
        if !self.prefers_lists.get() {
            return self.get(item).await?;
        }
        let all = self.list(&item.kind.name, &item.metadata.namespace).await?;
        Some(all.get(&item.url())?.body.clone())
    }

    /// Reads an object in whichever way the user may. A failure is the caller's to report.
    pub async fn find(&self, item: &Item) -> Result<Option<Value>, Failure> {
        if self.prefers_lists.get()
            && let Ok(all) = self.try_list(&item.kind.name, &item.metadata.namespace).await
        {
            return Ok(all.get(&item.url()).map(|whole| whole.body.clone()));
        }
        self.try_get(item).await
    }

    /// `None` if they could not be seen. An empty namespace is all of them.
    pub async fn list(&self, kind: &str, namespace: &str) -> Option<FullObjects> {
        self.try_list(kind, namespace).await.inspect_err(|failure| self.could_not_see(kind, failure)).ok()
    }

    /// The same, but a failure is the caller's to report.
    pub async fn try_list(&self, kind: &str, namespace: &str) -> Result<FullObjects, Failure> {
        let Some(kind) = self.kinds.named(kind) else { return Ok(FullObjects::default()) };
        let url = kind.url(namespace, "");
        if let Some(known) = self.lists.borrow().get(&url) {
            return known.clone();
        }
        let mut all = BTreeMap::new();
        let page = |page: Vec<Value>| {
            for body in page {
                let item = Arc::new(Item { kind: kind.clone(), metadata: Metadata::of(&body) });
                all.insert(item.url(), FullObject { item, body: without_bulk(body) });
            }
            true
        };
        let found = self.client.list(&url, "", ACCEPT_JSON, page).await.map(|_| Rc::new(all));
        self.lists.borrow_mut().insert(url, found.clone());
        found
    }

    /// The metadata of all objects of the wanted kinds. An empty namespace is all of them.
    pub async fn inventory(&self, namespace: &str, wanted: impl Fn(&Kind) -> bool) -> Vec<Arc<Item>> {
        self.prefers_lists.set(true);
        let kinds: Vec<_> =
            self.kinds.all.iter().filter(|kind| kind.holds_things && wanted(kind)).cloned().collect();
        let show = self.progress;
        let progress = |done, total| show(&format!("listed {done} of {total} resource types"));
        let lister = Lister { progress: Some(&progress), ..Lister::new(self.client.clone()) };
        let place = if namespace.is_empty() { Place::Everywhere } else { Place::In(namespace.into()) };
        let mut items = Vec::new();
        for (kind, listed) in kinds.iter().zip(lister.lists(&kinds, &place).await) {
            match listed {
                Ok(listed) => items.extend(listed.iter().cloned()),
                Err(failure) => {
                    self.could_not_see(&kind.name, &failure);
                    self.unlisted
                        .borrow_mut()
                        .extend(failure.may_pass().then(|| (kind.name.clone(), failure)));
                }
            }
        }
        items
    }
}

/// Drops what makes a pod large.
fn without_bulk(mut object: Value) -> Value {
    const BULK: [&str; 5] =
        ["managedFields", "annotations", "containers", "initContainers", "containerStatuses"];
    let parts = object.as_object_mut().into_iter().flat_map(|parts| parts.values_mut());
    for part in parts.filter_map(Value::as_object_mut) {
        part.retain(|key, _| !BULK.contains(&key.as_str()));
    }
    object
}
