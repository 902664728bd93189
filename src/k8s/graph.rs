//! Objects, and who owns whom.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use super::discovery::Kind;
use super::object::Metadata;
use super::request::Resource;

/// An object in the cluster, with its resource type.
#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Arc<Kind>,
    pub metadata: Metadata,
}

/// The objects that have owners, by each owner's UID.
#[derive(Default)]
pub struct Graph {
    dependents: HashMap<String, Vec<Arc<Item>>>,
    known: HashSet<String>,
}

impl Item {
    pub fn resource(&self) -> Resource<'_> {
        self.kind.resource(&self.metadata.namespace, &self.metadata.name)
    }

    pub fn url(&self) -> String {
        self.kind.url(&self.metadata.namespace, &self.metadata.name)
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.metadata.finalizers.iter().any(|own| own == name)
    }
}

/// As kubectl takes it: `deployments.apps/web`.
impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.resource().fmt(f)
    }
}

impl Graph {
    /// An object that is added twice counts once.
    pub fn add(&mut self, item: &Arc<Item>) {
        let owners = &item.metadata.owner_references;
        if owners.is_empty() || !self.known.insert(item.metadata.uid.clone()) {
            return;
        }
        let owners: HashSet<_> = owners.iter().map(|owner| &owner.uid).collect();
        for owner in owners {
            self.dependents.entry(owner.clone()).or_default().push(item.clone());
        }
    }

    /// A namespaced object can own only what is in its namespace.
    pub fn dependents<'a>(&'a self, owner: &'a Metadata) -> impl Iterator<Item = &'a Arc<Item>> {
        let all = self.dependents.get(&owner.uid).into_iter().flatten();
        all.filter(|item| owner.namespace.is_empty() || item.metadata.namespace == owner.namespace)
    }
}
