//! Which of an entry's objects are restored, and in what order.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, ensure};

use crate::history::SavedObject;
use crate::k8s::catalog::{Catalog, Meaning};
use crate::k8s::discovery::{CLAIMS, DEFINITIONS, NAMESPACES, VOLUMES};
use crate::k8s::helm;

/// Within a generation of owners: what others refer to comes first. What could refuse or change the rest comes last.
const EARLY: [&str; 11] = [
    "priorityclasses",
    "storageclasses",
    "runtimeclasses",
    VOLUMES,
    "serviceaccounts",
    "secrets",
    "configmaps",
    "clusterroles",
    "roles",
    CLAIMS,
    "services",
];
const LAST: [&str; 6] = [
    "limitranges",
    "resourcequotas",
    "mutatingwebhookconfigurations",
    "validatingwebhookconfigurations",
    "validatingadmissionpolicybindings",
    "apiservices",
];
/// What Kubernetes' own controllers make again: the resource, and the controller's kind.
const MADE: [(&str, &str); 5] = [
    ("replicasets", "Deployment"),
    ("controllerrevisions", "StatefulSet"),
    ("controllerrevisions", "DaemonSet"),
    ("endpointslices", "Service"),
    ("endpointslices", "Endpoints"),
];

/// What is to become of each object.
#[derive(Default)]
pub struct Plan<'a> {
    /// The objects of one step are restored side by side.
    pub steps: Vec<Vec<&'a SavedObject>>,
    pub left_to_controllers: Vec<&'a SavedObject>,
    /// With the reason.
    pub lost: Vec<(&'a SavedObject, String)>,
    /// Whether the user named the objects, and so wants each whatever its controller.
    pub is_picked: bool,
}

impl<'a> Plan<'a> {
    /// Each of `picks` is `TYPE/NAME` or `TYPE`. Without any, it is the whole entry.
    pub fn new(
        objects: &'a [SavedObject],
        picks: &[String],
        namespace: Option<&str>,
    ) -> anyhow::Result<Self> {
        let chosen = choose(objects, picks, namespace)?;
        let by_uid: HashMap<_, _> = objects.iter().map(|object| (object.uid.as_str(), object)).collect();
        let (mut plan, mut steps) =
            (Self { is_picked: !picks.is_empty(), ..Self::default() }, BTreeMap::<_, Vec<_>>::new());
        let mut names = HashSet::new();
        for object in chosen {
            if !plan.is_picked && is_made_again(object) {
                plan.left_to_controllers.push(object);
            } else if !object.unsaved.is_empty() {
                plan.lost.push((object, object.unsaved.clone()));
            } else if object.is_erased {
                plan.lost.push((object, "their data went with their claims".into()));
            } else if !names.insert(object.url()) {
                plan.lost.push((object, "an earlier one of the same name is restored".into()));
            } else {
                steps.entry(order(object, &by_uid)).or_default().push(object);
            }
        }
        Ok(Self { steps: steps.into_values().collect(), ..plan })
    }
}

/// With the namespaces and CRDs that they need.
fn choose<'a>(
    objects: &'a [SavedObject],
    picks: &[String],
    namespace: Option<&str>,
) -> anyhow::Result<Vec<&'a SavedObject>> {
    let is_there = |object: &&SavedObject| namespace.is_none_or(|namespace| object.namespace == namespace);
    for pick in picks {
        let found = objects.iter().filter(is_there).find(|object| is_picked_by(pick, object));
        found.with_context(|| format!("the entry has no {pick}; `kubepawl history ID` lists what it has"))?;
    }
    let is_picked =
        |object: &&SavedObject| picks.is_empty() || picks.iter().any(|pick| is_picked_by(pick, object));
    let picked: Vec<_> = objects.iter().filter(is_there).filter(is_picked).collect();
    ensure!(!picked.is_empty() || objects.is_empty(), "the entry has nothing in that namespace");
    let is_needed = |holder: &&SavedObject| match holder.resource.as_str() {
        NAMESPACES => picked.iter().any(|object| object.namespace == holder.name),
        "customresourcedefinitions" => picked.iter().any(|object| object.kind().name == holder.name),
        _ => false,
    };
    Ok(objects.iter().filter(|object| is_there(object) && is_picked(object) || is_needed(object)).collect())
}

fn is_picked_by(pick: &str, object: &SavedObject) -> bool {
    let (kind, name) = pick.split_once('/').unwrap_or((pick, &object.name));
    let (word, group) = kind.split_once('.').unwrap_or((kind, ""));
    let is_own_name = [&object.resource, &object.kind].iter().any(|own| own.eq_ignore_ascii_case(word))
        && object.group.starts_with(group);
    let is_short_name = || matches!(Catalog::built_in().meaning(kind), Meaning::Types(types) if types.iter().any(|it| it.is(object.resource())));
    name == object.name && (is_own_name || is_short_name())
}

/// Any controller replaces its pods. But an operator may not make again what it made once, such as a password.
fn is_made_again(object: &SavedObject) -> bool {
    let Some(controller) = object.owners.iter().find(|owner| owner.controller) else {
        return object.is("", "configmaps") && object.name == "kube-root-ca.crt";
    };
    let is_built_in = !controller.api_version.contains('.') && Catalog::built_in().has(object.resource());
    let made = (object.resource.as_str(), controller.kind.as_str());
    object.is("", "pods") || is_built_in && MADE.contains(&made)
}

/// Namespaces and CRDs first, and then owners before their dependents.
fn order(object: &SavedObject, by_uid: &HashMap<&str, &SavedObject>) -> (u8, usize, usize) {
    let resource = if Catalog::built_in().has(object.resource()) { object.resource.as_str() } else { "" };
    if resource == NAMESPACES || object.kind().name == DEFINITIONS {
        return (0, 0, 0);
    }
    // A release is whole again only when its objects are.
    if LAST.contains(&resource) || helm::is_record(object.resource()) {
        return (2, 0, 0);
    }
    // A cycle ends the count, and its references are mended afterwards.
    let mut generation = vec![object];
    let depth = (0..8).take_while(|_| {
        let owners = generation
            .iter()
            .flat_map(|object| &object.owners)
            .filter_map(|owner| by_uid.get(owner.uid.as_str()));
        generation = owners.copied().take(16).collect();
        !generation.is_empty()
    });
    // A claim must be there before its owner, whose controller would make an empty one.
    let depth = if resource == CLAIMS { 0 } else { depth.count() };
    (1, depth, EARLY.iter().position(|early| *early == resource).unwrap_or(EARLY.len()))
}
