//! Reads an object as it was at one revision of the cluster.
//!
//! A resourceVersion is etcd's revision, which each write raises by one. So the cluster at one less than a write's
//! has exactly the version that the write replaced. A server that counts otherwise, or does not keep old
//! revisions, gives no answer that passes the checks here.

use serde_json::Value;

use crate::cluster::client::Client;
use crate::k8s::fields::text;
use crate::k8s::query;
use crate::k8s::request::Resource;
use crate::undo::history::SavedObject;

pub fn of(object: &Value) -> Option<u64> {
    text(&object["metadata"]["resourceVersion"]).parse().ok()
}

/// The version that a write made.
pub async fn made(client: &Client<'_>, object: &SavedObject) -> Option<Value> {
    match client.get(&object.url()).await {
        Ok(now) if now["metadata"]["resourceVersion"] == object.version_after => Some(now),
        _ => {
            let revision = object.version_after.parse().ok()?;
            at(client, object, revision).await.filter(|found| of(found) == Some(revision))
        }
    }
}

/// The version that a write replaced. It takes the right to list.
pub async fn replaced(client: &Client<'_>, object: &SavedObject) -> Option<Value> {
    let found = at(client, object, object.version_after.parse::<u64>().ok()?.checked_sub(1)?).await?;
    (found["metadata"]["uid"] == object.uid).then_some(found)
}

async fn at(client: &Client<'_>, object: &SavedObject, revision: u64) -> Option<Value> {
    let name = object.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    let (collection, selector) = (Resource { name: "", ..object.resource() }.url(), query::escape(&name));
    let options = format!("resourceVersion={revision}&resourceVersionMatch=Exact");
    let mut list =
        client.get(&format!("{collection}?fieldSelector=metadata.name%3D{selector}&{options}")).await.ok()?;
    let item = list.get_mut("items")?.get_mut(0)?.take();
    if of(&list) != Some(revision) || of(&item)? > revision || item["metadata"]["name"] != object.name {
        return None;
    }
    // The items of a built-in list do not say what they are.
    let kind = text(&list["kind"]).strip_suffix("List").unwrap_or(&object.kind);
    let named = [("kind".into(), kind.into()), ("apiVersion".into(), list["apiVersion"].clone())];
    let Value::Object(fields) = item else { return None };
    Some(Value::Object(named.into_iter().chain(fields).collect()))
}
