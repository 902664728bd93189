//! Which guards a request could meet, and what must be looked up to tell.

use super::guard::{Guard, Protect};
use crate::k8s::caller::{KUBECTL_COMMAND, header_text};
use crate::k8s::discovery::{CLAIMS, NAMESPACES, VOLUMES};
use crate::k8s::graph::Item;
use crate::k8s::impact::Cascade;
use crate::k8s::labels::Labels;
use crate::k8s::object::Metadata;
use crate::k8s::request::{Action, Resource, Verb};
use crate::k8s::workload::{self, PODS, SECRETS, STATEFUL_SETS};
use crate::policy::rules::against::Against;
use crate::policy::rules::facts::Needs;
use crate::policy::rules::request::{Head, Request};
use crate::policy::rules::resource_name;
use crate::policy::rules::scope::{Selector, Subject};

impl Protect {
    /// Each guard that might hold the request, with the action for which it might.
    pub(super) fn concerned<'a>(&'a self, head: Head<'a>) -> impl Iterator<Item = (&'a Guard, Against)> {
        let actions = Against::possible(head.info, header_text(head.headers, KUBECTL_COMMAND));
        let pairs = self.guards.iter().flat_map(move |guard| actions.iter().map(move |it| (guard, *it)));
        pairs.filter(move |(guard, action)| {
            let subject = head.subject();
            let name = if *action == Against::Exec { "" } else { subject.target.name };
            let is_aimed_at = guard.scope.contains(subject.about_any(Resource { name, ..subject.target }));
            // A namespace is named only in the body that creates it.
            let may_be_created = head.info.verb == Verb::Create && subject.target.is("", "namespaces");
            let may_remove_others = head.info.action == Action::Delete || head.may_remove_others_by_write();
            guard.is_against(*action)
                && (is_aimed_at
                    || may_be_created
                    || *action == Against::Delete && may_remove_others && may_take_along(guard, subject))
        })
    }

    /// The guards that an update could take its object out of, by a change of labels.
    pub(super) fn by_labels<'a>(&'a self, head: Head<'a>) -> impl Iterator<Item = &'a Guard> {
        let subject = head.subject();
        self.guards.iter().filter(move |guard| {
            head.info.is_update()
                && guard.selectors().any(Selector::goes_by_labels)
                && guard.scope.contains(subject.about_any(subject.target))
        })
    }

    pub(super) fn add_needs(&self, request: &Request, needs: &mut Needs) {
        needs.grants = true;
        needs.impact |= request.info.removal().is_some() && self.may_hold_delete(request);
        needs.lock |= self.concerned(request.head()).any(|(_, action)| action == Against::Delete);
        if self.may_relabel(request) {
            (needs.trial, needs.subjects) = (true, true);
        }
        let (aim, subject) = (request.aim(), request.subject());
        let is_read = request.info.action == Action::Read || request.is_dry_run();
        let applies = |(_, action): &(_, Against)| match action {
            Against::Delete => may_remove_by_write(request),
            Against::ScaleToZero => request.info.is_update() || request.change().states_no_replicas,
            Against::Read => is_read,
            _ => true,
        };
        for (guard, action) in self.concerned(request.head()).filter(applies) {
            needs.trial |=
                matches!(action, Against::Delete | Against::RemoveFinalizers | Against::ScaleToZero);
            needs.subjects |= match request.info.verb {
                Verb::List => {
                    !aim.name.is_empty() || guard.scope.tells_objects_apart(subject.about_any(subject.target))
                }
                // What an open watch will show cannot be looked up.
                Verb::Watch => !aim.name.is_empty(),
                _ => !subject.target.name.is_empty(),
            };
        }
    }

    /// A delete that orphans spares dependents, but not what goes with the object for another reason.
    pub(super) fn may_hold_delete(&self, request: &Request) -> bool {
        let subject = request.subject();
        let orphans =
            request.delete().is_some_and(|delete| Cascade::asked(delete.options()) == Some(Cascade::Orphan));
        let takes_others = subject.target.namespace.is_empty()
            || [CLAIMS, "services", "serviceaccounts"].iter().any(|name| subject.target.is("", name));
        let may_hold = |(guard, _): (&Guard, _)| {
            !orphans || takes_others || guard.scope.contains(subject.about_any(subject.target))
        };
        self.concerned(request.head()).filter(|(_, action)| *action == Against::Delete).any(may_hold)
    }

    fn against_deletes(&self) -> impl Iterator<Item = &Guard> {
        self.guards.iter().filter(|guard| guard.is_against(Against::Delete))
    }

    /// Whether a guard against deletes could match objects of a type, in a namespace or with an empty one anywhere.
    pub fn wants(&self, caller: Subject<'_>, objects: Resource<'_>) -> bool {
        // Whether a namespace holds anything takes a look at every type in it.
        let namespace = caller.about_any(Resource::of(NAMESPACES, "", objects.namespace));
        let may_be_emptied = caller.target.is_namespace() && !objects.namespace.is_empty();
        // This is asked of every type at each delete, so the guards with no names of types to resolve come first.
        let names_types = |guard: &&Guard| guard.scope.r#match.iter().any(|it| !it.resources.is_empty());
        let quick = self.against_deletes().filter(|guard| !names_types(guard));
        quick.chain(self.against_deletes().filter(names_types)).any(|guard| {
            guard.scope.contains(caller.about_any(objects))
                || guard.only_with_data && may_be_emptied && guard.scope.contains(namespace)
        })
    }

    /// Whether such a guard has the type among its `resources`.
    pub fn names(&self, caller: Subject<'_>, objects: Resource<'_>) -> bool {
        let subject = caller.about_any(objects);
        self.against_deletes()
            .any(|guard| guard.scope.names_type_of(subject) && !guard.scope.excepts(subject))
    }

    /// Whether an entry of such a guard's `resources` could mean a type that is not built in.
    pub fn may_name_custom_types(&self) -> bool {
        let selectors = self.against_deletes().flat_map(|guard| &guard.scope.r#match);
        let mut entries = selectors.flat_map(|selector| &selector.resources);
        entries.any(|entry| resource_name::is_pattern(entry) || resource_name::needs_discovery(entry))
    }

    /// Whether such a guard has the object.
    pub fn has_item(&self, caller: Subject<'_>, item: &Item) -> bool {
        self.has_against_delete(caller.about(item.resource(), Some(&item.metadata.labels)))
    }

    pub fn has_against_delete(&self, object: Subject<'_>) -> bool {
        self.against_deletes().any(|guard| guard.scope.contains(object))
    }

    /// Whether such a guard could match some objects of a type in a namespace, and not others.
    pub fn picks_among(&self, caller: Subject<'_>, objects: Resource<'_>) -> bool {
        self.against_deletes().any(|guard| guard.scope.singles_out(caller.about_any(objects)))
    }

    /// Whether such a guard has one of a workload's objects, and would not have the one made in its place.
    pub fn sets_apart(&self, caller: Subject<'_>, item: &Item, replacement: &Metadata) -> bool {
        let has = |guard: &Guard, object: &Metadata| {
            let resource = item.kind.resource(&item.metadata.namespace, &object.name);
            guard.scope.contains(caller.about(resource, Some(&object.labels)))
        };
        self.against_deletes().any(|guard| has(guard, &item.metadata) && !has(guard, replacement))
    }

    /// Whether the request could be held for an action, whatever it turns out to touch.
    pub fn is_watching(&self, request: &Request, action: Against) -> bool {
        self.concerned(request.head()).any(|(_, own)| own == action)
    }

    /// Whether a guard against the action has the request's own object, if that has these labels.
    pub fn has_object(&self, request: &Request, labels: &Labels, action: Against) -> bool {
        self.concerned(request.head()).any(|(guard, own)| own == action && has(guard, request, labels))
    }

    /// Whether any guard that goes by labels has it.
    pub fn has_by_labels(&self, request: &Request, labels: &Labels) -> bool {
        self.by_labels(request.head()).any(|guard| has(guard, request, labels))
    }

    /// Whether any guard goes by this label.
    pub fn heeds(&self, key: &str) -> bool {
        self.guards.iter().flat_map(Guard::selectors).any(|selector| selector.heeds(key))
    }

    /// Whether the request is an update that could take its object into a guard, or out of one.
    pub fn may_relabel(&self, request: &Request) -> bool {
        self.by_labels(request.head()).next().is_some()
            && request.change().may_change_label(|key| self.heeds(key))
    }
}

pub(super) fn has(guard: &Guard, request: &Request, labels: &Labels) -> bool {
    let (subject, name) = (request.subject(), request.aim().name);
    guard.scope.contains(subject.about(Resource { name: &name, ..subject.target }, Some(labels)))
}

/// Whether the request is a write whose body could have the cluster remove something.
pub(super) fn may_remove_by_write(request: &Request) -> bool {
    if request.info.action != Action::Write {
        return false;
    }
    let (change, kind) = (request.change(), request.subject().target.type_name());
    let (is_update, kind) = (request.info.is_update(), kind.as_str());
    let has_acting_spec = if is_update {
        workload::REMOVING_SPECS.contains(&kind) || !workload::made_by(kind).is_empty()
    } else {
        kind == VOLUMES || workload::acts_on_others(kind)
    };
    change.owners
        || change.spec && has_acting_spec
        || is_update && (kind == SECRETS && change.annotations || kind == PODS && change.labels)
}

/// What a namespaced object owns is in its namespace. But a claim among that has a volume outside it, and what the
/// volume owns can be anywhere.
fn may_take_along(guard: &Guard, subject: Subject<'_>) -> bool {
    let volumes = Resource { version: "v1", resource: VOLUMES, ..Resource::default() };
    let has_claims = [CLAIMS, STATEFUL_SETS].contains(&subject.target.type_name().as_str());
    guard.scope.may_reach(subject, if has_claims { "" } else { subject.target.namespace })
        || guard.scope.contains(subject.about(volumes, None))
}
