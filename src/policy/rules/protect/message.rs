//! The words of a guard's refusal.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::guard::Guard;
use super::objections::Objections;
use crate::k8s::catalog::spoken;
use crate::k8s::impact::{Gone, Impact, Link, Reason, Unknown, counts_by_kind, in_words};
use crate::k8s::request::Removal;
use crate::policy::rules::against::Against;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::request::Request;
use crate::text::keyword::Keyword;

/// How many names or kinds a message spells out.
const SHOWN: usize = 8;

/// An `allow` of more objects than this names the guards instead.
const MAX_IN_COMMAND: usize = 50;

/// As in `guard "data"`.
pub fn guard_names<'a>(guards: impl Iterator<Item = &'a Guard>) -> String {
    let names: Vec<_> = guards.map(|guard| format!("\"{}\"", guard.name)).collect();
    format!("{} {}", if names.len() == 1 { "guard" } else { "guards" }, in_words(names))
}

/// As in `guard "data" protects namespace/shop`.
pub fn protects(objections: &Objections<'_>, what: &str) -> String {
    let verb = if objections.guards.len() == 1 { "protects" } else { "protect" };
    format!("{} {verb} {what}", guard_names(objections.guards.iter().copied()))
}

fn in_context(request: &Request, text: &str) -> String {
    if request.context().is_empty() { text.into() } else { format!("{}: {text}", request.context()) }
}

/// For a request whose lookup has failed.
pub fn unchecked(request: &Request, objections: &Objections<'_>, why: &str) -> String {
    let who = in_context(request, &guard_names(objections.guards.iter().copied()));
    let target = spoken(request.subject().target);
    format!(
        "{who} could not check this {} of {target}, so it was not sent: {why}",
        request.info.verb.as_str()
    )
}

/// `what` follows "protects". Grants for all of `objects` would lift the hold, if there are any.
pub fn refusal(
    request: &Request,
    objections: &Objections<'_>,
    what: &str,
    objects: &[Grant],
    action: Against,
) -> String {
    let mut sentences = vec![in_context(request, &protects(objections, what)) + "."];
    sentences.extend(objections.guards.iter().filter_map(|guard| as_sentence(&guard.message)));
    if !request.is_locked {
        let words = if (1..=MAX_IN_COMMAND).contains(&objects.len()) {
            naming(objects)
        } else {
            objections.guards.iter().flat_map(|guard| ["--guard".into(), guard.name.clone()]).collect()
        };
        let command = request
            .command(&["allow"].into_iter().chain(words.iter().map(String::as_str)).collect::<Vec<_>>());
        sentences.push(format!("To go ahead: {command} --action {}", action.as_str()));
    }
    sentences.join(" ")
}

/// The arguments of `allow` for some objects.
fn naming(objects: &[Grant]) -> Vec<String> {
    let usual = objects.iter().map(|it| &it.namespace).find(|namespace| !namespace.is_empty());
    let name = |Grant { object, namespace, .. }: &Grant| {
        if namespace.is_empty() || Some(namespace) == usual {
            object.clone()
        } else {
            format!("{namespace}:{object}")
        }
    };
    objects.iter().map(name).chain(usual.into_iter().flat_map(|it| ["-n".into(), it.clone()])).collect()
}

/// So that the next sentence does not run into it. A full stop would become part of a URL.
pub fn as_sentence(message: &str) -> Option<String> {
    let last = message.split_whitespace().last()?;
    let end = if last.ends_with(char::is_alphanumeric) && !last.contains("://") { "." } else { "" };
    // A refusal is one line, in which a line break would show as an escape.
    Some(format!("{}{end}", message.split_whitespace().collect::<Vec<_>>().join(" ")))
}

fn names(impact: &Impact, indices: &[usize]) -> String {
    some(indices.iter().map(|index| spoken(impact.gone[*index].item.resource()))).join(", ")
}

/// The places of the guarded objects: those that go first, and those that go with them.
fn split<'a>(objections: &'a Objections<'_>, impact: &Impact) -> (&'a [usize], &'a [usize]) {
    let root_count = impact.roots().count();
    objections.objects.split_at(objections.objects.partition_point(|index| *index < root_count))
}

/// What is held of a delete, and what would go.
pub fn of_delete(request: &Request, objections: &Objections<'_>, impact: &Impact) -> String {
    let (root_count, (held_roots, _)) = (impact.roots().count(), split(objections, impact));
    let subject = match root_count {
        1 => names(impact, &[0]),
        count if request.info.removal() == Some(Removal::Object) => {
            format!("the {count} objects of this command")
        }
        count => format!("the {count} selected {}", request.subject().target),
    };
    let held = match held_roots.len() {
        0 => format!("what would go with {subject}"),
        _ if root_count == 1 => subject,
        count => format!("{count} of {subject}: {}", names(impact, held_roots)),
    };
    let is_whole = root_count > 1 && request.info.removal() == Some(Removal::Object);
    held + &going_along(objections, impact) + if is_whole { ". Nothing was deleted" } else { "" }
}

/// The same of any other write. It follows "against".
pub fn of_write(objections: &Objections<'_>, impact: &Impact) -> String {
    let roots = names(impact, &(0..impact.roots().count()).collect::<Vec<_>>());
    let then = match impact.trigger.as_ref().map_or(Reason::OwnersGone, |trigger| trigger.reason) {
        Reason::OwnersGone => "it would be deleted, since all of its owners are gone or going".into(),
        Reason::ClaimGone => {
            "it would be erased, since its claim is gone and its reclaim policy is not Retain".into()
        }
        Reason::AccountGone => "it would be deleted, since its service account is gone".into(),
        Reason::Expires => "it would be deleted when its ttlSecondsAfterFinished is up".into(),
        Reason::ScaledDown => format!("its whenScaled policy would delete {roots}"),
        Reason::Replaced => format!("its controller may delete {roots}"),
        Reason::Autoscaled => {
            format!("it may scale down a StatefulSet whose whenScaled policy would delete {roots}")
        }
        Reason::Adopted => "a workload would adopt it, and may delete it".into(),
        Reason::Evicted => format!("{roots} would be evicted"),
        Reason::Tainted => format!("its taint would evict {roots}"),
    };
    format!("a change after which {then}{}", going_along(objections, impact))
}

/// What goes with the objects that go first. It continues a sentence about those.
fn going_along(objections: &Objections<'_>, impact: &Impact) -> String {
    let (root_count, (held_roots, guarded)) = (impact.roots().count(), split(objections, impact));
    let (mut text, names) = (String::new(), |indices: &[usize]| names(impact, indices));
    // A guarded claim's volume is told with the claim.
    let held: HashSet<_> = objections.objects.iter().copied().collect();
    let is_told_with_claim =
        |gone: &Gone| gone.link == Link::Volume && gone.cause.is_some_and(|claim| held.contains(&claim));
    let guarded: Vec<_> =
        guarded.iter().copied().filter(|index| !is_told_with_claim(&impact.gone[*index])).collect();
    let others = impact.gone.iter().enumerate().skip(root_count);
    let others = others.filter(|(index, gone)| !held.contains(index) && !is_told_with_claim(gone));
    let counts = counts_by_kind(others.clone().map(|(_, gone)| &*gone.item.kind));
    let mut parts = first(SHOWN, counts, |more| {
        format!("objects of {more} other type{}", if more == 1 { "" } else { "s" })
    });
    if !guarded.is_empty() {
        let objects = if guarded.len() == 1 { "object" } else { "objects" };
        parts.push(format!("{} guarded {objects}: {}", guarded.len(), names(&guarded)));
    }
    if !parts.is_empty() {
        let (it, goes) = (
            if root_count == 1 { "it" } else { "them" },
            if others.count() + guarded.len() == 1 { "goes" } else { "go" },
        );
        text += &format!(". With {it} {goes} {}", in_words(parts));
    }
    let claims: Vec<_> =
        impact.gone.iter().filter(|gone| is_told_with_claim(gone)).filter_map(|gone| gone.cause).collect();
    let is_every_one =
        claims.len() == guarded.len() + held_roots.iter().filter(|root| claims.contains(root)).count();
    text += &match (claims.len(), is_every_one) {
        (0, _) => String::new(),
        (1, true) => " (its volume would be erased)".into(),
        (_, true) => " (their volumes would be erased)".into(),
        (_, false) => format!(" (with the volumes of {}, which would be erased)", names(&claims)),
    };
    if !objections.unknown.is_empty() {
        text +=
            &format!(". Guarded objects may be among what cannot be listed: {}", unseen(&objections.unknown));
    }
    text
}

/// As in `pods, roles and 9 more (not allowed)`.
pub fn unseen(unknown: &[&Unknown]) -> String {
    let mut by_reason = BTreeMap::<_, BTreeSet<_>>::new();
    for Unknown { what, why, .. } in unknown {
        by_reason.entry(why).or_default().insert(what.clone());
    }
    some(
        by_reason.into_iter().map(|(why, types)| {
            format!("{} ({why})", in_words(first(3, types, |more| format!("{more} more"))))
        }),
    )
    .join(", ")
}

pub fn some(all: impl IntoIterator<Item = String>) -> Vec<String> {
    first(SHOWN, all, |more| format!("{more} more"))
}

fn first(count: usize, all: impl IntoIterator<Item = String>, rest: fn(usize) -> String) -> Vec<String> {
    let mut all = all.into_iter();
    let mut shown: Vec<_> = all.by_ref().take(count).collect();
    let more = all.count();
    shown.extend((more > 0).then(|| rest(more)));
    shown
}
