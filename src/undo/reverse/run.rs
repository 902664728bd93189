//! What the steps of one undo share.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep};

use super::schema::Schema;
use super::words::Wording;
use super::work::Work;
use crate::cluster::client::{Failure, Rejected};
use crate::k8s::fields::{items, text};
use crate::k8s::graph::Item;
use crate::k8s::object::ACCEPT_JSON;
use crate::k8s::request::Resource;
use crate::undo::history::{self, SavedObject};
use crate::undo::restore::{self, Owners, Plan, managers};

/// By the UID of a created object, the oldest of its dependents that the entry did not create.
pub type Oldest = HashMap<String, Arc<Item>>;

/// The OpenAPI documents lag a new CRD by up to a second.
const FOR_A_NEW_TYPE: Duration = Duration::from_secs(2);

/// How an undo is made.
pub struct Settings<'a> {
    pub restore: restore::Settings<'a>,
    /// Whether fields that someone has changed since are reversed too.
    pub is_forced: bool,
    pub may_delete: bool,
    pub shows_values: bool,
    /// How long a write may take. The proxy may first save what it removes, or ask a person about it.
    pub write_timeout: Duration,
}

/// One undo.
pub struct Run<'a> {
    pub settings: &'a Settings<'a>,
    pub work: &'a Work,
    pub owners: Owners<'a>,
    /// The UIDs of what the entry's changes were to have the cluster remove.
    pub to_go: HashSet<&'a str>,
    pub oldest_dependents: OnceCell<Oldest>,
    /// By the UID of a deleted object, that of what an undo has made of it.
    remade: RefCell<HashMap<String, String>>,
    schemas: Mutex<HashMap<String, Rc<Schema>>>,
}

impl<'a> Run<'a> {
    pub async fn new(settings: &'a Settings<'a>, work: &'a Work, plan: &'a Plan<'a>) -> Self {
        let to_go =
            work.entry.objects.iter().filter(|it| it.trigger.is_some()).map(|it| it.uid.as_str()).collect();
        let owners = Owners::new(settings.restore.api, &plan.by_uid);
        let run = Self {
            settings,
            work,
            owners,
            to_go,
            oldest_dependents: OnceCell::new(),
            remade: RefCell::default(),
            schemas: Mutex::default(),
        };
        run.learn_what_is_remade().await;
        run
    }

    /// If the store cannot tell, a restored object passes for someone else's, and is left alone.
    pub async fn learn_what_is_remade(&self) {
        if !self.work.only_deleted() {
            self.remade.replace(history::remade(self.settings.restore.store).await.unwrap_or_default());
        }
    }

    /// An object that undos have brought back is still the same one, under another UID.
    pub fn uid_today(&self, uid: &str) -> String {
        let remade = self.remade.borrow();
        let chain = std::iter::successors(Some(uid), |uid| remade.get(*uid).map(String::as_str));
        chain.take(remade.len() + 1).last().unwrap_or(uid).into()
    }

    /// The object, with today's UIDs in its owner references.
    pub fn renewed(&self, mut object: Value) -> Value {
        let old = items(&object["metadata"]["ownerReferences"]).iter().map(|owner| text(&owner["uid"]));
        let uids: Vec<_> = old.map(|uid| (uid.to_owned(), self.uid_today(uid))).collect();
        if uids.iter().any(|(old, new)| old != new) {
            let pairs: Vec<_> = uids.iter().map(|(old, new)| (old.as_str(), new.as_str())).collect();
            object["metadata"]["managedFields"] = managers::renewed(&object, &pairs).into();
            for (index, (_, new)) in uids.into_iter().enumerate() {
                object["metadata"]["ownerReferences"][index]["uid"] = new.into();
            }
        }
        object
    }

    pub fn wording(&self, object: &SavedObject) -> Wording {
        let is_secret = object.is("", "secrets");
        Wording {
            shows_values: self.settings.shows_values && !is_secret,
            counts_keys: is_secret || object.is("", "configmaps"),
        }
    }

    /// Read once for each group and version. It is empty where the cluster has none, or lets the user read none.
    pub async fn schema(&self, object: &SavedObject) -> Result<Rc<Schema>, Rejected> {
        let root = Resource { group: &object.group, version: &object.version, ..Resource::default() }.url();
        let (api, mut schemas) = (self.settings.restore.api, self.schemas.lock().await);
        if let Some(schema) = schemas.get(&root) {
            return Ok(schema.clone());
        }
        let until = Instant::now() + FOR_A_NEW_TYPE;
        let schema = loop {
            api.check_is_answering()?;
            let schema = match api.client.json::<Schema>(&format!("/openapi/v3{root}"), ACCEPT_JSON).await {
                Ok((schema, _)) => schema,
                Err(Failure::Status(StatusCode::NOT_FOUND)) => Schema::default(),
                Err(Failure::Status(StatusCode::FORBIDDEN)) => break Schema::default(),
                Err(failure) => {
                    return Err(Rejected::because(format!(
                        "its schema cannot be read: {}",
                        api.failed(failure).await
                    )));
                }
            };
            if schema.of_kind(&object.group, &object.kind).is_known() || Instant::now() > until {
                break schema;
            }
            sleep(FOR_A_NEW_TYPE / 10).await;
        };
        Ok(schemas.entry(root).or_insert(schema.into()).clone())
    }
}
