//! The resource types that a cluster serves.

use std::sync::Arc;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::cluster::client::{Client, Failure};
use crate::k8s::catalog::{Catalog, Meaning};
use crate::k8s::discovery::{ACCEPT_AGGREGATED, Aggregated, Group, GroupVersion, Kind, Version};
use crate::k8s::fields;
use crate::k8s::object::{ACCEPT_JSON, Metadata, Owner};
use crate::k8s::request::Resource;

const AT_ONCE: usize = 32;

/// What discovery says.
pub struct Kinds {
    /// In the order in which kubectl prefers them.
    pub all: Vec<Arc<Kind>>,
    /// Each `group/version` that fails discovery.
    pub stale: Vec<String>,
    pub catalog: Arc<Catalog>,
}

impl Kinds {
    pub async fn discover(client: &Client<'_>) -> Result<Self, Failure> {
        let (core, groups) = tokio::try_join!(read(client, "/api"), read(client, "/apis"))?;
        Ok(Self::of_documents([core, groups]))
    }

    /// For those who have the documents already, as the proxy's cache does.
    pub fn of_documents(documents: impl IntoIterator<Item = Aggregated>) -> Self {
        let found = Aggregated { items: documents.into_iter().flat_map(|document| document.items).collect() };
        let all = found.kinds().into_iter().map(Arc::new).collect();
        Self { all, stale: found.stale(), catalog: Catalog::from_aggregated(&found).into() }
    }

    /// A name as kubectl takes it: `ns`, `Pod`, `deployments.apps`.
    pub fn resolve(&self, asked: &str) -> anyhow::Result<&Arc<Kind>> {
        let found = match self.catalog.meaning(asked) {
            Meaning::Types(types) => types.first().and_then(|first| self.named(&first.full_name())),
            Meaning::Category(_) => None,
        };
        found.with_context(|| format!("the cluster has no resource type {asked:?}"))
    }

    /// By its full name, such as `deployments.apps`.
    pub fn named(&self, name: &str) -> Option<&Arc<Kind>> {
        self.all.iter().find(|kind| kind.name == name)
    }

    pub fn of(&self, target: Resource<'_>) -> Option<&Arc<Kind>> {
        self.all.iter().find(|kind| target.is(&kind.group, &kind.plural))
    }

    pub fn of_owner(&self, owner: &Owner) -> Option<&Arc<Kind>> {
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        // The garbage collector knows each kind in lower case too, and in no other spelling.
        let is_named = |kind: &Kind| kind.kind == owner.kind || kind.kind.to_lowercase() == owner.kind;
        self.all.iter().find(|kind| kind.group == group && is_named(kind))
    }
}

/// Before Kubernetes 1.27 each group and version has a document of its own.
async fn read(client: &Client<'_>, root: &str) -> Result<Aggregated, Failure> {
    let (body, _) = client.bytes(root, ACCEPT_AGGREGATED).await?;
    let unexpected = |_| Failure::Other("the answer is not discovery".into());
    let aggregated: Aggregated = serde_json::from_slice(&body).map_err(unexpected)?;
    if !aggregated.items.is_empty() {
        return Ok(aggregated);
    }
    let index: Value = serde_json::from_slice(&body).map_err(unexpected)?;
    let text = |value: &Value| fields::text(value).to_owned();
    // `/api` lists the core group's versions, and `/apis` the other groups.
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    groups.extend(
        index["versions"].as_array().map(|versions| (String::new(), versions.iter().map(text).collect())),
    );
    for group in fields::items(&index["groups"]) {
        let versions = fields::items(&group["versions"]).iter();
        groups.push((text(&group["name"]), versions.map(|version| text(&version["version"])).collect()));
    }
    let reads: Vec<_> =
        groups.into_iter().map(|(name, versions)| read_group(client, name, versions)).collect();
    Ok(Aggregated { items: stream::iter(reads).buffered(AT_ONCE).collect().await })
}

async fn read_group(client: &Client<'_>, name: String, names: Vec<String>) -> Group {
    let mut versions = Vec::new();
    for version in names {
        versions.push(match group_version(client, &name, &version).await {
            Ok(document) => Version { version, resources: document.aggregated(), ..Version::default() },
            Err(_) => Version { version, freshness: "Stale".into(), ..Version::default() },
        });
    }
    Group { metadata: Metadata { name, ..Metadata::default() }, versions }
}

/// The document of a group's version. Only it has storage version hashes, and a new CRD shows here first.
pub async fn group_version(client: &Client<'_>, group: &str, version: &str) -> Result<GroupVersion, Failure> {
    Ok(client.json(&Resource { group, version, ..Resource::default() }.url(), ACCEPT_JSON).await?.0)
}

#[cfg(test)]
impl Kinds {
    /// Those of a cluster that has these objects.
    pub fn of_items(items: &[Arc<crate::k8s::graph::Item>]) -> Self {
        let mut seen = std::collections::HashSet::new();
        let all = items.iter().map(|item| &item.kind).filter(|kind| seen.insert(&kind.name));
        Self { all: all.cloned().collect(), stale: Vec::new(), catalog: Arc::default() }
    }
}
