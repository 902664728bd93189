//! Which of the proxy's own lookups a request could not pass without, for `report -o role`.
//!
//! Most lookups are optional. The rules themselves say which are not: they are asked again, as if each had got 403.

use std::collections::HashSet;

use http::StatusCode;

use super::judge::without_stalling;
use crate::cluster::client::Failure;
use crate::k8s::discovery::{CLAIMS, Kind, VOLUMES};
use crate::k8s::impact::{Impact, Link, Read, Unknown};
use crate::k8s::request::{Resource, Verb};
use crate::policy::rules::decision::Mode;
use crate::policy::rules::engine::{Plan, Rules};
use crate::policy::rules::facts::{Facts, Found, Source};
use crate::policy::rules::protect::{Asking, Objections};
use crate::policy::rules::request::Request;
use crate::policy::rules::uid_precondition::OnUnknown;
use crate::policy::rules::undo::OnFailure;
use crate::proxy::exchange::Exchange;
use crate::telemetry::report::role::{Lookup, Right};

/// For a request that the rules have let pass.
pub async fn note(cx: &Exchange, request: &Request, facts: &Facts, plan: &Plan) {
    let rules = &cx.policy().rules;
    if plan.refusal.is_some() || request.is_dry_run() {
        return;
    }
    let must_be_saved = plan.save == Some(Mode::Enforce) && rules.undo.settings.on_failure == OnFailure::Deny;
    let mut lookups = Vec::new();
    if must_be_saved || may_refuse_unread(rules) && Box::pin(is_refused_unread(rules, request, facts)).await {
        lookups.push(Lookup::from(own_read(request)));
    }
    if let Some(impact) = facts.impact.known() {
        lookups.extend(of_impact(rules, request, facts, impact, must_be_saved));
    }
    if plan.charge.iter().filter(|it| it.enforced).flat_map(|it| &it.claims).any(|it| it.limit.shared) {
        let leases = Resource::of("leases.coordination.k8s.io", &cx.cluster.budget.home.namespace, "");
        lookups.extend(["get", "create", "update"].map(|verb| Lookup::from(Right::of(verb, leases))));
    }
    let mut notes = cx.record.notes.lock();
    notes.lookups = lookups;
    // What the save reads is known only as it is read.
    notes.needs_every_lookup = must_be_saved;
}

/// For an update that is refused unless what it replaces can be recorded.
pub fn note_own_read(cx: &Exchange) {
    let read = Right::of("get", Resource { subresource: "", ..cx.subject().target });
    cx.record.notes.lock().lookups.push(read.into());
}

/// No rule does by default, and then none needs asking.
fn may_refuse_unread(rules: &Rules) -> bool {
    rules.protect.settings.guards.iter().any(|guard| guard.on_unreadable.is_deny())
        || rules.uid_precondition.settings.on_unknown == OnUnknown::Deny
        || !rules.delete_budget.settings.limits.is_empty()
}

/// The right to read what the request names or selects.
fn own_read(request: &Request) -> Right {
    let target = Resource { subresource: "", ..request.subject().target };
    Right::of(
        if target.name.is_empty() && request.info.verb != Verb::Create { "list" } else { "get" },
        target,
    )
}

async fn is_refused_unread(rules: &Rules, request: &Request, facts: &Facts) -> bool {
    fn forbid<T>(found: &mut Found<T>) {
        if !matches!(found, Found::Unknown { status: None, .. }) {
            *found =
                Found::Unknown { why: Failure::FORBIDDEN.briefly(), status: Some(StatusCode::FORBIDDEN) };
        }
    }
    // The budget's answer was about the objects that were read.
    let mut unread = Facts { standings: None, ..facts.clone() };
    forbid(&mut unread.subjects);
    forbid(&mut unread.members);
    forbid(&mut unread.object);
    if unread.uid.known().is_none_or(|(_, source)| *source == Source::Lookup) {
        forbid(&mut unread.uid);
    }
    // A create's dry run needs no object from before.
    if request.info.is_update() || request.info.removal().is_some() {
        forbid(&mut unread.trial);
        forbid(&mut unread.impact);
    }
    without_stalling(rules, request, &unread, |rules, request, facts| {
        rules.decide(request, facts).refusal.is_some()
    })
    .await
}

/// The reads on the way to what goes along, where a guard or the save would not do without.
fn of_impact(
    rules: &Rules,
    request: &Request,
    facts: &Facts,
    impact: &Impact,
    must_be_saved: bool,
) -> Vec<Lookup> {
    let guards = &rules.protect.settings.guards;
    // A guard that forwards what it cannot read still insists on a claim's volume.
    let is_strict = must_be_saved || guards.iter().any(|guard| guard.on_unreadable.is_deny());
    let reads: Vec<_> = impact.reads.iter().filter(|read| is_strict || read.link == Link::Volume).collect();
    if reads.is_empty() {
        return Vec::new();
    }
    let is_claim = |index: &usize| impact.gone[*index].item.kind.name == CLAIMS;
    let blind = Impact {
        unknown: reads.iter().map(|read| if_forbidden(read)).collect(),
        unseen_data: (0..impact.gone.len()).filter(is_claim).collect(),
        ..impact.clone()
    };
    let asking = Asking { own: request.own(), ..Asking::to_delete(request.subject(), &facts.grants) };
    let is_enforced = rules.protect.mode_for(request.subject()) == Some(Mode::Enforce);
    let objected =
        if is_enforced { Objections::on_impact(guards, asking, &blind).unknown } else { Vec::new() };
    let objected: HashSet<_> = objected.into_iter().map(std::ptr::from_ref).collect();
    let is_needed = |unknown: &Unknown| {
        objected.contains(&std::ptr::from_ref(unknown)) || must_be_saved && !unknown.is_a_lasting_gap()
    };
    // A caller who cannot see the object, or the claims that go with it, never gets as far as these lookups.
    let claims =
        blind.unseen_data.first().map(|index| &impact.gone[*index]).filter(|it| it.link != Link::Named);
    let lookup = |(read, _): (&&Read, _)| {
        let listed =
            claims.filter(|_| read.link == Link::Volume).map(|gone| Right::of("list", gone.item.resource()));
        let given = [own_read(request)].into_iter().chain(listed).collect();
        Lookup { right: Right::of(read.verb.as_str(), read.kind.resource(&read.namespace, "")), given }
    };
    reads.iter().zip(&blind.unknown).filter(|(_, unknown)| is_needed(unknown)).map(lookup).collect()
}

fn if_forbidden(Read { kind, namespace, link, .. }: &Read) -> Unknown {
    // Without the claim, it is its volume that is unknown.
    let (kind, namespace) = if *link == Link::Volume {
        (Kind::of_name(VOLUMES).into(), "")
    } else {
        (kind.clone(), namespace.as_str())
    };
    let (what, namespace, why) = (kind.name.clone(), namespace.into(), Failure::FORBIDDEN.briefly());
    Unknown { kind: Some(kind), what, namespace, link: *link, why, lasts: true, is_forbidden: true }
}
