//! Which types are worth listing for an object's dependents, from what earlier lists of a place have shown.
//!
//! The notes have types, and never an object. `docs/impact.md` says what they can make a delete miss.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::locks::{Linked, Locks};
use super::memory::{Listed, SETTLING};
use crate::cluster::client::Failure;
use crate::cluster::discovery::kinds::Kinds;
use crate::cluster::pager::MAX_LIMIT;
use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::{CLAIMS, DEFINITIONS, Kind, NAMESPACES, VOLUMES};
use crate::k8s::graph::Item;
use crate::k8s::workload::{SECRETS, usual_dependents};
use crate::store::type_notes::{Stored, TypeNotes};

/// Up to so many types with owned or guarded objects are all listed, whatever their owners were.
const FEW_TYPES: usize = 4;
/// A type with more objects is listed only for a reason.
const MANY_OBJECTS: usize = 200;
/// For each object that is deleted, so many of a type are listed whole to spare reading its dependents afterwards.
const WHOLE_PER_OWNER: usize = 50;
/// Nothing makes their content again, so a custom object's delete looks there whatever the notes say.
const HELD_BY_OPERATORS: [&str; 2] = [SECRETS, "configmaps"];

/// The way to one caller's notes, and what the policy wants of them.
pub struct TypeMemory<'a> {
    pub stored: TypeNotes,
    pub locks: &'a Locks,
    /// Whether a guard names the type, in a namespace.
    pub is_named: &'a (dyn Fn(&Kind, &str) -> bool + Sync),
    pub is_guarded: &'a (dyn Fn(&Item) -> bool + Sync),
    /// Who a login has turned out to be. One kubeconfig entry can stand for several users. `None` until it is known.
    pub user: Option<String>,
    /// If not, every type is listed, and the notes only gain by it.
    pub is_trusted: bool,
}

/// What is known of the types in a namespace, or with an empty one in the whole cluster.
pub struct Notes<'a> {
    memory: &'a TypeMemory<'a>,
    namespace: String,
    content: Content,
    linked: Linked,
    expires: i64,
    has_changed: bool,
}

/// What is stored.
#[derive(Default, Serialize, Deserialize)]
struct Content {
    user: String,
    types: BTreeMap<String, Note>,
}

/// Of one type. Hundreds are stored, and most have only their time.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Note {
    /// The apiserver's time of the last list, in seconds.
    listed: i64,
    /// The mark of the last write through a proxy that this note takes into account.
    #[serde(skip_serializing_if = "is_default")]
    linked: i64,
    /// The types that have owned one of its objects.
    #[serde(skip_serializing_if = "is_default")]
    owners: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    has_guarded: bool,
    #[serde(skip_serializing_if = "is_default")]
    count: usize,
    #[serde(skip_serializing_if = "is_default")]
    is_forbidden: bool,
    /// Kept for the types that a delete is likely to list, so that it need not wait for discovery.
    #[serde(skip_serializing_if = "is_default")]
    kind: Option<Kind>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn is_built_in(name: &str) -> bool {
    Catalog::built_in().has(Kind::of_name(name).resource("", ""))
}

impl<'a> TypeMemory<'a> {
    pub async fn notes(&'a self, namespace: &str) -> Notes<'a> {
        let stored = self.stored.get(namespace).await;
        let read = stored.and_then(|it| Some((serde_json::from_str(&it.text).ok()?, it.expires)));
        let (mut content, expires) = read.unwrap_or_else(|| (Content::default(), Stored::expiry()));
        if let Some(user) = self.user.as_ref().filter(|user| **user != content.user) {
            content.types.retain(|_, note| !note.is_forbidden);
            content.user.clone_from(user);
        }
        let (linked, namespace) = (self.locks.linked(namespace), namespace.into());
        Notes { memory: self, namespace, content, linked, expires, has_changed: false }
    }
}

impl Notes<'_> {
    /// Whether the type is listed for every delete, and so are the types of its objects' owners.
    pub fn is_exact(&self, kind: &Kind) -> bool {
        !self.memory.is_trusted
            || [CLAIMS, VOLUMES, NAMESPACES, DEFINITIONS].contains(&kind.name.as_str())
            || (self.memory.is_named)(kind, &self.namespace)
    }

    /// `None` if the type is new, or a write has given one of its objects an owner or a guard's label.
    fn current(&self, kind: &Kind) -> Option<&Note> {
        self.content.types.get(&kind.name).filter(|note| note.linked == self.linked.mark_of(&kind.name))
    }

    /// Whether asking for its list would only put another 403 in the audit log.
    pub fn is_forbidden(&self, kind: &Kind) -> bool {
        self.current(kind).is_some_and(|note| note.is_forbidden) && !self.is_exact(kind)
    }

    /// Takes out of `kinds` those that must be listed to find what an object of the type `owner` owns.
    pub fn take_due(&self, kinds: &mut Vec<Arc<Kind>>, owner: &str, created: Timestamp) -> Vec<Arc<Kind>> {
        // An operator can make objects of any type, and lists from before it had the time say nothing of them.
        let settled = if is_built_in(owner) {
            i64::MIN
        } else {
            created.as_second().saturating_add(SETTLING.as_secs())
        };
        let likely = self.likely(owner);
        let is_due = |kind: &mut Arc<Kind>| {
            likely.contains(kind.name.as_str())
                || self.current(kind).is_none_or(|note| note.listed < settled)
                || self.is_exact(kind)
        };
        kinds.extract_if(.., is_due).collect()
    }

    /// As many of those as can be told before discovery has answered, and the objects have been read.
    pub fn due_ahead<'o>(&self, owners: impl Iterator<Item = &'o str>) -> Vec<Arc<Kind>> {
        let known = self.content.types.values().filter_map(|note| note.kind.as_ref());
        let mut known = known.filter(|kind| !self.is_forbidden(kind)).cloned().map(Arc::new).collect();
        owners.flat_map(|owner| self.take_due(&mut known, owner, Timestamp::MIN)).collect()
    }

    /// The types in which so many objects of the type `owner` are sure to have dependents, among few others.
    pub fn worth_reading_whole(&self, owner: &str, objects: usize) -> Vec<String> {
        let is_short = |name: &&str| {
            self.content
                .types
                .get(*name)
                .is_some_and(|note| note.count <= MAX_LIMIT.min(WHOLE_PER_OWNER * objects))
        };
        reachable(owner, |above| usual_dependents(above).to_vec())
            .into_iter()
            .filter(is_short)
            .map(Into::into)
            .collect()
    }

    /// As it was when it was last listed.
    pub fn kind(&self, name: &str) -> Option<Arc<Kind>> {
        self.content.types.get(name).filter(|note| !note.is_forbidden)?.kind.clone().map(Arc::new)
    }

    /// The types that may hold what the owner takes along, however far down.
    fn likely<'n>(&'n self, owner: &'n str) -> BTreeSet<&'n str> {
        let types = &self.content.types;
        let below = |above: &'n str| {
            let usual = if is_built_in(above) { usual_dependents(above) } else { &HELD_BY_OPERATORS };
            let noted = types.iter().filter(|(_, note)| note.owners.contains(above));
            noted.map(|(name, _)| name.as_str()).chain(usual.iter().copied()).collect()
        };
        let above = |below: &'n str| {
            types.get(below).into_iter().flat_map(|note| &note.owners).map(String::as_str).collect()
        };
        let above_claims = reachable(CLAIMS, above);
        let held = types
            .iter()
            .filter(|(_, note)| note.count <= MANY_OBJECTS && (note.has_guarded || !note.owners.is_empty()));
        let held = held.map(|(name, _)| name.as_str()).filter(|name| *name != CLAIMS).collect();
        let all_held = Some(&above_claims | &held).filter(|all| all.len() <= FEW_TYPES);
        &reachable(owner, below) | &all_held.unwrap_or(above_claims)
    }

    /// A type keeps what it has been seen with until the notes expire, since what came once may come again.
    pub fn add(&mut self, kinds: &Kinds, kind: &Kind, listed: &Listed) {
        let items = match &listed.items {
            Ok(items) => &items[..],
            Err(Failure::FORBIDDEN) => &[],
            // The next delete asks again.
            Err(_) => return,
        };
        let old = self.content.types.get(&kind.name);
        let mut note = old.cloned().unwrap_or_default();
        let (mut named, owners) = (HashSet::new(), items.iter().flat_map(|it| &it.metadata.owner_references));
        let owners = owners.filter(|owner| named.insert((&owner.api_version, &owner.kind)));
        note.owners.extend(owners.filter_map(|owner| kinds.of_owner(owner)).map(|kind| kind.name.clone()));
        note.has_guarded = note.has_guarded || items.iter().any(|item| (self.memory.is_guarded)(item));
        (note.listed, note.linked) = (listed.server_time.as_second(), self.linked.mark_of(&kind.name));
        (note.count, note.is_forbidden) = (items.len(), listed.items.is_err());
        note.kind =
            (!items.is_empty() || note.kind.is_some() || is_built_in(&kind.name)).then(|| kind.clone());
        if old != Some(&note) {
            self.content.types.insert(kind.name.clone(), note);
            self.has_changed = true;
        }
    }

    /// Of two proxies that store at once, one loses its additions. It leaves out no mark of a write by that.
    pub fn store(self) {
        if self.has_changed
            && let Ok(text) = serde_json::to_string(&self.content)
        {
            self.memory.stored.put(&self.namespace, Stored { text, expires: self.expires });
        }
    }
}

/// All that one or more steps lead to.
fn reachable<'a>(start: &'a str, step: impl Fn(&'a str) -> Vec<&'a str>) -> BTreeSet<&'a str> {
    let (mut found, mut open) = (BTreeSet::new(), vec![start]);
    while let Some(name) = open.pop() {
        open.extend(step(name).into_iter().filter(|next| found.insert(*next)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    const TYPES: &str = "configmaps secrets pods services endpoints serviceaccounts limitranges resourcequotas \
                         podtemplates persistentvolumeclaims widgets";

    fn memory<'a>(locks: &'a Locks, dir: &tempfile::TempDir, user: &str) -> TypeMemory<'a> {
        TypeMemory {
            stored: TypeNotes { store: Store::new(Some(dir.path().into())).into(), caller: Vec::new() },
            locks,
            is_named: &|_, _| false,
            is_guarded: &|item| item.metadata.name == "guarded",
            user: Some(user.into()),
            is_trusted: true,
        }
    }

    fn kinds() -> Kinds {
        Kinds::of_items(
            &TYPES.split(' ').map(|name| Item::sample(&format!("{name} n/a"))).collect::<Vec<_>>(),
        )
    }

    /// Every type is listed at second 100. The objects are as `Item::sample` takes them.
    fn list_all(notes: &mut Notes<'_>, objects: &[&str]) {
        let (kinds, server_time) = (kinds(), Timestamp::from_second(100).unwrap());
        for kind in &kinds.all {
            let items = objects.iter().map(|text| Item::sample(text)).filter(|it| it.kind.name == kind.name);
            let items =
                if kind.name == "resourcequotas" { Err(Failure::FORBIDDEN) } else { Ok(items.collect()) };
            notes.add(&kinds, kind, &Listed::new(items, server_time));
        }
    }

    /// Less the claims, which always are.
    fn due(notes: &Notes<'_>, owner: &str, created: i64) -> String {
        let mut all = kinds().all;
        all.retain(|kind| !notes.is_forbidden(kind));
        let due = notes.take_due(&mut all, owner, Timestamp::from_second(created).unwrap());
        assert!(due.iter().any(|kind| kind.name == CLAIMS));
        let names: Vec<_> =
            due.iter().map(|kind| kind.name.as_str()).filter(|name| *name != CLAIMS).collect();
        names.join(" ")
    }

    #[tokio::test]
    async fn a_delete_lists_the_types_that_have_held_something_and_among_many_those_below_its_own() {
        let (dir, locks) = (tempfile::tempdir().unwrap(), Locks::new(None, "cluster"));
        let memory = memory(&locks, &dir, "");
        let busy = [
            "secrets n/a configmaps:a",
            "pods n/a secrets:a",
            "services n/a widgets:a",
            "limitranges n/a widgets:a",
            "podtemplates n/a widgets:a",
        ];
        let all =
            "configmaps secrets pods services endpoints serviceaccounts limitranges podtemplates widgets";
        let cases: &[(&[&str], _, _, _)] = &[
            (&["secrets n/a"], "configmaps", 200, ""),
            (&["pods n/a widgets:a", "secrets n/guarded"], "configmaps", 200, "secrets pods"),
            (&["pods n/a widgets:a"; MANY_OBJECTS + 1], "configmaps", 0, ""),
            (&busy, "configmaps", 0, "secrets pods"),
            (&busy, "serviceaccounts", 0, ""),
            (&["persistentvolumeclaims n/a widgets:a"], "configmaps", 0, "widgets"),
            (&[], "deployments.apps", 200, "pods"),
            (&[], "services", 200, "endpoints"),
            (&[], "widgets", 98, "configmaps secrets"),
            (&[], "widgets", 99, all),
        ];
        for (objects, owner, created, expected) in cases {
            let mut notes = memory.notes("n").await;
            list_all(&mut notes, objects);
            assert_eq!(
                due(&notes, owner, *created),
                *expected,
                "{owner} of {created} among {:?}",
                objects.first()
            );
        }
    }

    #[tokio::test]
    async fn a_write_outdates_the_note_on_its_type_and_another_user_those_on_what_is_forbidden() {
        let dir = tempfile::tempdir().unwrap();
        let locks = Locks::new(Some(dir.path().into()), "cluster");
        let (mine, theirs) = (memory(&locks, &dir, "me"), memory(&locks, &dir, "them"));
        let list_and_store = async || {
            let mut notes = mine.notes("n").await;
            list_all(&mut notes, &[]);
            notes.store();
            mine.stored.store.run(|_: &mut rusqlite::Connection| Ok(())).await.unwrap();
        };
        list_and_store().await;
        assert_eq!(due(&mine.notes("n").await, "configmaps", 0), "");
        assert_eq!(due(&theirs.notes("n").await, "configmaps", 0), "resourcequotas");
        locks.note_linked("secrets", "n");
        assert_eq!(due(&mine.notes("n").await, "configmaps", 0), "secrets");
        list_and_store().await;
        assert_eq!(due(&mine.notes("n").await, "configmaps", 0), "");
    }
}
