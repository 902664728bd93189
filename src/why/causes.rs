//! What holds each remaining object: finalizers, dependents, other objects that use it, or a node that is gone.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use http::Method;
use jiff::Timestamp;
use serde_json::Value;

use super::cluster::Cluster;
use super::fix::{Change, Fix, Kubectl};
use super::holders::{self, ATTACHMENTS, Holder, Protection};
use super::nodes;
use super::report::{Cause, CauseKind, SAMPLE};
use crate::k8s::graph::{Graph, Item};

const FOREGROUND: &str = "foregroundDeletion";
const MAX_DEPTH: usize = 50;

/// Seconds past its deletionTimestamp, which for a pod is the end of its grace period.
pub fn waited(item: &Item, now: Timestamp) -> Option<i64> {
    item.metadata.deletion_timestamp.map(|since| now.duration_since(since).as_secs().max(0))
}

pub fn waits_for_dependents(item: &Item) -> bool {
    is_terminating(item) && item.has_finalizer(FOREGROUND)
}

fn is_terminating(item: &Item) -> bool {
    item.metadata.deletion_timestamp.is_some()
}

fn is_terminating_pod(item: &Item) -> bool {
    item.kind.name == "pods" && is_terminating(item)
}

/// Says why objects remain, and describes each only once.
pub struct Inquiry<'a> {
    cluster: &'a Cluster<'a>,
    kubectl: &'a Kubectl,
    now: Timestamp,
    graph: Graph,
    described: HashSet<String>,
    going: Vec<Arc<Item>>,
}

impl<'a> Inquiry<'a> {
    /// Dependents are looked for among `items`.
    pub fn new(cluster: &'a Cluster<'a>, kubectl: &'a Kubectl, now: Timestamp, items: &[Arc<Item>]) -> Self {
        let mut graph = Graph::default();
        items.iter().for_each(|item| graph.add(item));
        Self { cluster, kubectl, now, graph, described: HashSet::new(), going: Vec::new() }
    }

    /// The objects that go if the fixes so far are followed.
    pub fn into_going(self) -> Vec<Arc<Item>> {
        self.going
    }

    fn blockers(&self, owner: &Item) -> Vec<Arc<Item>> {
        let blocks = |dependent: &&Arc<Item>| {
            let mut references = dependent.metadata.owner_references.iter();
            references.any(|reference| reference.uid == owner.metadata.uid && reference.block_owner_deletion)
        };
        self.graph.dependents(&owner.metadata).filter(blocks).cloned().collect()
    }

    /// A cause for each of these that is being deleted, with dependents under their owners.
    pub async fn stuck(&mut self, items: &[Arc<Item>]) -> Vec<Cause> {
        let waiting = items.iter().filter(|item| waits_for_dependents(item));
        let below: HashSet<_> =
            waiting.flat_map(|item| self.blockers(item)).map(|it| it.metadata.uid.clone()).collect();
        let mut stuck: Vec<_> = items.iter().filter(|item| is_terminating(item)).collect();
        // Owners first, so that dependents are described under them. Any dependent that is left is in a cycle of
        // owners.
        stuck.sort_by_key(|item| below.contains(&item.metadata.uid));
        let mut causes = Vec::new();
        for item in stuck {
            if !self.described.contains(&item.metadata.uid) {
                causes.push(self.cause(item).await);
            }
        }
        causes
    }

    /// What is stuck among a namespace's or a CRD's objects, then a count of the rest.
    pub async fn contents(&mut self, items: &[Arc<Item>]) -> Vec<Cause> {
        let mut causes = self.stuck(items).await;
        let waits_for_pods = items.iter().any(|item| is_terminating_pod(item));
        let mut untouched = BTreeMap::<_, Vec<_>>::new();
        for item in items.iter().filter(|item| !self.described.contains(&item.metadata.uid)) {
            untouched.entry((&item.kind.name, &item.metadata.namespace)).or_default().push(item);
        }
        for ((kind, namespace), items) in untouched {
            let summary = format!("{} not deleted yet", items.len());
            let mut cause = Cause::new(CauseKind::NotDeleted, kind.clone(), namespace, summary);
            if waits_for_pods && kind != "pods" {
                cause.summary += "; a namespace's pods go first";
            } else {
                let risk =
                    "none; it is a dry run. It shows whether a webhook or a policy refuses the deletes";
                let fix = self.kubectl.fix(namespace, &["delete", kind, "--all", "--dry-run=server"], risk);
                let changes = items.into_iter().take(SAMPLE).map(|item| Change::delete(item)).collect();
                cause.fixes.push(Fix { changes, ..fix });
            }
            causes.push(cause);
        }
        causes
    }

    pub async fn cause(&mut self, item: &Item) -> Cause {
        self.cause_at(item, None, 0).await
    }

    /// `holder` says how the item blocks the object above it in the report. It is `None` for a dependent, and at the
    /// top.
    async fn cause_at(&mut self, item: &Item, holder: Option<&Holder>, depth: usize) -> Cause {
        let mut cause = Cause::of(item, CauseKind::Finalizers, "described above");
        cause.waited_seconds = waited(item, self.now);
        if !self.described.insert(item.metadata.uid.clone()) || depth > MAX_DEPTH {
            return cause;
        }
        let mut reasons: Vec<_> = holder.map(|holder| holder.how.clone()).into_iter().collect();
        if is_terminating(item) || holder.is_none_or(|holder| holder.risk.is_some()) {
            self.going.push(Arc::new(item.clone()));
        }
        match (is_terminating(item), holder) {
            (true, _) => reasons.extend(self.explain_terminating(item, &mut cause, depth).await),
            (false, Some(Holder { risk: Some(risk), .. })) => {
                cause.kind = CauseKind::Holder;
                cause.fixes.push(self.kubectl.delete(item, risk));
                self.add_holders(item, &mut cause, depth).await;
            }
            (false, Some(_)) => {
                cause.kind = CauseKind::Holder;
                cause.fixes.push(self.kubectl.describe(item, "Change it to use another, or delete it"));
            }
            (false, None) => {
                cause.kind = CauseKind::NotDeleted;
                reasons.push("not deleted yet; the garbage collector should do that".into());
                cause
                    .fixes
                    .push(self.kubectl.delete(item, "deletes it, as its owner's deletion was meant to"));
            }
        }
        cause.summary = reasons.join("; ");
        cause
    }

    /// Fills in the cause's kind, blockers and fixes, and returns the parts of its summary.
    async fn explain_terminating(&mut self, item: &Item, cause: &mut Cause, depth: usize) -> Vec<String> {
        let (finalizers, mut reasons) = (&item.metadata.finalizers, Vec::new());
        if !finalizers.is_empty() {
            reasons.push(format!("it has the finalizers {}", finalizers.join(", ")));
        }
        let hint = "A controller that is repaired or restarted cleans up by itself";
        cause.fixes.push(self.kubectl.describe(item, hint));
        if is_terminating_pod(item)
            && let Some(wait) = nodes::wait(self.cluster, item).await
        {
            cause.kind = wait.kind;
            reasons.push(wait.reason);
            cause.fixes.push(self.kubectl.force(item, wait.risk_of_force));
        }
        if item.kind.name == ATTACHMENTS {
            let whole = self.cluster.whole(item).await.unwrap_or_default();
            let error = whole["status"]["detachError"]["message"].as_str();
            reasons.extend(error.map(|error| format!("its driver fails to detach it ({error})")));
        }
        let in_use = self.add_holders(item, cause, depth).await;
        if !cause.blocked_by.is_empty() {
            cause.kind = CauseKind::InUse;
            reasons.push("it is still in use, and goes by itself once these let go".into());
        } else if !in_use.is_empty() {
            reasons.push("what uses it could not be seen".into());
        } else if finalizers.iter().any(|name| holders::is_built_in(name)) {
            reasons.push(
                "nothing uses it, so kube-controller-manager should release it, and may be down".into(),
            );
        }
        if waits_for_dependents(item) {
            let blockers = self.blockers(item);
            cause.kind = CauseKind::Dependents;
            reasons.push(match blockers.len() {
                0 => "no dependent that blocks it was seen, so the garbage collector may be down".into(),
                count => format!("it waits for {count} of its dependents, so mend those first"),
            });
            for blocker in blockers {
                cause.blocked_by.push(Box::pin(self.cause_at(&blocker, None, depth + 1)).await);
            }
        }
        // Last first: each patch removes by index, and so leaves the indexes of the later commands as they are.
        for (index, name) in finalizers.iter().enumerate().rev() {
            let fix = self.kubectl.remove_finalizer(item, index, name, &risk_of_removing(name));
            // Removing such a finalizer by hand is unsafe, so it is only tried as a dry run, and not printed.
            if holders::is_built_in(name) || in_use.contains(&name.as_str()) {
                cause.awaited.extend(fix.changes);
            } else {
                cause.fixes.push(fix);
            }
        }
        if reasons.is_empty() {
            reasons.push("nothing holds it, and it should go soon".into());
        }
        reasons
    }

    /// Adds what uses the item as blockers. Returns the finalizers that wait for those, or that may.
    async fn add_holders<'i>(&mut self, item: &'i Item, cause: &mut Cause, depth: usize) -> Vec<&'i str> {
        let (mut in_use, mut added) = (Vec::new(), HashSet::new());
        for name in &item.metadata.finalizers {
            let Some(protection) = Protection::of(item, name) else { continue };
            let holders = protection.holders(self.cluster, item).await;
            if holders.as_ref().is_none_or(|holders| !holders.is_empty()) {
                in_use.push(name.as_str());
            }
            for holder in holders.iter().flatten().filter(|holder| added.insert(holder.item.url())) {
                cause.blocked_by.push(Box::pin(self.cause_at(&holder.item, Some(holder), depth + 1)).await);
            }
        }
        in_use
    }

    /// The finalizers on the Namespace, other than the one that stands for its contents.
    pub async fn namespace_itself(&mut self, item: &Item, whole: &Value) -> Option<Cause> {
        let foreign = foreign_finalizers(whole);
        if foreign.is_empty() && item.metadata.finalizers.is_empty() {
            self.described.insert(item.metadata.uid.clone());
            self.going.push(Arc::new(item.clone()));
            return None;
        }
        let mut cause = self.cause(item).await;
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

fn foreign_finalizers(namespace: &Value) -> Vec<&str> {
    let in_spec = namespace["spec"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str);
    in_spec.filter(|name| *name != "kubernetes").collect()
}

/// The namespace controller's last step, once a namespace is empty.
pub fn finalize(namespace: &Item, whole: &Value) -> Change {
    let mut change = Change::new(namespace, Method::PUT, whole.clone());
    change.url += "/finalize";
    change.body["spec"] = serde_json::json!({"finalizers": foreign_finalizers(whole)});
    change
}

fn risk_of_removing(finalizer: &str) -> String {
    match finalizer {
        FOREGROUND => "the owner goes before its dependents do".into(),
        "orphan" => "the dependents that were to be kept are deleted".into(),
        "batch.kubernetes.io/job-tracking" => "its Job does not count it, and may run it again".into(),
        "customresourcecleanup.apiextensions.k8s.io" => {
            "its objects are stranded, and come back with the CRD".into()
        }
        name => format!("whatever {name} was to clean up, in the cluster or outside it, is left behind"),
    }
}
