//! Asks the cluster what its resource types are called, for selectors with names that are not built in.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use http::HeaderMap;
use parking_lot::Mutex;

use super::policies::PolicyStore;
use crate::cluster::client::Client;
use crate::cluster::discovery::kinds::group_version;
use crate::cluster::upstream::{Credentials, Upstream};
use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::Endpoint;
use crate::k8s::request::Resource;
use crate::policy::rules::request::Head;
use crate::policy::{Policy, lint};
use crate::proxy::cache::Cache;

/// One cluster's resource types.
pub struct Types {
    upstream: Arc<Upstream>,
    cache: Arc<Cache>,
    /// What the last lookup found. It serves the admin API and the log, and never a caller's request.
    latest: Mutex<Option<Arc<Catalog>>>,
    /// With no credentials of its own, the proxy checks a policy's names as the first caller. This says that it has.
    has_checked_as_caller: AtomicBool,
    interest: Interests,
    /// The warnings about policies that are in the log.
    logged: Mutex<HashSet<String>>,
}

/// While one lives, the type of every judged request is looked up unless it is built in.
pub struct Interest(Arc<AtomicUsize>);

/// Counts a proxy's [`Interest`]s, for all of its contexts.
#[derive(Clone, Default)]
pub struct Interests(Arc<AtomicUsize>);

impl Interests {
    pub fn add(&self) -> Interest {
        self.0.fetch_add(1, Ordering::Relaxed);
        Interest(self.0.clone())
    }

    fn any(&self) -> bool {
        self.0.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Types {
    pub fn new(upstream: Arc<Upstream>, cache: Arc<Cache>, interest: Interests) -> Self {
        Self {
            upstream,
            cache,
            latest: Mutex::default(),
            has_checked_as_caller: AtomicBool::new(false),
            interest,
            logged: Mutex::default(),
        }
    }

    fn has_credentials(&self) -> bool {
        self.upstream.credentials == Credentials::Proxy
    }

    /// The catalog to judge a request by, looked up as its caller. `None` if nothing depends on one.
    pub async fn for_request(&self, policy: &Policy, head: Head<'_>) -> Option<Arc<Catalog>> {
        let target = head.subject().target;
        let is_watched = self.interest.any() && !Catalog::built_in().has(target);
        let is_first_chance = !self.has_credentials()
            && !self.has_checked_as_caller.swap(true, Ordering::Relaxed)
            && lint::has_custom_names(policy);
        // Only discovery tells whether a list of a custom type spans namespaces.
        let may_span =
            target.namespace.is_empty() && target.name.is_empty() && !Catalog::built_in().has(target);
        let needs_scope = may_span && policy.rules.protect.is_on_for(head);
        if !(is_watched || is_first_chance || needs_scope || policy.rules.needs_discovery(head)) {
            return None;
        }
        Some(self.look_up(policy, head.headers, Some(target)).await)
    }

    /// The same for `explain`, whose request brings no credentials.
    pub async fn for_trial(&self, policy: &Policy, head: Head<'_>) -> Option<Arc<Catalog>> {
        if !policy.rules.needs_discovery(head) {
            return None;
        }
        if !self.has_credentials() {
            return self.latest.lock().clone();
        }
        Some(self.look_up(policy, &HeaderMap::new(), Some(head.subject().target)).await)
    }

    /// It never fails: types that cannot be read are left out of the catalog.
    async fn look_up(
        &self,
        policy: &Policy,
        caller: &HeaderMap,
        target: Option<Resource<'_>>,
    ) -> Arc<Catalog> {
        let settings = policy.cache.discovery;
        let groups = self.cache.aggregated(&self.upstream, caller, Endpoint::Groups, settings, None).await;
        let mut catalog = Catalog::from_aggregated(&groups.unwrap_or_default());
        // A new CRD is served before the cache, or even the apiserver's list of all groups, has it.
        let is_missing = |target: &Resource<'_>| {
            !target.group.is_empty() && !catalog.has(*target) && !Catalog::built_in().has(*target)
        };
        if let Some(target) = target.filter(is_missing)
            && let Ok(document) =
                group_version(&Client::new(&self.upstream, caller), target.group, target.version).await
        {
            catalog.add(target, document);
        }
        self.remember(catalog)
    }

    /// Equal catalogs share their memory, because each decision that waits for a `tail` holds one.
    fn remember(&self, catalog: Catalog) -> Arc<Catalog> {
        let mut latest = self.latest.lock();
        if let Some(same) = latest.as_ref().filter(|latest| ***latest == catalog) {
            return same.clone();
        }
        let catalog = Arc::new(catalog);
        if catalog.has_every_group {
            *latest = Some(catalog.clone());
        }
        catalog
    }

    /// A warning for each entry of `resources` that matches no type, or cannot be checked.
    pub async fn unmatched(&self, policy: &Policy) -> Vec<String> {
        let entries = lint::not_built_in(policy);
        if self.has_credentials() && !entries.is_empty() {
            self.look_up(policy, &HeaderMap::new(), None).await;
        }
        self.log_unmatched(policy)
            .unwrap_or_else(|| entries.iter().filter_map(lint::Entry::unchecked).collect())
    }

    /// Returns the lines too, or `None` if the cluster's types have never been seen.
    pub fn log_unmatched(&self, policy: &Policy) -> Option<Vec<String>> {
        let catalog = self.latest.lock().clone()?;
        let entries = lint::not_built_in(policy);
        let lines: Vec<_> = entries.iter().filter_map(|entry| entry.unmatched_in(&catalog)).collect();
        self.log_once(&lines);
        Some(lines)
    }

    fn log_once(&self, warnings: &[String]) {
        let mut logged = self.logged.lock();
        for warning in warnings.iter().filter(|warning| logged.insert((*warning).clone())) {
            tracing::warn!(warning, "the policy may not do what it seems to");
        }
    }

    /// Logs what is doubtful in each policy, for as long as it is polled.
    pub async fn check_policies(self: Arc<Self>, policies: Arc<PolicyStore>) {
        let mut changes = policies.subscribe();
        loop {
            let snapshot = changes.borrow_and_update().clone();
            self.log_once(&lint::warnings(&snapshot.policy));
            if lint::has_custom_names(&snapshot.policy) {
                self.unmatched(&snapshot.policy).await;
            }
            if changes.changed().await.is_err() {
                return;
            }
            self.has_checked_as_caller.store(false, Ordering::Relaxed);
        }
    }
}
