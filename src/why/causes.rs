//! What holds each remaining object: finalizers, dependents, or a node that is gone.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::cluster::Cluster;
pub use super::cluster::Item;
use super::report::{Cause, CauseKind, Fix, Kubectl};
use crate::k8s::object::{ACCEPT_JSON, conditions};
use crate::k8s::query::escape;

const FOREGROUND: &str = "foregroundDeletion";
const MAX_DEPTH: usize = 50;
const READS: &str = "none; it only reads";

impl Item<'_> {
    fn label(&self) -> String {
        format!("{}/{}", self.kind.name, self.metadata.name)
    }

    /// Seconds past its deletionTimestamp, which for a pod is the end of its grace period.
    pub fn waited(&self, now: Timestamp) -> Option<i64> {
        self.metadata.deletion_timestamp.map(|since| now.duration_since(since).as_secs().max(0))
    }

    pub fn waits_for_dependents(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
            && self.metadata.finalizers.iter().any(|name| name == FOREGROUND)
    }

    fn is_terminating_pod(&self) -> bool {
        self.kind.name == "pods" && self.metadata.deletion_timestamp.is_some()
    }
}

/// The state of a terminating pod's node.
#[derive(Clone, Copy, PartialEq)]
enum NodeState {
    Gone,
    NotReady,
    Ready,
    Unknown,
}

/// The remaining objects, with what is needed to say why each remains.
pub struct Inquiry<'a> {
    kubectl: &'a Kubectl,
    now: Timestamp,
    items: &'a [Item<'a>],
    /// By the UID of the owner that they block.
    blockers: HashMap<&'a str, Vec<&'a Item<'a>>>,
    /// By UID, the node of each pod that waits for its kubelet.
    nodes: HashMap<String, (String, NodeState)>,
    told: RefCell<HashSet<String>>,
}

impl<'a> Inquiry<'a> {
    pub async fn new(
        cluster: &Cluster<'_>,
        kubectl: &'a Kubectl,
        now: Timestamp,
        subject: &Item<'_>,
        items: &'a [Item<'a>],
    ) -> Self {
        let mut blockers = HashMap::<_, Vec<_>>::new();
        for item in items {
            for owner in item.metadata.owner_references.iter().filter(|owner| owner.block_owner_deletion) {
                blockers.entry(owner.uid.as_str()).or_default().push(item);
            }
        }
        // Metadata does not say which node a pod is on.
        let mut placed = Vec::new();
        let mut note = |pod: &Value| {
            let waits = pod["metadata"]["deletionGracePeriodSeconds"].as_i64().is_some_and(|grace| grace > 0);
            if let (Some(uid), Some(node), true) =
                (pod["metadata"]["uid"].as_str(), pod["spec"]["nodeName"].as_str(), waits)
            {
                placed.push((uid.to_owned(), node.to_owned()));
            }
        };
        if subject.is_terminating_pod() {
            let url = subject.kind.url(&subject.metadata.namespace, &subject.metadata.name);
            cluster.get(&url, &subject.label()).await.flatten().iter().for_each(&mut note);
        }
        let lists: HashSet<_> = items
            .iter()
            .filter(|item| item.is_terminating_pod())
            .map(|pod| pod.kind.url(&pod.metadata.namespace, ""))
            .collect();
        for url in lists {
            let page = |pods: Vec<Value>| {
                pods.iter().for_each(&mut note);
                true
            };
            _ = cluster
                .lookup
                .list(&url, "", ACCEPT_JSON, page)
                .await
                .inspect_err(|failure| cluster.could_not_see("the pods' nodes", failure));
        }
        let mut states = HashMap::new();
        for name in placed.iter().map(|(_, node)| node.clone()).collect::<HashSet<_>>() {
            let state = match cluster
                .get(&format!("/api/v1/nodes/{}", escape(&name)), &format!("nodes/{name}"))
                .await
            {
                None => NodeState::Unknown,
                Some(None) => NodeState::Gone,
                Some(Some(node)) if conditions(&node, "True").any(|(kind, _)| kind == "Ready") => {
                    NodeState::Ready
                }
                Some(Some(_)) => NodeState::NotReady,
            };
            states.insert(name, state);
        }
        let nodes = placed
            .into_iter()
            .filter_map(|(uid, name)| Some((uid, (name.clone(), *states.get(&name)?))))
            .collect();
        Self { kubectl, now, items, blockers, nodes, told: RefCell::default() }
    }

    /// A cause for each object that is stuck, with dependents under their owners, then a count of the rest.
    pub fn contents(&self) -> Vec<Cause> {
        let waiting = self.items.iter().filter(|item| item.waits_for_dependents());
        let below: HashSet<_> = waiting
            .filter_map(|item| self.blockers.get(&*item.metadata.uid))
            .flatten()
            .map(|item| &item.metadata.uid)
            .collect();
        let mut stuck: Vec<_> =
            self.items.iter().filter(|item| item.metadata.deletion_timestamp.is_some()).collect();
        // Owners first. What is then still untold is in a cycle of owners.
        stuck.sort_by_key(|item| below.contains(&item.metadata.uid));
        let is_untold = |item: &&Item<'_>| !self.told.borrow().contains(&item.metadata.uid);
        let mut causes: Vec<_> = stuck.into_iter().filter(is_untold).map(|item| self.cause(item)).collect();
        let waits_for_pods = self.items.iter().any(Item::is_terminating_pod);
        let mut untouched = BTreeMap::<_, usize>::new();
        for item in self.items.iter().filter(is_untold) {
            *untouched.entry((&item.kind.name, &item.metadata.namespace)).or_default() += 1;
        }
        causes.extend(untouched.into_iter().map(|((kind, namespace), count)| {
            let mut cause = Cause::new(
                CauseKind::NotDeleted,
                kind.clone(),
                namespace,
                format!("{count} not deleted yet"),
            );
            if waits_for_pods {
                cause.summary += "; a namespace's pods go first";
                return cause;
            }
            let risk = "none; it is a dry run. It shows whether a webhook or a policy refuses the deletes";
            cause.fixes.push(self.kubectl.fix(
                namespace,
                &["delete", kind, "--all", "--dry-run=server"],
                risk,
            ));
            cause
        }));
        causes
    }

    pub fn cause(&self, item: &Item<'_>) -> Cause {
        self.cause_at(item, 0)
    }

    fn cause_at(&self, item: &Item<'_>, depth: usize) -> Cause {
        let (label, metadata) = (item.label(), &item.metadata);
        let fix = |words: &[&str], risk: &str| self.kubectl.fix(&metadata.namespace, words, risk);
        let mut cause = Cause::new(CauseKind::Finalizers, label.clone(), &metadata.namespace, String::new());
        (cause.finalizers, cause.waited_seconds) = (metadata.finalizers.clone(), item.waited(self.now));
        if !self.told.borrow_mut().insert(metadata.uid.clone()) || depth > MAX_DEPTH {
            cause.summary = "described above".into();
            return cause;
        }
        if cause.waited_seconds.is_none() {
            (cause.kind, cause.summary) =
                (CauseKind::NotDeleted, "not deleted yet; the garbage collector should do that".into());
            cause.fixes.push(fix(
                &["delete", &label, "--wait=false"],
                "deletes it, as its owner's deletion was meant to",
            ));
            return cause;
        }
        let mut reasons = Vec::new();
        cause.fixes.push(fix(
            &["describe", &label],
            &format!("{READS}. A controller that is repaired or restarted cleans up by itself"),
        ));
        if let Some((name, node)) = self.nodes.get(&metadata.uid) {
            let (kind, state, risk) = match node {
                NodeState::Gone => (
                    CauseKind::NodeGone,
                    "which is gone",
                    "if that machine is only cut off, the containers still run there",
                ),
                NodeState::NotReady => (
                    CauseKind::NodeNotReady,
                    "which is not ready",
                    "the containers may still run; a StatefulSet would start a twin",
                ),
                NodeState::Ready => (
                    CauseKind::PodStopping,
                    "whose kubelet is stopping it",
                    "the containers are probably still running",
                ),
                NodeState::Unknown => (
                    CauseKind::PodStopping,
                    "whose state could not be seen",
                    "the containers may still be running",
                ),
            };
            cause.kind = kind;
            reasons.push(format!("it is on node {name}, {state}"));
            cause.fixes.push(fix(&["delete", &label, "--force", "--grace-period=0"], risk));
        }
        if item.waits_for_dependents() {
            cause.kind = CauseKind::Dependents;
            let blockers = self.blockers.get(&*metadata.uid).into_iter().flatten();
            cause.blocked_by = blockers.map(|blocker| self.cause_at(blocker, depth + 1)).collect();
            reasons.push(match cause.blocked_by.len() {
                0 => "no dependent that blocks it was seen, so the garbage collector may be down".into(),
                count => format!("it waits for {count} of its dependents, so mend those first"),
            });
        }
        if !metadata.finalizers.is_empty() {
            reasons.insert(0, format!("it has the finalizers {}", metadata.finalizers.join(", ")));
        }
        cause.fixes.extend(
            metadata
                .finalizers
                .iter()
                .enumerate()
                .rev()
                .map(|(index, name)| self.finalizer_patch(item, index, name)),
        );
        cause.summary = if reasons.is_empty() {
            "nothing holds it, and it should go soon".into()
        } else {
            reasons.join("; ")
        };
        cause
    }

    /// The patch fails if the object has been replaced or its finalizers have moved.
    fn finalizer_patch(&self, item: &Item<'_>, index: usize, name: &str) -> Fix {
        let path = format!("/metadata/finalizers/{index}");
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": item.metadata.uid},
            {"op": "test", "path": path, "value": name},
            {"op": "remove", "path": path},
        ]);
        let risk = match name {
            FOREGROUND => "the owner goes before its dependents do".into(),
            "orphan" => "the dependents that were to be kept are deleted".into(),
            "kubernetes.io/pvc-protection" | "kubernetes.io/pv-protection" => {
                "the volume may be deleted while it is in use; delete what uses it first".into()
            }
            "customresourcecleanup.apiextensions.k8s.io" => {
                "its objects are stranded, and come back with the CRD".into()
            }
            _ => format!("whatever {name} was to clean up, in the cluster or outside it, is left behind"),
        };
        self.kubectl.fix(
            &item.metadata.namespace,
            &["patch", &item.label(), "--type=json", "-p", &patch.to_string()],
            &risk,
        )
    }

    /// The finalizers on the Namespace, other than the one that stands for its contents.
    pub fn namespace_itself(&self, item: &Item<'_>, whole: &Value) -> Option<Cause> {
        let in_spec = whole["spec"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let foreign: Vec<_> = in_spec.filter(|name| *name != "kubernetes").collect();
        if foreign.is_empty() && item.metadata.finalizers.is_empty() {
            return None;
        }
        let mut cause = self.cause(item);
        if !foreign.is_empty() {
            cause.finalizers.extend(foreign.into_iter().map(String::from));
            cause.summary = format!(
                "it has the finalizers {}; those in its spec are for their own controllers to remove",
                cause.finalizers.join(", ")
            );
        }
        Some(cause)
    }
}
