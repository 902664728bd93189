//! What a `run` has created, and so may delete again past a guard with `exceptOwn`.

use std::collections::HashMap;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::k8s::caller::digest;
use crate::k8s::discovery::{CLAIMS, NAMESPACES};
use crate::k8s::graph::Item;
use crate::k8s::impact::{Impact, Link};
use crate::k8s::labels::annotation;
use crate::k8s::object::Metadata;
use crate::k8s::request::Resource;
use crate::k8s::workload::STATEFUL_SETS;

/// A few MiB. What is created after so many is guarded as anyone else's is.
const MAX_REMEMBERED: usize = 50_000;

#[derive(Clone, Copy, Debug)]
struct Creation {
    command: u128,
    time: Timestamp,
}

/// The objects that were created through a proxy, in one cluster.
#[derive(Debug, Default)]
pub struct Created(Mutex<Creations>);

#[derive(Debug, Default)]
struct Creations {
    /// By a digest of the UID.
    objects: HashMap<u128, Creation>,
    namespaces: HashMap<String, Creation>,
    /// By namespace and name. Their claims are tied to them by name alone.
    stateful_sets: HashMap<(String, String), Creation>,
}

impl Created {
    /// `time` is the apiserver's, and not after the object's creation.
    pub fn add(&self, object: Resource<'_>, uid: &str, command: u128, time: Timestamp) {
        let mut all = self.0.lock();
        if all.objects.len() >= MAX_REMEMBERED {
            return;
        }
        let creation = Creation { command, time };
        all.objects.insert(digest([uid.as_bytes()]), creation);
        match object.type_name().as_str() {
            NAMESPACES => all.namespaces.insert(object.name.into(), creation),
            STATEFUL_SETS => {
                all.stateful_sets.insert((object.namespace.into(), object.name.into()), creation)
            }
            _ => None,
        };
    }
}

/// What the caller of one request has created.
#[derive(Clone, Copy, Default)]
pub struct Own<'a> {
    pub created: Option<&'a Created>,
    /// With a person to ask, only what this command has created counts.
    pub command: Option<u128>,
}

impl Own<'_> {
    fn since(self, creation: Option<&Creation>) -> Option<Timestamp> {
        creation.filter(|it| self.command.is_none_or(|command| command == it.command)).map(|it| it.time)
    }

    fn created_at(self, object: &Metadata) -> Option<Timestamp> {
        self.since(self.created?.0.lock().objects.get(&digest([object.uid.as_bytes()])))
    }

    /// Whether the caller has created the object, or its namespace.
    pub fn has(self, object: &Metadata) -> bool {
        let namespace = self.created.and_then(|it| self.since(it.0.lock().namespaces.get(&object.namespace)));
        self.created_at(object).is_some() || namespace.is_some_and(|time| is_since(object, time))
    }

    /// The same of an object that goes, or of what a controller has made it for.
    pub fn has_gone(self, impact: &Impact, index: usize) -> bool {
        let gone = &impact.gone[index];
        let object = &gone.item.metadata;
        if let (Link::Volume, Some(claim)) = (gone.link, gone.cause) {
            return self.has_gone(impact, claim);
        }
        // A new claim that names an old volume has not made the data on it.
        let takes_old_data = impact.data.get(&index).is_some_and(|data| {
            data.volume.creation_timestamp < object.creation_timestamp
                && !self.has(&data.volume)
                && annotation(&object.labels, "pv.kubernetes.io/bound-by-controller").is_none()
        });
        let mut makers = impact.chain(index).skip(1).filter_map(|it| self.created_at(&it.item.metadata));
        !takes_old_data
            && (self.has(object)
                || makers.any(|time| is_since(object, time))
                || self.has_by_template(&gone.item))
    }

    /// A StatefulSet names its claims `TEMPLATE-SET-ORDINAL`.
    fn has_by_template(self, item: &Item) -> bool {
        let (claim, Some(created)) = (&item.metadata, self.created) else { return false };
        let numbered = claim.name.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok());
        let Some((stem, _)) = numbered.filter(|_| item.kind.name == CLAIMS) else { return false };
        stem.match_indices('-').any(|(at, _)| {
            let set = (claim.namespace.clone(), stem[at + 1..].into());
            self.since(created.0.lock().stateful_sets.get(&set)).is_some_and(|time| is_since(claim, time))
        })
    }
}

fn is_since(object: &Metadata, time: Timestamp) -> bool {
    object.creation_timestamp.is_some_and(|created| created >= time)
}
