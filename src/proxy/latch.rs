//! Shuts a full limit's latch, once it is sure that the request which met it would have deleted something.

use http::{Method, Response, StatusCode};
use serde_json::{Value, json};

use super::exchange::{Exchange, Failure};
use crate::body::Body;
use crate::k8s::request::Removal;
use crate::k8s::status::Status;
use crate::rules::decision::Edit;
use crate::rules::engine::Plan;
use crate::rules::request::Request;
use crate::upstream::Call;

/// Returns the apiserver's own rejection, if the request would have met one anyway.
pub async fn shut_unless_rejected(cx: &Exchange, plan: &Plan) -> Result<Option<Response<Body>>, Failure> {
    if plan.latches.is_empty() {
        return Ok(None);
    }
    match as_dry_run(&plan.request) {
        Some(Request { parts, body, .. }) => {
            let call = Call { is_lookup: true, observer: cx.observer(), ..Call::default() };
            let answer = cx.cluster.upstream.send(&parts, body.into(), call).await?;
            if !answer.status().is_success() {
                return Ok(Some(answer));
            }
        }
        None => check_rights(cx, &plan.request).await?,
    }
    for limit in &plan.latches {
        if !cx.cluster.budget.latch(limit).await {
            continue;
        }
        tracing::warn!(
            limit = limit.name,
            context = cx.cluster.context(),
            "a delete budget's latch has shut"
        );
        cx.record_event("BudgetLatched", plan.refusal.as_ref().map_or(&limit.name, |status| &status.message));
    }
    Ok(None)
}

/// Only for Kubernetes' own groups. Some aggregated servers ignore `dryRun`, and would really delete.
fn as_dry_run(request: &Request) -> Option<Request> {
    let group = request.subject().target.group;
    if group.contains('.') && !group.ends_with(".k8s.io") {
        return None;
    }
    let mut dry_run = request.clone();
    dry_run.apply(Edit::DryRun).ok()?;
    // In the query too, because some gateways drop a DELETE's body.
    if request.info.removal() != Some(Removal::Eviction) {
        dry_run.parts.uri =
            format!("{}?dryRun=All&{}", dry_run.parts.uri.path(), dry_run.query()).parse().ok()?;
    }
    Some(dry_run)
}

/// Fails only on a clear no.
async fn check_rights(cx: &Exchange, request: &Request) -> Result<(), Status> {
    let (target, verb) = (request.subject().target, request.info.verb.as_str());
    let attributes = json!({
        "verb": verb, "group": target.group, "resource": target.resource, "subresource": target.subresource,
        "namespace": target.namespace, "name": target.name,
    });
    let review = json!({"spec": {"resourceAttributes": attributes}});
    let url = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let Ok(answer) = cx.lookup(&request.parts.headers).send(Method::POST, url, &review).await else {
        return Ok(());
    };
    if answer.status == StatusCode::UNAUTHORIZED {
        return Err(Status::new(answer.status, "the apiserver does not accept the caller's credentials"));
    }
    if answer.json::<Value>().is_ok_and(|(review, _)| review["status"]["allowed"] == false) {
        return Err(Status::new(
            StatusCode::FORBIDDEN,
            format!("the apiserver does not let this caller {verb} {target}"),
        ));
    }
    Ok(())
}
