//! Finds an object by the name that a person gives it.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};

use crate::cluster::client::{Client, Failure};
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::graph::Item;

/// `object` is `TYPE/NAME`. `namespace` counts only if the type has namespaces.
pub async fn find(
    client: &Client<'_>,
    kinds: &Kinds,
    object: &str,
    namespace: &str,
) -> anyhow::Result<Arc<Item>> {
    let Some((kind, name)) =
        object.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty())
    else {
        let word = object.trim_matches('/');
        let example =
            if kinds.resolve(word).is_ok() { format!("{word}/NAME") } else { format!("namespace/{word}") };
        bail!("name the object as TYPE/NAME, such as {example}");
    };
    ensure!(
        !name.contains('/'),
        "name one object at a time, as TYPE/NAME and with no subresource; {object:?} has more parts"
    );
    let kind = kinds.resolve(kind)?.clone();
    let label = format!("{}/{name}", kind.name);
    match client.metadata(&kind.url(namespace, name)).await {
        Err(Failure::NOT_FOUND) if kind.namespaced => {
            bail!("{label} does not exist in namespace {namespace}")
        }
        Err(Failure::NOT_FOUND) => bail!("{label} does not exist"),
        Err(Failure::FORBIDDEN) => {
            bail!("cannot read {label}: this context's user may not get {}", kind.name)
        }
        found => Ok(Item { kind, metadata: found.with_context(|| format!("cannot read {label}"))? }.into()),
    }
}

/// What tells a cluster from a later one at the same URL.
pub async fn cluster_uid(client: &Client<'_>) -> Result<String, Failure> {
    Ok(client.metadata("/api/v1/namespaces/kube-system").await?.uid)
}
