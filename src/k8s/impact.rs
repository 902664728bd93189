//! What the cluster removes because of a request.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::catalog::Catalog;
use super::contents::was_put_there;
use super::discovery::{DEFINITIONS, Kind, NAMESPACES, VOLUMES};
use super::graph::Item;
use super::object::Metadata;
use super::request::{Resource, Verb};
use crate::text::keyword::keywords;

keywords!(
    /// Why an object goes with another.
    Link {
        /// The request itself names or selects it.
        Named = "named",
        /// It is in the namespace.
        Contained = "contained",
        /// It is of the type that the CRD defines.
        Defined = "defined",
        /// It has no other owner that stays.
        Owned = "owned",
        /// It is the claim's volume, and its reclaim policy is Delete or Recycle.
        Volume = "volume",
        /// It is a token of the service account.
        Token = "token",
        /// It is a pod on the node.
        Scheduled = "scheduled",
    }
);

keywords!(
    /// What a delete does to the object's dependents. Each reaches at least as far as the one before.
    Cascade {
        Orphan = "orphan",
        Background = "background",
        Foreground = "foreground",
    }
);

/// Why the cluster removes something after a write that is no delete. The history stores these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    /// The written object has no owner left that stays.
    OwnersGone,
    /// It is a volume whose claim is gone.
    ClaimGone,
    /// It is a token whose service account is gone.
    AccountGone,
    /// It is a Job with a time to live.
    Expires,
    /// A StatefulSet deletes the claims of the pods that it no longer has.
    ScaledDown,
    /// A workload replaces some of its objects, or does without them.
    Replaced,
    /// A node evicts the pods that do not tolerate its new taint.
    Tainted,
    /// An EvictionRequest names the pod.
    Evicted,
    /// An autoscaler may scale down a StatefulSet that then deletes claims.
    Autoscaled,
    /// The written pod gets labels for which a workload adopts it.
    Adopted,
}

/// The write that an impact follows from.
#[derive(Clone, Debug)]
pub struct Trigger {
    /// Of the written object. Empty if the write makes it.
    pub uid: String,
    pub reason: Reason,
}

/// One object that goes.
#[derive(Clone, Debug)]
pub struct Gone {
    pub item: Arc<Item>,
    pub link: Link,
    /// The index in [`Impact::gone`] of the object whose removal causes this one's.
    pub cause: Option<usize>,
}

/// Objects that may go, and could not be seen.
#[derive(Clone, Debug)]
pub struct Unknown {
    /// `None` for all the types of a group that fails discovery.
    pub kind: Option<Arc<Kind>>,
    /// The type's name, or the group's.
    pub what: String,
    /// Empty for any.
    pub namespace: String,
    pub link: Link,
    pub why: String,
    /// Asking again would not help, as when the caller may not list the type.
    pub lasts: bool,
    pub is_forbidden: bool,
}

/// A lookup on which an impact rests, whether it was made now or is remembered.
#[derive(Clone, Debug)]
pub struct Read {
    pub verb: Verb,
    pub kind: Arc<Kind>,
    /// Empty for any.
    pub namespace: String,
    pub link: Link,
}

/// A volume whose data is erased.
#[derive(Clone, Debug)]
pub struct Data {
    pub volume: Metadata,
    /// As in `20Gi`.
    pub size: String,
}

/// All that a request makes the cluster remove. The objects that go first, and take the others along, come first.
#[derive(Clone, Debug, Default)]
pub struct Impact {
    /// `None` for a delete.
    pub trigger: Option<Trigger>,
    /// The type by which the request named its objects, if they are of another: a project is a namespace.
    pub alias: Option<Arc<Kind>>,
    /// Whether an object is left out only because another of its owners stays.
    pub counts_on_other_owners: bool,
    pub gone: Vec<Gone>,
    pub unknown: Vec<Unknown>,
    pub reads: Vec<Read>,
    /// The indexes in `gone` of the claims that were made for an `ephemeral` volume of the pod that they go with.
    pub ephemeral_claims: HashSet<usize>,
    /// By the index in `gone` of its claim, and by its own if it is deleted itself.
    pub data: HashMap<usize, Data>,
    /// The indexes in `gone` of the claims whose volumes the caller may not read, and that are taken to lose their data.
    pub unseen_data: BTreeSet<usize>,
    /// By UID, the JSON of objects that were listed whole, so that they need not be read again to be saved.
    pub contents: Vec<Arc<HashMap<String, Arc<str>>>>,
    /// The cluster's resource types.
    pub types: Arc<Catalog>,
}

impl Cascade {
    /// What a delete's options ask for, if they say.
    pub fn asked(options: &Value) -> Option<Self> {
        match (options["propagationPolicy"].as_str(), options["orphanDependents"].as_bool()) {
            (Some("Orphan"), _) | (_, Some(true)) => Some(Self::Orphan),
            (Some("Foreground"), _) => Some(Self::Foreground),
            (Some(_), _) | (_, Some(false)) => Some(Self::Background),
            (None, None) => None,
        }
    }

    /// What the object's own finalizers ask for, if they say.
    pub fn preset(item: &Item) -> Option<Self> {
        item.metadata.finalizers.iter().find_map(|name| match name.as_str() {
            "orphan" => Some(Self::Orphan),
            "foregroundDeletion" => Some(Self::Foreground),
            _ => None,
        })
    }

    /// What the apiserver does when a delete asks for this, or does not say.
    pub fn of_delete(item: &Item, asked: Option<Self>) -> Self {
        // Two old types keep their dependents by default, and the delete of a CRD disregards what it is asked.
        let orphans = matches!(item.kind.name.as_str(), "jobs.batch" | "replicationcontrollers");
        let chosen = asked.filter(|_| item.kind.name != DEFINITIONS).or_else(|| Self::preset(item));
        chosen.unwrap_or(if orphans { Self::Orphan } else { Self::Background })
    }
}

/// Finds an object's relatives in [`Impact::gone`]. Its `cause` is only the first of them, and one that is named has none.
pub struct Relatives<'a> {
    by_uid: HashMap<&'a str, usize>,
    namespaces: HashMap<&'a str, usize>,
    definitions: HashMap<&'a str, usize>,
}

impl Relatives<'_> {
    /// The indexes of its namespace and of its CRD, if they go.
    fn namespace_and_definition(&self, item: &Item) -> [Option<usize>; 2] {
        [self.namespaces.get(&*item.metadata.namespace), self.definitions.get(&*item.kind.name)]
            .map(Option::<&usize>::copied)
    }

    pub fn holders(&self, item: &Item) -> impl Iterator<Item = usize> + use<> {
        self.namespace_and_definition(item).into_iter().flatten()
    }
}

impl Unknown {
    /// Whether it could only hide dependents or volumes, and asking again would not help.
    pub fn is_a_lasting_gap(&self) -> bool {
        self.lasts && !matches!(self.link, Link::Contained | Link::Defined)
    }

    /// With no name. Of a group that fails discovery, it has no type either.
    pub fn resource(&self) -> Resource<'_> {
        let namespace = &self.namespace;
        match (&self.kind, self.what.split_once('/')) {
            (Some(kind), _) => kind.resource(namespace, ""),
            (None, Some((group, version))) => Resource { group, version, namespace, ..Resource::default() },
            (None, None) => {
                let (resource, group) = self.what.split_once('.').unwrap_or_default();
                Resource { group, resource, namespace, ..Resource::default() }
            }
        }
    }
}

impl Impact {
    pub fn roots(&self) -> impl Iterator<Item = &Gone> + Clone {
        self.gone.iter().take_while(|gone| gone.link == Link::Named)
    }

    pub fn relatives(&self) -> Relatives<'_> {
        let places = |key: fn(&Item) -> Option<&str>| -> HashMap<_, _> {
            self.gone.iter().enumerate().filter_map(|(index, gone)| Some((key(&gone.item)?, index))).collect()
        };
        Relatives {
            by_uid: places(|item| Some(&item.metadata.uid)),
            namespaces: places(|item| (item.kind.name == NAMESPACES).then_some(&item.metadata.name)),
            definitions: places(|item| (item.kind.name == DEFINITIONS).then_some(&item.metadata.name)),
        }
    }

    /// The indexes of the nearest named objects by which these could go, in whatever order those are deleted.
    pub fn roots_above(&self, indexes: &[usize]) -> HashSet<usize> {
        let (relatives, mut seen, mut open) = (self.relatives(), HashSet::new(), indexes.to_vec());
        while let Some(index) = open.pop() {
            let Gone { item, link, cause } = &self.gone[index];
            if seen.insert(index) && *link != Link::Named {
                let owners = item.metadata.owner_references.iter();
                let owners = owners.filter_map(|owner| relatives.by_uid.get(&*owner.uid).copied());
                open.extend(owners.chain(relatives.holders(item)).chain(*cause));
            }
        }
        seen.retain(|index| self.gone[*index].link == Link::Named);
        seen
    }

    /// Whether it is a volume whose data is erased.
    pub fn erases(&self, gone: &Gone) -> bool {
        let has_lost_its_claim = self.trigger.as_ref().is_some_and(|it| it.reason == Reason::ClaimGone);
        gone.link == Link::Volume || gone.link == Link::Named && has_lost_its_claim
    }

    /// The indexes of the claims and volumes whose data is erased, and of the namespaces and CRDs that hold something.
    pub fn with_data(&self) -> HashSet<usize> {
        let (relatives, contents) =
            (self.relatives(), self.gone.iter().filter(|gone| was_put_there(&gone.item)));
        let holders = contents.flat_map(|gone| relatives.holders(&gone.item));
        // The contents of a namespace that goes with its owner are not all looked at.
        let others = self.gone.iter().enumerate().filter(|(index, gone)| {
            self.data.contains_key(index)
                || self.erases(gone)
                || gone.item.is_holder() && gone.link != Link::Named
        });
        // To delete again what is being deleted loses nothing more.
        let is_going = |index: &usize| {
            self.chain(*index)
                .all(|gone| gone.item.metadata.deletion_timestamp.is_some() || gone.link == Link::Volume)
        };
        holders
            .chain(others.map(|(index, _)| index))
            .filter(|index| self.trigger.is_some() || !is_going(index))
            .collect()
    }

    pub fn content_of(&self, uid: &str) -> Option<&str> {
        self.contents.iter().find_map(|listed| listed.get(uid)).map(|json| &**json)
    }

    /// The object at `index`, and each that takes it along, up to the one that was named.
    pub fn chain(&self, index: usize) -> impl Iterator<Item = &Gone> {
        std::iter::successors(self.gone.get(index), |gone| self.gone.get(gone.cause?))
    }

    /// Whether it is a pod's generic ephemeral claim, or the volume of one, and goes with that pod.
    pub fn is_scratch(&self, index: usize) -> bool {
        match self.gone[index] {
            Gone { link: Link::Volume, cause: Some(claim), .. } => self.is_scratch(claim),
            _ => self.ephemeral_claims.contains(&index),
        }
    }

    /// For each object, whether it goes in whatever order the controllers act. An owner that may orphan its
    /// dependents races with whatever else would take them.
    pub fn certain(&self, asked: Option<Cascade>) -> Vec<bool> {
        let relatives = self.relatives();
        // For each object that is known to go, the weakest cascade that it may get. Owners can come after their
        // dependents in the list, so this is repeated until nothing changes.
        let mut least: Vec<Option<Cascade>> = vec![None; self.gone.len()];
        loop {
            let before = least.clone();
            for (index, Gone { item, link, cause }) in self.gone.iter().enumerate() {
                let holders = relatives.namespace_and_definition(item);
                let references = item.metadata.owner_references.iter();
                let mut owners =
                    references.filter_map(|it| Some((it, least[*relatives.by_uid.get(&*it.uid)?])));
                let goes = holders.iter().flatten().any(|holder| least[*holder].is_some())
                    || match link {
                        Link::Owned => owners.clone().all(|(_, way)| way > Some(Cascade::Orphan)),
                        _ => cause.is_none_or(|cause| least[cause].is_some()),
                    };
                // An owner that does not wait for it may be gone before the collector sees how it was deleted.
                let is_awaited = *link == Link::Owned
                    && holders[1].is_none()
                    && item.kind.name != VOLUMES
                    && owners.all(|(it, way)| it.block_owner_deletion && way == Some(Cascade::Foreground));
                let way = match link {
                    Link::Named => asked,
                    _ if is_awaited => Some(Cascade::Foreground),
                    _ => Cascade::preset(item).or(Some(Cascade::Background)),
                };
                least[index] = goes.then(|| Cascade::of_delete(item, way));
            }
            if least == before {
                return least.iter().map(Option::is_some).collect();
            }
        }
    }
}

/// As in `14 Pods` and `1 Secret`, the most numerous first.
pub fn counts_by_kind<'a>(kinds: impl IntoIterator<Item = &'a Kind>) -> Vec<String> {
    let mut counts = BTreeMap::<_, (&Kind, usize)>::new();
    for kind in kinds {
        counts.entry(&kind.name).or_insert((kind, 0)).1 += 1;
    }
    let mut counts: Vec<_> = counts.into_values().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().map(|(kind, count)| kind.counted(count)).collect()
}

/// As in `a, b and c`.
pub fn in_words(mut parts: Vec<String>) -> String {
    let Some(last) = parts.pop() else { return String::new() };
    if parts.is_empty() { last } else { format!("{} and {last}", parts.join(", ")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Cascade::*;
    use super::Link::*;
    use super::*;

    /// Each object as `Item::sample` takes it, with its link and the place of its cause.
    type Objects<'a> = &'a [(&'a str, Link, usize)];

    fn impact(objects: Objects) -> Impact {
        let gone = |&(text, link, cause)| Gone {
            item: Item::sample(text),
            link,
            cause: (link != Named).then_some(cause),
        };
        Impact { gone: objects.iter().map(gone).collect(), ..Impact::default() }
    }

    #[test]
    fn options_ask_for_a_cascade_in_the_new_way_or_the_old() {
        for (options, expected) in [
            (json!(null), None),
            (json!({"gracePeriodSeconds": 0}), None),
            (json!({"propagationPolicy": "Orphan"}), Some(Orphan)),
            (json!({"propagationPolicy": "Background"}), Some(Background)),
            (json!({"propagationPolicy": "Foreground"}), Some(Foreground)),
            (json!({"orphanDependents": true}), Some(Orphan)),
            (json!({"orphanDependents": false}), Some(Background)),
        ] {
            assert_eq!(Cascade::asked(&options), expected, "{options}");
        }
    }

    #[test]
    fn a_delete_follows_its_options_then_the_finalizers_then_the_types_default() {
        let definition = format!("{DEFINITIONS} widgets.example.com");
        for (object, asked, expected) in [
            ("pods n/a", None, Background),
            ("pods n/a +example.com/other", None, Background),
            ("pods n/a +orphan", None, Orphan),
            ("pods n/a +foregroundDeletion", None, Foreground),
            ("pods n/a +orphan", Some(Background), Background),
            ("jobs.batch n/a", None, Orphan),
            ("replicationcontrollers n/a", None, Orphan),
            ("jobs.batch n/a +foregroundDeletion", None, Foreground),
            ("jobs.batch n/a", Some(Background), Background),
            (&definition, Some(Orphan), Background),
            (&format!("{definition} +orphan"), Some(Foreground), Orphan),
        ] {
            assert_eq!(Cascade::of_delete(&Item::sample(object), asked), expected, "{object} {asked:?}");
        }
    }

    #[test]
    fn an_object_is_certain_to_go_unless_an_owner_may_orphan_it() {
        let (top, pod) = (("secrets n/top", Named, 0), ("pods n/pod middle", Owned, 1));
        let cases: &[(Objects, _, &[bool])] = &[
            (&[top, ("secrets n/middle top", Owned, 0), pod], None, &[true; 3]),
            // The garbage collector does not go by a Job's default.
            (&[top, ("jobs.batch n/middle top", Owned, 0), pod], None, &[true; 3]),
            (&[top, ("secrets n/middle top +orphan", Owned, 0), pod], None, &[true, true, false]),
            (&[top, ("secrets n/middle top +orphan", Owned, 0), pod], Some(Foreground), &[true, true, false]),
            // Only an owner that waits for it surely passes its own way on.
            (&[top, ("secrets n/middle top! +orphan", Owned, 0), pod], Some(Foreground), &[true; 3]),
            (
                &[top, ("jobs.batch n/job", Named, 0), ("pods n/pod top job", Owned, 0)],
                None,
                &[true, true, false],
            ),
            (
                &[("namespaces n", Named, 0), ("secrets n/middle +orphan", Contained, 0), pod],
                None,
                &[true; 3],
            ),
            (
                &[
                    top,
                    ("secrets n/middle top +orphan", Owned, 0),
                    ("persistentvolumeclaims n/claim middle", Owned, 1),
                    ("persistentvolumes disk", Volume, 2),
                ],
                None,
                &[true, true, false, false],
            ),
            // Its second owner comes after it.
            (&[top, ("pods n/pod top late", Owned, 0), ("secrets n/late top", Owned, 0)], None, &[true; 3]),
        ];
        for (objects, asked, expected) in cases {
            assert_eq!(impact(objects).certain(*asked), *expected, "{objects:?} {asked:?}");
        }
    }

    #[test]
    fn scratch_is_an_ephemeral_claim_and_its_volume_and_nothing_that_they_own() {
        let objects = [
            ("pods n/pod", Named, 0),
            ("persistentvolumeclaims n/pod-tmp pod", Owned, 0),
            ("persistentvolumeclaims n/pod-data pod", Owned, 0),
            ("persistentvolumes tmp", Volume, 1),
            ("persistentvolumes data", Volume, 2),
            ("secrets n/key pod-tmp", Owned, 1),
        ];
        let cases: [(&[usize], &[usize]); 3] = [(&[], &[]), (&[1], &[1, 3]), (&[1, 2], &[1, 2, 3, 4])];
        for (ephemeral, expected) in cases {
            let impact = Impact { ephemeral_claims: ephemeral.iter().copied().collect(), ..impact(&objects) };
            let scratch: Vec<_> = (0..objects.len()).filter(|index| impact.is_scratch(*index)).collect();
            assert_eq!(scratch, expected);
        }
    }
}
