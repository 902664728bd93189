//! What a write that is no delete would do, as its dry run shows.

use std::sync::Arc;

use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use super::gatherer::{Gatherer, found};
use super::impact::Roots;
use crate::cluster::client::{Client, Failure};
use crate::cluster::discovery::dry_run::honours_dry_run;
use crate::cluster::impact::{Lister, Place, Removed, TOKEN_TYPE, Write};
use crate::k8s::discovery::{Kind, VOLUMES};
use crate::k8s::graph::Item;
use crate::k8s::impact::{Impact, Trigger};
use crate::k8s::object::{ACCEPT_JSON, Metadata};
use crate::k8s::request::Verb;
use crate::k8s::secrets::Holder;
use crate::k8s::{helm, workload};
use crate::policy::rules::against::Against;
use crate::policy::rules::facts::{Facts, Found, Needs, Trial};
use crate::policy::rules::protect::Protect;

impl Gatherer<'_> {
    pub fn protect(&self) -> &Protect {
        &self.policy.rules.protect.settings
    }

    /// Whether the request may change a workload, and a guard has one of the namespace's pods by name or label.
    /// It is asked beside the read of the workload, so that an everyday rollout costs no dry run.
    pub async fn may_replace_guarded(&self) -> bool {
        let (subject, change) = (self.request.subject(), self.request.change());
        let made =
            workload::made_by(&subject.target.type_name()).iter().map(|name| Arc::new(Kind::of_name(name)));
        let namespace = subject.target.namespace;
        let kinds: Vec<_> =
            made.filter(|kind| self.protect().picks_among(subject, kind.resource(namespace, ""))).collect();
        if kinds.is_empty() || !change.spec || !self.request.may_remove_others_by_write() {
            return false;
        }
        let is_guarded = |item: &Arc<Item>| self.protect().sets_apart(subject, item, &Metadata::default());
        // These kinds are not discovery's, so their lists are not kept for others.
        let lists = Lister::new(self.client()).lists(&kinds, &Place::In(namespace.into())).await;
        lists
            .iter()
            .any(|list| list.as_ref().map_or_else(Failure::may_pass, |items| items.iter().any(is_guarded)))
    }

    /// Finds `facts.trial` and `facts.impact`. Both are `No` if the write can take nothing away, or is rejected.
    pub async fn try_write(&self, needs: Needs, may_replace_guarded: bool, facts: &mut Facts) {
        let before = match &facts.object {
            Found::Yes(object) => object,
            // An apply makes what is missing, and so does an update of some types.
            Found::No if self.request.change().stated.is_some() => &Value::Null,
            _ if self.request.info.verb == Verb::Create => &Value::Null,
            lacking => {
                (facts.trial, facts.impact) = (lacking.then(|_| Found::No), lacking.then(|_| Found::No));
                return;
            }
        };
        let (may_lose, may_remove) =
            (self.may_lose(before), may_replace_guarded || self.may_remove(needs, before));
        let after = if may_lose || may_remove || self.is_unconditional(before) {
            self.after(before).await
        } else {
            Found::No
        };
        // A failure counts only against the question for which the dry run was made.
        facts.trial = if may_lose || after.known().is_some() {
            after.then(|after| Found::Yes(trial(before, after)))
        } else {
            Found::No
        };
        facts.impact = match &after {
            Found::Yes(after) => self.impact_of(before, after, needs, may_replace_guarded, facts).await,
            unknown if may_remove => unknown.then(|_| Found::No),
            _ => Found::No,
        };
    }

    /// The labels by which guards have the object, or would have the one that is made.
    fn metadata(&self, before: &Value) -> Metadata {
        let stated = self.request.change().stated.as_ref().filter(|_| before.is_null());
        stated.cloned().unwrap_or_else(|| Metadata::of(before))
    }

    /// Whether the object is guarded, and has a finalizer, replicas or a label that it could lose.
    fn may_lose(&self, before: &Value) -> bool {
        let (change, labels) = (self.request.change(), self.metadata(before).labels);
        let is_guarded = |action| self.protect().has_object(self.request, &labels, action);
        if before.is_null() {
            return change.states_no_replicas && is_guarded(Against::ScaleToZero);
        }
        !finalizers(before).is_empty() && is_guarded(Against::RemoveFinalizers)
            || (self.is_scale() || replicas(before).is_some_and(|count| count > 0))
                && is_guarded(Against::ScaleToZero)
            || self.protect().may_relabel(self.request) && self.protect().has_by_labels(self.request, &labels)
    }

    fn may_remove(&self, needs: Needs, before: &Value) -> bool {
        let (change, live, protect) = (self.request.change(), self.metadata(before), self.protect());
        let kind = self.request.subject().target.type_name();
        let is_guarded = protect.has_object(self.request, &live.labels, Against::Delete);
        let has_acting_spec = match kind.as_str() {
            workload::SECRETS => change.annotations && before["type"] == TOKEN_TYPE,
            workload::STATEFUL_SETS if self.is_scale() => workload::deletes_claims_when_scaled(before),
            kind => change.spec && workload::REMOVING_SPECS.contains(&kind),
        };
        if before.is_null() && !workload::acts_on_others(&kind) {
            return is_guarded && (kind == VOLUMES || !live.owner_references.is_empty());
        }
        let (has_owners, has_controller) =
            (!live.owner_references.is_empty(), live.owner_references.iter().any(|it| it.controller));
        let may_gain_a_guard = has_owners && change.may_change_label_of(&live, |key| protect.heeds(key));
        let may_be_adopted = kind == workload::PODS
            && is_guarded
            && !has_controller
            && change.may_change_label_of(&live, |_| true);
        let may_lose_owners =
            if before.is_null() { is_guarded && has_owners } else { change.may_change_owners_of(&live) };
        (needs.save || protect.is_watching(self.request, Against::Delete))
            && (has_acting_spec || may_lose_owners || may_gain_a_guard || may_be_adopted)
    }

    /// Whether it is an update with no version, which would overwrite a guard's label that came meanwhile. It gets
    /// one only after a dry run, since for many types the lack of it is an error that must not be mended. For the
    /// types of helm's records it is none.
    fn is_unconditional(&self, before: &Value) -> bool {
        let has_no_version =
            self.request.change().stated.as_ref().is_some_and(|it| it.resource_version.is_empty());
        self.request.info.verb == Verb::Update
            && has_no_version
            && !before.is_null()
            && !helm::is_record(self.request.subject().target)
            && self.protect().may_relabel(self.request)
    }

    async fn impact_of(
        &self,
        before: &Value,
        after: &Value,
        needs: Needs,
        may_replace_guarded: bool,
        facts: &Facts,
    ) -> Found<Arc<Impact>> {
        let (subject, [old, mut new]) = (self.request.subject(), [before, after].map(Metadata::of));
        let is_guarded =
            |object: &Metadata| self.protect().has_object(self.request, &object.labels, Against::Delete);
        let is_newly_guarded = is_guarded(&new) && (before.is_null() || !is_guarded(&old));
        let sets_apart =
            |item: &Item, replacement: &Metadata| self.protect().sets_apart(subject, item, replacement);
        let write = Write {
            lister: &self.fresh_lister(),
            kind: &subject.target.type_name(),
            before,
            after,
            is_newly_guarded,
            is_irreplaceable: may_replace_guarded.then_some(&sets_apart),
        };
        let removed = match write.removes().await {
            Ok(Some(removed)) => removed,
            Ok(None) => return Found::No,
            Err(failure) => return found(Err(failure)),
        };
        let trigger = |reason| Some(Trigger { uid: old.uid.clone(), reason });
        // Guards have the object by the labels that it has now, unless it is the write that brings it under one.
        if !is_newly_guarded {
            new.labels.clone_from(&old.labels);
        }
        let itself = [if before.is_null() { new } else { Metadata { labels: new.labels, ..old.clone() } }];
        let roots = match &removed {
            Removed::Itself(reason) => Roots { own: &itself, others: &[], trigger: trigger(*reason) },
            Removed::Others(reason, others) => Roots { own: &[], others, trigger: trigger(*reason) },
        };
        self.impact(&roots, &facts.grants, needs.save && !self.request.is_of_container()).await
    }

    fn is_scale(&self) -> bool {
        self.request.subject().target.subresource == "scale"
    }

    /// The object as the write would leave it. `No` if the write itself will be rejected as its dry run was.
    async fn after(&self, before: &Value) -> Found<Value> {
        let client = self.client().patient();
        if !self.request.can_be_dry_run() || !honours_dry_run(&client, self.request.subject().target).await {
            return Found::unknown("its server may not honour a dry run");
        }
        let shown = self.dry_run(&client).await;
        if !self.is_scale() {
            return shown;
        }
        // A custom type keeps its count wherever it likes, so only its Scale tells what that is now.
        let had_none = match replicas(before) {
            None => client
                .json(self.request.parts.uri.path(), ACCEPT_JSON)
                .await
                .is_ok_and(|(it, _)| replicas(&it).is_none()),
            Some(count) => count == 0,
        };
        shown.then(|scale| {
            let mut after = before.clone();
            // A Scale leaves a count of 0 out.
            let count = replicas(scale).or((!had_none).then_some(0)).or(replicas(before));
            after["spec"] = Value::Object(before["spec"].as_object().cloned().unwrap_or_default());
            after["spec"]["replicas"] = count.into();
            Found::Yes(after)
        })
    }

    async fn dry_run(&self, client: &Client<'_>) -> Found<Value> {
        let asked = &self.request.parts;
        let send = async {
            let url = format!("{}?dryRun=All&{}", asked.uri.path(), self.request.query());
            // A patch's field manager is named after its User-Agent.
            let mut parts = client.clone().under_agent_of(&asked.headers).request(&url, ACCEPT_JSON)?;
            parts.method = asked.method.clone();
            parts.headers.extend(asked.headers.get(CONTENT_TYPE).map(|value| (CONTENT_TYPE, value.clone())));
            client.exchange(&parts, self.request.body.clone()).await
        };
        let answer = match send.await {
            Ok(answer) if answer.status.is_success() => {
                return found(answer.json().map(|(object, _)| object));
            }
            Ok(answer) => answer,
            Err(failure) => return found(Err(failure)),
        };
        let message = answer.message().unwrap_or_else(|| answer.status.to_string());
        // The apiserver may quote the whole object, and these words go to logs and to callers who may not see it.
        let may_quote_a_secret = Holder::is_aimed_at(self.request.subject().target);
        let said = if may_quote_a_secret { &answer.status.to_string() } else { &message };
        let why = format!("its dry run failed: {said}");
        // A webhook with side effects refuses dry runs alone.
        if answer.status == StatusCode::BAD_REQUEST && message.contains("dry run") {
            return Found::unknown(why);
        }
        let may_pass = answer.status.is_server_error() || answer.status == StatusCode::TOO_MANY_REQUESTS;
        if may_pass { Found::Unknown { why, status: Some(answer.status) } } else { Found::No }
    }
}

fn trial(before: &Value, after: &Value) -> Trial {
    let (kept, made) = (finalizers(after), Metadata::of(after));
    // A Deployment makes each ReplicaSet with no replicas.
    let is_a_controllers = before.is_null() && made.owner_references.iter().any(|owner| owner.controller);
    Trial {
        dropped_finalizers: finalizers(before)
            .into_iter()
            .filter(|it| !kept.contains(it))
            .map(String::from)
            .collect(),
        scales_to_zero: replicas(after) == Some(0) && replicas(before) != Some(0) && !is_a_controllers,
        labels: made.labels,
    }
}

/// A Namespace has more in its spec.
fn finalizers(object: &Value) -> Vec<&str> {
    let of_namespace = (object["kind"] == "Namespace").then(|| &object["spec"]["finalizers"]);
    let lists = [&object["metadata"]["finalizers"]].into_iter().chain(of_namespace);
    lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str).collect()
}

fn replicas(object: &Value) -> Option<i64> {
    object["spec"]["replicas"].as_i64()
}
