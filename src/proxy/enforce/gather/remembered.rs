//! What spares a delete its lookups: the caller's stored notes on types, and the lists of its own command.

use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA256};
use http::header::AUTHORIZATION;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::gatherer::Gatherer;
use crate::cluster::client::{Failure, TIMEOUT};
use crate::cluster::impact::{Batch, cluster_uid};
use crate::cluster::upstream::{Call, Credentials};
use crate::k8s::caller::{KUBECTL_SESSION, is_identity_header};
use crate::k8s::helm;
use crate::k8s::object::Metadata;
use crate::k8s::query::escape;
use crate::k8s::request::{Removal, Resource};
use crate::policy::rules::against::Against;
use crate::policy::rules::decision::Mode;
use crate::policy::rules::facts::Needs;
use crate::store::type_notes::{Stored, TypeNotes};

/// The cluster and the user are asked anew after so long, since a tunnel's other end and a login can change.
const RECHECK: Duration = Duration::from_secs(60);
/// In place of a namespace, for the note that a user may not read the cluster's UID.
const CLUSTER_UID: &str = "/cluster-uid";

impl Gatherer<'_> {
    /// kubectl's or helm's, unless a conflict has just shown the command's lists to be old.
    pub fn own_command(&self) -> Option<u128> {
        let is_command = self.request.parts.headers.contains_key(KUBECTL_SESSION)
            || self.request.user_agent.starts_with(helm::AGENT);
        (is_command && self.command != 0 && !self.is_retry).then_some(self.command)
    }

    /// The caller is a digest of all that decides who the apiserver takes it for, and is the same in every process.
    pub fn type_notes(&self) -> TypeNotes {
        let (upstream, mut digest) = (&self.cluster.upstream, Context::new(&SHA256));
        let (target, user) = (&upstream.target, &upstream.target.user);
        let mut add =
            |field: &[u8]| [&field.len().to_le_bytes(), field].iter().for_each(|it| digest.update(it));
        add(self.cluster.key.0.as_bytes());
        add(target.ca.as_deref().unwrap_or_default());
        let is_own = upstream.credentials == Credentials::Proxy;
        if is_own {
            add(target.context.as_bytes());
            add(user.token.as_deref().unwrap_or_default().as_bytes());
            add(user.basic.as_ref().map_or("", |basic| &basic.name).as_bytes());
            add(user.certificate.as_ref().map_or(&[], |certificate| &certificate.chain));
        }
        // The proxy's own token is new with each `run`, and never reaches the apiserver.
        let headers = self.request.parts.headers.iter().chain(&user.impersonation);
        let headers =
            headers.filter(|(name, _)| is_identity_header(name) && !(is_own && *name == AUTHORIZATION));
        let mut headers: Vec<_> = headers.map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
        headers.sort_unstable();
        headers.into_iter().flatten().for_each(add);
        TypeNotes { store: self.cluster.store.clone(), caller: digest.finish().as_ref().into() }
    }

    /// Who the kubeconfig's login is now, which can depend on a plugin's environment. Empty without a login.
    pub async fn user(&self) -> String {
        let upstream = &self.cluster.upstream;
        if upstream.credentials != Credentials::Proxy || upstream.target.user.login.is_none() {
            return String::new();
        }
        let ask = async {
            let call = Call { is_lookup: true, observer: self.observer.as_deref(), ..Call::default() };
            let answer = tokio::time::timeout(TIMEOUT, upstream.whoami(call)).await;
            let Ok(Ok(Ok(user))) = answer else { return String::new() };
            format!("{} {}", user["username"], user["groups"])
        };
        recent(&self.cluster.user, ask).await
    }

    /// Empty if it cannot be read. A user who may not is not made to ask at every command.
    pub async fn cluster_uid(&self) -> String {
        let ask = async {
            let notes = self.type_notes();
            if let Some(forbidden_for) = notes.get(CLUSTER_UID).await
                && forbidden_for.text == self.user().await
            {
                return String::new();
            }
            let uid = cluster_uid(&self.client()).await;
            if uid == Err(Failure::FORBIDDEN) {
                notes.put(CLUSTER_UID, Stored { text: self.user().await, expires: Stored::expiry() });
            }
            uid.unwrap_or_default()
        };
        recent(&self.cluster.uid, ask).await
    }

    /// The object to delete, if its command has read it already. `meant` is its UID, if that is known.
    pub async fn copy(&self, needs: Needs, meant: Option<&str>, is_whole: bool) -> Option<Value> {
        let (target, client) = (self.request.subject().target, self.client());
        // helm's records lack the label by which its other objects are listed.
        let command =
            self.own_command().filter(|_| self.is_tied_to_its_copy(needs) && !helm::is_record(target))?;
        let copy = self.batch(command, target, is_whole).await.take(&client, target).await?;
        let Metadata { uid, labels, .. } = Metadata::of(&copy);
        // No precondition would correct a refusal, so a guard gets the object as it is now.
        let is_guarded = self.protect().has_object(self.request, &labels, Against::Delete);
        (!is_guarded && meant.is_none_or(|meant| meant == uid)).then_some(copy)
    }

    pub async fn batch(&self, command: u128, target: Resource<'_>, is_whole: bool) -> OwnedMutexGuard<Batch> {
        let memory = &self.cluster.inventory;
        memory.sweep();
        if self.request.user_agent.starts_with(helm::AGENT) {
            memory.batches.note_selectors(
                command,
                target,
                format!("labelSelector={}", escape(helm::MANAGED)),
            );
        }
        memory.batches.of(command, target, is_whole).await
    }

    /// Whether the delete will be sent for the version that is judged, and judged again if that is not the last.
    fn is_tied_to_its_copy(&self, needs: Needs) -> bool {
        let takes_a_version = self.request.delete().is_some_and(|delete| {
            delete.removal == Removal::Object
                && delete.resource_version().is_none()
                && !delete.ignores_read_errors()
        });
        let rules = &self.policy.rules;
        let is_held_to_it = needs.save && rules.undo.mode == Mode::Enforce
            || needs.impact && rules.protect.mode == Mode::Enforce;
        takes_a_version
            && is_held_to_it
            && !self.request.is_dry_run()
            && !needs.pods
            && !self.request.is_of_container()
    }
}

async fn recent(
    known: &tokio::sync::Mutex<Option<(Instant, String)>>,
    ask: impl Future<Output = String>,
) -> String {
    let mut known = known.lock().await;
    match &*known {
        Some((asked, answer)) if asked.elapsed() < RECHECK => answer.clone(),
        _ => known.insert((Instant::now(), ask.await)).1.clone(),
    }
}
