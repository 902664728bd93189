//! What the guards hold of one request, less what has been allowed.

use super::guard::Guard;
use crate::k8s::discovery::CLAIMS;
use crate::k8s::graph::Item;
use crate::k8s::impact::{Impact, Link, Unknown};
use crate::k8s::object::Metadata;
use crate::k8s::request::Resource;
use crate::policy::rules::against::Against;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::own::Own;
use crate::policy::rules::scope::Subject;

/// The guards that object to a request, and what they object to.
#[derive(Default)]
pub struct Objections<'a> {
    pub guards: Vec<&'a Guard>,
    /// The places in the impact of the guarded objects.
    pub objects: Vec<usize>,
    /// What could not be seen, and may be guarded.
    pub unknown: Vec<&'a Unknown>,
    /// What could not be seen either, where that only merits a warning.
    pub unchecked: Vec<&'a Unknown>,
    /// The grants by which something passes.
    pub lifted_by: Vec<&'a Grant>,
}

/// Who is asking, and what they have been allowed.
#[derive(Clone, Copy)]
pub struct Asking<'a> {
    pub subject: Subject<'a>,
    pub grants: &'a [Grant],
    /// What the request counts as. Only a grant for this lifts anything.
    pub action: Against,
    pub own: Own<'a>,
}

impl<'a> Asking<'a> {
    /// For a delete, by someone who has created nothing.
    pub fn to_delete(subject: Subject<'a>, grants: &'a [Grant]) -> Self {
        Self { subject, grants, action: Against::Delete, own: Own::default() }
    }
}

impl<'a> Objections<'a> {
    /// Of all that the cluster would remove.
    pub fn on_impact(guards: &'a [Guard], asking: Asking<'a>, impact: &'a Impact) -> Self {
        let mut objections = Self::default();
        let caller = Subject { types: Some(&impact.types), ..asking.subject };
        // A grant for the object that is written covers what goes because of that.
        let written = impact.trigger.as_ref().map(|trigger| trigger.uid.as_str());
        let with_data = impact.with_data();
        for guard in guards.iter().filter(|guard| guard.is_against(Against::Delete)) {
            let is_own = |index| guard.except_own && asking.own.has_gone(impact, index);
            for (index, gone) in impact.gone.iter().enumerate() {
                let subject = caller.about(gone.item.resource(), Some(&gone.item.metadata.labels));
                let uids = impact.chain(index).map(|gone| gone.item.metadata.uid.as_str()).chain(written);
                let alias = impact.alias.as_ref().filter(|_| gone.link == Link::Named);
                let alias =
                    alias.map(|kind| Subject { target: kind.resource("", subject.target.name), ..subject });
                // Scratch space is made to go with its pod, and holding it would stop every drain.
                let is_guarded = [subject].into_iter().chain(alias).any(|it| guard.scope.contains(it))
                    && (!impact.is_scratch(index) || guard.scope.singles_out(subject))
                    && (!guard.only_with_data || with_data.contains(&index))
                    && !is_own(index);
                if is_guarded && objections.add_unless_lifted(guard, asking, uids) {
                    objections.objects.push(index);
                }
            }
            // What cannot be seen matters only if it is the volume of such a claim, or in such a holder.
            let any_counts = |is_kind: fn(&Item) -> bool| {
                let mut all = impact.gone.iter().enumerate();
                all.any(|(index, gone)| is_kind(&gone.item) && !impact.is_scratch(index) && !is_own(index))
            };
            let (has_claims, has_holders) =
                (any_counts(|it| it.kind.name == CLAIMS), any_counts(Item::is_holder));
            let guards_holder = impact.gone.iter().any(|gone| {
                let subject = caller.about(gone.item.resource(), Some(&gone.item.metadata.labels));
                guard.only_with_data && gone.item.is_holder() && guard.scope.contains(subject)
            });
            let has_unseen_data = impact.unseen_data.iter().any(|index| {
                let is_going = impact.gone[*index].item.metadata.deletion_timestamp.is_some();
                !is_going && !impact.is_scratch(*index) && !is_own(*index)
            });
            for unknown in &impact.unknown {
                let subject = caller.about_any(unknown.resource());
                let is_content = matches!(unknown.link, Link::Contained | Link::Defined);
                let matters = match unknown.link {
                    Link::Volume => has_claims && guard.scope.contains(subject),
                    _ if is_content => has_holders && (guards_holder || guard.scope.contains(subject)),
                    _ => guard.scope.contains(subject),
                };
                // A claim that is bound to a volume most likely loses its data, and undo cannot bring that back.
                let may_erase = guard.only_with_data
                    && unknown.link == Link::Volume
                    && (has_unseen_data || !unknown.is_forbidden);
                let may_hold_data = guards_holder && is_content && !unknown.is_forbidden;
                let is_let_be = !guard.on_unreadable.is_deny() && (unknown.lasts || unknown.is_forbidden);
                if !matters || is_let_be && !may_erase && !may_hold_data {
                    continue;
                }
                // Few callers may list every type, and a guard on a label must not stop all of their deletes.
                if unknown.is_a_lasting_gap() && !guard.scope.names_type_of(subject) {
                    objections.unchecked.push(unknown);
                    continue;
                }
                let mut uids = impact.roots().map(|root| root.item.metadata.uid.as_str());
                if uids
                    .any(|uid| objections.add_unless_lifted(guard, asking, [uid].into_iter().chain(written)))
                {
                    objections.unknown.push(unknown);
                }
            }
        }
        objections.objects.sort_unstable();
        objections.objects.dedup();
        objections
    }

    /// Of any other action. Without `object`, the target stands for all that it could be.
    pub fn add_on(
        &mut self,
        guard: &'a Guard,
        asking: Asking<'a>,
        target: Resource<'_>,
        object: Option<&Metadata>,
    ) -> bool {
        let subject = match object {
            Some(object) => asking.subject.about(target, Some(&object.labels)),
            None => asking.subject.about_any(target),
        };
        guard.scope.contains(subject)
            && !(guard.except_own && object.is_some_and(|object| asking.own.has(object)))
            && self.add_unless_lifted(guard, asking, object.map(|it| it.uid.as_str()))
    }

    /// Says whether the guard holds.
    pub fn add_unless_lifted<'u>(
        &mut self,
        guard: &'a Guard,
        asking: Asking<'a>,
        uids: impl IntoIterator<Item = &'u str>,
    ) -> bool {
        // One that costs nothing comes before one that would be used up.
        let find = |fits: &dyn Fn(&Grant) -> bool| {
            let grants = asking.grants.iter().filter(|grant| grant.is_for(asking.action) && fits(grant));
            grants.min_by_key(|grant| grant.single_use && !grant.used)
        };
        let of_object = |uid: &str| find(&|grant| !uid.is_empty() && grant.uid == uid);
        let grant = uids.into_iter().find_map(of_object).or_else(|| find(&|grant| grant.guard == guard.name));
        match grant {
            Some(grant) => push_new(&mut self.lifted_by, grant),
            None => push_new(&mut self.guards, guard),
        }
        grant.is_none()
    }
}

fn push_new<'a, T>(list: &mut Vec<&'a T>, item: &'a T) {
    if !list.iter().any(|known| std::ptr::eq(*known, item)) {
        list.push(item);
    }
}
