//! Why a deletion has not finished. It only reads, and tries its advice as dry runs.

mod admission;
mod apis;
mod causes;
mod cluster;
mod fix;
pub mod going;
mod holders;
mod nodes;
mod precaution;
mod refuser;
mod report;
pub mod text;
mod trial;

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use serde_json::Value;

use self::causes::{Inquiry, finalize, waited, waits_for_dependents};
use self::cluster::Cluster;
use self::fix::Change;
pub use self::fix::Kubectl;
use self::precaution::precaution;
use self::report::{Cause, CauseKind, Report, SAMPLE};
use crate::cluster::client::Failure;
use crate::cluster::upstream::Upstream;
use crate::k8s::discovery::{DEFINITIONS, NAMESPACES};
use crate::k8s::graph::Item;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA, Metadata, conditions};

/// The object that `why` is asked about.
pub struct Subject<'a> {
    /// As kubectl takes it: `ns`, `pod`, `deployments.apps`.
    pub kind: &'a str,
    pub name: &'a str,
    pub namespace: &'a str,
}

/// Asks a cluster why its deletions are stuck.
pub struct Why<'a> {
    cluster: Cluster<'a>,
    kubectl: &'a Kubectl,
}

/// Signs of a webhook or a policy in the way, beside the dry runs of the fixes.
#[derive(Default)]
struct Clues {
    /// What controllers have reported.
    messages: Vec<String>,
    /// What controllers have yet to do.
    awaited: Vec<Change>,
}

impl Clues {
    fn add_namespace(&mut self, namespace: &Item, whole: &Value, contents: &[Arc<Item>]) {
        self.messages.extend(conditions(whole, "True").map(|(_, message)| message.to_owned()));
        self.awaited.extend(contents.is_empty().then(|| finalize(namespace, whole)));
    }
}

impl<'a> Why<'a> {
    pub async fn new(
        upstream: &'a Upstream,
        kubectl: &'a Kubectl,
        progress: cluster::Progress<'a>,
    ) -> anyhow::Result<Self> {
        Ok(Self { cluster: Cluster::discover(upstream, progress).await?, kubectl })
    }

    pub async fn one(&self, subject: &Subject<'_>) -> anyhow::Result<Report> {
        let (item, whole, now) = self.read(subject).await?;
        let (cluster, kind, Metadata { name, namespace, .. }) = (&self.cluster, &item.kind, &item.metadata);
        let mut report = Report {
            object: item.to_string(),
            namespace: namespace.clone(),
            terminating_seconds: waited(&item, now),
            ..Report::default()
        };
        let mut clues = Clues::default();
        if kind.name == NAMESPACES {
            report.namespace.clone_from(name);
            report.causes = apis::failing(cluster, self.kubectl).await;
            report.conditions =
                conditions(&whole, "True").map(|(kind, message)| format!("{kind}: {message}")).collect();
        }
        if report.terminating_seconds.is_none() {
            return Ok(self.finish(report, clues).await);
        }
        let others = match (kind.name.as_str(), waits_for_dependents(&item)) {
            (NAMESPACES, _) => cluster.inventory(name, |other| other.namespaced).await,
            (_, true) => cluster.inventory(namespace, |other| other.namespaced || !kind.namespaced).await,
            (DEFINITIONS, _) => cluster.inventory("", |other| other.name == *name).await,
            _ => Vec::new(),
        };
        let mut inquiry = Inquiry::new(cluster, self.kubectl, now, &others);
        if kind.name == NAMESPACES || !waits_for_dependents(&item) {
            report.causes.extend(inquiry.contents(&others).await);
        }
        if kind.name == NAMESPACES {
            clues.add_namespace(&item, &whole, &others);
            report.causes.extend(inquiry.namespace_itself(&item, &whole).await);
        } else {
            report.causes.push(inquiry.cause(&item).await);
        }
        (report.precaution, report.unseen_for_precaution) =
            precaution(cluster, self.kubectl, inquiry.into_going()).await;
        Ok(self.finish(report, clues).await)
    }

    /// All that is past its deletionTimestamp, with each namespace's contents under it.
    pub async fn everything(&self) -> anyhow::Result<Report> {
        let cluster = &self.cluster;
        // deletionTimestamps are by the apiserver's clock, so take the time from its answer.
        let (_, now) =
            cluster.client.bytes("/api", ACCEPT_JSON).await.context("cannot read the cluster's time")?;
        let items = cluster.inventory("", |_| true).await;
        let is_overdue =
            |item: &&Arc<Item>| item.metadata.deletion_timestamp.is_some_and(|since| since <= now);
        let overdue: Vec<_> = items.iter().filter(is_overdue).cloned().collect();
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for item in &items {
            by_namespace.entry(item.metadata.namespace.as_str()).or_default().push(item.clone());
        }
        let (mut causes, mut clues) = (apis::failing(cluster, self.kubectl).await, Clues::default());
        let mut inquiry = Inquiry::new(cluster, self.kubectl, now, &items);
        for namespace in overdue.iter().filter(|item| item.kind.name == NAMESPACES) {
            let Some(whole) = cluster.get(namespace).await.flatten() else { continue };
            let contents = by_namespace.remove(namespace.metadata.name.as_str()).unwrap_or_default();
            clues.add_namespace(namespace, &whole, &contents);
            let blocked_by = inquiry.contents(&contents).await;
            let mut cause = inquiry.namespace_itself(namespace, &whole).await.unwrap_or_else(|| {
                let summary =
                    if contents.is_empty() { "nothing was seen in it" } else { "it waits for its contents" };
                Cause::of(namespace, CauseKind::Contents, summary)
            });
            cause.waited_seconds = waited(namespace, now);
            cause.blocked_by.splice(..0, blocked_by);
            causes.push(cause);
        }
        causes.extend(inquiry.stuck(&overdue).await);
        let (precaution, unseen_for_precaution) =
            precaution(cluster, self.kubectl, inquiry.into_going()).await;
        Ok(self
            .finish(Report { causes, precaution, unseen_for_precaution, ..Report::default() }, clues)
            .await)
    }

    /// The subject, its JSON, and the apiserver's time.
    async fn read(&self, subject: &Subject<'_>) -> anyhow::Result<(Item, Value, Timestamp)> {
        let kind = self.cluster.kinds.resolve(subject.kind)?;
        let (label, namespace) = (format!("{}/{}", kind.name, subject.name), subject.namespace);
        // A namespace's conditions and spec are needed too. Of other objects, the metadata is enough.
        let accept = if kind.name == NAMESPACES { ACCEPT_JSON } else { ACCEPT_METADATA };
        let failure =
            match self.cluster.client.json::<Value>(&kind.url(namespace, subject.name), accept).await {
                Ok((whole, now)) => {
                    let metadata = serde_json::from_value(whole["metadata"].clone())
                        .context("its metadata is invalid")?;
                    return Ok((Item { kind: kind.clone(), metadata }, whole, now));
                }
                Err(failure) => failure,
            };
        Err(match failure {
            Failure::NOT_FOUND if kind.namespaced => {
                anyhow!("{label} does not exist in namespace {namespace}")
            }
            Failure::NOT_FOUND => anyhow!("{label} does not exist"),
            failure => {
                self.cluster
                    .unlisted
                    .borrow_mut()
                    .extend(failure.may_pass().then(|| (kind.name.clone(), failure.clone())));
                let report = self.finish(Report::default(), Clues::default()).await;
                let advice = text::causes(&report.causes, namespace, self.kubectl).join("\n");
                anyhow!("cannot read {label}: {failure}{advice}")
            }
        })
    }

    /// Tries the fixes, and puts first whatever refuses them, since no other fix works until that is mended.
    async fn finish(&self, mut report: Report, mut clues: Clues) -> Report {
        let cluster = &self.cluster;
        // Dry runs' messages go first, to be the ones quoted: they are fresh and about one object, unlike a
        // condition's.
        clues.messages.splice(..0, trial::run(cluster, &mut report.causes, &clues.awaited).await);
        let mut refusers = admission::causes(cluster, self.kubectl, &clues.messages).await;
        trial::run(cluster, &mut refusers, &[]).await;
        report.causes.splice(..0, refusers);
        if let Some(fix) = &mut report.precaution {
            fix.dry_run =
                Some(trial::first_failure(cluster, &fix.changes[..fix.changes.len().min(SAMPLE)]).await);
        }
        report.unseen = cluster.unseen.take().into_iter().collect();
        report
    }
}
