//! Which of the [locks](crate::cluster::impact::Locks) a request needs.

use std::io::ErrorKind;
use std::time::Duration;

use http::StatusCode;

use crate::cluster::impact::{Access, Lock};
use crate::k8s::object::Metadata;
use crate::k8s::request::Verb;
use crate::k8s::status::Status;
use crate::policy::rules::decision::{Decision, Mode, Outcome};
use crate::policy::rules::facts::{Facts, Found, Needs};
use crate::policy::rules::protect::Protect;
use crate::policy::rules::request::Request;
use crate::policy::rules::rule::Rule;
use crate::proxy::exchange::Exchange;

/// Before any lookup it is a guess, which the facts can widen.
pub fn access(request: &Request, needs: Needs, facts: &Facts) -> Option<Access> {
    if !needs.lock || request.is_dry_run() {
        return None;
    }
    let impact = facts.impact.known();
    if impact.is_some_and(|impact| impact.counts_on_other_owners || impact.trigger.is_some()) {
        return Some(Access::Exclusive);
    }
    if request.info.removal().is_some() {
        return Some(Access::Remove);
    }
    let attaches = match (request.info.is_update(), facts.object.known()) {
        (false, _) => request.info.verb == Verb::Create,
        (true, None) => {
            // Most manifests leave the labels and owners as they are, which only the object can tell.
            let change = request.change();
            let is_missing = matches!(facts.object, Found::No);
            (change.labels || change.owners) && (change.stated.is_none() || is_missing)
        }
        (true, Some(object)) => {
            let (change, live) = (request.change(), Metadata::of(object));
            change.may_change_labels_of(&live) || change.may_change_owners_of(&live)
        }
    };
    attaches.then_some(Access::Attach)
}

pub async fn take(cx: &Exchange, request: &Request, access: Access) -> Result<Lock, Status> {
    let target = request.subject().target;
    let namespace = if target.is_namespace() { target.name } else { target.namespace };
    let lock = cx.cluster.inventory.locks.take(access, namespace).await;
    let Some(failure) = &lock.failure else { return Ok(lock) };
    let (is_busy, mode) = (failure.kind() == ErrorKind::TimedOut, cx.policy().rules.protect.mode);
    let is_guarded = mode == Mode::Enforce && cx.policy().rules.protect.is_on_for(request.head());
    if is_busy && access == Access::Exclusive && is_guarded {
        let message =
            "another of your commands is still deleting here, and this one depends on how that ends";
        let retry_after = Some(Duration::from_secs(1));
        return Err(Status { retry_after, ..Status::new(StatusCode::TOO_MANY_REQUESTS, message) });
    }
    // The other locks only make room for an exclusive one, so the lack of a state directory is said only there.
    if is_busy || access == Access::Exclusive {
        let text =
            format!("what your other commands are changing just now was not taken into account ({failure})");
        cx.record_decisions([
            Decision::new(Protect::NAME, mode, Outcome::Noted, text.clone()).with_warning(Some(text))
        ]);
    }
    Ok(lock)
}
