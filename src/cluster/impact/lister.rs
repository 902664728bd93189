//! Lists of metadata: paged, few at once, and patient with a busy apiserver.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::sync::Semaphore;

use super::memory::{Listed, Memory, Requester};
use super::place::{Items, Place};
use super::whole::{self, Sink};
use crate::cluster::client::{Client, Failure};
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::object::{ACCEPT_METADATA_LIST, Object};
use crate::k8s::query::escape;

/// Reads the cluster as one caller.
pub struct Lister<'a> {
    pub client: Client<'a>,
    /// If set, a recent list is reused.
    pub memory: Option<(&'a Memory, Requester)>,
    /// If set, the objects in a namespace or of a CRD are read whole, and sent there to be saved.
    pub sink: Option<Sink>,
    /// Called with the number of lists that are done, and the total.
    pub progress: Option<&'a (dyn Fn(usize, usize) + Sync)>,
}

impl<'a> Lister<'a> {
    pub fn new(client: Client<'a>) -> Self {
        Self { client: client.patient(), memory: None, sink: None, progress: None }
    }

    pub async fn kinds(&self) -> Result<Arc<Kinds>, Failure> {
        let discover = async { Kinds::discover(&self.client).await.map(Arc::new) };
        match &self.memory {
            Some((memory, requester)) => memory.kinds(requester, discover).await,
            None => discover.await,
        }
    }

    async fn list(&self, kind: &Arc<Kind>, place: &Place) -> Items {
        match &self.memory {
            Some((memory, requester)) => memory.list(requester, kind, place, self.fetch(kind, place)).await,
            None => self.fetch(kind, place).await.items,
        }
    }

    /// One result for each kind, in their order.
    pub async fn lists(&self, kinds: &[Arc<Kind>], place: &Place) -> Vec<Items> {
        let done = &AtomicUsize::new(0);
        let list = |kind| async move {
            let items = self.list(kind, place).await;
            self.progress.inspect(|tell| tell(done.fetch_add(1, Relaxed) + 1, kinds.len()));
            items
        };
        join_all(kinds.iter().map(list).collect::<Vec<_>>()).await
    }

    /// As [`Self::lists`], for the objects in a namespace or of a CRD. With a sink, they are sent there too.
    pub async fn contents(&self, kinds: &[Arc<Kind>], place: &Place) -> Vec<Items> {
        let Some(sink) = &self.sink else { return self.lists(kinds, place).await };
        let list = |kind| async move {
            match throttled(|| Box::pin(whole::list(&self.client, kind, place.namespace(), sink, |_| true)))
                .await
            {
                Err(Failure::NOT_FOUND) => Ok(Arc::default()),
                items => items.map(Into::into),
            }
        };
        join_all(kinds.iter().map(list).collect::<Vec<_>>()).await
    }

    async fn fetch(&self, kind: &Arc<Kind>, place: &Place) -> Listed {
        let mut items = Vec::new();
        let page = |page: Vec<Object>| {
            let kept = page.into_iter().map(|object| object.metadata);
            let kept = kept.filter(|metadata| {
                !matches!(place, Place::OwnedOutside(_)) || !metadata.owner_references.is_empty()
            });
            items.extend(kept.map(|metadata| Arc::new(Item { kind: kind.clone(), metadata })));
            true
        };
        let url = kind.url(place.namespace(), "");
        let options = match place {
            Place::OwnedOutside(namespace) if kind.namespaced && !namespace.is_empty() => {
                format!("fieldSelector=metadata.namespace%21%3D{}", escape(namespace))
            }
            _ => String::new(),
        };
        // Boxed, so that the many lists that wait in `throttled` take little memory.
        match throttled(|| Box::pin(self.client.list(&url, &options, ACCEPT_METADATA_LIST, page))).await {
            Ok(server_time) => Listed { items: Ok(items.into()), server_time },
            // Its CRD has gone since discovery.
            Err(Failure::NOT_FOUND) => Listed { items: Ok(Arc::default()), server_time: Timestamp::now() },
            Err(failure) => Listed { items: Err(failure), server_time: Timestamp::now() },
        }
    }
}

/// The whole process makes only so many of these reads at once.
pub async fn throttled<F: Future>(read: impl FnOnce() -> F) -> F::Output {
    static PERMITS: Semaphore = Semaphore::const_new(32);
    let _permit = PERMITS.acquire().await;
    read().await
}
