//! Objects, and who owns whom.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use super::discovery::{DEFINITIONS, Kind, NAMESPACES};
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

    /// Whether it is a namespace or a CRD.
    pub fn is_holder(&self) -> bool {
        [NAMESPACES, DEFINITIONS].contains(&self.kind.name.as_str())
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

#[cfg(test)]
impl Item {
    /// From a type, a name that is its UID too, and then owners and finalizers: `pods n/web a secrets:b c! +orphan`.
    /// There `b` is a Secret, and `c` waits for the pod.
    pub fn sample(text: &str) -> Arc<Self> {
        let mut words = text.split(' ');
        let (kind, place) = (words.next().unwrap(), words.next().unwrap());
        let (namespace, name) = place.split_once('/').unwrap_or(("", place));
        let mut metadata = Metadata {
            name: name.into(),
            uid: name.into(),
            namespace: namespace.into(),
            ..Metadata::default()
        };
        for word in words {
            let (kind, owner) = word.split_once(':').unwrap_or(("", word));
            match word.strip_prefix('+') {
                Some(finalizer) => metadata.finalizers.push(finalizer.into()),
                None => metadata.owner_references.push(super::object::Owner {
                    kind: kind.into(),
                    uid: owner.trim_end_matches('!').into(),
                    block_owner_deletion: owner.ends_with('!'),
                    ..Default::default()
                }),
            }
        }
        let kind = Kind { namespaced: !namespace.is_empty(), holds_things: true, ..Kind::of_name(kind) };
        Arc::new(Self { kind: kind.into(), metadata })
    }
}
