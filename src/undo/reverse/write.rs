//! The writes that undo one object. Each is tied to the version that was examined.

use std::cell::Cell;
use std::collections::HashSet;

use http::{Method, StatusCode};
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchOperation};
use serde_json::{Value, json};

use super::examine::{Finding, ToChange, examine};
use super::fields::{Edit, OnConflict};
use super::net::{LAST_APPLIED, Version};
use super::ownership::Ownership;
use super::report::Fate;
use super::run::Run;
use super::words;
use super::work::Written;
use crate::cluster::client::Rejected;
use crate::k8s::object::{ACCEPT_JSON, Metadata};
use crate::undo::restore::managers::UNFINISHED;

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
/// The apiserver's limit for one JSON patch.
const MAX_OPERATIONS: usize = 10_000;
/// A workload's controller writes its status many times in the moments after a change.
const TRIES: usize = 20;

pub async fn undo_one(run: &Run<'_>, written: &Written) -> Fate {
    again_if_overtaken(async || match examine(run, written, &HashSet::new()).await? {
        Finding::ToChange(change) => change_back(run, written, &change).await,
        Finding::ToDelete(live) if run.settings.may_delete => delete(run, written, &live).await,
        other => Ok(Fate::of(other)),
    })
    .await
    .unwrap_or_else(|rejected| Fate::Failed(rejected.message))
}

async fn again_if_overtaken<T>(work: impl AsyncFn() -> Result<T, Rejected>) -> Result<T, Rejected> {
    for _ in 1..TRIES {
        match work().await {
            Err(rejected) if rejected.is(StatusCode::CONFLICT) => {}
            other => return other,
        }
    }
    work().await
}

async fn send(
    run: &Run<'_>,
    method: Method,
    url: &str,
    form: &'static str,
    body: &Value,
) -> Result<Value, Rejected> {
    let url = if method == Method::DELETE { url.into() } else { format!("{url}?fieldManager={UNFINISHED}") };
    run.settings
        .restore
        .api
        .call_within(run.settings.write_timeout, method, &url, form, body.to_string())
        .await
}

async fn delete(run: &Run<'_>, written: &Written, live: &Metadata) -> Result<Fate, Rejected> {
    let preconditions = json!({"uid": live.uid, "resourceVersion": live.resource_version});
    // As kubectl does. A Job's own default would leave its pods behind.
    let options = json!({"kind": "DeleteOptions", "apiVersion": "v1", "preconditions": preconditions, "propagationPolicy": "Background"});
    match send(run, Method::DELETE, &written.object().url(), ACCEPT_JSON, &options).await {
        Ok(_) => Ok(Fate::Deleted),
        // It went with its owner.
        Err(rejected) if rejected.is(StatusCode::NOT_FOUND) => Ok(Fate::Deleted),
        Err(rejected) => Err(rejected),
    }
}

async fn change_back(run: &Run<'_>, written: &Written, change: &ToChange) -> Result<Fate, Rejected> {
    let (object, url) = (written.object(), written.object().url());
    let (mut answer, mut left) = (None, Vec::new());
    if change.wanted != change.now.fields {
        let stored = write_fields(run, written, change).await?;
        // The answer to a write is what the apiserver stored, after admission has had its say.
        let now = Version::of(&stored, change.has_own_status);
        left = change
            .net
            .reverse(change.schema.of_kind(&object.group, &object.kind), &now.fields, OnConflict::Keep)
            .edits;
        left.retain(|edit| !edit.is_under(&LAST_APPLIED));
        answer = Some(stored);
    }
    // In a write of their own, since a write takes over each field that it changes.
    let answer = Cell::new(answer);
    let managers = again_if_overtaken(async || {
        let live = match answer.take() {
            Some(answer) => Some(answer),
            None => run.settings.restore.api.get(&url).await?,
        };
        match live.filter(|live| live["metadata"]["uid"] == change.live["metadata"]["uid"]) {
            Some(live) => write_managers(run, &url, change, &live).await,
            None => Ok(()),
        }
    })
    .await;
    if !left.is_empty() {
        return Ok(Fate::Failed(format!(
            "the apiserver or admission did not let {} change back",
            words::fields(&left)
        )));
    }
    Ok(match managers {
        Ok(()) => Fate::ChangedBack(change.phrase.clone()),
        // Someone who may only scale it has done all that they can.
        Err(rejected) if written.is_scale() && rejected.is(StatusCode::FORBIDDEN) => {
            Fate::ChangedBack(change.phrase.clone())
        }
        Err(rejected) => Fate::Failed(format!("its fields are back, but not their managers ({rejected})")),
    })
}

async fn write_fields(run: &Run<'_>, written: &Written, change: &ToChange) -> Result<Value, Rejected> {
    let (url, live) = (written.object().url(), &change.live);
    let version = &live["metadata"]["resourceVersion"];
    if let [Edit { before: Some(replicas), .. }] = &change.edits[..]
        && written.is_scale()
    {
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}});
        send(run, Method::PATCH, &format!("{url}/scale"), MERGE_PATCH, &patch).await?;
        return run
            .settings
            .restore
            .api
            .get(&url)
            .await?
            .ok_or_else(|| Rejected::because("something has deleted it"));
    }
    let mut whole = live.clone();
    // `fields` lacks what the cluster keeps among the annotations, so there the two may differ in having any at all.
    let (mut now, mut wanted) = (change.now.fields.clone(), change.wanted.clone());
    if live["metadata"]["annotations"].is_object() {
        for fields in [&mut now, &mut wanted].into_iter().filter(|it| it["metadata"]["annotations"].is_null())
        {
            fields["metadata"]["annotations"] = json!({});
        }
    }
    let patch = json_patch::diff(&now, &wanted);
    json_patch::patch(&mut whole, &patch).map_err(|_| Rejected::because("its patch does not fit it"))?;
    update(run, &url, whole, patch).await
}

/// Sends the patch. The update in its place is for a user who has the right to only that, for a patch that is too long,
/// and for one that no longer fits: the apiserver tells that from an invalid object only when it gets a whole one.
async fn update(run: &Run<'_>, url: &str, whole: Value, patch: Patch) -> Result<Value, Rejected> {
    if patch.len() >= MAX_OPERATIONS {
        return send(run, Method::PUT, url, ACCEPT_JSON, &whole).await;
    }
    let version = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": whole["metadata"]["resourceVersion"]});
    let operations = patch.iter().map(|operation| json!(operation)).chain([version]).collect();
    let first = match send(run, Method::PATCH, url, JSON_PATCH, &operations).await {
        Err(rejected)
            if rejected.is(StatusCode::FORBIDDEN)
                || rejected.is(StatusCode::UNPROCESSABLE_ENTITY) && rejected.fields.is_empty() =>
        {
            rejected
        }
        other => return other,
    };
    let second = send(run, Method::PUT, url, ACCEPT_JSON, &whole).await;
    second.map_err(|second| if second.is(StatusCode::FORBIDDEN) { first } else { second })
}

async fn write_managers(run: &Run<'_>, url: &str, change: &ToChange, live: &Value) -> Result<(), Rejected> {
    let (now, net) = (Ownership::of(live), &change.net);
    let mut wanted = now.clone();
    wanted.hand_back(&net.before.ownership);
    wanted.reverse(&net.before.ownership, &net.after.ownership);
    if wanted.is_same(&now) {
        return Ok(());
    }
    let mut whole = live.clone();
    whole["metadata"]["managedFields"] = wanted.to_json();
    let (path, value) = (PointerBuf::from_tokens(["metadata", "managedFields"]), wanted.to_json());
    let stored =
        update(run, url, whole, Patch(vec![PatchOperation::Add(AddOperation { path, value })])).await?;
    Ownership::of(&stored)
        .is_same(&wanted)
        .then_some(())
        .ok_or_else(|| Rejected::because("they were not taken"))
}
