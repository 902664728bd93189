//! Which of the [locks](crate::cluster::impact::Locks) a request needs.

use std::io::ErrorKind;
use std::time::Duration;

use http::StatusCode;

use crate::cluster::impact::{Access, Lock, Side};
use crate::k8s::object::Metadata;
use crate::k8s::request::Verb;
use crate::k8s::status::Status;
use crate::policy::Policy;
use crate::policy::rules::decision::{Decision, Mode, Outcome};
use crate::policy::rules::facts::{Facts, Found, Needs};
use crate::policy::rules::protect::Protect;
use crate::policy::rules::request::Request;
use crate::policy::rules::rule::Rule;
use crate::proxy::exchange::Exchange;

/// Before any lookup it is a guess, which the facts can widen.
pub fn access(policy: &Policy, request: &Request, needs: Needs, facts: &Facts) -> Access {
    if !needs.lock || request.is_dry_run() {
        return Access::default();
    }
    let impact = facts.impact.known();
    let is_removal = request.info.removal().is_some();
    let removes = is_removal || impact.is_some_and(|impact| impact.trigger.is_some());
    if removes {
        let counts_on_others = !is_removal || impact.is_some_and(|impact| impact.counts_on_other_owners);
        let owners = if counts_on_others { Side::Both } else { Side::Removing };
        return Access {
            contents: request.is_of_container().then_some(Side::Removing),
            owners: Some(owners),
        };
    }
    let (change, heeds) = (request.change(), |key: &str| policy.rules.protect.settings.heeds(key));
    let has_owners = change.stated.as_ref().is_none_or(|stated| !stated.owner_references.is_empty());
    let (makes, attaches) = match (request.info.verb, &facts.object) {
        (Verb::Create, _) | (_, Found::No) => (true, change.owners && has_owners),
        (_, Found::Yes(object)) => {
            let live = Metadata::of(object);
            (false, change.may_change_label_of(&live, heeds) || change.may_change_owners_of(&live))
        }
        // Most manifests leave the labels and owners as they are, which only the object can tell.
        (verb, _) if change.stated.is_some() => (verb == Verb::Patch, false),
        _ => (false, change.owners || change.may_change_label(heeds)),
    };
    Access { contents: makes.then_some(Side::Adding), owners: attaches.then_some(Side::Adding) }
}

pub async fn take(cx: &Exchange, request: &Request, access: Access) -> Result<Option<Lock>, Status> {
    if access == Access::default() {
        return Ok(None);
    }
    let target = request.subject().target;
    let namespace = if target.is_namespace() { target.name } else { target.namespace };
    let lock = cx.cluster.inventory.locks.take(access, namespace).await;
    let Some(failure) = &lock.failure else { return Ok(Some(lock)) };
    let (is_busy, mode) = (failure.kind() == ErrorKind::TimedOut, cx.policy().rules.protect.mode);
    let is_guarded = mode == Mode::Enforce && cx.policy().rules.protect.is_on_for(request.head());
    if is_busy && access.is_exclusive() && is_guarded {
        let message =
            "another of your commands is still deleting here, and this one depends on how that ends";
        let retry_after = Some(Duration::from_secs(1));
        return Err(Status { retry_after, ..Status::new(StatusCode::TOO_MANY_REQUESTS, message) });
    }
    // The other locks only make room for an exclusive one, so the lack of a state directory is said only there.
    if is_busy || access.is_exclusive() {
        let text = if is_busy {
            "another of your commands is slow or suspended, and what it is changing was not taken into account".into()
        } else {
            format!("what your other commands are changing was not taken into account ({failure})")
        };
        cx.record_decisions([
            Decision::new(Protect::NAME, mode, Outcome::Noted, text.clone()).with_warning(Some(text))
        ]);
    }
    Ok(Some(lock))
}
