//! What a delete's answer means for its pin.

use http::{Response, StatusCode};

use super::exchange::{Exchange, Reply, buffer_answer};
use crate::body::Body;
use crate::k8s::caller::Caller;
use crate::k8s::request::Removal;
use crate::rules::decision::{Decision, Mode, Outcome};
use crate::rules::facts::{Facts, Source};
use crate::rules::request::Request;
use crate::rules::rule::Rule;
use crate::rules::uid_precondition::{UidPrecondition, conflict};
use crate::seen::ScopeId;

/// Keeps the pin for a duplicate or a retry, and says when the pin is why the delete failed.
pub async fn note_answer(
    cx: &Exchange,
    asked: &Request,
    sent: &Request,
    facts: &Facts,
    mut response: Response<Body>,
) -> Reply {
    let (subject, rule) = (asked.subject(), &cx.policy().rules.uid_precondition);
    let delete =
        asked.delete().filter(|delete| delete.removal == Removal::Object && rule.mode_for(subject).is_some());
    let Some(delete) = delete else { return Ok(response) };
    let found = facts.uid.known().map(|(uid, source)| (uid.as_str(), *source));
    let Some((uid, source)) = delete.uid().map(|own| (own, Source::Caller)).or(found) else {
        return Ok(response);
    };
    cx.record.notes.lock().uid_source = Some(source);
    let scope = ScopeId::of(Caller::of(&asked.parts.headers), &subject.target);
    let was_pinned = source != Source::Caller && sent.delete().is_some_and(|sent| sent.uid().is_some());
    if response.status().is_success() && !sent.is_dry_run() {
        cx.cluster.seen.deleted(scope, &subject.target, uid, &rule.settings);
    } else if response.status() == StatusCode::CONFLICT && was_pinned {
        response = buffer_answer(response).await?;
        // The 409 has no structured cause, but in every encoding its message quotes the precondition.
        if response.body().as_full().is_some_and(|body| memchr::memmem::find(body, uid.as_bytes()).is_some())
        {
            cx.cluster.seen.conflicted(scope, &subject.target, uid, &rule.settings);
            let text = conflict(subject, uid, source);
            let decision = Decision::new(UidPrecondition::NAME, Mode::Enforce, Outcome::Noted, text.clone());
            cx.record_decisions([decision.with_warning(Some(text))]);
        }
    }
    Ok(response)
}
