//! `deleteBudget`: a runaway controller is stopped after so many deletes.

use std::time::Duration;

use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Finding, Mode};
use super::facts::{Found, Needs};
use super::limit::{Claim, Limit, Standing, Unchecked};
use super::request::{Head, Request, command_in};
use super::rule::{Case, Rule};
use super::scope::{Scope, Subject};
use super::section::Section;
use super::units::Period;
use crate::k8s::object::Metadata;
use crate::k8s::request::{Action, Removal, Resource};
use crate::k8s::status::Status;

/// client-go sleeps on a Retry-After without a word, so a longer wait is only told in the message.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

/// The settings of `deleteBudget`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct DeleteBudget {
    /// A delete must fit every limit that matches it.
    pub limits: Vec<Limit>,
}

impl Rule for DeleteBudget {
    const NAME: &str = "deleteBudget";
    const SUMMARY: &str =
        "Stop a runaway controller, by limiting how much may be deleted in a window of time.";
    const DEFAULT_MODE: Mode = Mode::Enforce;
    const COMMENTED_KEYS: &str =
        "limits: [] # such as {name: pods, match: [{resources: [pods]}], max: 20, per: 1m, latch: false}";

    fn read(&mut self, section: &mut Section<'_>, _: Mode) {
        section.sections("limits", |section| self.limits.push(Limit::read(section, &self.limits)));
    }

    fn scopes(&self) -> Vec<(String, &Scope)> {
        self.limits
            .iter()
            .enumerate()
            .map(|(index, limit)| (format!("limits[{index}]"), &limit.scope))
            .collect()
    }

    fn concerns(&self, head: Head<'_>) -> bool {
        head.info.action == Action::Delete && self.limits_for(head).next().is_some()
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        needs.members |= request.info.removal().is_some();
    }

    fn check(&self, case: Case<'_>) -> Vec<Finding> {
        let limits: Vec<_> = self.limits_for(case.request.head()).collect();
        let Some(first) = limits.first() else { return Vec::new() };
        let members = match members(case, first) {
            Ok(members) => members,
            Err(refusal) => return vec![Finding::Refuse(refusal)],
        };
        let claims: Vec<_> = limits.iter().filter_map(|limit| claim(case, limit, &members)).collect();
        let mut findings = match &case.facts.standings {
            None => Vec::new(),
            Some(Ok(standings)) => judge(case, &claims, standings),
            Some(Err(Unchecked { limit, why })) => {
                let message = format!("delete budget \"{limit}\" cannot be checked: {why}");
                vec![Finding::Refuse(Status::new(StatusCode::SERVICE_UNAVAILABLE, message))]
            }
        };
        findings.push(Finding::Count(claims));
        findings
    }
}

impl DeleteBudget {
    /// Every limit applies to a URL that names no resource, since a gateway could lead it to any.
    fn limits_for(&self, head: Head<'_>) -> impl Iterator<Item = &Limit> {
        self.limits
            .iter()
            .filter(move |limit| head.info.resource().is_none() || limit.scope.contains(head.subject()))
    }
}

/// An object that the request names or selects.
struct Member<'a> {
    target: Resource<'a>,
    uid: Option<&'a str>,
    /// It is missing or already terminating, or a precondition spares it.
    is_free: bool,
}

fn members<'a>(Case { request, facts, .. }: Case<'a>, limit: &Limit) -> Result<Vec<Member<'a>>, Status> {
    let (target, pin) = (request.subject().target, request.delete().and_then(|delete| delete.uid()));
    let member = |target, found: &'a Metadata| {
        let uid = Some(found.uid.as_str()).filter(|uid| !uid.is_empty());
        let differs =
            |wanted: Option<&str>, own: &str| wanted.is_some_and(|wanted| !own.is_empty() && wanted != own);
        let version = request.delete().and_then(|delete| delete.resource_version());
        let is_spared = differs(pin, &found.uid) || differs(version, &found.resource_version);
        Member { target, uid, is_free: is_spared || found.deletion_timestamp.is_some() }
    };
    match (request.info.removal(), &facts.members) {
        (None, _) => {
            let name = &limit.name;
            let message =
                format!("delete budget \"{name}\" cannot tell what a DELETE of this URL would remove");
            Err(Status::new(StatusCode::FORBIDDEN, message))
        }
        (Some(Removal::Collection), Found::Yes(all)) => Ok(all
            .iter()
            .map(|found| member(Resource { name: &found.name, namespace: &found.namespace, ..target }, found))
            .collect()),
        (Some(Removal::Collection), Found::No) => Ok(Vec::new()),
        (Some(Removal::Collection), Found::Unknown { why, status }) => Err(uncountable(limit, why, *status)),
        (Some(_), Found::Yes(one)) if !one.is_empty() => Ok(vec![member(target, &one[0])]),
        (Some(_), Found::Yes(_) | Found::No) => Ok(vec![Member { target, uid: None, is_free: true }]),
        (Some(_), Found::Unknown { .. }) => Ok(vec![Member { target, uid: pin, is_free: false }]),
    }
}

/// `None` if the limit counts none of the members.
fn claim(case: Case<'_>, limit: &Limit, members: &[Member<'_>]) -> Option<Claim> {
    let is_counted = |member: &&Member<'_>| {
        let subject = Subject { target: member.target, ..case.request.subject() };
        case.scope.contains(subject) && limit.scope.contains(subject)
    };
    let counted: Vec<_> = members.iter().filter(is_counted).collect();
    let uids = counted.iter().filter(|member| !member.is_free).map(|member| member.uid.map(String::from));
    (!counted.is_empty()).then(|| Claim { limit: limit.clone(), uids: uids.collect() })
}

/// One refusal at most, and a latch for each limit that is full.
fn judge(case: Case<'_>, claims: &[Claim], standings: &[Standing]) -> Vec<Finding> {
    let limits = claims.iter().map(|claim| &claim.limit).zip(standings);
    let over: Vec<_> = limits.filter(|(limit, standing)| !standing.admits(limit)).collect();
    // Report a 403 before a 429, and a wait too long for Retry-After before a short one.
    let refusals = over.iter().map(|(limit, standing)| refusal(case, limit, standing));
    let most_serious = refusals.min_by_key(|status| (status.code, status.retry_after.is_some()));
    let latches = over.iter().filter(|(limit, standing)| !standing.latched && shuts(case, limit, standing));
    most_serious
        .map(Finding::Refuse)
        .into_iter()
        .chain(latches.map(|(limit, _)| Finding::Latch((*limit).clone())))
        .collect()
}

/// Only what was deleted shuts a latch: not what is in flight, nor the size of a request that is refused.
fn shuts(case: Case<'_>, limit: &Limit, standing: &Standing) -> bool {
    // Options that we cannot read are nearly always rejected, and cannot be tried as a dry run.
    limit.latch && limit.max > 0 && standing.used >= limit.max as usize && case.request.delete().is_some()
}

fn refusal(case: Case<'_>, limit: &Limit, standing: &Standing) -> Status {
    let Limit { name, max, per, message, .. } = limit;
    let words = ["budget", "reset", name];
    let reset = match case.facts.lease_flags.iter().find(|(limit, _)| limit == name) {
        Some((_, flags)) => {
            let words: Vec<_> = words.into_iter().chain(flags.iter().map(String::as_str)).collect();
            command_in(case.request.context(), &words)
        }
        None => case.request.command(&words),
    };
    // `lift` says how to get past the limit, which a locked proxy does not tell.
    let refuse = |code, why: &str, lift: &str| {
        let own = if message.is_empty() { String::new() } else { format!(" ({message})") };
        let lift = if case.request.is_locked { "" } else { lift };
        Status::new(code, format!("delete budget \"{name}\"{own} {why}{lift}"))
    };
    let forbidden = |why: &str, lift: &str| refuse(StatusCode::FORBIDDEN, why, lift);
    if *max == 0 {
        return forbidden("has max 0, which protects what it matches", "; change the policy to delete it");
    }
    if standing.latched || shuts(case, limit, standing) {
        let why = match case.facts.lost_state.as_ref().filter(|_| standing.latched) {
            Some(report) => format!("is latched shut, because {report}"),
            None => "was exceeded and is latched shut".into(),
        };
        return forbidden(&format!("({max} per {per}) {why}"), &format!("; reopen it with: {reset}"));
    }
    let no_room = format!("({max} per {per}) has no room for {} more", standing.wanted);
    let too_many = |advice: &str, lift: &str, wait: Option<Duration>| Status {
        retry_after: wait.filter(|wait| *wait <= MAX_RETRY_AFTER),
        ..refuse(StatusCode::TOO_MANY_REQUESTS, &format!("{no_room}; {advice}"), lift)
    };
    if standing.awaits_others(limit) {
        return too_many("other deletes are still in flight, so try again", "", Some(Duration::from_secs(1)));
    }
    if limit.latch {
        return forbidden(&format!("{no_room}; delete fewer at once"), ", or raise its max");
    }
    if standing.wanted > *max as usize {
        return too_many("delete fewer at once", ", or raise its max", None);
    }
    let wait = Period::seconds(standing.frees_in.as_secs() + 1);
    too_many(&format!("wait {wait}"), &format!(", or reopen it with: {reset}"), Some(standing.frees_in))
}

/// The refusal for a collection that could not be listed. It is as final as the list's own failure.
fn uncountable(limit: &Limit, why: &str, status: Option<StatusCode>) -> Status {
    let (code, advice) = match status {
        Some(StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED) => {
            (StatusCode::FORBIDDEN, "delete the objects by name")
        }
        Some(code @ StatusCode::UNAUTHORIZED) => (code, "log in again"),
        Some(code @ StatusCode::TOO_MANY_REQUESTS) => (code, "try again"),
        Some(code) if code.is_client_error() => (code, "check the selectors and the other list options"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "try again"),
    };
    let message = format!("delete budget \"{}\" cannot count this collection ({why}); {advice}", limit.name);
    let retry_after = (code == StatusCode::TOO_MANY_REQUESTS).then_some(Duration::from_secs(1));
    Status { retry_after, ..Status::new(code, message) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::cases::{findings, request};
    use crate::policy::rules::facts::Facts;

    fn limit(max: u32, latch: bool) -> Limit {
        Limit {
            name: "few".into(),
            scope: Default::default(),
            max,
            per: Period::seconds(3600),
            latch,
            shared: false,
            each: None,
            message: String::new(),
        }
    }

    fn object(uid: &str) -> Metadata {
        Metadata { name: "a".into(), uid: uid.into(), resource_version: "2".into(), ..Metadata::default() }
    }

    #[test]
    fn only_what_the_request_would_newly_delete_is_claimed() {
        let terminating = Metadata { deletion_timestamp: Some(jiff::Timestamp::UNIX_EPOCH), ..object("t") };
        let failed = |code| Found::Unknown { why: String::new(), status: StatusCode::from_u16(code).ok() };
        for (url, members, expected) in [
            ("/api/v1/nodes/a", Found::Yes(vec![object("u")]), "count [1]"),
            ("/api/v1/nodes/a?uid=other", Found::Yes(vec![object("u")]), "count [0]"),
            ("/api/v1/nodes/a?resourceVersion=1", Found::Yes(vec![object("u")]), "count [0]"),
            ("/api/v1/nodes/a", Found::No, "count [0]"),
            ("/api/v1/nodes/a", failed(403), "count [1]"),
            ("/api/v1/nodes", Found::Yes(vec![object("u"), object("v"), terminating]), "count [2]"),
            ("/api/v1/nodes", Found::Yes(vec![]), "count []"),
            ("/api/v1/nodes", failed(403), "refuse 403"),
            ("/api/v1/nodes", failed(400), "refuse 400"),
            ("/api/v1/nodes", failed(429), "refuse 429 for 1s"),
            ("/api/v1/nodes", failed(0), "refuse 503"),
            ("/clusters/a/api/v1/nodes/a", Found::No, "refuse 403"),
            ("/api/v1/nodes/a/proxy/x", Found::No, ""),
        ] {
            let (rule, facts) =
                (DeleteBudget { limits: vec![limit(3, false)] }, Facts { members, ..Facts::default() });
            assert_eq!(
                findings(&rule, &request(&format!("DELETE {url}"), ""), &facts),
                expected,
                "{url} {facts:?}"
            );
        }
    }

    #[test]
    fn a_latch_shuts_only_on_what_was_deleted() {
        let at = |used, in_flight, wanted, frees_in| Standing {
            used,
            in_flight,
            wanted,
            latched: false,
            frees_in: Duration::from_secs(frees_in),
        };
        for (limits, standing, expected) in [
            (vec![limit(3, true)], at(2, 0, 1, 0), "count [1]"),
            (vec![limit(3, true)], at(3, 0, 0, 0), "count [1]"),
            (vec![limit(3, true)], at(3, 0, 1, 0), "refuse 403, latch, count [1]"),
            (vec![limit(3, true)], at(0, 3, 1, 0), "refuse 429 for 1s, count [1]"),
            (vec![limit(3, true)], at(0, 0, 4, 0), "refuse 403, count [1]"),
            (vec![limit(3, true)], Standing { latched: true, ..at(0, 0, 0, 0) }, "refuse 403, count [1]"),
            (vec![limit(3, false)], at(3, 0, 1, 5), "refuse 429 for 5s, count [1]"),
            (vec![limit(3, false)], at(3, 0, 1, 3600), "refuse 429, count [1]"),
            (vec![limit(3, false)], at(0, 0, 4, 0), "refuse 429, count [1]"),
            (vec![limit(3, false), limit(0, false)], at(3, 0, 1, 5), "refuse 403, count [1, 1]"),
        ] {
            let facts = Facts { standings: Some(Ok(vec![standing; limits.len()])), ..Facts::default() };
            let found = findings(&DeleteBudget { limits }, &request("DELETE /api/v1/nodes/a", ""), &facts);
            assert_eq!(found, expected, "{standing:?}");
        }
    }
}
