//! Saves what a delete takes before it is sent, and afterwards keeps only what it did take.

use std::collections::HashSet;
use std::sync::Arc;

use http::StatusCode;

use super::gather::gatherer::Gatherer;
use crate::cluster::impact::Lister;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::helm;
use crate::k8s::object::Metadata;
use crate::k8s::status::Status;
use crate::policy::rules::decision::{Decision, Mode, Outcome};
use crate::policy::rules::facts::{Facts, Found};
use crate::policy::rules::rule::Rule;
use crate::policy::rules::undo::{OnFailure, Undo};
use crate::proxy::exchange::Exchange;
use crate::proxy::origin;
use crate::undo::history::{self, Save, SavedObject};
use crate::undo::save::contents::{Contents, Gathered, Going};

/// A save that is on disk, and waits for its request's answer.
pub struct Pending {
    save: Save,
    /// The UIDs of the objects that the request named, if they could be read.
    roots: Option<HashSet<String>>,
    mode: Mode,
}

/// Fails only if the delete is to be refused.
pub async fn before(
    cx: &Exchange,
    gatherer: &Gatherer<'_>,
    facts: &Facts,
    mode: Mode,
) -> Result<Option<Pending>, Status> {
    if cx.record.user_agent.starts_with(helm::AGENT) && facts.object.known().is_some_and(helm::is_hook) {
        return Ok(None);
    }
    let (target, why_no_secrets) = (gatherer.request.subject().target, cx.why_secrets_go_unsaved());
    // helm's mark on a release is saved only for the record's content.
    if why_no_secrets.is_some()
        && helm::is_record(target)
        && gatherer.request.info.is_update()
        && facts.removed_by_write().is_none()
    {
        return Ok(None);
    }
    let removed = facts.removed_by_write().map(Found::Yes);
    // The apiserver marks a pod and removes it in two steps, so a conflict can leave it marked by this very delete.
    let may_be_own_mark = gatherer.is_retry && gatherer.request.subject().target.is("", "pods");
    let roots = match removed.as_ref().unwrap_or(&facts.subjects) {
        Found::No => return Ok(None),
        // The delete that began it has saved it, and what is left now would pass for all of it.
        Found::Yes(roots)
            if !may_be_own_mark && roots.iter().all(|root| root.deletion_timestamp.is_some()) =>
        {
            return Ok(None);
        }
        Found::Yes(roots) => Ok(roots),
        Found::Unknown { why, .. } => Err(why),
    };
    let origin = origin::of(cx, &gatherer.request.parts.headers, facts.cluster_uid.clone()).await;
    let mut save = match Save::begin(cx.cluster.store.clone(), origin).await {
        Ok(save) => save,
        Err(error) => {
            return failed(cx, mode, format!("{target} was not saved: {error}")).map(|()| missed(cx));
        }
    };
    warn_of_missing_key(cx, mode);
    let gathered = match roots {
        Ok(roots) => fill(&save, gatherer, facts, roots, why_no_secrets).await,
        Err(why) => Err(anyhow::anyhow!("it cannot be read: {why}")),
    };
    let written = match gathered {
        Ok(Gathered { objects, gaps, failures }) => {
            if !failures.is_empty() {
                failed(cx, mode, format!("{target} was not saved whole: {}", failures.join("; ")))?;
            }
            let count = objects.len();
            save.finish(objects, [failures, gaps].concat()).await.map(|()| count)
        }
        Err(error) => Err(error),
    };
    match written {
        Ok(count) => {
            let reason = format!("saved {count} in entry {}", save.entry);
            cx.record_decisions([Decision::new(Undo::NAME, mode, Outcome::Passed, reason)]);
        }
        Err(error) => {
            let failure = format!("{target} was not saved: {error:#}");
            // Whoever may delete and not read would be warned at every command, and can do nothing about it.
            if facts.subjects.is_forbidden()
                && cx.policy().rules.undo.settings.on_failure == OnFailure::Forward
            {
                cx.record_decisions([Decision::new(Undo::NAME, mode, Outcome::Passed, failure.clone())]);
            } else {
                failed(cx, mode, failure.clone())?;
            }
            // An entry that says so keeps `undo` from taking an earlier one for this.
            let named = roots.into_iter().flatten().map(|root| unsaved(Kind::assumed(target), root));
            if save.finish(named.collect::<Vec<_>>(), vec![failure]).await.is_err() {
                return Ok(missed(cx));
            }
        }
    }
    let roots = roots.ok().map(|roots| roots.iter().map(|root| root.uid.clone()).collect());
    Ok(Some(Pending { save, roots, mode }))
}

async fn fill(
    save: &Save,
    gatherer: &Gatherer<'_>,
    facts: &Facts,
    roots: &[Metadata],
    why_no_secrets: Option<&'static str>,
) -> anyhow::Result<Gathered> {
    let (request, client) = (gatherer.request, gatherer.client());
    let going = match &facts.impact {
        _ if gatherer.request.is_of_container() => {
            let kinds = gatherer.kinds(&Lister::new(client.clone())).await?;
            Going::Containers { roots: gatherer.items(&kinds, roots), kinds, cascade: gatherer.cascade() }
        }
        Found::Yes(impact) => Going::Known(impact.clone()),
        Found::Unknown { why, .. } if request.info.removal().is_some() => {
            anyhow::bail!("what it takes along cannot be told: {why}")
        }
        _ => Going::Known(gatherer.only(roots).into()),
    };
    let (undo, judged) = (&gatherer.policy.rules.undo, facts.object.known());
    Contents { client, undo, why_no_secrets, caller: request.subject(), judged, save }.gather(going).await
}

/// Saving goes on without the private key, which may yet be put back.
fn warn_of_missing_key(cx: &Exchange, mode: Mode) {
    let warn =
        |text: String| Decision::new(Undo::NAME, mode, Outcome::Noted, text.clone()).with_warning(Some(text));
    cx.record_decisions(cx.cluster.store.keys().absence().map(warn));
}

/// For a delete that goes ahead with no entry to say so.
fn missed(cx: &Exchange) -> Option<Pending> {
    history::note_missed(&cx.cluster.store);
    None
}

fn unsaved(kind: Kind, root: &Metadata) -> SavedObject {
    let item = Item { kind: Arc::new(kind), metadata: root.clone() };
    SavedObject { unsaved: "the save failed".into(), ..SavedObject::of(&item, &root.uid) }
}

/// A warning, or a refusal.
fn failed(cx: &Exchange, mode: Mode, failure: String) -> Result<(), Status> {
    let denies = cx.policy().rules.undo.settings.on_failure == OnFailure::Deny;
    if denies && mode == Mode::Enforce {
        let message = format!(
            "{}: {failure}. It was not deleted, because undo.onFailure is deny",
            cx.cluster.context()
        );
        cx.record_decisions([Decision::new(Undo::NAME, mode, Outcome::Refused, message.clone())]);
        return Err(Status::new(StatusCode::FORBIDDEN, message));
    }
    let outcome = if denies { Outcome::WouldRefuse } else { Outcome::Noted };
    let warning = format!("undo cannot bring all of this back: {failure}");
    cx.record_decisions([Decision::new(Undo::NAME, mode, outcome, failure).with_warning(Some(warning))]);
    Ok(())
}

impl Pending {
    /// `changed` are the objects that the request has deleted or updated, or may have.
    pub async fn settle(self, cx: &Exchange, changed: &[Metadata]) {
        let mut gaps = Vec::new();
        if let Some(roots) = &self.roots {
            // They were made between the save and the delete, which no precondition can rule out for a collection.
            let others =
                changed.iter().filter(|object| !object.uid.is_empty() && !roots.contains(&object.uid));
            let names: Vec<_> = others.map(|object| object.name.as_str()).take(10).collect();
            gaps.extend(
                (!names.is_empty()).then(|| format!("{} {}", names.join(", "), history::WENT_UNSAVED)),
            );
        }
        let tell = |text: &String| {
            Decision::new(Undo::NAME, self.mode, Outcome::Noted, text.clone())
                .with_warning(Some(text.clone()))
        };
        cx.record_decisions(gaps.iter().map(tell));
        let is_known = changed.iter().all(|object| !object.uid.is_empty());
        let uids = is_known.then(|| changed.iter().map(|object| object.uid.clone()).collect());
        match self.save.settle(uids, gaps).await {
            Ok(evicted) => cx.record_decisions(evicted.iter().map(tell)),
            Err(error) => {
                tracing::error!(error = error.to_string(), "the history was not brought up to date")
            }
        }
    }
}
