//! What the steps of one restore share.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::api::Api;
use super::outcome::{Fate, Outcome};
use super::owners::Owners;
use super::plan::Plan;
use super::saved::Saved;
use crate::cluster::client::Rejected;
use crate::store::Store;
use crate::undo::history::{self, Remade, SavedObject};

/// How a restore is made.
pub struct Settings<'a> {
    pub store: &'a Store,
    pub api: &'a Api<'a>,
    pub is_dry_run: bool,
    /// Whether the changes that were to have the cluster remove something have been reversed.
    pub is_cause_undone: bool,
    pub progress: &'a dyn Fn(&str),
}

/// One restore. Its sets and maps go by the saved objects' UIDs.
pub struct Run<'a> {
    pub settings: &'a Settings<'a>,
    pub api: &'a Api<'a>,
    pub plan: &'a Plan<'a>,
    pub owners: Owners<'a>,
    /// Those whose step has not ended.
    pub to_come: RefCell<HashSet<&'a str>>,
    pub made: RefCell<HashSet<String>>,
    pub failed: RefCell<HashSet<String>>,
    /// Those that took others along, and were still terminating at the timeout.
    pub stuck: RefCell<HashSet<&'a str>>,
    /// For each StatefulSet in the middle of a rollout, its older ControllerRevision.
    pub rollouts: RefCell<HashMap<&'a str, Value>>,
    /// By a volume's name, whether its data was made safe, or why that failed.
    pub retained: RefCell<HashMap<String, Result<(), String>>>,
    /// Those that are made, and not yet noted in the history.
    pub unnoted: RefCell<Vec<Remade>>,
    /// By name, whether a namespace is missing. Only a dry run asks.
    pub missing_namespaces: RefCell<HashMap<String, bool>>,
}

/// One object on its way back.
pub struct Task<'e> {
    pub object: &'e SavedObject,
    pub next: Next,
    pub outcome: Outcome,
    /// Where it is now, and its UID there.
    pub url: String,
    pub uid: String,
    /// The resourceVersion at which it was compared. While it has that, it need not be read again.
    pub compared_at: Option<String>,
}

/// What an object needs next.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Create,
    /// The same, once its controller is back.
    CreateLater,
    /// Its owners and managers, once the owners are back.
    Finish,
    ReadBack,
    Nothing,
}

impl<'a> Run<'a> {
    pub fn new(settings: &'a Settings<'a>, plan: &'a Plan<'a>) -> Self {
        Self {
            settings,
            api: settings.api,
            plan,
            owners: Owners::new(settings.api, &plan.by_uid),
            to_come: RefCell::new(plan.objects().map(|object| object.uid.as_str()).collect()),
            made: RefCell::default(),
            failed: RefCell::default(),
            stuck: RefCell::default(),
            rollouts: RefCell::default(),
            retained: RefCell::default(),
            unnoted: RefCell::default(),
            missing_namespaces: RefCell::default(),
        }
    }

    pub async fn load<'e>(&self, object: &'e SavedObject) -> Result<Saved<'e>, Rejected> {
        self.api.check_is_answering()?;
        Ok(Saved::load(self.settings.store, object).await?)
    }

    /// The restore goes on if the disk is full or read-only, which the user has been told.
    pub async fn note_remade(&self) {
        let remade = self.unnoted.take();
        if !remade.is_empty() {
            _ = history::note_remade(self.settings.store, remade).await;
        }
    }

    pub fn awaits_owner(&self, object: &SavedObject) -> bool {
        object.owners.iter().any(|owner| self.to_come.borrow().contains(owner.uid.as_str()))
    }

    pub fn has_failed_owner(&self, object: &SavedObject) -> bool {
        object.owners.iter().any(|owner| self.failed.borrow().contains(&owner.uid))
    }
}

impl<'e> Task<'e> {
    pub fn new(object: &'e SavedObject) -> Self {
        let (url, uid) = Default::default();
        Self { object, next: Next::Create, outcome: Outcome::default(), url, uid, compared_at: None }
    }

    pub fn end(&mut self, fate: Fate) {
        (self.next, self.outcome.fate) = (Next::Nothing, fate);
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.outcome.fate, Fate::Failed(_))
    }
}
