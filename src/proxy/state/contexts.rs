//! The contexts that a proxy serves. Each is opened when it is first used.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, bail, ensure};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::cluster::{Cluster, Opener};
use super::types::Interests;
use crate::cluster::upstream::Upstream;
use crate::store::Store;

/// A context, or all those of one cluster where callers bring their own credentials and cannot be told apart.
pub struct Context {
    pub names: Arc<[String]>,
    /// The name of the kubeconfig's cluster.
    pub cluster_name: String,
    /// What its callers must present, if the proxy uses credentials of its own.
    pub token: Option<String>,
    /// Where its callers connect.
    pub address: SocketAddr,
    pub url: String,
    open: OnceLock<Arc<Cluster>>,
}

/// All of a proxy's contexts.
pub struct Contexts {
    pub served: Vec<Arc<Context>>,
    /// The names of all contexts of the kubeconfig, served or not.
    pub listed: Vec<String>,
    pub interests: Interests,
    opener: Opener,
    opened: watch::Sender<Vec<Arc<Cluster>>>,
    /// The generated kubeconfig's current context.
    current: Mutex<String>,
}

impl Context {
    /// `names` is not empty.
    pub fn new(
        names: Vec<String>,
        cluster_name: String,
        token: Option<String>,
        address: SocketAddr,
        url: String,
    ) -> Self {
        Self { names: names.into(), cluster_name, token, address, url, open: OnceLock::new() }
    }

    pub fn name(&self) -> &str {
        &self.names[0]
    }

    pub fn if_open(&self) -> Option<&Arc<Cluster>> {
        self.open.get()
    }
}

impl Contexts {
    pub fn new(served: Vec<Arc<Context>>, listed: Vec<String>, opener: Opener) -> Self {
        Self {
            served,
            listed,
            interests: Interests::default(),
            opener,
            opened: watch::Sender::default(),
            current: Mutex::default(),
        }
    }

    pub fn store(&self) -> &Store {
        &self.opener.store
    }

    pub fn set_current(&self, name: &str) {
        *self.current.lock() = name.into();
    }

    /// An empty name is the current context, or the first if that is not served.
    pub fn named(&self, name: &str) -> anyhow::Result<&Arc<Context>> {
        let find =
            |name: &str| self.served.iter().find(|context| context.names.iter().any(|own| own == name));
        let found =
            if name.is_empty() { find(&self.current.lock()).or(self.served.first()) } else { find(name) };
        found.with_context(|| {
            let names: Vec<_> = self.served.iter().flat_map(|context| &*context.names).take(20).collect();
            format!("this proxy does not serve the context {name:?}; it serves {names:?}")
        })
    }

    /// Reads the kubeconfig as it is now, so a context that was broken works once it is mended.
    pub fn open(&self, context: &Context) -> anyhow::Result<Arc<Cluster>> {
        if let Some(cluster) = context.if_open() {
            return Ok(cluster.clone());
        }
        let open = || {
            let upstream =
                Upstream::new(self.opener.source.for_context(context.name()), self.opener.credentials)?;
            let cluster = &upstream.target.cluster;
            ensure!(
                *cluster == context.cluster_name,
                "it now names the cluster {cluster:?}; restart kubepawl to go there"
            );
            self.open_with(context, upstream)
        };
        open().with_context(|| format!("the context {:?} cannot be used", context.name()))
    }

    pub fn open_with(&self, context: &Context, upstream: Upstream) -> anyhow::Result<Arc<Cluster>> {
        let (server, own) = (&upstream.target.server, context.address);
        let is_own_host = server.host() == own.ip().to_string()
            || server.is_loopback() && (own.ip().is_unspecified() || server.host() == "localhost");
        if is_own_host && server.port() == own.port() {
            bail!("the upstream {server} is this proxy itself; give it the cluster's kubeconfig");
        }
        upstream.listening_on(own);
        let cluster = context.open.get_or_init(|| {
            let (names, interests) = (context.names.clone(), self.interests.clone());
            let cluster = Arc::new(Cluster::new(names, upstream, &self.opener, interests, &self.opened()));
            self.opened.send_modify(|opened| opened.push(cluster.clone()));
            cluster
        });
        Ok(cluster.clone())
    }

    /// In the order in which they were opened.
    pub fn opened(&self) -> Vec<Arc<Cluster>> {
        self.opened.borrow().clone()
    }

    /// One for each cluster, of those that are open.
    pub fn clusters(&self) -> Vec<Arc<Cluster>> {
        let mut clusters: Vec<Arc<Cluster>> = Vec::new();
        for cluster in self.opened() {
            if !clusters.iter().any(|other| Arc::ptr_eq(&other.cache, &cluster.cache)) {
                clusters.push(cluster);
            }
        }
        clusters
    }

    pub fn subscribe(&self) -> watch::Receiver<Vec<Arc<Cluster>>> {
        self.opened.subscribe()
    }
}
