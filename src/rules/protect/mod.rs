//! `protect`: guards refuse an action on precious objects, until a person allows it.

mod guard;
mod hold;
mod message;
#[cfg(test)]
mod tests;

use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::guard::{Against, Guard};
pub use self::hold::{Asking, Hold};
use super::decision::{Finding, Mode};
use super::facts::{Facts, Found, Needs, Trial};
use super::request::{Aim, Head, Request};
use super::rule::{Case, Rule};
use super::scope::{Scope, Subject};
use super::section::Section;
use crate::k8s::catalog::spoken;
use crate::k8s::discovery::VOLUMES;
use crate::k8s::impact::{Cascade, Impact, Link};
use crate::k8s::object::Metadata;
use crate::k8s::request::{Action, Resource, Verb};
use crate::k8s::status::Status;

/// The settings of `protect`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Protect {
    /// A request must pass every guard that matches what it would touch.
    pub guards: Vec<Guard>,
}

impl Rule for Protect {
    const NAME: &str = "protect";
    const SUMMARY: &str =
        "Refuse an action on a guarded object, or a delete that takes one along, until it is allowed.";
    const DEFAULT_MODE: Mode = Mode::Enforce;
    const COMMENTED_KEYS: &str =
        "guards: [] # such as {name: data, match: [{resources: [pvc]}], against: [delete]}";

    fn read(&mut self, section: &mut Section<'_>, _: Mode) {
        section.sections("guards", |section| self.guards.push(Guard::read(section, &self.guards)));
    }

    fn scopes(&self) -> Vec<(String, &Scope)> {
        self.guards
            .iter()
            .enumerate()
            .map(|(index, guard)| (format!("guards[{index}]"), &guard.scope))
            .collect()
    }

    fn concerns(&self, head: Head<'_>) -> bool {
        self.concerned(head).next().is_some()
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        needs.grants = true;
        needs.impact |= request.info.removal().is_some() && self.may_hold_delete(request);
        let (aim, subject) = (request.aim(), request.subject());
        let is_read = request.info.action == Action::Read || request.is_dry_run();
        let applies = |(_, action): &(_, Against)| match action {
            Against::Delete => request.may_doom(),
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

    fn check(&self, Case { request, facts, .. }: Case<'_>) -> Vec<Finding> {
        let asking = Asking { subject: request.subject(), grants: &facts.grants };
        if request.is_dry_run() {
            let (hold, refusal) = self.on_other(request, asking, facts, |action| action == Against::Read);
            if !hold.guards.is_empty() {
                return vec![Finding::Withhold(Status::new(StatusCode::FORBIDDEN, refusal))];
            }
        }
        let (hold, refusal) = match (request.info.action, &facts.impact) {
            (Action::Delete, Found::Yes(impact)) => self.on_delete(request, asking, impact),
            (Action::Delete, Found::Unknown { why, .. }) if self.may_hold_delete(request) => {
                self.on_unknown_delete(request, asking, facts, why)
            }
            (Action::Delete, _) => return Vec::new(),
            (other, _) => self
                .on_other(request, asking, facts, |action| other == Action::Read || action != Against::Read),
        };
        if let Some(wait) = hold.guards.iter().map(|guard| guard.wait.0).max() {
            return vec![Finding::Hold(wait), Finding::Refuse(Status::new(StatusCode::FORBIDDEN, refusal))];
        }
        let mut findings: Vec<_> =
            hold.lifted_by.iter().map(|grant| Finding::Pass(format!("allowed by {grant}"))).collect();
        if !hold.unchecked.is_empty() {
            let unseen = message::unseen(&hold.unchecked);
            findings.push(Finding::Note(format!("guards could not look for dependents among {unseen}")));
        }
        findings
    }
}

impl Protect {
    /// Each guard that might hold the request, with the action for which it might.
    fn concerned<'a>(&'a self, head: Head<'a>) -> impl Iterator<Item = (&'a Guard, Against)> {
        let pairs = self
            .guards
            .iter()
            .flat_map(move |guard| Against::possible(head.info).iter().map(move |it| (guard, *it)));
        pairs.filter(move |(guard, action)| {
            let subject = head.subject();
            let name = if *action == Against::Exec { "" } else { subject.target.name };
            let is_aimed_at = guard.scope.contains(subject.about_any(Resource { name, ..subject.target }));
            // A namespace is named only in the body that creates it.
            let may_be_created = head.info.verb == Verb::Create && subject.target.is("", "namespaces");
            guard.is_against(*action)
                && (is_aimed_at
                    || may_be_created
                    || *action == Against::Delete
                        && head.info.action == Action::Delete
                        && may_take_along(guard, subject))
        })
    }

    /// A delete that orphans takes along only what the object contains.
    fn may_hold_delete(&self, request: &Request) -> bool {
        let subject = request.subject();
        let orphans =
            request.delete().is_some_and(|delete| Cascade::asked(delete.options()) == Some(Cascade::Orphan));
        let contains = subject.target.namespace.is_empty() || subject.target.is("", "persistentvolumeclaims");
        let may_hold = |(guard, _): (&Guard, _)| {
            !orphans || contains || guard.scope.contains(subject.about_any(subject.target))
        };
        self.concerned(request.head()).filter(|(_, action)| *action == Against::Delete).any(may_hold)
    }

    pub fn check_has(&self, name: &str) -> Result<(), String> {
        let names: Vec<_> = self.guards.iter().map(|guard| guard.name.as_str()).collect();
        if names.contains(&name) {
            Ok(())
        } else {
            Err(format!("the policy has no guard {name:?}; it has {names:?}"))
        }
    }

    /// Whether a guard against deletes could match objects of a type, in a namespace or with an empty one anywhere.
    pub fn wants(&self, caller: Subject<'_>, objects: Resource<'_>) -> bool {
        self.guards
            .iter()
            .any(|guard| guard.is_against(Against::Delete) && guard.scope.contains(caller.about_any(objects)))
    }

    /// Whether it takes a dry run of this write to tell if a guard holds it. `may_do` rules actions out.
    pub fn needs_trial(
        &self,
        request: &Request,
        object: &Metadata,
        may_do: impl Fn(Against) -> bool,
    ) -> bool {
        let subject = request.subject();
        self.concerned(request.head()).any(|(guard, against)| {
            may_do(against) && guard.scope.contains(subject.about(subject.target, Some(&object.labels)))
        })
    }

    fn on_delete<'a>(
        &'a self,
        request: &Request,
        asking: Asking<'a>,
        impact: &'a Impact,
    ) -> (Hold<'a>, String) {
        let hold = Hold::on_impact(&self.guards, asking, impact);
        if hold.guards.is_empty() {
            return (hold, String::new());
        }
        let roots = || impact.gone.iter().filter(|gone| gone.link == Link::Named);
        let mut held_roots = hold.objects.iter().filter_map(|index| impact.chain(*index).last());
        let first = held_roots.next().or(roots().next());
        let is_only = first.is_some_and(|first| held_roots.all(|other| std::ptr::eq(first, other)))
            && (hold.unknown.is_empty() || roots().count() == 1);
        let object = first.filter(|_| is_only).map(|root| root.item.resource());
        let refusal = message::refusal(request, &hold, &message::of_delete(request, &hold, impact), object);
        (hold, refusal)
    }

    fn on_unknown_delete<'a>(
        &'a self,
        request: &'a Request,
        asking: Asking<'a>,
        facts: &Facts,
        why: &str,
    ) -> (Hold<'a>, String) {
        let (mut hold, target) = (Hold::default(), request.subject().target);
        let uid = facts
            .uid
            .known()
            .map(|(uid, _)| uid.as_str())
            .or(request.delete().and_then(|delete| delete.uid()));
        for (guard, _) in self.concerned(request.head()).filter(|(_, action)| *action == Against::Delete) {
            hold.add_unless_lifted(guard, asking.grants, uid.filter(|_| !target.name.is_empty()));
        }
        let what =
            format!("this delete of {}, because what it would remove cannot be told ({why})", spoken(target));
        let refusal =
            message::refusal(request, &hold, &what, uid.and(Some(target)).filter(|it| !it.name.is_empty()));
        (hold, refusal)
    }

    fn on_other<'a>(
        &'a self,
        request: &'a Request,
        asking: Asking<'a>,
        facts: &Facts,
        counts: impl Fn(Against) -> bool,
    ) -> (Hold<'a>, String) {
        let (Aim { namespace, name }, mut hold) = (request.aim(), Hold::default());
        let target = Resource { namespace: &namespace, name: &name, ..request.subject().target };
        // Stands for an object that does not exist, and so has no labels.
        let absent = [Metadata { name: name.clone(), namespace: namespace.clone(), ..Metadata::default() }];
        let (mut held, mut deeds) = (Vec::new(), Vec::new());
        for (guard, action) in self.concerned(request.head()).filter(|(_, action)| counts(*action)) {
            let Some(deed) = deed(action, facts) else { continue };
            let mut holds = false;
            match objects_touched(request, guard, facts, &absent) {
                None => holds = hold.add_on(guard, asking, target, None),
                Some(objects) => {
                    for object in objects {
                        let own = Resource { namespace: &object.namespace, name: &object.name, ..target };
                        if hold.add_on(guard, asking, own, Some(object)) {
                            holds = true;
                            held.push(object);
                        }
                    }
                }
            }
            deeds.extend(Some(deed).filter(|deed| holds && !deeds.contains(deed)));
        }
        let is_one =
            |first: &&&Metadata| !first.uid.is_empty() && held.iter().all(|other| other.uid == first.uid);
        let only = held.first().filter(is_one).filter(|_| !name.is_empty());
        let object = only.map(|object| Resource { namespace: &object.namespace, ..target });
        let mut what = format!("{} against {}", spoken(target), deeds.join(" and "));
        if let Found::Unknown { why, status: Some(_) } = &facts.subjects {
            what += &format!(", as far as can be told ({why})");
        }
        let refusal = message::refusal(request, &hold, &what, object);
        (hold, refusal)
    }
}

/// `None` if the request must be judged by its target alone.
fn objects_touched<'a>(
    request: &Request,
    guard: &Guard,
    facts: &'a Facts,
    absent: &'a [Metadata],
) -> Option<&'a [Metadata]> {
    let subject = request.subject();
    let is_of_many = request.info.verb == Verb::List && request.aim().name.is_empty();
    match (request.info.verb, &facts.subjects) {
        (_, found) if is_of_many => found
            .known()
            .filter(|_| guard.scope.tells_objects_apart(subject.about_any(subject.target)))
            .map(Vec::as_slice),
        (_, Found::Yes(objects)) if !objects.is_empty() => Some(objects),
        (_, Found::Yes(_) | Found::No) => Some(absent),
        (verb, Found::Unknown { .. }) => {
            (verb == Verb::Create && subject.target.name.is_empty()).then_some(absent)
        }
    }
}

/// What the request does, in words, if it is this action.
fn deed(action: Against, facts: &Facts) -> Option<String> {
    match action {
        Against::RemoveFinalizers | Against::ScaleToZero => match &facts.trial {
            Found::Yes(Trial { scales_to_zero, .. }) if action == Against::ScaleToZero => {
                scales_to_zero.then(|| "scaling to zero".into())
            }
            Found::Yes(Trial { dropped_finalizers: names, .. }) => {
                let finalizers = if names.len() == 1 { "finalizer" } else { "finalizers" };
                (!names.is_empty()).then(|| format!("the removal of the {finalizers} {}", names.join(", ")))
            }
            Found::No => None,
            Found::Unknown { why, .. } => Some(format!("a change that cannot be checked ({why})")),
        },
        // An update is seldom a delete, so one that cannot be checked passes.
        Against::Delete => facts.trial.known()?.doom.map(|why| format!("a change after which {why}")),
        Against::Write => Some("changes".into()),
        Against::Exec => Some("exec, attach, debug, port-forward and proxy".into()),
        Against::Read => Some("reads".into()),
    }
}

/// What a namespaced object owns is in its namespace, but a claim among that has a volume outside it.
fn may_take_along(guard: &Guard, subject: Subject<'_>) -> bool {
    let volumes = Resource { version: "v1", resource: VOLUMES, ..Resource::default() };
    guard.scope.may_reach(subject, subject.target.namespace)
        || guard.scope.contains(subject.about(volumes, None))
}
