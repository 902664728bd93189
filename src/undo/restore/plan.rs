//! Which of an entry's objects are restored, and in what steps.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::order::{self, Stage, is_revision};
use super::outcome::Fate;
use super::saved::{Saved, built_in};
use super::{managers, manifest};
use crate::k8s::catalog::{Catalog, Meaning};
use crate::k8s::discovery::{CLAIMS, NAMESPACES};
use crate::k8s::object::Owner;
use crate::undo::history::SavedObject;

/// What is to become of each object.
pub struct Plan<'a> {
    /// The objects of one step are restored side by side.
    pub(super) steps: Vec<(Stage, Vec<&'a SavedObject>)>,
    /// Those that are in no step.
    pub(super) left_out: Vec<(&'a SavedObject, Fate)>,
    /// All of the entry's objects, picked or not.
    pub(in crate::undo) by_uid: HashMap<&'a str, &'a SavedObject>,
    /// Whether the user named the objects, and so wants each whatever its controller.
    pub is_picked: bool,
}

impl<'a> Plan<'a> {
    /// Each of `picks` is `TYPE/NAME` or `TYPE`. Without any, it is the whole entry.
    pub fn new(objects: &'a [SavedObject], picks: &[String], namespace: Option<&str>) -> Self {
        let by_uid: HashMap<_, _> = objects.iter().map(|object| (object.uid.as_str(), object)).collect();
        let (is_picked, mut names) = (!picks.is_empty(), HashSet::new());
        let (mut left_out, mut steps) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for object in choose(objects, picks, namespace) {
            if !is_picked && is_made_again(object, &by_uid) {
                left_out.push((object, Fate::LeftToController));
            } else if !object.unsaved.is_empty() {
                left_out.push((object, Fate::Lost(object.unsaved.clone())));
            } else if !names.insert((&object.group, &object.resource, &object.namespace, &object.name)) {
                left_out.push((object, Fate::Lost("an earlier one of the same name is restored".into())));
            } else {
                steps.entry(order::place(object, &by_uid)).or_default().push(object);
            }
        }
        let steps = steps.into_iter().map(|((stage, _), objects)| (stage, objects)).collect();
        Self { steps, left_out, by_uid, is_picked }
    }

    /// Those of all steps, in order.
    pub(in crate::undo) fn objects(&self) -> impl Iterator<Item = &'a SavedObject> {
        self.steps.iter().flat_map(|(_, objects)| objects).copied()
    }

    /// Its controller, if that is in the entry.
    pub(super) fn controller_of(&self, object: &SavedObject) -> Option<&'a SavedObject> {
        self.by_uid.get(controller(object)?.uid.as_str()).copied()
    }

    /// The namespaces and CRDs among them.
    pub(super) fn holders(&self) -> impl Iterator<Item = &'a SavedObject> {
        self.steps.iter().filter(|(stage, _)| *stage == Stage::Holders).flat_map(|(_, all)| all).copied()
    }

    /// Why an object of a step is not created after all, going by its content.
    pub(super) fn excuse(&self, saved: &Saved<'_>) -> Option<Fate> {
        let body = &saved.body;
        match saved.built_in() {
            _ if self.is_picked => None,
            // A Service with a selector gets its Endpoints from a controller, though it does not own them.
            "endpoints" if is_managed_endpoints(saved) => Some(Fate::LeftToController),
            "jobs" if is_scheduled_job(saved) => Some(Fate::LeftToController),
            "jobs" if manifest::has_expired(body) => Some(Fate::Expired),
            "pods" if matches!(body["status"]["phase"].as_str(), Some("Succeeded" | "Failed")) => {
                Some(Fate::Lost("they had finished, and would run again".into()))
            }
            // The volume of a pod's scratch claim.
            "persistentvolumes" if saved.about.is_erased => {
                let claim = self.by_uid.get(body["spec"]["claimRef"]["uid"].as_str()?)?;
                is_made_again(claim, &self.by_uid).then_some(Fate::LeftToController)
            }
            _ => None,
        }
    }
}

/// With the namespaces and CRDs that they need, the revisions of a workload, and the claims of a StatefulSet.
fn choose<'a>(objects: &'a [SavedObject], picks: &[String], namespace: Option<&str>) -> Vec<&'a SavedObject> {
    let is_there = |object: &&SavedObject| namespace.is_none_or(|namespace| object.namespace == namespace);
    let is_picked =
        |object: &&SavedObject| picks.is_empty() || picks.iter().any(|pick| is_picked_by(pick, object));
    let picked: Vec<_> = objects.iter().filter(is_there).filter(is_picked).collect();
    let uids: HashSet<_> = picked.iter().map(|object| &object.uid).collect();
    let namespaces: HashSet<_> = picked.iter().map(|object| &object.namespace).collect();
    let types: HashSet<_> = picked.iter().map(|object| object.kind().name).collect();
    let sets: Vec<_> = picked.iter().filter(|object| built_in(object) == "statefulsets").collect();
    let is_needed = |object: &SavedObject| match built_in(object) {
        NAMESPACES => namespaces.contains(&object.name),
        "customresourcedefinitions" => types.contains(&object.name),
        // It would make empty ones in their place.
        CLAIMS => sets.iter().any(|set| template_of(object, set).is_some()),
        _ => is_revision(object) && controller(object).is_some_and(|owner| uids.contains(&owner.uid)),
    };
    objects.iter().filter(|object| uids.contains(&object.uid) || is_needed(object)).collect()
}

/// The name of the template that a StatefulSet has made a claim from, if the claim is named like one of its own.
pub(super) fn template_of<'a>(claim: &'a SavedObject, set: &SavedObject) -> Option<&'a str> {
    let (rest, ordinal) = claim.name.rsplit_once('-')?;
    let is_its_own =
        claim.is("", CLAIMS) && claim.namespace == set.namespace && ordinal.parse::<u32>().is_ok();
    rest.strip_suffix(&set.name)?.strip_suffix('-').filter(|_| is_its_own)
}

pub fn is_picked_by(pick: &str, object: &SavedObject) -> bool {
    let (kind, name) = pick.split_once('/').unwrap_or((pick, &object.name));
    let (word, group) = kind.split_once('.').unwrap_or((kind, ""));
    let is_own_name = [&object.resource, &object.kind].iter().any(|own| own.eq_ignore_ascii_case(word))
        && object.group.starts_with(group);
    let is_short_name = || matches!(Catalog::built_in().meaning(kind), Meaning::Types(types) if types.iter().any(|it| it.is(object.resource())));
    name == object.name && (is_own_name || is_short_name())
}

pub(super) fn controller(object: &SavedObject) -> Option<&Owner> {
    object.owners.iter().find(|owner| owner.controller)
}

/// Any controller replaces its pods. But an operator may not make again what it made once, such as a password.
fn is_made_again(object: &SavedObject, by_uid: &HashMap<&str, &SavedObject>) -> bool {
    let saved = |owner: &Owner| by_uid.get(owner.uid.as_str());
    let is_replaced_pod = |object: &SavedObject| object.is("", "pods") && controller(object).is_some();
    // What lived and died with such a pod would be in the way of the next, as a scratch claim or a leader's lock is.
    // A StatefulSet also has a pod own its lasting claims, but those are not named after it.
    let is_scratch =
        |pod: &SavedObject| !object.is("", CLAIMS) || object.name.starts_with(&format!("{}-", pod.name));
    let went_with_pod = |owner| saved(owner).is_some_and(|pod| is_replaced_pod(pod) && is_scratch(pod));
    if is_replaced_pod(object) || !object.owners.is_empty() && object.owners.iter().all(went_with_pod) {
        return true;
    }
    match (built_in(object), controller(object)) {
        ("configmaps", None) => object.name == "kube-root-ca.crt",
        ("endpointslices", Some(owner)) => owner.api_version == "v1",
        _ => false,
    }
}

fn is_managed_endpoints(saved: &Saved<'_>) -> bool {
    saved.body["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"] == "endpoint-controller"
        || managers::of(&saved.body).iter().any(|entry| entry["manager"] == "kube-controller-manager")
}

/// A CronJob also owns a Job that `kubectl create job --from` made of it, but never makes that one again.
fn is_scheduled_job(Saved { about, body, .. }: &Saved<'_>) -> bool {
    !about.is_named()
        && controller(about).is_some_and(|it| it.kind == "CronJob" && it.api_version.starts_with("batch/"))
        && body["metadata"]["annotations"]["cronjob.kubernetes.io/instantiate"] != "manual"
}

#[cfg(test)]
mod tests {
    use super::super::saved::about;
    use super::*;

    fn owned(object: &str, owner: &str) -> SavedObject {
        let (api_version, uid) = ("apps/v1".into(), owner.into());
        SavedObject {
            owners: vec![Owner { api_version, uid, controller: true, ..Owner::default() }],
            ..about(object)
        }
    }

    #[test]
    fn a_workload_brings_its_revisions_and_leaves_its_pods_and_their_scratch_to_its_controller() {
        let objects = [
            about("statefulsets.apps/db"),
            owned("controllerrevisions.apps/revision", "db"),
            owned("replicasets.apps/of-one-that-stayed", "web"),
            owned("pods/db-0", "db"),
            owned("persistentvolumeclaims/db-0-scratch", "db-0"),
            owned("persistentvolumeclaims/data-db-0", "db-0"),
            owned("configmaps/lock", "db-0"),
            owned("configmaps/child", "parent"),
            about("configmaps/parent"),
        ];
        let cases = [
            ("", "parent child data-db-0 revision of-one-that-stayed db"),
            ("sts/db", "data-db-0 revision db"),
            ("pod", "db-0"),
        ];
        for (picks, expected) in cases {
            let picks: Vec<_> = picks.split_whitespace().map(String::from).collect();
            let plan = Plan::new(&objects, &picks, None);
            assert_eq!(plan.objects().map(|it| it.name.as_str()).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
