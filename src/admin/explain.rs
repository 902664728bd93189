//! `Explain`: a request is judged as live traffic is, with given facts in place of most lookups.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Uri};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{pb, policy_message, wire};
use crate::cluster::client::Client;
use crate::cluster::upstream::Credentials;
use crate::k8s::caller::{KUBECTL_COMMAND, header_text};
use crate::k8s::object::Metadata;
use crate::k8s::pod::Pod;
use crate::k8s::query::escape_raw_url;
use crate::k8s::request::{Removal, RequestInfo};
use crate::k8s::status::Status;
use crate::policy::Policy;
use crate::policy::read::Invalid;
use crate::policy::rules::decision::{Decision, Mode, Outcome, READ_ONLY};
use crate::policy::rules::delete_budget::DeleteBudget;
use crate::policy::rules::engine::Plan;
use crate::policy::rules::facts::{Facts, Found, Needs, Pods, Source};
use crate::policy::rules::request::Request;
use crate::policy::rules::rule::Rule;
use crate::proxy::enforce::preconditions::Judged;
use crate::proxy::judge;
use crate::proxy::{Cluster, Gatherer, ProxyState, Purpose, check_url, read_only_refusal};

pub async fn explain(
    shared: &ProxyState,
    cluster: &Cluster,
    asked: pb::ExplainRequest,
) -> Result<pb::ExplainResponse, Invalid> {
    let (given, facts) = (asked.request.unwrap_or_default(), asked.facts.unwrap_or_default());
    let mut request = request(&given)?;
    request.contexts = cluster.contexts.clone();
    request.is_locked = shared.is_strict();
    request.found_by.clone_from(&shared.found_by);
    let policy = asked
        .policy
        .map(|policy| shared.policies.defaults.read_json(&policy_message::to_document(&policy)))
        .transpose()?;
    let policy = policy.unwrap_or_else(|| shared.policies.current().policy.clone());
    request.types = cluster.types.for_trial(&policy, request.head()).await;
    if let Err(status) = check_form(&policy, &request) {
        return Ok(pb::ExplainResponse { refusal: Some(refusal(status)), ..Default::default() });
    }
    if shared.is_read_only
        && let Some(status) = read_only_refusal(&Client::own(&cluster.upstream), &request).await
    {
        let decision = Decision::new(READ_ONLY, Mode::Enforce, Outcome::Refused, status.message.clone());
        let decisions = vec![wire::decision(&decision)];
        return Ok(pb::ExplainResponse { decisions, refusal: Some(refusal(status)), request: None });
    }
    let Facts { impact, subjects, trial, grants, .. } = guard_facts(cluster, &policy, &request).await;
    let subjects = if facts.not_found { Found::No } else { subjects };
    let members = members(cluster, &policy, &request, &facts).await;
    let mut facts = Facts { members, impact, subjects, trial, grants, ..assumed_facts(facts) };
    let (mut plan, _) = judge(&policy.rules, &cluster.budget, &request, &mut facts, Purpose::Explain).await;
    let (gatherer, needs) = (Gatherer::unobserved(cluster, &policy, &request), policy.rules.needs(&request));
    plan.request = Judged::of(&gatherer, needs, &facts, &plan).await.tie(&plan.request);
    let is_guess = cluster.upstream.credentials != Credentials::Proxy
        && request.info.removal() == Some(Removal::Collection);
    if is_guess && plan.charge.is_some() {
        let reason = "the proxy has no credentials of its own to list this collection with, so it was taken for one \
                      object; a dry run of the real request is counted exactly";
        let mode = policy.rules.delete_budget.mode;
        plan.decisions.push(Decision::new(DeleteBudget::NAME, mode, Outcome::Noted, reason.into()));
    }
    Ok(response(plan, given))
}

fn request(given: &pb::HttpRequest) -> Result<Request, Invalid> {
    let invalid = |field: &str, message: &str| Invalid::at(&format!("request.{field}"), None, message);
    let header = |field, text: &str| {
        HeaderValue::try_from(text).map_err(|_| invalid(field, "expected one line of text"))
    };
    let (mut parts, ()) = http::Request::new(()).into_parts();
    parts.method = Method::try_from(given.method.to_uppercase().as_str())
        .map_err(|_| invalid("method", "expected a method such as DELETE"))?;
    parts.uri = Uri::try_from(&*escape_raw_url(given.url.as_bytes()))
        .ok()
        .filter(|uri| uri.path().starts_with('/'))
        .ok_or_else(|| invalid("url", "expected a path such as /api/v1/namespaces/default/pods/web-0"))?;
    parts.headers.insert(CONTENT_TYPE, header("content_type", &given.content_type)?);
    parts.headers.insert(KUBECTL_COMMAND, header("kubectl_command", &given.kubectl_command)?);
    let info = RequestInfo::new(&parts.method, &parts.uri);
    let mut request = Request::new(info, given.user_agent.clone(), parts, Default::default());
    // `Request::new` parses the body. One that is too large is attached unparsed, only for `check_form` to refuse.
    if request.head().body_limit().is_none_or(|limit| given.body.len() <= limit) {
        return Ok(Request::new(request.info, request.user_agent, request.parts, given.body.clone().into()));
    }
    request.body = given.body.clone().into();
    Ok(request)
}

/// What is refused before any rule sees it.
fn check_form(policy: &Policy, request: &Request) -> Result<(), Status> {
    let head = request.head();
    check_url(&request.info, &request.parts.uri)?;
    if policy.rules.concern(head) && head.body_limit().is_some_and(|limit| request.body.len() > limit) {
        return Err(head.too_large());
    }
    Ok(())
}

/// The objects that a budget would count. They are looked up, since a user cannot be expected to supply them.
async fn members(
    cluster: &Cluster,
    policy: &Policy,
    request: &Request,
    given: &pb::Facts,
) -> Found<Vec<Metadata>> {
    if given.not_found {
        return Found::No;
    }
    let is_collection = request.info.removal() == Some(Removal::Collection);
    let can_look = cluster.upstream.credentials == Credentials::Proxy;
    if !can_look || !is_collection && !given.uid.is_empty() {
        let namespace = request.subject().target.namespace.into();
        return Found::Yes(vec![Metadata { namespace, uid: given.uid.clone(), ..Metadata::default() }]);
    }
    let needs = Needs {
        members: request.info.removal().is_some() && policy.rules.needs(request).members,
        ..Needs::default()
    };
    Gatherer::unobserved(cluster, policy, request).gather(needs, None).await.members
}

/// The facts that guards need, such as what else the delete removes. These are looked up too.
async fn guard_facts(cluster: &Cluster, policy: &Policy, request: &Request) -> Facts {
    let Needs { impact, subjects, trial, grants, .. } = policy.rules.needs(request);
    if cluster.upstream.credentials != Credentials::Proxy {
        let facts = Gatherer::unobserved(cluster, policy, request)
            .gather(Needs { grants, ..Needs::default() }, None)
            .await;
        let why = "this proxy has no credentials to look with; a dry run of the real request is checked";
        return Facts { impact: Found::unknown(why), trial: Found::unknown(why), ..facts };
    }
    Gatherer::unobserved(cluster, policy, request)
        .gather(Needs { impact, subjects, trial, grants, ..Needs::default() }, None)
        .await
}

/// The facts that the caller told us to assume.
fn assumed_facts(given: pb::Facts) -> Facts {
    let now = Timestamp::now();
    let pod = |pod: pb::PodFacts| {
        let deletion_timestamp =
            pod.overdue.and_then(|overdue| now.checked_sub(SignedDuration::from_secs(overdue.seconds)).ok());
        Pods { items: vec![Pod { deletion_timestamp, stopped: pod.stopped, ..Pod::default() }], now }
    };
    let uid = match (given.not_found, given.uid.is_empty()) {
        (true, _) => Found::No,
        (false, true) => Found::unknown("no UID was given"),
        (false, false) => Found::Yes((given.uid, Source::Lookup)),
    };
    Facts {
        uid,
        pods: given.pod.map(pod),
        object: if given.job_exists { Found::Yes(json!({})) } else { Found::No },
        stale_groups: given.stale_groups,
        held_by: Some(given.namespace_held_by).filter(|causes| !causes.is_empty()),
        ..Facts::default()
    }
}

fn response(plan: Plan, given: pb::HttpRequest) -> pb::ExplainResponse {
    let Request { parts, body, .. } = plan.request;
    let sent = pb::HttpRequest {
        method: parts.method.to_string(),
        url: parts.uri.to_string(),
        content_type: header_text(&parts.headers, CONTENT_TYPE).into(),
        body: body.into(),
        ..given
    };
    pb::ExplainResponse {
        decisions: plan.decisions.iter().map(wire::decision).collect(),
        request: plan.refusal.is_none().then_some(sent),
        refusal: plan.refusal.map(refusal),
    }
}

fn refusal(status: Status) -> pb::Refusal {
    pb::Refusal { code: status.code.as_u16().into(), message: status.message }
}
