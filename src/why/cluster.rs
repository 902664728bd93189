//! What the cluster serves and holds, and a list of what could not be seen.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use http::HeaderMap;
use serde_json::Value;

use crate::k8s::discovery::{ACCEPT_AGGREGATED, Aggregated, Kind};
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA_LIST, Metadata, Object};
use crate::upstream::Upstream;
use crate::upstream::lookup::{Failure, Lookup};

const AT_ONCE: usize = 8;

/// An object in the cluster, with its resource type.
pub struct Item<'a> {
    pub kind: &'a Kind,
    pub metadata: Metadata,
}

/// The cluster, as far as the user may read it.
pub struct Cluster<'a> {
    pub lookup: Lookup<'a>,
    /// Each `group/version` that fails discovery.
    pub stale: Vec<String>,
    pub unseen: RefCell<Vec<String>>,
    kinds: Vec<Kind>,
    progress: &'a dyn Fn(&str),
}

impl<'a> Cluster<'a> {
    pub async fn discover(upstream: &'a Upstream, progress: &'a dyn Fn(&str)) -> anyhow::Result<Self> {
        let mut lookup = Lookup::new(upstream, &HeaderMap::new());
        lookup.timeout = Duration::from_secs(20);
        let (mut kinds, mut stale) = (Vec::new(), Vec::new());
        progress("reading discovery");
        for root in ["/api", "/apis"] {
            let (found, _) = lookup
                .json::<Aggregated>(root, ACCEPT_AGGREGATED)
                .await
                .context("cannot read the cluster's discovery")?;
            anyhow::ensure!(
                !found.items.is_empty(),
                "`why` needs aggregated discovery, which Kubernetes has since 1.27"
            );
            stale.extend(found.stale());
            kinds.extend(found.kinds());
        }
        Ok(Self { lookup, stale, unseen: RefCell::default(), kinds, progress })
    }

    pub fn resolve(&self, asked: &str) -> anyhow::Result<&Kind> {
        let lower = asked.to_lowercase();
        let (name, group) =
            lower.split_once('.').map_or((&*lower, None), |(name, group)| (name, Some(group)));
        let fits = |kind: &&Kind| {
            kind.aliases.iter().any(|alias| alias == name) && group.is_none_or(|group| group == kind.group)
        };
        self.kinds.iter().find(fits).with_context(|| format!("the cluster has no resource type {asked:?}"))
    }

    pub fn could_not_see(&self, what: &str, failure: &Failure) {
        self.unseen.borrow_mut().push(match failure {
            Failure::Status(http::StatusCode::FORBIDDEN) => format!("{what}: not allowed"),
            other => format!("{what}: {other}"),
        });
    }

    /// A whole object. `Some(None)` is one that does not exist.
    pub async fn get(&self, url: &str, what: &str) -> Option<Option<Value>> {
        match self.lookup.json(url, ACCEPT_JSON).await {
            Err(Failure::NOT_FOUND) => Some(None),
            other => other
                .inspect_err(|failure| self.could_not_see(what, failure))
                .ok()
                .map(|(object, _)| Some(object)),
        }
    }

    /// The metadata of all objects of the wanted kinds.
    pub async fn inventory(&self, namespace: &str, wanted: impl Fn(&Kind) -> bool) -> Vec<Item<'_>> {
        let kinds: Vec<_> = self.kinds.iter().filter(|kind| kind.holds_things && wanted(kind)).collect();
        let (done, total) = (&Cell::new(0), kinds.len());
        let lists = stream::iter(kinds).map(|kind| async move {
            let mut items = Vec::new();
            let page = |page: Vec<Object>| {
                items.extend(page.into_iter().map(|object| Item { kind, metadata: object.metadata }));
                true
            };
            match self.lookup.list(&kind.url(namespace, ""), "", ACCEPT_METADATA_LIST, page).await {
                // Its CRD has gone since discovery.
                Ok(_) | Err(Failure::NOT_FOUND) => {}
                Err(failure) => self.could_not_see(&kind.name, &failure),
            }
            done.set(done.get() + 1);
            (self.progress)(&format!("listed {} of {total} resource types", done.get()));
            items
        });
        lists.buffered(AT_ONCE).concat().await
    }
}
