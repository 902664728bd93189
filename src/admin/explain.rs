//! `Explain`: the rules in the order of the proxy's stack, with given facts in place of lookups.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Uri};
use jiff::{SignedDuration, Timestamp};

use super::{pb, wire};
use crate::k8s::delete::Delete;
use crate::k8s::encoding::Encoding;
use crate::k8s::job::{Job, JobKind};
use crate::k8s::pod::Pod;
use crate::k8s::request::{RequestInfo, Verb};
use crate::policy::read::{self, Invalid};
use crate::proxy::Shared;
use crate::rules::decision::{Finding, Verdict};
use crate::rules::delete_budget;
use crate::rules::deletes::{Context, Facts};
use crate::rules::grace_period::Pods;
use crate::rules::job_deadline::{self, Existing};
use crate::rules::namespace_deletion::{self, Call};
use crate::rules::scope::Subject;
use crate::rules::settings::RuleName;
use crate::rules::uid_precondition::{Source, Uid};

pub async fn explain(shared: &Shared, asked: pb::ExplainRequest) -> Result<pb::ExplainResponse, Invalid> {
    let invalid = |field: &str, message: &str| Invalid::at(&format!("request.{field}"), None, message);
    let (given, facts) = (asked.request.unwrap_or_default(), asked.facts.unwrap_or_default());
    let method: Method = given
        .method
        .to_uppercase()
        .parse()
        .map_err(|_| invalid("method", "expected a method such as DELETE"))?;
    let uri = given.url.parse::<Uri>().ok().filter(|uri| uri.path().starts_with('/'));
    let uri =
        uri.ok_or_else(|| invalid("url", "expected a path such as /api/v1/namespaces/default/pods/web-0"))?;
    let content_type =
        given.content_type.parse().map_err(|_| invalid("content_type", "expected one line of text"))?;
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type)]);
    let policy = asked.policy.map(|policy| read::from_json(&wire::document(policy))).transpose()?;
    let rules = &policy.unwrap_or_else(|| shared.policies.current().policy.clone()).rules;

    let info = RequestInfo::new(&method, &uri);
    let subject = Subject { target: info.resource().unwrap_or_default(), user_agent: &given.user_agent };
    let (mut sent, mut verdict) =
        (pb::HttpRequest { method: method.to_string(), ..given.clone() }, Verdict::default());
    if let Some((call, mode)) = Call::of(&info).zip(rules.namespace_deletion.mode_for(subject))
        && !(call == Call::Finalize
            && Call::keeps_the_contents_finalizer(Encoding::of(&headers), given.body.clone().into()))
    {
        let held_by = Some(facts.namespace_held_by.clone()).filter(|causes| !causes.is_empty());
        let facts = namespace_deletion::Facts { stale_groups: facts.stale_groups.clone(), held_by };
        verdict = namespace_deletion::decide(call, mode, subject.target.name, &facts);
    }
    if let Some((kind, mode)) = JobKind::written_by(&info, &headers).zip(rules.job_deadline.mode_for(subject))
    {
        let existing = if facts.job_exists && info.verb == Verb::Patch {
            Existing::WithoutDeadline
        } else {
            Existing::Nothing
        };
        match Job::read(kind, Encoding::of(&headers), given.body.clone().into()) {
            Ok(mut job) => {
                verdict = job_deadline::decide(&rules.job_deadline.settings, mode, &mut job, &existing);
                sent.body = job.body().to_vec();
            }
            Err(why) => verdict = job_deadline::unreadable(mode, &why),
        }
    }
    if let Some(removal) = info.removal() {
        let cx = Context { rules, subject, kubectl_command: &given.kubectl_command };
        let mut delete = Delete::read(
            removal,
            uri.query().unwrap_or(""),
            Encoding::of(&headers),
            given.body.clone().into(),
        );
        let more = delete
            .as_mut()
            .map_or_else(|why| cx.unreadable(why), |delete| cx.decide(delete, &delete_facts(&facts)));
        verdict.decisions.extend(more.decisions);
        verdict.refusal = more.refusal;
        if let Ok(delete) = &delete
            && let Some(body) = delete.rewritten_body()
        {
            sent.url = uri.query().map_or(sent.url, |_| format!("{}?{}", uri.path(), delete.query()));
            sent.content_type =
                if delete.came_with_body() { sent.content_type } else { "application/json".into() };
            sent.body = body.to_vec();
        }
        let counts = verdict.refusal.is_none() && !delete.is_ok_and(|delete| delete.is_dry_run());
        let limits: Vec<_> = rules.delete_budget.settings.limits_for(subject).into_iter().cloned().collect();
        let standings = shared.budget.states(&limits).await.unwrap_or_default();
        if let Some(mode) = rules.delete_budget.mode_for(subject).filter(|_| counts)
            && let Some(status) = limits
                .iter()
                .zip(standings)
                .find_map(|(limit, standing)| delete_budget::check(limit, standing, 1))
        {
            verdict.report(RuleName::DeleteBudget, mode, Finding::Refuse(status));
        }
    }
    Ok(pb::ExplainResponse {
        decisions: verdict.decisions.iter().map(wire::decision).collect(),
        request: verdict.refusal.is_none().then_some(sent),
        refusal: verdict
            .refusal
            .map(|status| pb::Refusal { code: status.code.as_u16().into(), message: status.message }),
    })
}

fn delete_facts(facts: &pb::Facts) -> Facts {
    let now = Timestamp::now();
    let pod = |pod: pb::PodFacts| {
        let deletion_timestamp =
            pod.overdue.and_then(|overdue| now.checked_sub(SignedDuration::from_secs(overdue.seconds)).ok());
        Pods::Known(vec![Pod { deletion_timestamp, stopped: pod.stopped, ..Pod::default() }], now)
    };
    let uid = match facts.uid.as_str() {
        _ if facts.not_found => Uid::NotFound,
        "" => Uid::default(),
        uid => Uid::Known(uid.into(), Source::Lookup),
    };
    Facts { pods: facts.pod.map_or(Pods::Unknown, pod), uid }
}
