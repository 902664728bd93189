//! Pins a delete to the UID that its program last saw, and updates that memory from the delete's answer.

use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{Response, StatusCode};

use crate::cluster::body::Body;
use crate::k8s::encoding::Encoding;
use crate::k8s::request::{Removal, Resource};
use crate::k8s::scan::Sighting;
use crate::k8s::status::explained;
use crate::policy::rules::decision::{Decision, Mode, Outcome};
use crate::policy::rules::facts::{Facts, Source};
use crate::policy::rules::request::Request;
use crate::policy::rules::rule::Rule;
use crate::policy::rules::uid_precondition::UidPrecondition;
use crate::proxy::exchange::{Exchange, Reply, buffer_answer};
use crate::proxy::pins::{Pin, ScopeId, Shown};

/// What the program that sent this delete last knew by the name.
pub fn remembered(cx: &Exchange, request: &Request) -> Option<Pin> {
    let (seen, settings) = (&cx.cluster.seen, &cx.policy().rules.uid_precondition.settings);
    let (program, target) = (cx.connection.programs.of(&request.parts.headers), request.subject().target);
    let pin_of = |program| seen.pin(ScopeId::of(program, &target), &target, settings);
    let pin = pin_of(program.id)?;
    // kube-controller-manager can watch as itself and write as service accounts, all on one connection. Another
    // identity's watch never gives a pin, but it does show that this one is out of date.
    let is_outdated = program.has_subject
        && pin.source == Source::Answer
        && cx
            .connection
            .watchers()
            .into_iter()
            .filter_map(pin_of)
            .any(|other| other.uid != pin.uid && other.age < pin.age);
    (!is_outdated).then_some(pin)
}

/// Marks the pin as used if the delete succeeded. If the pin caused a 409, adds an explanation to the answer.
pub async fn note_answer(
    cx: &Exchange,
    asked: &Request,
    sent: &Request,
    facts: &Facts,
    pin: Option<Pin>,
    mut response: Response<Body>,
) -> Reply {
    let (subject, rule) = (asked.subject(), &cx.policy().rules.uid_precondition);
    let own = asked.delete().and_then(|delete| delete.uid()).map(|uid| (uid, Source::Caller));
    let meant = own.or(facts.uid.known().map(|(uid, source)| (uid.as_str(), *source)));
    if rule.mode != Mode::Disabled && response.status().is_success() && !sent.is_dry_run() {
        spend(cx, asked, meant.map(|(uid, _)| uid));
    }
    let applies = asked.info.removal() == Some(Removal::Object) && rule.mode_for(subject).is_some();
    let Some((uid, source)) = meant.filter(|_| applies) else { return Ok(response) };
    cx.record.notes.lock().uid_source = Some(source);
    let scope = ScopeId::of(cx.connection.programs.of(&asked.parts.headers).id, &subject.target);
    if response.status() == StatusCode::NOT_FOUND {
        cx.cluster.seen.forget_unless_watched(scope, &subject.target, &rule.settings);
    }
    if sent.delete().is_none_or(|delete| delete.uid().is_none()) {
        return Ok(response);
    }
    let mut conflicted = false;
    if response.status() == StatusCode::CONFLICT {
        response = buffer_answer(response).await?;
        // The 409 has no structured cause, but in every encoding its message quotes the precondition.
        conflicted = response
            .body()
            .as_full()
            .is_some_and(|body| memchr::memmem::find(body, uid.as_bytes()).is_some());
    }
    cx.cluster.seen.count_pin(source, conflicted);
    if conflicted && source != Source::Caller {
        cx.cluster.seen.conflicted(scope, &subject.target, uid, &rule.settings);
        let text = conflict(&subject.target, uid, pin.as_ref(), &rule.settings);
        explain(&mut response, &text);
        let decision = Decision::new(UidPrecondition::NAME, Mode::Enforce, Outcome::Noted, text.clone());
        cx.record_decisions([decision.with_warning(Some(text))]);
    }
    Ok(response)
}

fn spend(cx: &Exchange, request: &Request, uid: Option<&str>) {
    let (seen, settings) = (&cx.cluster.seen, &cx.policy().rules.uid_precondition.settings);
    let (program, target) = (cx.connection.programs.of(&request.parts.headers), request.subject().target);
    let scope = ScopeId::of(program.id, &target);
    match (request.info.removal(), uid) {
        // The answer lists what a collection lost, and `learn` reads that.
        (None | Some(Removal::Collection), _) => return,
        (Some(Removal::Object), Some(uid)) => {
            let [namespace, name, uid] = [target.namespace, target.name, uid].map(str::as_bytes);
            let sighting = Sighting { namespace, name, uid, resource_version: b"", deleted: false };
            seen.record(scope, Shown::Deleted, sighting, settings);
        }
        _ => seen.deleted_by_name(scope, &target, settings),
    }
    if let Some(parent) = program.parent.filter(|_| cx.shared.serves_one_program) {
        seen.forget_unless_watched(ScopeId::of(parent, &target), &target, settings);
    }
}

/// What the program saw, when, and what to do. With no pin, the UID came from a lookup.
fn conflict(target: &Resource<'_>, uid: &str, pin: Option<&Pin>, settings: &UidPrecondition) -> String {
    let start = format!("{target} has been replaced, and the new object was not deleted");
    let Some(pin) = pin else {
        return format!(
            "{start}: it was {uid} just before the delete. To delete the new object, send the delete again"
        );
    };
    let seconds = |time: Duration| format!("{:.1}s", time.as_secs_f64());
    let how = match pin.source {
        Source::Delete => "deleted or last saw",
        Source::Watch => "last saw in a watch",
        _ => "last read or wrote",
    };
    let or_wait = match pin.lifts_in {
        Some(wait) => format!("send the delete again in {}", seconds(wait + Duration::from_millis(100))),
        None => format!("wait for up to {}", settings.remember),
    };
    format!(
        "{start}: the delete was meant for {uid}, which this program {how} {} ago. \
         To delete the new object, get it by name first, or {or_wait}",
        seconds(pin.age)
    )
}

/// k9s and the SDKs show no Warning, so it goes in the Status too.
fn explain(response: &mut Response<Body>, text: &str) {
    let body = response.body().as_full().cloned();
    if let Some(body) = body.and_then(|body| explained(Encoding::of(response.headers()), body, text)) {
        response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
        *response.body_mut() = body.into();
    }
}
