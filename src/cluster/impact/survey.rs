//! Follows a delete as the cluster's controllers will: contents, instances, volumes and dependents, and so on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::claims::{Volume, erased_data, is_ephemeral, is_retained_by_its_class, volume_of};
use super::failure::lasts;
use super::keeper;
use super::lister::Lister;
use super::notes::{Notes, TypeMemory};
use super::place::{Items, Place};
use super::unowned;
use crate::cluster::client::Failure;
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::discovery::{CLAIMS, DEFINITIONS, Kind, NAMESPACES, VOLUMES};
use crate::k8s::graph::{Graph, Item};
use crate::k8s::impact::{Cascade, Gone, Impact, Link, Read, Unknown};
use crate::k8s::object::{Metadata, Owner};
use crate::k8s::request::Verb;
use crate::k8s::workload::{NODES, PODS, SECRETS};

/// Whether objects of a type, in a namespace or with an empty one anywhere, are of interest. Other types are
/// listed only if they lead to such objects, so with few wanted types a survey is short, and incomplete.
pub type Wanted<'a> = &'a (dyn Fn(&Kind, &str) -> bool + Sync);

/// What goes when `roots` are deleted. Without `cascade`, each has its own default. Where the controllers race, it is
/// the most that can go.
pub async fn survey(
    lister: &Lister<'_>,
    kinds: &Kinds,
    roots: Vec<Arc<Item>>,
    cascade: Option<Cascade>,
    wanted: Wanted<'_>,
) -> Impact {
    survey_with(lister, kinds, roots, cascade, wanted, None).await
}

/// With `memory`, dependents are looked for only in the types that its notes suggest, and the notes are kept up.
pub async fn survey_with(
    lister: &Lister<'_>,
    kinds: &Kinds,
    roots: Vec<Arc<Item>>,
    cascade: Option<Cascade>,
    wanted: Wanted<'_>,
    memory: Option<&TypeMemory<'_>>,
) -> Impact {
    let mut survey = Survey {
        lister,
        kinds,
        wanted,
        memory,
        impact: Impact { types: kinds.catalog.clone(), ..Impact::default() },
        going: HashMap::new(),
        widened: Vec::new(),
        emptied: HashSet::new(),
        graph: Graph::default(),
        mapped: HashMap::new(),
        keeps: HashMap::new(),
    };
    for mut root in roots {
        let is_project = root.resource().is_namespace() && root.kind.name != NAMESPACES;
        if let Some(namespaces) = kinds.named(NAMESPACES).filter(|_| is_project) {
            survey.impact.alias = Some(root.kind.clone());
            root = Arc::new(Item { kind: namespaces.clone(), metadata: root.metadata.clone() });
        }
        survey.add(root, Link::Named, None, cascade);
    }
    let mut done = 0;
    // Breadth first: each wave follows the objects that the one before has added.
    while done < survey.impact.gone.len() || !survey.widened.is_empty() {
        let wave = done..survey.impact.gone.len();
        done = wave.end;
        for index in wave.clone() {
            survey.add_contents(index).await;
        }
        survey.note_ephemeral_claims(wave.clone()).await;
        survey.note_deleted_volumes(wave.clone()).await;
        survey.add_volumes(wave.clone()).await;
        for index in wave.chain(std::mem::take(&mut survey.widened)) {
            survey.add_dependents(index).await;
        }
    }
    survey.mapped.into_values().filter_map(|mapped| mapped.notes).for_each(Notes::store);
    survey.impact
}

/// How much of a place is in the graph.
struct Mapped<'a> {
    /// The wanted types that are not yet listed.
    left: Vec<Arc<Kind>>,
    listed: HashMap<String, Items>,
    notes: Option<Notes<'a>>,
    /// For each type of owner that the notes were asked about, when the newest was created.
    asked: HashMap<String, Timestamp>,
}

impl Mapped<'_> {
    /// The types that have yet to be listed for this owner's dependents.
    fn take_due(&mut self, owner: &Item) -> Vec<Arc<Kind>> {
        let Some(notes) = &self.notes else { return std::mem::take(&mut self.left) };
        let created = owner.metadata.creation_timestamp.unwrap_or(Timestamp::MAX);
        if self.asked.get(&owner.kind.name).is_some_and(|newest| *newest >= created) {
            return Vec::new();
        }
        self.asked.insert(owner.kind.name.clone(), created);
        notes.take_due(&mut self.left, &owner.kind.name, created)
    }
}

struct Survey<'a> {
    lister: &'a Lister<'a>,
    kinds: &'a Kinds,
    wanted: Wanted<'a>,
    memory: Option<&'a TypeMemory<'a>>,
    impact: Impact,
    /// For each object that goes, by UID: the furthest-reaching cascade that it may get, and its index in
    /// `impact.gone`.
    going: HashMap<String, (Cascade, usize)>,
    /// Objects whose cascade has turned out to reach further, so that their dependents must be checked again.
    widened: Vec<usize>,
    /// The namespaces that are deleted with all their contents.
    emptied: HashSet<String>,
    graph: Graph,
    /// The places whose owned objects are in the graph.
    mapped: HashMap<Place, Mapped<'a>>,
    /// By UID, whether an owner that does not go is there to keep its dependents.
    keeps: HashMap<String, bool>,
}

impl<'a> Survey<'a> {
    fn add(&mut self, item: Arc<Item>, link: Link, cause: Option<usize>, asked: Option<Cascade>) {
        let cascade = Cascade::of_delete(&item, asked);
        match self.going.get_mut(&item.metadata.uid) {
            None => {
                self.going.insert(item.metadata.uid.clone(), (cascade, self.impact.gone.len()));
                self.impact.gone.push(Gone { item, link, cause });
            }
            Some((known, index)) if cascade > *known && self.impact.gone[*index].link != Link::Named => {
                *known = cascade;
                self.widened.push(*index);
            }
            Some(_) => {}
        }
    }

    fn note_read(&mut self, verb: Verb, kind: &Arc<Kind>, namespace: &str, link: Link) {
        self.impact.reads.push(Read { verb, kind: kind.clone(), namespace: namespace.into(), link });
    }

    fn could_not_see(&mut self, kind: &Arc<Kind>, namespace: &str, link: Link, failure: &Failure) {
        let why = failure.briefly();
        let (what, namespace) = (kind.name.clone(), namespace.into());
        let lasts = lasts(kind, failure);
        self.impact.unknown.push(Unknown {
            kind: Some(kind.clone()),
            what,
            namespace,
            link,
            why,
            lasts,
            is_forbidden: *failure == Failure::FORBIDDEN,
        });
    }

    fn could_not_discover(&mut self, namespace: &str, link: Link) {
        self.impact.unknown.extend(self.kinds.stale.iter().map(|group| Unknown {
            kind: None,
            what: group.clone(),
            namespace: namespace.into(),
            link,
            why: "it fails discovery".into(),
            lasts: true,
            is_forbidden: false,
        }));
    }

    /// The wanted types in a place, and those whose objects hold others.
    fn kinds_to_list(&self, place: &Place) -> Vec<Arc<Kind>> {
        let namespace = place.namespace();
        // A claim leads to its volume, which is in no namespace and so can own anything.
        let leads_on = |kind: &Kind| [CLAIMS, NAMESPACES, DEFINITIONS].contains(&kind.name.as_str());
        let there = self
            .kinds
            .all
            .iter()
            .filter(|kind| kind.holds_things && (kind.namespaced || namespace.is_empty()));
        there.filter(|kind| (self.wanted)(kind, namespace) || leads_on(kind)).cloned().collect()
    }

    /// The objects in a namespace, or of a CRD.
    async fn contents(&mut self, kinds: &[Arc<Kind>], place: &Place, link: Link) -> Vec<Arc<Item>> {
        let (mut all, lists) = (Vec::new(), self.lister.contents(kinds, place).await);
        for (kind, items) in kinds.iter().zip(lists) {
            self.note_read(Verb::List, kind, place.namespace(), link);
            match items {
                Ok(items) => all.extend(items.iter().cloned()),
                Err(failure) => self.could_not_see(kind, place.namespace(), link, &failure),
            }
        }
        all
    }

    /// A namespace's objects, or a CRD's.
    async fn add_contents(&mut self, index: usize) {
        let holder = self.impact.gone[index].item.clone();
        let name = &holder.metadata.name;
        let (kinds, place, link) = match holder.kind.name.as_str() {
            "services" => return self.add_endpoints(index).await,
            "serviceaccounts" => return self.add_unowned(index, SECRETS, Link::Token).await,
            NODES => return self.add_unowned(index, PODS, Link::Scheduled).await,
            NAMESPACES => {
                self.emptied.insert(name.clone());
                self.could_not_discover(name, Link::Contained);
                let place = Place::In(name.clone());
                (self.kinds_to_list(&place), place, Link::Contained)
            }
            DEFINITIONS => {
                let Some(kind) = self.kinds.named(name) else { return self.could_not_list_definition(name) };
                (vec![kind.clone()], Place::Everywhere, Link::Defined)
            }
            _ => return,
        };
        for item in self.contents(&kinds, &place, link).await {
            self.add(item, link, Some(index), (link == Link::Contained).then_some(Cascade::Background));
        }
    }

    /// The apiserver itself deletes them with the Service of their name.
    async fn add_endpoints(&mut self, index: usize) {
        let service = self.impact.gone[index].item.clone();
        let Metadata { name, namespace, .. } = &service.metadata;
        let kind = self.kinds.named("endpoints").filter(|kind| (self.wanted)(kind, namespace));
        let Some(kind) = kind.filter(|_| !self.emptied.contains(namespace)) else { return };
        for listed in self.lister.dated_lists(std::slice::from_ref(kind), &Place::In(namespace.clone())).await
        {
            self.note_read(Verb::List, kind, namespace, Link::Owned);
            self.impact.contents.push(listed.contents);
            match listed.items.map(|all| all.iter().find(|item| item.metadata.name == *name).cloned()) {
                Ok(Some(endpoints)) => {
                    self.add(endpoints, Link::Owned, Some(index), Some(Cascade::Background))
                }
                Ok(None) => {}
                Err(failure) => self.could_not_see(kind, namespace, Link::Owned, &failure),
            }
        }
    }

    /// A service account's tokens, or a node's pods. They may own what is wanted, so they are always looked for.
    async fn add_unowned(&mut self, index: usize, kind: &str, link: Link) {
        let holder = self.impact.gone[index].item.clone();
        let Metadata { name, namespace, .. } = &holder.metadata;
        let Some(kind) = self.kinds.named(kind).filter(|_| !self.emptied.contains(namespace)) else { return };
        let found = match link {
            Link::Token => unowned::tokens(self.lister, kind, &holder.metadata).await,
            _ => unowned::pods_on(self.lister, kind, name, |_| true).await,
        };
        self.note_read(Verb::List, kind, namespace, link);
        match found {
            Ok(items) => items.into_iter().for_each(|item| self.add(item, link, Some(index), None)),
            Err(failure) => self.could_not_see(kind, namespace, link, &failure),
        }
    }

    /// A CRD that serves no version may still have stored objects.
    fn could_not_list_definition(&mut self, definition: &str) {
        let (what, why) = (definition.into(), "the cluster does not serve it".into());
        self.impact.unknown.push(Unknown {
            kind: None,
            what,
            namespace: String::new(),
            link: Link::Defined,
            why,
            lasts: true,
            is_forbidden: false,
        });
    }

    async fn note_ephemeral_claims(&mut self, wave: std::ops::Range<usize>) {
        let (gone, lister) = (&self.impact.gone, self.lister);
        let owned =
            wave.filter(|index| gone[*index].link == Link::Owned && gone[*index].item.kind.name == CLAIMS);
        let check = |index: usize| async move {
            is_ephemeral(lister, &gone[index].item, &gone[gone[index].cause?].item).await.then_some(index)
        };
        let found = join_all(owned.map(check).collect::<Vec<_>>()).await;
        self.impact.ephemeral_claims.extend(found.into_iter().flatten());
    }

    async fn note_deleted_volumes(&mut self, wave: std::ops::Range<usize>) {
        let (gone, lister) = (&self.impact.gone, self.lister);
        let volumes =
            wave.filter(|index| gone[*index].link != Link::Volume && gone[*index].item.kind.name == VOLUMES);
        let read = |index: usize| async move { (index, erased_data(lister, &gone[index].item).await) };
        for (index, data) in join_all(volumes.map(read).collect::<Vec<_>>()).await {
            match data {
                Ok(data) => self.impact.data.extend(data.map(|data| (index, data))),
                Err(Failure::NOT_FOUND) => {}
                Err(failure) => {
                    self.could_not_see(&self.impact.gone[index].item.kind.clone(), "", Link::Owned, &failure)
                }
            }
        }
    }

    async fn add_volumes(&mut self, wave: std::ops::Range<usize>) {
        let Some(volumes) = self.kinds.named(VOLUMES) else { return };
        let claims: Vec<_> = wave.filter(|index| self.impact.gone[*index].item.kind.name == CLAIMS).collect();
        let reads: Vec<_> = claims
            .iter()
            .map(|index| volume_of(self.lister, volumes, &self.impact.gone[*index].item))
            .collect();
        let (found, mut unseen) = (join_all(reads).await, Vec::new());
        for (index, volume) in claims.into_iter().zip(found) {
            let claim = self.impact.gone[index].item.clone();
            self.note_read(Verb::Get, &claim.kind, &claim.metadata.namespace, Link::Volume);
            if !matches!(volume, Ok(Volume::Unbound)) {
                self.note_read(Verb::Get, volumes, "", Link::Volume);
            }
            match volume {
                Ok(Volume::Erased(data)) => {
                    let item = Arc::new(Item { kind: volumes.clone(), metadata: data.volume.clone() });
                    self.impact.data.insert(index, *data);
                    self.add(item, Link::Volume, Some(index), None);
                }
                Ok(Volume::Unbound | Volume::Kept) | Err(Failure::NOT_FOUND) => {}
                Err(failure) => {
                    unseen.extend((failure == Failure::FORBIDDEN).then_some(index));
                    self.could_not_see(volumes, "", Link::Volume, &failure);
                }
            }
        }
        let (gone, lister) = (&self.impact.gone, self.lister);
        let check = |index: usize| async move {
            (!is_retained_by_its_class(lister, &gone[index].item).await).then_some(index)
        };
        let found = join_all(unseen.into_iter().map(check).collect::<Vec<_>>()).await;
        self.impact.unseen_data.extend(found.into_iter().flatten());
    }

    async fn add_dependents(&mut self, index: usize) {
        let owner = self.impact.gone[index].item.clone();
        let Metadata { uid, namespace, .. } = &owner.metadata;
        if self.emptied.contains(namespace) {
            return;
        }
        // An owner that orphans takes nothing along, so it needs no lists. The loop below still runs: it may have been
        // all that kept a dependent of another deleted owner.
        if self.going[uid].0 != Cascade::Orphan {
            let emptied = self.emptied.iter().min().cloned().unwrap_or_default();
            let place = if namespace.is_empty() {
                Place::OwnedOutside(emptied)
            } else {
                Place::In(namespace.clone())
            };
            self.map(place, &owner).await;
        }
        let dependents: Vec<_> = self.graph.dependents(&owner.metadata).cloned().collect();
        for dependent in dependents {
            let owners = dependent.metadata.owner_references.iter();
            let widest = owners.filter_map(|owner| self.going.get(&owner.uid).copied()).max();
            let Some((cascade, cause)) = widest.filter(|(cascade, _)| *cascade != Cascade::Orphan) else {
                continue;
            };
            // The garbage collector passes a foreground deletion on to those that have dependents of their own.
            let passes_on =
                cascade == Cascade::Foreground && self.graph.dependents(&dependent.metadata).next().is_some();
            let own =
                if passes_on { cascade } else { Cascade::preset(&dependent).unwrap_or(Cascade::Background) };
            let reaches_further =
                self.going.get(&dependent.metadata.uid).is_none_or(|(known, _)| own > *known);
            if reaches_further && !self.is_kept(&dependent).await {
                self.add(dependent, Link::Owned, Some(cause), Some(own));
            }
        }
    }

    /// Puts in the graph the wanted objects that `owner` may own, then the types of their owners, and so on up.
    async fn map(&mut self, place: Place, owner: &Item) {
        // Lists of the whole cluster serve each namespace too.
        let place = self.mapped.keys().find(|mapped| mapped.namespace().is_empty()).cloned().unwrap_or(place);
        let mut mapped = match self.mapped.remove(&place) {
            Some(mapped) => mapped,
            None => self.begin_to_map(&place).await,
        };
        let due = mapped.take_due(owner);
        self.add_to_graph(&mut mapped, &place, &due).await;
        let is_exact = |kind: &Arc<Kind>| mapped.notes.as_ref().is_none_or(|notes| notes.is_exact(kind));
        let mut below: Vec<_> = due.into_iter().filter(is_exact).collect();
        let mut climbed: HashSet<_> = below.iter().map(|kind| kind.name.clone()).collect();
        while !below.is_empty() {
            let items = below.iter().filter_map(|kind| mapped.listed.get(&kind.name)?.as_deref().ok());
            let (mut named, owners) =
                (HashSet::new(), items.flatten().flat_map(|it| &it.metadata.owner_references));
            let owners = owners.filter(|owner| named.insert((&owner.api_version, &owner.kind)));
            let above = owners.filter_map(|owner| self.kinds.of_owner(owner));
            let above =
                above.filter(|kind| kind.holds_things && (kind.namespaced || place.namespace().is_empty()));
            below = above.filter(|kind| climbed.insert(kind.name.clone())).cloned().collect();
            self.add_to_graph(&mut mapped, &place, &below).await;
        }
        self.mapped.insert(place, mapped);
    }

    async fn begin_to_map(&mut self, place: &Place) -> Mapped<'a> {
        let namespace = place.namespace();
        self.could_not_discover(namespace, Link::Owned);
        let (mut left, mut listed, mut notes) = (self.kinds_to_list(place), HashMap::new(), None);
        // Lists that leave a namespace out tell nothing of the whole cluster.
        let is_partial = matches!(place, Place::OwnedOutside(emptied) if !emptied.is_empty());
        if let Some(memory) = self.memory.filter(|_| !is_partial) {
            let notes = notes.insert(memory.notes(namespace).await);
            for kind in left.extract_if(.., |kind| notes.is_forbidden(kind)) {
                self.could_not_see(&kind, namespace, Link::Owned, &Failure::FORBIDDEN);
                listed.insert(kind.name.clone(), Err(Failure::FORBIDDEN));
            }
        }
        Mapped { left, listed, notes, asked: HashMap::new() }
    }

    /// Lists those of the types that have not been.
    async fn add_to_graph(&mut self, mapped: &mut Mapped<'_>, place: &Place, kinds: &[Arc<Kind>]) {
        let new: Vec<_> =
            kinds.iter().filter(|kind| !mapped.listed.contains_key(&kind.name)).cloned().collect();
        for (kind, listed) in new.iter().zip(self.lister.dated_lists(&new, place).await) {
            if let Some(notes) = &mut mapped.notes {
                notes.add(self.kinds, kind, &listed);
            }
            self.note_read(Verb::List, kind, place.namespace(), Link::Owned);
            self.impact.contents.extend(Some(listed.contents).filter(|it| !it.is_empty()));
            match &listed.items {
                Ok(items) => items.iter().for_each(|item| self.graph.add(item)),
                Err(failure) => self.could_not_see(kind, place.namespace(), Link::Owned, failure),
            }
            mapped.listed.insert(kind.name.clone(), listed.items);
        }
    }

    /// Whether the object has an owner that stays, or a reference that the garbage collector cannot resolve.
    async fn is_kept(&mut self, dependent: &Item) -> bool {
        for owner in &dependent.metadata.owner_references {
            let keeps = match (self.going.get(&owner.uid), self.keeps.get(&owner.uid)) {
                _ if !dependent.kind.namespaced
                    && self.kinds.of_owner(owner).is_some_and(|it| it.namespaced) =>
                {
                    true
                }
                // This owner goes too, so the other owners decide.
                (Some(_), _) => false,
                (None, Some(keeps)) => *keeps,
                (None, None) => self.look_up_owner(owner, dependent).await,
            };
            if keeps {
                return true;
            }
        }
        false
    }

    /// A list may be older than this command's own earlier deletes, so the owner itself is read.
    async fn look_up_owner(&mut self, owner: &Owner, dependent: &Item) -> bool {
        let namespace = &dependent.metadata.namespace;
        let Some(kind) = self.kinds.of_owner(owner) else { return true };
        let url = kind.url(namespace, &owner.name);
        let keeps = match keeper::owner_stays(self.lister, self.kinds, owner, &url, 0).await {
            Ok(stays) => stays,
            Err(failure) => {
                let is_forbidden = failure == Failure::FORBIDDEN;
                let failure =
                    Failure::Other(format!("the other owner of {dependent} cannot be read: {failure}"));
                self.could_not_see(&dependent.kind, namespace, Link::Owned, &failure);
                self.impact.unknown.last_mut().into_iter().for_each(|it| it.is_forbidden = is_forbidden);
                true
            }
        };
        self.impact.counts_on_other_owners |= keeps;
        self.keeps.insert(owner.uid.clone(), keeps);
        keeps
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::super::locks::Locks;
    use super::super::memory::{Listed, Memory, Requester};
    use super::Cascade::*;
    use super::*;
    use crate::cluster::client::Client;
    use crate::cluster::upstream::Upstream;

    /// Deletes the first of the objects, which are as `Item::sample` takes them. Every list is answered from memory,
    /// and that of `hidden` objects is forbidden. It says what goes, and after a `?` what could not be seen.
    async fn deleting(objects: &[&str], cascade: Option<Cascade>, wanted: Wanted<'_>) -> String {
        let items: Vec<_> = objects.iter().map(|text| Item::sample(text)).collect();
        let (kinds, memory) = (Kinds::of_items(&items), Memory::new(Locks::new(None, "cluster")));
        let requester =
            Requester { identity: 0, command: None, arrived: std::time::Instant::now(), newest: None };
        let outside = |namespace: &str| Place::OwnedOutside(namespace.into());
        for place in [Place::In("n".into()), Place::Everywhere, outside(""), outside("n")] {
            for kind in &kinds.all {
                let there =
                    items.iter().filter(|item| item.kind.name == kind.name).filter(|item| match &place {
                        Place::In(namespace) => item.metadata.namespace == *namespace,
                        Place::OwnedOutside(namespace) => {
                            namespace.is_empty() || item.metadata.namespace != *namespace
                        }
                        Place::Everywhere | Place::TokensIn(_) => true,
                    });
                let items = if kind.name == "hidden" {
                    Err(Failure::FORBIDDEN)
                } else {
                    Ok(there.cloned().collect())
                };
                let listed = Listed::new(items, Timestamp::UNIX_EPOCH);
                _ = memory.list(&requester, kind, &place, async { listed }).await;
            }
        }
        let upstream = Upstream::offline();
        let lister = Lister {
            memory: Some((&memory, requester)),
            ..Lister::new(Client::new(&upstream, &HeaderMap::new()))
        };
        let impact = survey(&lister, &kinds, items[..1].to_vec(), cascade, wanted).await;
        let gone = impact.gone[1..].iter().map(|gone| format!("{}:{:?}", gone.item.metadata.name, gone.link));
        let unknown = impact.unknown.iter().map(|unknown| format!("?{}:{:?}", unknown.what, unknown.link));
        gone.chain(unknown).collect::<Vec<_>>().join(" ")
    }

    #[tokio::test]
    async fn a_dependent_goes_once_all_its_owners_go_and_one_of_them_does_not_orphan_it() {
        let top = "secrets n/top";
        let cases: &[(&[&str], _, _)] = &[
            (&[top, "secrets n/a top", "pods n/b a", "pods n/other"], None, "a:Owned b:Owned"),
            (&[top, "secrets n/a top"], Some(Orphan), ""),
            (&["jobs.batch n/job", "pods n/a job"], None, ""),
            (&["jobs.batch n/job", "pods n/a job"], Some(Background), "a:Owned"),
            (&[top, "jobs.batch n/job top", "pods n/a job"], None, "job:Owned a:Owned"),
            (&[top, "secrets n/a top +orphan", "pods n/b a"], None, "a:Owned"),
            (&[top, "secrets n/a top +orphan", "pods n/b a"], Some(Foreground), "a:Owned b:Owned"),
            (&[top, "pods n/both top a", "secrets n/a top"], None, "a:Owned both:Owned"),
            // The garbage collector cannot resolve an owner of a type that is not served.
            (&[top, "pods n/a top widgets:w"], None, ""),
            (&["secrets n/top a", "secrets n/a top"], None, "a:Owned"),
            (&[top, "pods elsewhere/a top"], None, ""),
            (&["roles top", "pods elsewhere/a top", "roles b top"], None, "b:Owned a:Owned"),
            (&["roles top", "secrets n/a top", "roles b top secrets:a"], None, "a:Owned"),
            (&[top, "hidden n/a top"], None, "?hidden:Owned"),
        ];
        for (objects, cascade, expected) in cases {
            assert_eq!(deleting(objects, *cascade, &|_, _| true).await, *expected, "{objects:?} {cascade:?}");
        }
    }

    #[tokio::test]
    async fn what_an_object_holds_goes_with_it_even_if_its_dependents_are_orphaned() {
        let definition = format!("{DEFINITIONS} widgets.example.com");
        let cases: &[(&[&str], _)] = &[
            (&["namespaces n", "pods n/a", "pods elsewhere/b", "roles c n"], "a:Contained"),
            (&["namespaces n", "hidden n/a"], "?hidden:Contained"),
            (
                &[&definition, "widgets.example.com n/a", "widgets.example.com m/b", "pods n/c a"],
                "a:Defined b:Defined c:Owned",
            ),
            (&[&definition], "?widgets.example.com:Defined"),
        ];
        for (objects, expected) in cases {
            assert_eq!(deleting(objects, Some(Orphan), &|_, _| true).await, *expected, "{objects:?}");
        }
    }

    #[tokio::test]
    async fn only_the_wanted_types_and_those_of_their_owners_are_listed() {
        let objects =
            ["roles n/top", "secrets n/a top", "pods n/b secrets:a", "configmaps n/c top", "hidden n/d"];
        for (wanted, expected) in [("pods", "a:Owned b:Owned"), ("configmaps", "c:Owned"), ("roles", "")] {
            assert_eq!(deleting(&objects, None, &|kind, _| kind.name == wanted).await, expected, "{wanted}");
        }
    }
}
