//! Why an object cannot come back, or would not stay, where that can be told before it is sent.

use serde_json::Value;

use super::outcome::Fate;
use super::plan::{controller, template_of};
use super::run::Run;
use super::saved::{Saved, built_in};
use super::{manifest, order};
use crate::cluster::client::Rejected;
use crate::k8s::discovery::NAMESPACES;
use crate::k8s::fields::{items, text};
use crate::k8s::impact::Reason;
use crate::k8s::object::Owner;
use crate::k8s::request::Resource;
use crate::k8s::workload::stays_despite;
use crate::undo::history::SavedObject;

/// Fails with what the user can mend.
pub async fn check(run: &Run<'_>, saved: &Saved<'_>) -> Result<(), Rejected> {
    if let Some(claim) = failed_claim(run, saved) {
        return Err(Rejected::because(format!("pvc/{claim} is not back, and it would make an empty one")));
    }
    check_taints(run, saved).await?;
    // A real run learns of these from the create.
    if run.settings.is_dry_run {
        check_holders(run, saved.about).await?;
    }
    Ok(())
}

/// One that a StatefulSet had made from its templates.
fn failed_claim<'a>(run: &Run<'a>, set: &Saved<'_>) -> Option<&'a str> {
    let (templates, failed) = (items(&set.body["spec"]["volumeClaimTemplates"]), run.failed.borrow());
    let is_its_own = |claim: &&SavedObject, template: &Value| {
        template_of(claim, set.about) == Some(text(&template["metadata"]["name"]))
    };
    let objects = || failed.iter().filter_map(|uid| run.plan.by_uid.get(uid.as_str()).copied());
    let claim = templates.iter().find_map(|template| objects().find(|claim| is_its_own(claim, template)));
    claim.map(|claim| claim.name.as_str())
}

/// A pod that was evicted by a taint, and is tied to that node.
async fn check_taints(run: &Run<'_>, saved: &Saved<'_>) -> Result<(), Rejected> {
    if saved.about.trigger != Some(Reason::Tainted) || saved.built_in() != "pods" {
        return Ok(());
    }
    let pod = manifest::of(saved);
    let Some(name) = pod["spec"]["nodeName"].as_str() else { return Ok(()) };
    let node = run.api.get(&Resource::of("nodes", "", name).url()).await?.unwrap_or_default();
    let mut taints = items(&node["spec"]["taints"]).iter();
    let Some(taint) = taints.find(|it| it["effect"] == "NoExecute" && !stays_despite(&pod, it)) else {
        return Ok(());
    };
    let key = text(&taint["key"]);
    Err(Rejected::because(format!("node/{name} has the taint {key}, which would evict it again")))
}

/// Its type and its namespace must be there, or come back with it.
async fn check_holders(run: &Run<'_>, object: &SavedObject) -> Result<(), Rejected> {
    let comes_back =
        |resource: &str, name: &str| run.plan.holders().any(|it| built_in(it) == resource && it.name == name);
    if built_in(object).is_empty() && !comes_back("customresourcedefinitions", &object.kind().name) {
        check_is_served(run, object).await?;
    }
    let name = &object.namespace;
    if name.is_empty() || comes_back(NAMESPACES, name) {
        return Ok(());
    }
    if !run.missing_namespaces.borrow().contains_key(name) {
        // Whoever may not read it can still create in it.
        let found = run.api.get(&Resource::of(NAMESPACES, "", name).url()).await;
        run.missing_namespaces.borrow_mut().insert(name.clone(), matches!(found, Ok(None)));
    }
    match run.missing_namespaces.borrow()[name] {
        true => Err(Rejected::because(format!("namespaces {name:?} not found"))),
        false => Ok(()),
    }
}

/// The apiserver itself says no more than "404".
pub async fn check_is_served(run: &Run<'_>, object: &SavedObject) -> Result<(), Rejected> {
    let why = || format!("the cluster does not serve {}; bring its CRD back first", object.kind().name);
    run.owners.kinds().await?.of(object.resource()).map(drop).ok_or_else(|| Rejected::because(why()))
}

/// The workload of a revision that was deleted without it, unless the user picked that revision.
pub fn workload_that_stayed<'e>(run: &Run<'_>, object: &'e SavedObject) -> Option<&'e Owner> {
    let is_alone = order::is_revision(object) && run.plan.controller_of(object).is_none();
    controller(object).filter(|_| is_alone && !run.plan.is_picked)
}

/// Such a revision is of use only to that very workload. With none, it would run pods of its own.
pub async fn fate_without_workload(run: &Run<'_>, object: &SavedObject) -> Result<Option<Fate>, Rejected> {
    let Some(workload) = workload_that_stayed(run, object) else { return Ok(None) };
    let is_there =
        run.owners.find(workload, &object.namespace).await?.is_some_and(|it| it.uid == workload.uid);
    Ok((!is_there).then(|| Fate::Lost("the workload that made them has since been deleted".into())))
}
