//! Owner references, which name UIDs that a restore makes anew.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::api::Api;
use super::outcome::Change;
use super::saved::{Saved, is_terminating};
use crate::cluster::client::Rejected;
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::fields::{items, text};
use crate::k8s::object::{Metadata, Owner};
use crate::undo::history::SavedObject;

/// What is known of the owners in the cluster.
pub struct Owners<'a> {
    api: &'a Api<'a>,
    /// The entry's objects, by UID.
    saved: &'a HashMap<&'a str, &'a SavedObject>,
    kinds: OnceCell<Kinds>,
    /// By its old UID, today's of each object that this undo has made or found.
    uids: RefCell<HashMap<String, String>>,
    /// By the UID in a reference, what had that name when it was first asked for. `None` if it was gone, or going.
    looked_up: RefCell<HashMap<String, Option<Metadata>>>,
}

/// A saved object's references as they can be today.
#[derive(Default)]
pub struct References {
    /// Without those to an owner that is not there, which would get the object collected.
    pub present: Vec<Value>,
    pub missing: Vec<Value>,
    /// Each present owner's old UID, and today's.
    uids: Vec<(String, String)>,
}

impl References {
    pub fn uids(&self) -> Vec<(&str, &str)> {
        self.uids.iter().map(|(old, new)| (old.as_str(), new.as_str())).collect()
    }

    pub fn all(&self) -> Vec<Value> {
        [&self.present[..], &self.missing].concat()
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.missing.iter().map(|owner| {
            let (kind, name) = (text(&owner["kind"]), text(&owner["name"]));
            let text = format!("its owner {kind} {name} is not there, so it no longer has it");
            Change::new(text, &["/metadata/ownerReferences"])
        })
    }
}

impl<'a> Owners<'a> {
    pub fn new(api: &'a Api<'a>, saved: &'a HashMap<&'a str, &'a SavedObject>) -> Self {
        Self { api, saved, kinds: OnceCell::new(), uids: RefCell::default(), looked_up: RefCell::default() }
    }

    /// Discovery, which most restores can do without.
    pub async fn kinds(&self) -> Result<&Kinds, Rejected> {
        let discover = async || {
            self.api.check_is_answering()?;
            match Kinds::discover(&self.api.client).await {
                Ok(kinds) => Ok(kinds),
                Err(failure) => Err(self.api.failed(failure).await),
            }
        };
        self.kinds.get_or_try_init(discover).await
    }

    pub fn note(&self, object: &SavedObject, live: &Value) {
        self.uids.borrow_mut().insert(object.uid.clone(), text(&live["metadata"]["uid"]).into());
    }

    pub async fn references(&self, saved: &Saved<'_>) -> Result<References, Rejected> {
        let mut references = References::default();
        for owner in &saved.about.owners {
            // The garbage collector may have taken it out of the object between the list and the save.
            let own =
                items(&saved.body["metadata"]["ownerReferences"]).iter().find(|it| it["uid"] == owner.uid);
            let mut reference = own.cloned().unwrap_or_else(|| json!(owner));
            let noted = self.uids.borrow().get(&owner.uid).cloned();
            let uid = match noted {
                Some(uid) => Some(uid),
                None => self.look_up(owner, &saved.about.namespace).await?.map(|found| found.uid),
            };
            let Some(uid) = uid else {
                references.missing.push(reference);
                continue;
            };
            reference["uid"] = uid.as_str().into();
            references.present.push(reference);
            references.uids.push((owner.uid.clone(), uid));
        }
        Ok(references)
    }

    /// Whether the garbage collector has yet to come for it: each line of its owners ends at one that has gone.
    pub async fn is_doomed(&self, live: &Value) -> bool {
        let Metadata { namespace, owner_references: mut open, uid, .. } = Metadata::of(live);
        let (has_owners, mut seen) = (!open.is_empty(), HashSet::from([uid]));
        while let Some(owner) = open.pop() {
            // The collector leaves alone what has an owner of a type that it does not know.
            if !matches!(self.url(&owner, &namespace).await, Ok(Some(_))) {
                return false;
            }
            match self.look_up(&owner, &namespace).await {
                Ok(found) => {
                    let Some(found) = found.filter(|found| found.uid == owner.uid) else { continue };
                    // Owners in a circle keep each other.
                    if found.owner_references.is_empty() || !seen.insert(found.uid) {
                        return false;
                    }
                    open.extend(found.owner_references);
                }
                Err(_) => return false,
            }
        }
        has_owners
    }

    async fn look_up(&self, owner: &Owner, namespace: &str) -> Result<Option<Metadata>, Rejected> {
        if let Some(known) = self.looked_up.borrow().get(&owner.uid) {
            return Ok(known.clone());
        }
        let found = self.find(owner, namespace).await?;
        self.looked_up.borrow_mut().insert(owner.uid.clone(), found.clone());
        Ok(found)
    }

    /// What has the kind and the name in a reference, unless it is terminating.
    pub async fn find(&self, owner: &Owner, namespace: &str) -> Result<Option<Metadata>, Rejected> {
        let Some(url) = self.url(owner, namespace).await? else { return Ok(None) };
        Ok(self.api.get(&url).await?.filter(|live| !is_terminating(live)).map(|live| Metadata::of(&live)))
    }

    /// `None` if its type is not served.
    async fn url(&self, owner: &Owner, namespace: &str) -> Result<Option<String>, Rejected> {
        match self.saved.get(owner.uid.as_str()) {
            Some(object) => Ok(Some(object.url())),
            None => Ok(self.kinds().await?.of_owner(owner).map(|kind| kind.url(namespace, &owner.name))),
        }
    }
}
