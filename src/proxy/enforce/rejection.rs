//! Finds out whether the apiserver would reject a delete anyway, without making it.

use http::{Method, Response, StatusCode};
use serde_json::{Value, json};

use crate::cluster::body::Body;
use crate::cluster::discovery::dry_run::honours_dry_run;
use crate::cluster::upstream::Call;
use crate::k8s::request::Removal;
use crate::k8s::status::Status;
use crate::policy::rules::decision::Edit;
use crate::policy::rules::request::Request;
use crate::proxy::exchange::{Exchange, Failure};

/// The apiserver's own answer, or an error that stands for it.
pub async fn of(cx: &Exchange, request: &Request) -> Result<Option<Response<Body>>, Failure> {
    let is_trusted = honours_dry_run(&cx.client(&request.parts.headers), request.subject().target).await;
    let Some(Request { parts, body, .. }) = as_dry_run(request).filter(|_| is_trusted) else {
        check_rights(cx, request).await?;
        return Ok(None);
    };
    let call = Call { is_lookup: true, observer: cx.observer(), ..Call::default() };
    let answer = cx.cluster.upstream.send(&parts, body.into(), call).await?;
    Ok(Some(answer).filter(|answer| !answer.status().is_success()))
}

fn as_dry_run(request: &Request) -> Option<Request> {
    let mut dry_run = request.clone();
    dry_run.apply(Edit::DryRun).ok()?;
    // In the query too, because some gateways drop a DELETE's body.
    if request.info.removal() != Some(Removal::Eviction) {
        dry_run.parts.uri =
            format!("{}?dryRun=All&{}", dry_run.parts.uri.path(), dry_run.query()).parse().ok()?;
    }
    Some(dry_run)
}

/// Asks a SelfSubjectAccessReview, where a dry run is not safe. It fails only if that clearly denies the delete.
async fn check_rights(cx: &Exchange, request: &Request) -> Result<(), Status> {
    let (target, verb) = (request.subject().target, request.info.verb.as_str());
    let attributes = json!({
        "verb": verb, "group": target.group, "resource": target.resource, "subresource": target.subresource,
        "namespace": target.namespace, "name": target.name,
    });
    let review = json!({"spec": {"resourceAttributes": attributes}});
    let url = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let Ok(answer) = cx.client(&request.parts.headers).send(Method::POST, url, &review).await else {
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
