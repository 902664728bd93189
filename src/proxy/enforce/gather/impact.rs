//! Looks up what the cluster would remove because of a request, for the rules that ask for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::timeout;

use super::gatherer::{Gatherer, found};
use crate::cluster::client::Failure;
use crate::cluster::discovery::kinds::Kinds;
use crate::cluster::impact::{Lister, Place, Requester, TypeMemory, survey_with};
use crate::k8s::caller::{Identity, digest};
use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::{CLAIMS, Kind};
use crate::k8s::graph::Item;
use crate::k8s::impact::{Cascade, Gone, Impact, Link, Reason, Trigger};
use crate::k8s::object::Metadata;
use crate::k8s::workload::SECRETS;
use crate::policy::rules::facts::Found;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::protect::{Asking, Objections};
use crate::policy::rules::scope::Subject;

/// The longest that a delete waits for its impact.
const PATIENCE: Duration = Duration::from_secs(60);

/// The objects that go first, and take the others along.
pub struct Roots<'a> {
    /// Of the request's own type.
    pub own: &'a [Metadata],
    pub others: &'a [Arc<Item>],
    pub trigger: Option<Trigger>,
}

/// How much of an impact is looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    /// What the guards need, in the types that the notes suggest.
    Guarded,
    /// All that is in those types.
    All,
    /// All, in every type.
    Exact,
}

impl<'a> Roots<'a> {
    /// Those that a delete names or selects.
    pub fn named(own: &'a [Metadata]) -> Self {
        Self { own, others: &[], trigger: None }
    }
}

impl Gatherer<'_> {
    /// `newest` is as in [`Requester`].
    fn requester(&self, newest: Option<Timestamp>) -> Requester {
        let headers = &self.request.parts.headers;
        let identity = digest([&Identity::of(headers).0.to_le_bytes(), self.cluster.context().as_bytes()]);
        let command = self.own_command();
        Requester { identity, command, arrived: self.arrived, newest: newest.filter(|_| !self.is_retry) }
    }

    /// For the update of a helm release's record, which takes nothing along.
    pub fn only(&self, objects: &[Metadata]) -> Impact {
        let target = self.request.subject().target;
        let kind = Arc::new(Kind {
            kind: if target.resource == "secrets" { "Secret" } else { "ConfigMap" }.into(),
            ..Kind::assumed(target)
        });
        let named = |metadata: &Metadata| Gone {
            item: Item { kind: kind.clone(), metadata: metadata.clone() }.into(),
            link: Link::Named,
            cause: None,
        };
        Impact { gone: objects.iter().map(named).collect(), ..Impact::default() }
    }

    fn lister(&self, requester: Requester) -> Lister<'_> {
        Lister { memory: Some((&self.cluster.inventory, requester)), ..Lister::new(self.client()) }
    }

    /// It believes no list that was made for another request.
    pub fn fresh_lister(&self) -> Lister<'_> {
        self.lister(Requester { command: None, arrived: Instant::now(), ..self.requester(None) })
    }

    /// For what a command reads before it knows its objects. It shares the lists of no other command.
    pub fn command_lister(&self) -> Lister<'_> {
        self.lister(self.requester(None))
    }

    /// Sends discovery and the lists that the notes suggest beside the object's own read, so that all take one round trip.
    pub async fn look_ahead(&self, wants_all: bool) {
        let target = self.request.subject().target;
        let lists = async {
            if !self.request.is_of_container() && self.cascade() != Some(Cascade::Orphan) {
                self.list_ahead(target.namespace, &[(target.type_name(), 1)], wants_all).await;
            }
        };
        let lister = self.lister_ahead();
        _ = timeout(PATIENCE, async { tokio::join!(lister.kinds(), lists, self.user()) }).await;
    }

    /// A request that is of no command has only the lists of earlier requests to share.
    fn lister_ahead(&self) -> Lister<'_> {
        self.lister(self.requester(self.own_command().is_none().then_some(Timestamp::MIN)))
    }

    /// For the delete of so many objects of each type. The lists stay in memory, where the survey finds them.
    pub async fn list_ahead(&self, namespace: &str, owners: &[(String, usize)], saves: bool) {
        let (subject, protect) = (self.request.subject(), self.protect());
        // Without discovery, a guard would seem to name every custom type.
        let is_named = |kind: &Kind, namespace: &str| {
            let objects = kind.resource(namespace, "");
            Catalog::built_in().has(objects) && protect.names(subject, objects)
        };
        let memory = TypeMemory { is_named: &is_named, ..self.type_memory() };
        let notes = memory.notes(namespace).await;
        let mut kinds = notes.due_ahead(owners.iter().map(|(name, _)| name.as_str()));
        kinds.retain(|kind| {
            saves || kind.name == CLAIMS || protect.wants(subject, kind.resource(namespace, ""))
        });
        let whole =
            owners.iter().filter(|_| saves).flat_map(|(name, count)| notes.worth_reading_whole(name, *count));
        let whole: Vec<_> = whole.collect();
        let has_accounts = owners.iter().any(|(name, _)| name == "serviceaccounts");
        let secrets = notes.kind(SECRETS).filter(|_| has_accounts);
        let (place, tokens) = (Place::of_dependents(namespace), Place::TokensIn(namespace.into()));
        let lister = Lister { with_content: &whole, ..self.lister_ahead() };
        tokio::join!(lister.lists(&kinds, &place), lister.lists(secrets.as_slice(), &tokens));
    }

    fn type_memory(&self) -> TypeMemory<'_> {
        TypeMemory {
            stored: self.type_notes(),
            locks: &self.cluster.inventory.locks,
            is_named: &|_, _| false,
            is_guarded: &|_| false,
            user: None,
            is_trusted: true,
        }
    }

    /// As much of it as the guards need, unless it `wants_all`. If one holds, it is all there, and from lists made just now.
    pub async fn impact(&self, roots: &Roots<'_>, grants: &[Grant], wants_all: bool) -> Found<Arc<Impact>> {
        let newest = roots.own.iter().map(|root| root.creation_timestamp.unwrap_or(Timestamp::MAX)).max();
        let requester = self.requester(newest.filter(|_| !self.request.is_of_container()));
        let extent = if wants_all { Extent::All } else { Extent::Guarded };
        let look = async {
            let impact = self.survey(&self.lister(requester), roots, extent).await?;
            let (guards, subject) = (&self.policy.rules.protect.settings.guards, self.request.subject());
            if Objections::on_impact(guards, Asking::to_delete(subject, grants), &impact).guards.is_empty() {
                return Ok(impact);
            }
            self.survey(
                &self.lister(Requester { command: None, newest: None, ..requester }),
                roots,
                Extent::Exact,
            )
            .await
        };
        match timeout(PATIENCE, look).await {
            // A 404 here is not about the object.
            Ok(Err(failure @ Failure::NOT_FOUND)) => Found::unknown(failure.to_string()),
            Ok(impact) => found(impact.map(Arc::new)),
            Err(_) => found(Err(Failure::Other(format!("the lists took over {PATIENCE:?}")))),
        }
    }

    async fn survey(
        &self,
        lister: &Lister<'_>,
        roots: &Roots<'_>,
        extent: Extent,
    ) -> Result<Impact, Failure> {
        Ok(self.survey_from(&*self.kinds(lister).await?, lister, roots, extent).await)
    }

    /// Discovered anew if those that are remembered lack the request's own type.
    pub async fn kinds(&self, lister: &Lister<'_>) -> Result<Arc<Kinds>, Failure> {
        let kinds = lister.kinds().await?;
        if kinds.of(self.request.subject().target).is_some() {
            return Ok(kinds);
        }
        self.fresh_lister().kinds().await
    }

    /// Objects of the request's own type. A new CRD is served a moment before discovery has it.
    pub fn items(&self, kinds: &Kinds, objects: &[Metadata]) -> Vec<Arc<Item>> {
        let target = self.request.subject().target;
        let kind = kinds.of(target).cloned().unwrap_or_else(|| Kind::assumed(target).into());
        objects.iter().map(|object| Item { kind: kind.clone(), metadata: object.clone() }.into()).collect()
    }

    /// What the request asks to become of dependents, if it is a delete that says.
    pub fn cascade(&self) -> Option<Cascade> {
        Cascade::asked(self.request.delete()?.options())
    }

    async fn survey_from(
        &self,
        kinds: &Kinds,
        lister: &Lister<'_>,
        roots: &Roots<'_>,
        extent: Extent,
    ) -> Impact {
        let subject = self.request.subject();
        let first = [&self.items(kinds, roots.own), roots.others].concat();
        let cascade = match &roots.trigger {
            None => self.cascade(),
            Some(Trigger { reason: Reason::Expires, .. }) => Some(Cascade::Foreground),
            Some(_) => Some(Cascade::Background),
        };
        let (protect, caller) =
            (&self.policy.rules.protect.settings, Subject { types: Some(&kinds.catalog), ..subject });
        let wanted = |kind: &Kind, namespace: &str| {
            extent != Extent::Guarded || protect.wants(caller, kind.resource(namespace, ""))
        };
        // It is asked of hundreds of custom types at each delete, and resolving a name is slow.
        let may_name_custom = protect.may_name_custom_types();
        let is_named = |kind: &Kind, namespace: &str| {
            let objects = kind.resource(namespace, "");
            (may_name_custom || Catalog::built_in().has(objects)) && protect.names(caller, objects)
        };
        let is_guarded = |item: &Item| protect.has_item(caller, item);
        let (user, is_trusted) = (Some(self.user().await), extent != Extent::Exact);
        let memory = TypeMemory {
            is_named: &is_named,
            is_guarded: &is_guarded,
            user,
            is_trusted,
            ..self.type_memory()
        };
        let memory = Some(&memory).filter(|_| !self.request.is_of_container());
        let impact = survey_with(lister, kinds, first, cascade, &wanted, memory).await;
        Impact { trigger: roots.trigger.clone(), ..impact }
    }
}
