//! Creates an entry's objects again. It overwrites nothing that anyone else has made, so it can be run twice.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use super::api::{Api, Rejected};
use super::plan::Plan;
use super::report::{Fate, Report};
use super::{manifest, repair};
use crate::history::{self, Entry, SavedObject};
use crate::impact::Kinds;
use crate::k8s::catalog::spoken;
use crate::k8s::discovery::{CLAIMS, NAMESPACES};
use crate::k8s::helm;
use crate::k8s::query::escape;
use crate::store::Store;
use crate::upstream::lookup::Lookup;

const AT_ONCE: usize = 16;
/// For the garbage collector to reach a dependent whose owner has gone.
const TO_BE_COLLECTED: Duration = Duration::from_secs(15);

/// One restore.
pub struct Restorer<'a> {
    pub store: &'a Store,
    pub lookup: Lookup<'a>,
    pub is_dry_run: bool,
    /// The longest wait for an object that is still terminating.
    pub patience: Duration,
    pub progress: &'a dyn Fn(&str),
}

struct Run<'a> {
    settings: &'a Restorer<'a>,
    api: Api<'a>,
    kinds: Kinds,
    /// By its old UID, the UID of each object that is there now, and `None` for one that is not.
    uids: RefCell<HashMap<String, Option<String>>>,
    /// The old UIDs of those that are yet to be restored.
    to_come: RefCell<HashSet<String>>,
    /// The namespaces that this run has made.
    made: RefCell<HashSet<String>>,
    is_picked: bool,
}

/// What became of one object.
struct Done {
    fate: Fate,
    notes: Vec<String>,
    /// Whether some of its owners were still to come.
    lacks_owners: bool,
}

impl Restorer<'_> {
    pub async fn restore<'e>(&self, entry: &'e Entry, plan: &Plan<'e>) -> anyhow::Result<Report<'e>> {
        let run = Run {
            settings: self,
            api: Api(self.lookup.clone()),
            kinds: Kinds::discover(&self.lookup).await?,
            uids: RefCell::default(),
            to_come: RefCell::new(plan.steps.iter().flatten().map(|object| object.uid.clone()).collect()),
            made: RefCell::default(),
            is_picked: plan.is_picked,
        };
        let (mut results, total) = (Vec::new(), run.to_come.borrow().len());
        for step in &plan.steps {
            let mut step = stream::iter(step)
                .map(async |object| (*object, run.bring_back(object).await))
                .buffered(AT_ONCE);
            while let Some(result) = step.next().await {
                results.push(result);
                (self.progress)(&format!("{} of {total} objects", results.len()));
            }
        }
        // What a failed one needed may be there by now, such as a webhook's server.
        for (object, done) in
            results.iter_mut().filter(|(_, done)| matches!(done.fate, Fate::Failed(_)) && !self.is_dry_run)
        {
            *done = run.bring_back(object).await;
        }
        let mut report = Report::new(entry, plan, self.is_dry_run);
        for (object, mut done) in results {
            if done.lacks_owners
                && let Err(rejected) = run.give_owners(object, &mut done.notes).await
            {
                done.notes.push(format!("it lacks its owners ({rejected})"));
            }
            report.add(object, done.fate, done.notes);
        }
        Ok(report)
    }
}

impl Run<'_> {
    async fn bring_back(&self, object: &SavedObject) -> Done {
        let mut done = Done { fate: Fate::Restored, notes: Vec::new(), lacks_owners: false };
        done.fate =
            self.try_to(object, &mut done).await.unwrap_or_else(|rejected| Fate::Failed(rejected.message));
        self.to_come.borrow_mut().remove(&object.uid);
        done
    }

    async fn original(&self, object: &SavedObject) -> Result<Value, Rejected> {
        history::body(self.settings.store, object).await.map_err(|error| Rejected::because(error.to_string()))
    }

    async fn try_to(&self, object: &SavedObject, done: &mut Done) -> Result<Fate, Rejected> {
        let original = self.original(object).await?;
        if let Some(fate) = left_out(object, &original).filter(|_| !self.is_picked) {
            return Ok(fate);
        }
        let is_in_new_namespace = self.made.borrow().contains(&object.namespace);
        let mut manifest = manifest::of(object, &original);
        if !is_in_new_namespace && let Some(live) = self.in_the_way(object).await? {
            return self.beside(object, &live, manifest).await;
        }
        if self.settings.is_dry_run {
            self.made.borrow_mut().extend(object.is("", NAMESPACES).then(|| object.name.clone()));
            return Ok(Fate::Restored);
        }
        if object.is("", CLAIMS) {
            done.notes.extend(repair::before_claim(&self.api, object, &mut manifest).await);
        }
        done.lacks_owners = object.owners.iter().any(|owner| self.to_come.borrow().contains(&owner.uid));
        if !done.lacks_owners && !object.owners.is_empty() {
            manifest["metadata"]["ownerReferences"] = self.owners(object, &original, &mut done.notes).await?;
        }
        let created = match self.create(object, &original, &mut manifest, &mut done.notes).await {
            Err(rejected) if rejected.is(StatusCode::CONFLICT) => {
                done.lacks_owners = false;
                let live = self.api.get(&object.url()).await?.ok_or(rejected)?;
                return self.beside(object, &live, manifest).await;
            }
            other => other.inspect_err(|_| done.lacks_owners = false)?,
        };
        self.note_uid(object, &created);
        self.made.borrow_mut().extend(object.is("", NAMESPACES).then(|| object.name.clone()));
        done.notes.extend(repair::after_create(&self.api, object, &original).await);
        done.notes.extend(
            self.give_managers(object, &original)
                .await
                .err()
                .map(|it| format!("its field managers are lost ({it})")),
        );
        Ok(Fate::Restored)
    }

    fn note_uid(&self, object: &SavedObject, live: &Value) {
        self.uids.borrow_mut().insert(object.uid.clone(), live["metadata"]["uid"].as_str().map(String::from));
    }

    /// What has the object's name, once all that is on its way out has gone.
    async fn in_the_way(&self, object: &SavedObject) -> Result<Option<Value>, Rejected> {
        let url = object.url();
        let is_terminating =
            |live: Option<&Value>| live.is_some_and(|live| live["metadata"]["deletionTimestamp"].is_string());
        let mut live = self.api.get(&url).await?;
        if self.settings.is_dry_run {
            return Ok(live.filter(|live| !is_terminating(Some(live))));
        }
        // Its owner has gone or is new, and it has not heard yet.
        let is_doomed = |live: Option<&Value>| {
            live.is_some_and(|live| {
                live["metadata"]["uid"] == object.uid && live["metadata"]["ownerReferences"].is_array()
            })
        };
        let root_is_new =
            self.uids.borrow().get(&object.root).is_none_or(|now| now.as_ref() != Some(&object.root));
        if !object.is_named() && root_is_new && is_doomed(live.as_ref()) {
            live =
                self.api.wait(&url, TO_BE_COLLECTED, |live| !is_doomed(live) || is_terminating(live)).await?;
        }
        if is_terminating(live.as_ref()) && !self.is_waited_for(object) {
            (self.settings.progress)(&format!(
                "waiting for {} to finish terminating",
                spoken(object.resource())
            ));
            live = self.api.wait(&url, self.settings.patience, |live| !is_terminating(live)).await?;
        }
        if is_terminating(live.as_ref()) {
            self.uids.borrow_mut().insert(object.uid.clone(), None);
            return Err(Rejected::because(
                "still terminating; `kubepawl why` tells what holds it, and undo can be run again",
            ));
        }
        Ok(live)
    }

    /// Whether it, or what took it along, has had its wait already.
    fn is_waited_for(&self, object: &SavedObject) -> bool {
        [&object.uid, &object.root].iter().any(|uid| self.uids.borrow().get(*uid) == Some(&None))
    }

    /// Two objects that are there already are still the restore's to set right.
    async fn beside(
        &self,
        object: &SavedObject,
        live: &Value,
        mut manifest: Value,
    ) -> Result<Fate, Rejected> {
        self.note_uid(object, live);
        let lacks_its_fields = live["metadata"]["uid"] != object.uid
            && repair::is_blank_account(live)
            && !repair::is_blank_account(&manifest);
        let is_new_default = repair::is_default_account(object)
            && (lacks_its_fields || self.made.borrow().contains(&object.namespace));
        let status = live["metadata"]["labels"]["status"].as_str().unwrap_or_default();
        let is_marked_release = helm::is_record(object.resource())
            && live["metadata"]["uid"] == object.uid
            && [helm::UNINSTALLING, helm::UNINSTALLED].contains(&status)
            && manifest["metadata"]["labels"]["status"] != status;
        if !is_new_default && !is_marked_release {
            return Ok(Fate::AlreadyThere);
        }
        if !self.settings.is_dry_run {
            manifest["metadata"]["uid"] = live["metadata"]["uid"].clone();
            self.api.merge(&object.url(), &manifest).await?;
        }
        Ok(Fate::Restored)
    }

    async fn create(
        &self,
        object: &SavedObject,
        original: &Value,
        manifest: &mut Value,
        notes: &mut Vec<String>,
    ) -> Result<Value, Rejected> {
        // Under its author's name, which `kubectl apply --server-side` goes by.
        let mut managers = original["metadata"]["managedFields"].as_array().into_iter().flatten();
        let author = managers
            .find(|manager| manager["subresource"].is_null())
            .and_then(|manager| manager["manager"].as_str());
        let url = format!(
            "{}?fieldManager={}",
            object.kind().url(&object.namespace, ""),
            escape(author.unwrap_or("kubepawl"))
        );
        loop {
            match self.api.create(&url, manifest).await {
                Err(rejected) => notes.push(repair::give_up_taken(manifest, &rejected).ok_or(rejected)?),
                created => return created,
            }
        }
    }

    /// A create makes its sender the only manager, and the next server-side apply would conflict with that.
    async fn give_managers(&self, object: &SavedObject, original: &Value) -> Result<(), Rejected> {
        let managers = original["metadata"]["managedFields"].as_array().into_iter().flatten();
        let managers: Vec<_> = managers.filter(|manager| manager["subresource"] != "status").collect();
        if managers.len() > 1 || managers.iter().any(|manager| manager["operation"] == "Apply") {
            self.api.merge(&object.url(), &json!({"metadata": {"managedFields": managers}})).await?;
        }
        Ok(())
    }

    /// The references with today's UIDs. One to an owner that is not there would get the object collected.
    async fn owners(
        &self,
        object: &SavedObject,
        original: &Value,
        notes: &mut Vec<String>,
    ) -> Result<Value, Rejected> {
        let mut references = Vec::new();
        for owner in &object.owners {
            let mut uid = self.uids.borrow().get(&owner.uid).cloned().flatten();
            if uid.is_none()
                && let Some(kind) = self.kinds.of_owner(owner)
            {
                let live = self.api.get(&kind.url(&object.namespace, &owner.name)).await?.unwrap_or_default();
                uid = live["metadata"]["uid"]
                    .as_str()
                    .filter(|_| live["metadata"]["deletionTimestamp"].is_null())
                    .map(String::from);
            }
            let Some(uid) = uid else {
                notes.push(format!(
                    "its owner {} {} is not there, so it no longer has it",
                    owner.kind, owner.name
                ));
                continue;
            };
            // The garbage collector may have taken it out of the object between the list and the save.
            let mut saved = original["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            let mut reference =
                saved.find(|saved| saved["uid"] == owner.uid).cloned().unwrap_or_else(|| json!(owner));
            reference["uid"] = uid.into();
            references.push(reference);
        }
        Ok(references.into())
    }

    async fn give_owners(&self, object: &SavedObject, notes: &mut Vec<String>) -> Result<(), Rejected> {
        let owners = self.owners(object, &self.original(object).await?, notes).await?;
        self.api.merge(&object.url(), &json!({"metadata": {"ownerReferences": owners}})).await.map(drop)
    }
}

/// What only an object's content tells.
fn left_out(object: &SavedObject, original: &Value) -> Option<Fate> {
    if repair::is_managed_endpoints(object, original) || repair::is_scheduled_job(object, original) {
        return Some(Fate::LeftToController);
    }
    repair::would_run_again(object, original)
        .then(|| Fate::Lost("they had finished, and would run again".into()))
}

/// Gives `emit` each object as `kubectl apply` takes it, in order. Owners are left out, since their UIDs will be new.
pub async fn manifests<'e>(
    store: &Store,
    entry: &'e Entry,
    plan: &Plan<'e>,
    mut emit: impl FnMut(Value) -> anyhow::Result<()>,
) -> anyhow::Result<Report<'e>> {
    let mut report = Report::new(entry, plan, true);
    for object in plan.steps.iter().flatten() {
        let original = history::body(store, object).await?;
        // kubectl would race its controller to create it.
        let is_raced = repair::is_default_account(object);
        let is_needless = is_raced && repair::is_blank_account(&original);
        let fate = left_out(object, &original).or(is_needless.then_some(Fate::LeftToController));
        let fate = fate.filter(|_| !plan.is_picked).unwrap_or(Fate::Restored);
        if fate == Fate::Restored {
            emit(manifest::of(object, &original))?;
        }
        let volume = original["spec"]["volumeName"].as_str().filter(|_| object.is("", CLAIMS));
        let note = volume.map(|name| {
            format!("it binds once spec.claimRef.uid is taken out of pv/{name}, if that was retained")
        });
        let race = (is_raced && fate == Fate::Restored)
            .then(|| "its controller makes it too; if kubectl says that it exists, apply again".into());
        report.add(object, fate, note.into_iter().chain(race).collect());
    }
    Ok(report)
}
