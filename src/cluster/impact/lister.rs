//! Lists of metadata: paged, few at once, and patient with a busy apiserver.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::value::RawValue;

use super::memory::{Listed, Memory, Requester};
use super::place::{Items, Place, TOKEN_TYPE};
use super::throttle::throttled;
use super::whole::{self, Sink};
use crate::cluster::client::{Client, Failure};
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::json;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA_LIST, Object};
use crate::k8s::query::escape;

/// Of one list, so much is kept whole. The rest is read again if it is to be saved.
const CONTENT_BYTES: usize = 4 << 20;

/// Reads the cluster as one caller.
pub struct Lister<'a> {
    pub client: Client<'a>,
    /// If set, a recent list is reused.
    pub memory: Option<(&'a Memory, Requester)>,
    /// If set, the objects in a namespace or of a CRD are read whole, and sent there to be saved.
    pub sink: Option<Sink>,
    /// The types whose lists keep their objects whole.
    pub with_content: &'a [String],
    /// Called with the number of lists that are done, and the total.
    pub progress: Option<&'a (dyn Fn(usize, usize) + Sync)>,
}

impl<'a> Lister<'a> {
    pub fn new(client: Client<'a>) -> Self {
        Self { client: client.patient(), memory: None, sink: None, with_content: &[], progress: None }
    }

    pub async fn kinds(&self) -> Result<Arc<Kinds>, Failure> {
        let discover = async { Kinds::discover(&self.client).await.map(Arc::new) };
        match &self.memory {
            Some((memory, requester)) => memory.kinds(requester, discover).await,
            None => discover.await,
        }
    }

    async fn list(&self, kind: &Arc<Kind>, place: &Place) -> Listed {
        match &self.memory {
            Some((memory, requester)) => memory.list(requester, kind, place, self.fetch(kind, place)).await,
            None => self.fetch(kind, place).await,
        }
    }

    /// One result for each kind, in their order.
    pub async fn lists(&self, kinds: &[Arc<Kind>], place: &Place) -> Vec<Items> {
        self.dated_lists(kinds, place).await.into_iter().map(|listed| listed.items).collect()
    }

    pub(super) async fn dated_lists(&self, kinds: &[Arc<Kind>], place: &Place) -> Vec<Listed> {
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
        let is_whole = self.with_content.contains(&kind.name);
        let (mut items, mut contents, mut bytes, mut is_garbled) = (Vec::new(), HashMap::new(), 0, false);
        let page = |page: Vec<Box<RawValue>>| {
            for text in page.iter().map(|object| object.get()) {
                let Ok(Object { metadata }) = json::from_slice(text.as_bytes()) else {
                    is_garbled = true;
                    return false;
                };
                if matches!(place, Place::OwnedOutside(_)) && metadata.owner_references.is_empty() {
                    continue;
                }
                bytes += text.len();
                if is_whole && bytes <= CONTENT_BYTES {
                    contents.insert(metadata.uid.clone(), text.into());
                }
                items.push(Arc::new(Item { kind: kind.clone(), metadata }));
            }
            true
        };
        let url = kind.url(place.namespace(), "");
        let options = match place {
            Place::OwnedOutside(namespace) if kind.namespaced && !namespace.is_empty() => {
                format!("fieldSelector=metadata.namespace%21%3D{}", escape(namespace))
            }
            Place::TokensIn(_) => format!("fieldSelector=type%3D{}", escape(TOKEN_TYPE)),
            _ => String::new(),
        };
        let accept = if is_whole { ACCEPT_JSON } else { ACCEPT_METADATA_LIST };
        // Boxed, so that the many lists that wait in `throttled` take little memory.
        match throttled(|| Box::pin(self.client.list(&url, &options, accept, page))).await {
            Ok(_) if is_garbled => Listed::new(Err(Failure::unexpected()), Timestamp::now()),
            Ok(server_time) => Listed { items: Ok(items.into()), server_time, contents: contents.into() },
            // Its CRD has gone since discovery.
            Err(Failure::NOT_FOUND) => Listed::new(Ok(Arc::default()), Timestamp::now()),
            Err(failure) => Listed::new(Err(failure), Timestamp::now()),
        }
    }
}
