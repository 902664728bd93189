//! What the guards say to one request, from the facts.

use http::StatusCode;

use super::guard::{Guard, Protect};
use super::objections::{Asking, Objections};
use super::reach::{has, may_remove_by_write};
use super::{message, question};
use crate::k8s::catalog::spoken;
use crate::k8s::impact::Impact;
use crate::k8s::object::Metadata;
use crate::k8s::request::{Action, Resource, Verb};
use crate::k8s::status::Status;
use crate::policy::rules::against::Against;
use crate::policy::rules::facts::{Facts, Found, Trial};
use crate::policy::rules::grant::{Grant, Question};
use crate::policy::rules::request::Request;

/// A request, with what is known of it.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub protect: &'a Protect,
    pub request: &'a Request,
    pub facts: &'a Facts,
}

pub struct Verdict<'a> {
    pub objections: Objections<'a>,
    /// The gravest of the actions that a guard has against it. A grant must be for this one.
    pub action: Against,
    /// `None` if no guard holds it.
    pub refusal: Option<Status>,
    /// `None` unless a grant would lift the refusal.
    pub question: Option<Question>,
}

/// A yes for more objects than this is kept as one for their guards, which only that command can use.
const MAX_GRANTS: usize = 1000;

impl<'a> Verdict<'a> {
    fn passing(objections: Objections<'a>) -> Self {
        Self { objections, action: Against::Delete, refusal: None, question: None }
    }
}

impl<'a> Judge<'a> {
    /// Of the request as a real one.
    pub fn verdict(self) -> Verdict<'a> {
        match (self.request.info.action, &self.facts.impact) {
            (Action::Delete, Found::Yes(impact)) => self.on_delete(impact),
            (Action::Delete, Found::Unknown { why, .. }) if self.protect.may_hold_delete(self.request) => {
                self.on_unknown_delete(why)
            }
            (Action::Delete, _) => Verdict::passing(Objections::default()),
            (other, _) => self.on_other(|action| other == Action::Read || action != Against::Read),
        }
    }

    /// Of what the answer to a dry run would show.
    pub fn on_showing(self) -> Verdict<'a> {
        self.on_other(|action| action == Against::Read)
    }

    fn asking(self, action: Against) -> Asking<'a> {
        Asking {
            subject: self.request.subject(),
            grants: &self.facts.grants,
            action,
            own: self.request.own(),
        }
    }

    /// `what` follows "protects". Grants for all of `objects` would lift the hold, if there are any.
    fn refusing(
        self,
        objections: Objections<'a>,
        action: Against,
        what: &str,
        objects: Vec<Grant>,
    ) -> Verdict<'a> {
        let refusal = (!objections.guards.is_empty()).then(|| {
            // Only the lookup has failed, which is no verdict, and no reason to send anyone for a grant.
            if let Some((code, why)) = self.failed_lookup() {
                return Status::new(code, message::unchecked(self.request, &objections, why));
            }
            let may_pass_later =
                objections.objects.is_empty() && objections.unknown.iter().any(|unknown| !unknown.lasts);
            let code = if may_pass_later { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::FORBIDDEN };
            Status::new(code, message::refusal(self.request, &objections, what, &objects, action))
        });
        let question = refusal.as_ref().filter(|refusal| refusal.code == StatusCode::FORBIDDEN).map(|_| {
            let impact = self.facts.impact.known().filter(|impact| impact.trigger.is_none());
            let said = impact.filter(|_| action == Against::Delete).map_or_else(
                || message::protects(&objections, what),
                |impact| question::of_delete(&objections, impact),
            );
            let of_guard = |guard: &&Guard| Grant { guard: guard.name.clone(), ..Grant::default() };
            let are_few = (1..=MAX_GRANTS).contains(&objects.len());
            let grants = if are_few { objects } else { objections.guards.iter().map(of_guard).collect() };
            Question { text: question::text(self.request, &objections, &said), grants, action }
        });
        Verdict { objections, action, refusal, question }
    }

    /// Whether the caller may not read its own object, and the guard is content with that.
    fn lets_be(self, guard: &Guard) -> bool {
        !guard.on_unreadable.is_deny() && self.facts.subjects.is_forbidden()
    }

    /// The same, or it may not read what the request would remove.
    fn lets_removal_be(self, guard: &Guard) -> bool {
        self.lets_be(guard) || !guard.on_unreadable.is_deny() && self.facts.impact.is_forbidden()
    }

    /// Whether any guard wants it said that this request could not be checked.
    pub fn minds_unreadable(self) -> bool {
        self.protect.guards.iter().any(|guard| !self.lets_removal_be(guard))
    }

    fn failed_lookup(self) -> Option<(StatusCode, &'a str)> {
        fn of<T>(found: &Found<T>) -> Option<(StatusCode, &str)> {
            let Found::Unknown { why, .. } = found else { return None };
            Some((found.failure_to_pass_on()?, why))
        }
        of(&self.facts.subjects).or(of(&self.facts.impact)).or(of(&self.facts.trial))
    }

    fn on_delete(self, impact: &'a Impact) -> Verdict<'a> {
        let objections = Objections::on_impact(&self.protect.guards, self.asking(Against::Delete), impact);
        if objections.guards.is_empty() {
            return Verdict::passing(objections);
        }
        let held = impact.roots_above(&objections.objects);
        // What cannot be seen may go with any of them.
        let roots = impact
            .roots()
            .enumerate()
            .filter(|(index, _)| !objections.unknown.is_empty() || held.contains(index));
        let objects =
            roots.map(|(_, root)| Grant::for_object(root.item.resource(), &root.item.metadata.uid)).collect();
        let what = message::of_delete(self.request, &objections, impact);
        self.refusing(objections, Against::Delete, &what, objects)
    }

    fn on_unknown_delete(self, why: &str) -> Verdict<'a> {
        let (mut objections, target) = (Objections::default(), self.request.subject().target);
        let asked = self.request.delete().and_then(|delete| delete.uid());
        let uid = self.facts.uid.known().map(|(uid, _)| uid.as_str()).or(asked);
        let uid = uid.filter(|_| !target.name.is_empty());
        let concerned = self.protect.concerned(self.request.head());
        for (guard, _) in
            concerned.filter(|(guard, it)| *it == Against::Delete && !self.lets_removal_be(guard))
        {
            objections.add_unless_lifted(guard, self.asking(Against::Delete), uid);
        }
        let what = format!(
            "objects that this delete of {} might remove, which cannot be told ({why})",
            spoken(target)
        );
        self.refusing(
            objections,
            Against::Delete,
            &what,
            uid.map(|uid| Grant::for_object(target, uid)).into_iter().collect(),
        )
    }

    /// A first look with no grants tells which action the request counts as, and so which grants apply.
    fn on_other(self, counts: impl Fn(Against) -> bool) -> Verdict<'a> {
        let bare = self.weigh(Asking { grants: &[], ..self.asking(Against::Read) }, &counts);
        if self.facts.grants.is_empty() { bare } else { self.weigh(self.asking(bare.action), &counts) }
    }

    fn weigh(self, asking: Asking<'a>, counts: impl Fn(Against) -> bool) -> Verdict<'a> {
        let Self { protect, request, facts } = self;
        let (Metadata { namespace, name, .. }, mut objections) = (request.aim(), Objections::default());
        let target = Resource { namespace: &namespace, name: &name, ..request.subject().target };
        let (mut held, mut deeds) = (Vec::new(), Vec::<(Against, String)>::new());
        let impact =
            facts.impact.known().filter(|impact| impact.trigger.is_some() && counts(Against::Delete));
        if let Some(impact) = impact {
            objections = Objections::on_impact(&protect.guards, asking, impact);
            if !objections.guards.is_empty() {
                held.extend(facts.subjects.known().into_iter().flatten().cloned());
                deeds.push((Against::Delete, message::of_write(&objections, impact)));
            }
        }
        let concerned = protect.concerned(request.head()).filter(|(_, action)| counts(*action));
        let concerned =
            concerned.filter(|(guard, action)| *action != Against::Delete || !self.lets_removal_be(guard));
        let asked = concerned.filter_map(|(guard, action)| Some((guard, action, self.deed(action)?)));
        let lifted = protect.by_labels(request.head()).filter(|_| counts(Against::Write));
        let lifted = lifted.filter_map(|guard| Some((guard, Against::Write, self.unguarding(guard)?)));
        for (guard, action, deed) in asked.chain(lifted).filter(|(guard, ..)| !self.lets_be(guard)) {
            // Stands for an object that does not exist. Only the write that makes it can give it labels.
            let trial = facts.trial.known().filter(|_| action == Against::ScaleToZero);
            let labels = trial.map(|trial| trial.labels.clone()).unwrap_or_default();
            let absent = [Metadata {
                name: name.clone(),
                namespace: namespace.clone(),
                labels,
                ..Metadata::default()
            }];
            let mut holds = false;
            match self.objects_touched(guard, action, &absent) {
                None => holds = objections.add_on(guard, asking, target, None),
                Some(objects) => {
                    for object in objects {
                        let own = Resource { namespace: &object.namespace, name: &object.name, ..target };
                        if objections.add_on(guard, asking, own, Some(object)) {
                            holds = true;
                            held.push(object.clone());
                        }
                    }
                }
            }
            deeds.extend(Some((action, deed)).filter(|deed| holds && !deeds.contains(deed)));
        }
        let is_one =
            |first: &&Metadata| !first.uid.is_empty() && held.iter().all(|other| other.uid == first.uid);
        let only = held.first().filter(is_one).filter(|_| !name.is_empty());
        let object =
            only.map(|it| Grant::for_object(Resource { namespace: &it.namespace, ..target }, &it.uid));
        // The delete comes last, since whole sentences follow its words.
        deeds.sort_by_key(|(action, _)| *action == Against::Delete);
        let words: Vec<_> = deeds.iter().map(|(_, deed)| deed.as_str()).collect();
        let mut what = format!("{} against {}", spoken(target), words.join(" and "));
        if let Found::Unknown { why, status: Some(_) } = &facts.subjects {
            what += &format!(", as far as can be told ({why})");
        }
        let gravest = deeds.iter().map(|(action, _)| *action).min().unwrap_or(asking.action);
        let action = if asking.grants.is_empty() { gravest } else { asking.action };
        self.refusing(objections, action, &what, object.into_iter().collect())
    }

    /// `None` if the request must be judged by its target alone.
    fn objects_touched<'o>(
        self,
        guard: &Guard,
        action: Against,
        absent: &'o [Metadata],
    ) -> Option<&'o [Metadata]>
    where
        'a: 'o,
    {
        let (subject, verb) = (self.request.subject(), self.request.info.verb);
        match &self.facts.subjects {
            found if verb == Verb::List && self.request.aim().name.is_empty() => found
                .known()
                .filter(|_| guard.scope.tells_objects_apart(subject.about_any(subject.target)))
                .map(Vec::as_slice),
            Found::Yes(objects) if !objects.is_empty() => Some(objects),
            Found::Yes(_) | Found::No => Some(absent),
            // Whoever may not read an object may still update it, and is told that this went unchecked.
            Found::Unknown { status: Some(StatusCode::FORBIDDEN), .. } if action == Against::Delete => {
                Some(&[])
            }
            Found::Unknown { .. } => {
                (verb == Verb::Create && subject.target.name.is_empty()).then_some(absent)
            }
        }
    }

    /// What the request does to its own object, in words, if it is this action.
    fn deed(self, action: Against) -> Option<String> {
        let unchecked = |why| Some(format!("a change that cannot be checked ({why})"));
        let is_create = !self.request.info.is_update();
        match (action, &self.facts.trial) {
            (Against::Write, _) => Some("changes".into()),
            (Against::Exec, _) => Some("exec, attach, debug, port-forward and proxy".into()),
            (Against::Read, _) => Some("reads".into()),
            (Against::Delete, _) => self.unknown_removal().and_then(unchecked),
            (_, Found::No) => None,
            (_, Found::Unknown { .. }) if is_create && !self.request.change().states_no_replicas => None,
            (_, Found::Unknown { why, .. }) => unchecked(why),
            (Against::ScaleToZero, Found::Yes(trial)) => {
                trial.scales_to_zero.then(|| "scaling to zero".into())
            }
            (Against::RemoveFinalizers, Found::Yes(Trial { dropped_finalizers: names, .. })) => {
                let finalizers = if names.len() == 1 { "finalizer" } else { "finalizers" };
                (!names.is_empty()).then(|| format!("the removal of the {finalizers} {}", names.join(", ")))
            }
        }
    }

    /// Why it is not known what a write removes, if it could remove something.
    pub fn unknown_removal(self) -> Option<&'a str> {
        let Found::Unknown { why, .. } = &self.facts.impact else { return None };
        let is_watched =
            self.protect.is_watching(self.request, Against::Delete) && may_remove_by_write(self.request);
        let may_unguard = self.protect.may_relabel(self.request);
        (is_watched || may_unguard).then_some(why)
    }

    /// The words for an update that takes its object out of a guard.
    fn unguarding(self, guard: &Guard) -> Option<String> {
        let change = Some(self.request.change()).filter(|_| self.protect.may_relabel(self.request))?;
        let Some(live) = self.facts.subjects.known().and_then(|objects| objects.first()) else {
            return self.facts.subjects.failure_to_pass_on().map(|_| "a change of labels".into());
        };
        let is_still_guarded = match (&self.facts.trial, &change.stated) {
            (Found::No, _) => true,
            (Found::Yes(Trial { labels, .. }), _) | (_, Some(Metadata { labels, .. })) => {
                has(guard, self.request, labels)
            }
            (Found::Unknown { why, .. }, None) => {
                return Some(format!("a change of labels that cannot be checked ({why})"));
            }
        };
        (has(guard, self.request, &live.labels) && !is_still_guarded)
            .then(|| "a change of labels that would end its protection".into())
    }
}
