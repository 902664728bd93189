//! The words of a guard's question.

use super::message::{as_sentence, guard_names, some, unseen};
use super::objections::Objections;
use crate::k8s::catalog::spoken;
use crate::k8s::contents::was_put_there;
use crate::k8s::impact::{Gone, Impact, Link, Unknown, counts_by_kind, in_words};
use crate::policy::rules::request::Request;

/// `said` follows "in CONTEXT,".
pub fn text(request: &Request, objections: &Objections<'_>, said: &str) -> String {
    let messages = objections.guards.iter().filter_map(|guard| as_sentence(&guard.message));
    let sentences = [format!("in {}, {said}.", request.context())].into_iter().chain(messages);
    sentences.chain(["Go on?".into()]).collect::<Vec<_>>().join(" ")
}

/// What a delete would take that the guards protect.
pub fn of_delete(objections: &Objections<'_>, impact: &Impact) -> String {
    let name = |index: usize| spoken(impact.gone[index].item.resource());
    let is_for_data = objections.guards.iter().all(|guard| guard.only_with_data);
    let (mut erased, mut emptied, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for &index in &objections.objects {
        let gone = &impact.gone[index];
        // A volume is told by its claim.
        let told = gone.cause.filter(|_| gone.link == Link::Volume).unwrap_or(index);
        if let Some(data) = impact.data.get(&told) {
            erased.push((told, format!("{} ({})", name(told), data.size)));
        } else if gone.item.is_holder() {
            emptied.push(index);
        } else {
            others.push(name(index));
        }
    }
    erased.sort();
    erased.dedup();
    let mut clauses = Vec::new();
    if !emptied.is_empty() {
        let relatives = impact.relatives();
        let is_held =
            |gone: &&Gone| relatives.holders(&gone.item).any(|it| emptied.binary_search(&it).is_ok());
        let contents = impact.gone.iter().filter(is_held).filter(|gone| was_put_there(&gone.item));
        let counts = some(counts_by_kind(contents.map(|gone| &*gone.item.kind)));
        let with = if counts.is_empty() { String::new() } else { format!(" with {}", in_words(counts)) };
        clauses.push(format!("deletes {}{with}", in_words(some(emptied.iter().map(|index| name(*index))))));
    }
    if !others.is_empty() {
        clauses.push(format!("deletes {}", in_words(some(others))));
    }
    if let Some(last) = clauses.last_mut().filter(|_| !is_for_data) {
        let named = objections.guards.iter().copied().filter(|guard| !guard.only_with_data);
        *last += &format!(", protected by {}", guard_names(named));
    }
    if !erased.is_empty() {
        let volumes = in_words(some(erased.into_iter().map(|(_, text)| text)));
        clauses.push(format!("erases the data of {volumes}, which undo cannot bring back"));
    }
    let is_of_volume = |unknown: &&Unknown| unknown.link == Link::Volume && unknown.is_forbidden;
    if !objections.unknown.is_empty() && objections.unknown.iter().all(is_of_volume) && is_for_data {
        let claims = in_words(some(impact.unseen_data.iter().map(|index| name(*index))));
        clauses
            .push(format!("may erase the data of {claims}, as you may not read what becomes of the volume"));
    } else if !objections.unknown.is_empty() {
        let roots = in_words(some((0..impact.roots().count()).map(name)));
        let deletes = if clauses.is_empty() { format!("deletes {roots}, and ") } else { String::new() };
        clauses.push(format!("{deletes}may take what cannot be read: {}", unseen(&objections.unknown)));
    }
    format!("this {}", clauses.join(", and "))
}
