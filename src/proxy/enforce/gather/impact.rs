//! Looks up what the cluster would remove because of a request, for the rules that ask for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::timeout;

use super::gatherer::{Gatherer, found};
use crate::cluster::client::Failure;
use crate::cluster::discovery::kinds::Kinds;
use crate::cluster::impact::{Lister, Place, Requester, survey};
use crate::k8s::caller::{Caller, Identity, KUBECTL_SESSION, digest};
use crate::k8s::discovery::{CLAIMS, DEFINITIONS, Kind};
use crate::k8s::graph::Item;
use crate::k8s::impact::{Cascade, Gone, Impact, Link, Reason, Trigger};
use crate::k8s::object::Metadata;
use crate::k8s::request::Removal;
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
        // The command's earlier lists are just what a conflict has shown to be old.
        let command =
            (headers.contains_key(KUBECTL_SESSION) && !self.is_retry).then(|| Caller::of(headers).0);
        Requester { identity, command, arrived: self.arrived, newest: newest.filter(|_| !self.is_retry) }
    }

    /// Whether it deletes a namespace or a CRD.
    pub fn is_of_container(&self) -> bool {
        let target = self.request.subject().target;
        target.is_namespace() || target.type_name() == DEFINITIONS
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

    /// The object, if an earlier delete of the same command has listed it.
    pub fn recalled(&self, uid: Option<&str>) -> Option<Metadata> {
        let target = self.request.subject().target;
        let place = Some(Place::In(target.namespace.into()))
            .filter(|_| self.request.info.removal() == Some(Removal::Object))?;
        let items = self.cluster.inventory.listed_for(&self.requester(None), target, place)?;
        let item = items
            .iter()
            .find(|item| item.metadata.name == target.name && Some(&*item.metadata.uid) == uid)?;
        Some(item.metadata.clone())
    }

    /// Makes the lists that the impact is likely to need, so that they need not wait for the object's own lookup.
    pub async fn list_ahead(&self, wants_all: bool) {
        let target = self.request.subject().target;
        if target.namespace.is_empty() || target.resource == CLAIMS {
            return;
        }
        let stand_in = Metadata { namespace: target.namespace.into(), ..Metadata::default() };
        _ = timeout(
            PATIENCE,
            self.survey(
                &self.lister(self.requester(Some(Timestamp::MIN))),
                &Roots::named(&[stand_in]),
                wants_all,
            ),
        )
        .await;
    }

    /// As much of it as the guards need, unless it `wants_all`. If one holds, it is all there, and from lists made just now.
    pub async fn impact(&self, roots: &Roots<'_>, grants: &[Grant], wants_all: bool) -> Found<Arc<Impact>> {
        let newest = roots.own.iter().map(|root| root.creation_timestamp.unwrap_or(Timestamp::MAX)).max();
        let requester = self.requester(newest.filter(|_| !self.is_of_container()));
        let look = async {
            let impact = self.survey(&self.lister(requester), roots, wants_all).await?;
            let (guards, subject) = (&self.policy.rules.protect.settings.guards, self.request.subject());
            if Objections::on_impact(guards, Asking::to_delete(subject, grants), &impact).guards.is_empty() {
                return Ok(impact);
            }
            self.survey(&self.lister(Requester { command: None, newest: None, ..requester }), roots, true)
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
        wants_all: bool,
    ) -> Result<Impact, Failure> {
        Ok(self.survey_from(&*self.kinds(lister).await?, lister, roots, wants_all).await)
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
        wants_all: bool,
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
        let wanted =
            |kind: &Kind, namespace: &str| wants_all || protect.wants(caller, kind.resource(namespace, ""));
        let impact = survey(lister, kinds, first, cascade, &wanted).await;
        Impact { trigger: roots.trigger.clone(), ..impact }
    }
}
