//! Why a deletion has not finished. It only reads.

mod apis;
mod causes;
mod cluster;
mod report;

use anyhow::Context;
use serde_json::Value;

use self::causes::{Inquiry, Item};
use self::cluster::Cluster;
use self::report::{Kubectl, Report};
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA, Object, conditions};
use crate::upstream::Upstream;
use crate::upstream::lookup::Failure;

/// The object that `why` is asked about.
pub struct Question<'a> {
    /// As kubectl takes it: `ns`, `pod`, `deployments.apps`.
    pub kind: &'a str,
    pub name: &'a str,
    pub namespace: &'a str,
    /// The words that each printed command starts with.
    pub kubectl: Vec<String>,
    pub progress: &'a dyn Fn(&str),
}

pub async fn ask(upstream: &Upstream, question: Question<'_>) -> anyhow::Result<Report> {
    let cluster = Cluster::discover(upstream, question.progress).await?;
    let kind = cluster.resolve(question.kind)?;
    let (is_namespace, label) = (kind.name == "namespaces", format!("{}/{}", kind.name, question.name));
    let url = kind.url(question.namespace, question.name);
    let (whole, now) = match cluster
        .lookup
        .json::<Value>(&url, if is_namespace { ACCEPT_JSON } else { ACCEPT_METADATA })
        .await
    {
        Err(Failure::NOT_FOUND) if kind.namespaced => {
            anyhow::bail!("{label} does not exist in namespace {}", question.namespace)
        }
        Err(Failure::NOT_FOUND) => anyhow::bail!("{label} does not exist"),
        other => other.with_context(|| format!("cannot read {label}"))?,
    };
    let item = Item {
        kind,
        metadata: serde_json::from_value::<Object>(whole.clone())
            .context("its metadata is invalid")?
            .metadata,
    };
    let mut report = Report { object: label, terminating_seconds: item.waited(now), ..Report::default() };
    let kubectl = Kubectl(question.kubectl);
    if is_namespace {
        report.causes = apis::failing(&cluster, &kubectl).await;
        report.conditions =
            conditions(&whole, "True").map(|(kind, message)| format!("{kind}: {message}")).collect();
    }
    if report.terminating_seconds.is_some() {
        let others = match () {
            () if is_namespace => cluster.inventory(question.name, |kind| kind.namespaced).await,
            () if item.waits_for_dependents() => {
                cluster
                    .inventory(&item.metadata.namespace, |other| other.namespaced || !kind.namespaced)
                    .await
            }
            () if kind.name == "customresourcedefinitions.apiextensions.k8s.io" => {
                cluster.inventory("", |other| other.name == question.name).await
            }
            () => Vec::new(),
        };
        let inquiry = Inquiry::new(&cluster, &kubectl, now, &item, &others).await;
        if is_namespace || !item.waits_for_dependents() {
            report.causes.extend(inquiry.contents());
        }
        report.causes.extend(if is_namespace {
            inquiry.namespace_itself(&item, &whole)
        } else {
            Some(inquiry.cause(&item))
        });
    }
    report.unseen = cluster.unseen.take();
    report.unseen.sort();
    Ok(report)
}
