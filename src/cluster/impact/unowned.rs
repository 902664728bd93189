//! What Kubernetes removes with an object though no owner reference says so: an account's tokens, a node's pods.

use std::sync::Arc;

use serde_json::Value;

use super::lister::Lister;
use super::place::{Place, TOKEN_TYPE};
use super::throttle::throttled;
use crate::cluster::client::Failure;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA_LIST, Metadata};
use crate::k8s::query::escape;

/// The name of the account that a token Secret is for, and its UID, which may be empty.
pub fn account_of(secret: &Value) -> [&str; 2] {
    let annotations = &secret["metadata"]["annotations"];
    ["kubernetes.io/service-account.name", "kubernetes.io/service-account.uid"]
        .map(|key| annotations[key].as_str().unwrap_or(""))
}

pub fn is_token_of(secret: &Value, account: &Metadata) -> bool {
    let [name, uid] = account_of(secret);
    name == account.name && (uid.is_empty() || uid == account.uid)
}

/// The token controller deletes them with their account.
pub async fn tokens(
    lister: &Lister<'_>,
    secrets: &Arc<Kind>,
    account: &Metadata,
) -> Result<Vec<Arc<Item>>, Failure> {
    // Few namespaces have any, and a command's accounts share this list.
    let all = lister.lists(std::slice::from_ref(secrets), &Place::TokensIn(account.namespace.clone())).await;
    if all.into_iter().collect::<Result<Vec<_>, _>>()?.concat().is_empty() {
        return Ok(Vec::new());
    }
    let (url, selector) = (secrets.url(&account.namespace, ""), format!("type={TOKEN_TYPE}"));
    select(lister, secrets, &url, &selector, ACCEPT_METADATA_LIST, |secret| is_token_of(secret, account))
        .await
}

/// Those of a node's pods that pass a test of the whole pod.
pub async fn pods_on(
    lister: &Lister<'_>,
    pods: &Arc<Kind>,
    node: &str,
    keep: impl Fn(&Value) -> bool,
) -> Result<Vec<Arc<Item>>, Failure> {
    select(lister, pods, &pods.url("", ""), &format!("spec.nodeName={node}"), ACCEPT_JSON, keep).await
}

async fn select(
    lister: &Lister<'_>,
    kind: &Arc<Kind>,
    url: &str,
    selector: &str,
    accept: &'static str,
    keep: impl Fn(&Value) -> bool,
) -> Result<Vec<Arc<Item>>, Failure> {
    let (mut items, options) = (Vec::new(), format!("fieldSelector={}", escape(selector)));
    let page = |page: Vec<Value>| {
        let kept = page.iter().filter(|object| keep(object));
        items
            .extend(kept.map(|object| Arc::new(Item { kind: kind.clone(), metadata: Metadata::of(object) })));
        true
    };
    throttled(|| lister.client.list(url, &options, accept, page)).await?;
    Ok(items)
}
