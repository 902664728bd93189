//! A cluster, as one context reaches it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use tokio::sync::Mutex;

use super::events::Events;
use super::pending::PendingForces;
use super::reads::Reads;
use super::turns::Turns;
use super::types::{Interests, Types};
use crate::cluster::impact::{Locks, Memory};
use crate::cluster::upstream::kubeconfig::Source;
use crate::cluster::upstream::target::Target;
use crate::cluster::upstream::{Credentials, Upstream};
use crate::proxy::budget::limits::{InForce, Limits};
use crate::proxy::budget::stored::Budget;
use crate::proxy::cache::Cache;
use crate::proxy::home::{Home, OwnPod};
use crate::proxy::pins::Seen;
use crate::store::grants::Grants;
use crate::store::{ClusterKey, Store};
use crate::telemetry::record::Destination;

/// What it takes to open any context.
pub struct Opener {
    pub source: Source,
    pub credentials: Credentials,
    pub pod: Option<OwnPod>,
    pub max_remembered: usize,
    pub store: Arc<Store>,
    pub limits: InForce,
    pub budget: Box<dyn Fn(&Target) -> Budget + Send + Sync>,
}

/// The way to a cluster, and all that is known of it. Its contexts share the cache, the pins and the store.
pub struct Cluster {
    /// The contexts that its callers may be on: one, unless they bring their own credentials.
    pub contexts: Arc<[String]>,
    pub key: ClusterKey,
    pub destination: Arc<Destination>,
    pub upstream: Arc<Upstream>,
    pub cache: Arc<Cache>,
    pub seen: Arc<Seen>,
    pub types: Arc<Types>,
    pub inventory: Arc<Memory>,
    pub budget: Limits,
    pub events: Events,
    pub grants: Grants,
    pub store: Arc<Store>,
    /// The UID of kube-system, which identifies the cluster, and when it was read.
    pub uid: Mutex<Option<(Instant, String)>>,
    /// Who the kubeconfig's login is, and when that was asked.
    pub user: Mutex<Option<(Instant, String)>>,
    pub forces: PendingForces,
    pub turns: Turns,
    pub reads: Reads,
    /// Whether the store has kept the record of the last write waiting.
    pub is_store_busy: AtomicBool,
}

impl Cluster {
    /// `others` are the contexts that are open already. One of the same cluster shares its cache and pins with this.
    pub fn new(
        contexts: Arc<[String]>,
        upstream: Upstream,
        opener: &Opener,
        interests: Interests,
        others: &[Arc<Self>],
    ) -> Self {
        let (key, upstream) = (upstream.target.cluster_key(), Arc::new(upstream));
        let (target, Opener { store, max_remembered, .. }) = (&upstream.target, opener);
        let home = Arc::new(Home::new(&upstream, &opener.source, opener.pod.clone()));
        let budget = Limits::new((opener.budget)(target), home.clone(), opener.limits.clone());
        // Through two tunnels, one URL can be two clusters.
        let same = others
            .iter()
            .find(|other| other.key == key && other.upstream.target.proxy_url == target.proxy_url);
        let cache = same.map(|same| same.cache.clone()).unwrap_or_default();
        let seen = same.map_or_else(|| Seen::new(*max_remembered).into(), |same| same.seen.clone());
        // In nested `run`s the inner proxy holds its lock while it calls the outer, so shared locks would deadlock.
        let lock_name = format!("{} {}", key.0, target.server_behind_proxy().is_some());
        let locks = Locks::new(store.dir().ok().map(Into::into), &lock_name);
        let inventory = same.map_or_else(|| Memory::new(locks).into(), |same| same.inventory.clone());
        let grants = Grants { store: store.clone(), cluster: key.clone() };
        let types = Types::new(upstream.clone(), cache.clone(), interests).into();
        let destination = Destination::new(&target.context, &target.server).into();
        Self {
            contexts,
            key,
            destination,
            upstream,
            cache,
            seen,
            types,
            inventory,
            budget,
            grants,
            store: store.clone(),
            events: Events::new(home),
            uid: Mutex::default(),
            user: Mutex::default(),
            forces: PendingForces::default(),
            turns: Turns::default(),
            reads: Reads::default(),
            is_store_busy: AtomicBool::default(),
        }
    }

    pub fn context(&self) -> &str {
        &self.destination.context
    }
}
