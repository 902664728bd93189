//! The list of rules, and the one place where their modes and scopes are applied.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Change, Decision, Finding, Mode, Outcome, drop_changes};
use super::facts::{Facts, Needs};
use super::grant::Question;
use super::limit::{Claim, Limit};
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use super::scope::{Scope, Subject};
use super::section::{Section, choice};
use crate::k8s::request::Resource;
use crate::k8s::status::Status;
use crate::text::keyword::Keyword;

/// Makes [`Rules`] of a list.
macro_rules! rules {
    ($($field:ident: $rule:ty,)+) => {
        /// The settings of each rule.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct Rules {
            $(#[schemars(description = <$rule>::SUMMARY)] pub $field: Configured<$rule>,)+
        }

        impl Rules {
            pub const NAMES: &[&str] = &[$(<$rule>::NAME),+];

            fn all(&self) -> [&dyn AnyRule; Self::NAMES.len()] {
                [$(&self.$field),+]
            }

            fn all_mut(&mut self) -> [&mut dyn AnyRule; Self::NAMES.len()] {
                [$(&mut self.$field),+]
            }
        }
    };
}

// In order. Each sees the edits of those before it, so the budget counts a delete as it will be sent.
rules! {
    namespace_deletion: super::namespace_deletion::NamespaceDeletion,
    job_deadline: super::job_deadline::JobDeadline,
    empty_name: super::empty_name::EmptyName,
    protect: super::protect::Protect,
    delete_options: super::delete_options::DeleteOptions,
    grace_period: super::grace_period::GracePeriod,
    uid_precondition: super::uid_precondition::UidPrecondition,
    delete_budget: super::delete_budget::DeleteBudget,
    undo: super::undo::Undo,
    write_loop: super::write_loop::WriteLoop,
}

/// A rule, with the keys that every rule has.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
pub struct Configured<T> {
    pub mode: Mode,
    #[serde(flatten)]
    pub settings: T,
    #[serde(flatten)]
    pub scope: Scope,
}

/// What is to become of a request.
#[derive(Debug)]
pub struct Plan {
    /// As it is to be sent.
    pub request: Request,
    pub decisions: Vec<Decision>,
    /// If set, the request is not sent.
    pub refusal: Option<Status>,
    /// How long to wait for an `allow` before the refusal is sent.
    pub wait: Duration,
    /// What a person could say yes to, in place of the refusal.
    pub question: Option<Question>,
    /// The mode of `undo`, if that saves what the request removes.
    pub save: Option<Mode>,
    /// Whether the refusal holds even for a dry run.
    is_withheld: bool,
    /// What it counts against, if a budget applies.
    pub charge: Option<Charge>,
    /// The limits that shut if the apiserver would have taken the request.
    pub latches: Vec<Limit>,
}

/// A request's claims on the budget.
#[derive(Debug)]
pub struct Charge {
    pub claims: Vec<Claim>,
    /// If false, the request is let through and counted even if it does not fit.
    pub enforced: bool,
}

impl Rules {
    /// Whether any rule wants to see this request.
    pub fn concern(&self, head: Head<'_>) -> bool {
        self.all().iter().any(|rule| rule.mode_for_request(head).is_some())
    }

    /// Whether it takes the cluster's resource types to tell which rules and limits apply.
    pub fn needs_discovery(&self, head: Head<'_>) -> bool {
        self.all()
            .iter()
            .any(|rule| rule.mode_for_request(head).is_some() && !rule.undecided(head).is_empty())
    }

    /// Every scope, with its path from `rules`.
    pub fn scopes(&self) -> impl Iterator<Item = (String, &Scope)> {
        self.all().into_iter().flat_map(AnyRule::scopes)
    }

    pub fn needs(&self, request: &Request) -> Needs {
        let mut needs = Needs::default();
        for rule in self.all() {
            if rule.mode_for_request(request.head()).is_some() {
                rule.needs(request, &mut needs);
            }
        }
        needs
    }

    pub fn decide(&self, request: &Request, facts: &Facts) -> Plan {
        decide(&self.all(), request, facts)
    }

    /// Each rule's name and mode.
    pub fn modes(&self) -> impl Iterator<Item = (&'static str, Mode)> {
        self.all().into_iter().map(|rule| (rule.name(), rule.mode()))
    }

    /// Puts every rule that is not disabled in `mode`, as far as its settings allow.
    pub fn override_mode(&mut self, mode: Mode) {
        self.all_mut().into_iter().for_each(|rule| rule.override_mode(mode));
    }

    pub fn read(&mut self, section: &mut Section<'_>) {
        for rule in self.all_mut() {
            section.section(rule.name(), |section| rule.read(section));
        }
    }

    /// The defaults as YAML under `rules:`, with a comment on each key.
    pub fn commented_default(&self) -> String {
        self.all().iter().map(|rule| rule.commented_default()).collect()
    }
}

fn decide(rules: &[&dyn AnyRule], asked: &Request, facts: &Facts) -> Plan {
    let mut plan = Plan {
        request: asked.clone(),
        decisions: Vec::new(),
        refusal: None,
        wait: Duration::ZERO,
        question: None,
        save: None,
        is_withheld: false,
        charge: None,
        latches: Vec::new(),
    };
    for rule in rules {
        let Some(mode) = rule.mode_for_request(asked.head()) else { continue };
        let doubt = doubt(*rule, asked.head());
        if let Some(doubt) = &doubt {
            plan.take(rule.name(), mode, Finding::Note(doubt.clone()));
        }
        for mut finding in rule.check(&plan.request, facts) {
            if let (Finding::Refuse(status), Some(doubt)) = (&mut finding, &doubt) {
                status.message = format!("{} ({doubt})", status.message);
            }
            plan.take(rule.name(), mode, finding);
        }
    }
    if plan.request.is_dry_run() && !plan.is_withheld {
        plan.spare_dry_run();
    }
    if plan.refusal.is_some() {
        drop_changes(&mut plan.decisions);
    }
    plan
}

/// The note for a rule that applies only because discovery could not tell what one of its `resources` means.
fn doubt(rule: &dyn AnyRule, head: Head<'_>) -> Option<String> {
    let entries = rule.undecided(head);
    (!entries.is_empty()).then(|| {
        let resource = Resource { name: "", ..head.subject().target };
        let (entries, name) = (entries.join(" or "), rule.name());
        format!("discovery did not tell whether {entries} means {resource}, so {name} applies to be safe")
    })
}

impl Plan {
    /// Whether it is refused for now, and may yet be allowed.
    pub fn is_held(&self) -> bool {
        self.refusal.is_some() && !self.wait.is_zero()
    }

    /// Puts other words in the place of a rule's refusal, and waits for no `allow`.
    pub fn refuse_at_once(&mut self, rule: &str, refusal: Status) {
        for made in self.decisions.iter_mut().filter(|it| it.rule == rule && it.outcome == Outcome::Refused) {
            made.reason.clone_from(&refusal.message);
        }
        (self.refusal, self.wait) = (Some(refusal), Duration::ZERO);
    }

    /// Records a finding, and under `enforce` carries it out.
    fn take(&mut self, rule: &'static str, mode: Mode, finding: Finding) {
        let enforced = mode == Mode::Enforce;
        let decision = |outcome, reason| Decision::new(rule, mode, outcome, reason);
        let made = match finding {
            Finding::Change(change) => self.change(rule, mode, change),
            Finding::Refuse(status) if enforced => {
                let made = decision(Outcome::Refused, status.message.clone());
                self.refusal.get_or_insert(status);
                made
            }
            Finding::Refuse(Status { message, .. }) => {
                let warning = format!("would refuse this request: {message}");
                decision(Outcome::WouldRefuse, message).with_warning(Some(warning))
            }
            // Several rules can fail to read one body, and that is said once.
            Finding::Note(text) if self.decisions.iter().any(|made| made.reason == text) => return,
            Finding::Note(text) => decision(Outcome::Noted, text.clone()).with_warning(Some(text)),
            Finding::Pass(reason) => decision(Outcome::Passed, reason),
            Finding::Hold(wait, question) => {
                if enforced && self.refusal.is_none() {
                    (self.wait, self.question) = (wait, question);
                }
                return;
            }
            Finding::Withhold(status) => {
                self.is_withheld |= enforced;
                return self.take(rule, mode, Finding::Refuse(status));
            }
            Finding::Save => {
                self.save = Some(mode);
                return;
            }
            Finding::Count(claims) => {
                self.charge = Some(Charge { claims, enforced });
                return;
            }
            Finding::Latch(limit) => {
                self.latches.extend(enforced.then_some(limit));
                return;
            }
        };
        self.decisions.push(made);
    }

    fn change(&mut self, rule: &'static str, mode: Mode, change: Change) -> Decision {
        let Change { edit, before, after, reason, surprising } = change;
        let (outcome, verb) = match mode {
            Mode::Enforce => (Outcome::Changed, "changed"),
            _ => (Outcome::WouldChange, "would change"),
        };
        if mode == Mode::Enforce
            && let Err(why) = self.request.apply(edit)
        {
            let reason = format!("could not change {before} to {after}: {why}");
            let warning = surprising.then(|| reason.clone());
            return Decision::new(rule, mode, Outcome::Passed, reason).with_warning(warning);
        }
        let warning = surprising.then(|| format!("{verb} {before} to {after}: {reason}"));
        Decision { before, after, ..Decision::new(rule, mode, outcome, reason).with_warning(warning) }
    }

    /// A dry run changes nothing, so it is only told what the real request would meet.
    fn spare_dry_run(&mut self) {
        (self.refusal, self.question) = (None, None);
        self.latches.clear();
        for decision in self.decisions.iter_mut().filter(|decision| decision.outcome == Outcome::Refused) {
            decision.outcome = Outcome::WouldRefuse;
            decision.warning =
                Some(format!("would refuse this if it were not a dry run: {}", decision.reason));
        }
    }
}

impl<T: Rule> Default for Configured<T> {
    fn default() -> Self {
        Self { mode: T::DEFAULT_MODE, settings: T::default(), scope: Scope::default() }
    }
}

impl<T> Configured<T> {
    /// `None` if the rule is disabled, or the request is outside its scope.
    pub fn mode_for(&self, subject: Subject<'_>) -> Option<Mode> {
        (self.mode != Mode::Disabled && self.scope.contains(subject)).then_some(self.mode)
    }
}

impl<T: Rule> Configured<T> {
    pub fn is_on_for(&self, head: Head<'_>) -> bool {
        self.mode_for_request(head).is_some()
    }
}

/// A [`Configured`] rule of any type, so that all can stand in one list.
trait AnyRule {
    fn name(&self) -> &'static str;
    fn mode(&self) -> Mode;
    fn mode_for_request(&self, head: Head<'_>) -> Option<Mode>;
    fn scopes(&self) -> Vec<(String, &Scope)>;
    fn undecided(&self, head: Head<'_>) -> Vec<&str>;
    fn needs(&self, request: &Request, needs: &mut Needs);
    fn check(&self, request: &Request, facts: &Facts) -> Vec<Finding>;
    fn override_mode(&mut self, mode: Mode);
    fn read(&mut self, section: &mut Section<'_>);
    fn commented_default(&self) -> String;
}

impl<T: Rule> AnyRule for Configured<T> {
    fn name(&self) -> &'static str {
        T::NAME
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn mode_for_request(&self, head: Head<'_>) -> Option<Mode> {
        self.settings.concerns(head).then(|| self.mode_for(head.subject())).flatten()
    }

    fn scopes(&self) -> Vec<(String, &Scope)> {
        let inner =
            self.settings.scopes().into_iter().map(|(path, scope)| (format!("{}.{path}", T::NAME), scope));
        [(T::NAME.to_owned(), &self.scope)].into_iter().chain(inner).collect()
    }

    fn undecided(&self, head: Head<'_>) -> Vec<&str> {
        let inner = self.settings.scopes().into_iter().map(|(_, scope)| scope);
        inner.chain([&self.scope]).flat_map(|scope| scope.undecided(head.subject())).collect()
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        self.settings.needs(request, needs);
    }

    fn check(&self, request: &Request, facts: &Facts) -> Vec<Finding> {
        self.settings.check(Case { request, facts, scope: &self.scope })
    }

    fn override_mode(&mut self, mode: Mode) {
        if self.mode != Mode::Disabled {
            self.mode = mode.min(self.settings.highest_mode());
        }
    }

    fn read(&mut self, section: &mut Section<'_>) {
        section.value("mode", &mut self.mode, choice);
        self.scope = Scope::read(section);
        self.settings.read(section, self.mode);
    }

    fn commented_default(&self) -> String {
        let keys: String = T::COMMENTED_KEYS.lines().map(|line| format!("    {line}\n")).collect();
        format!("  # {}\n  {}:\n    mode: {}\n{keys}", T::SUMMARY, T::NAME, self.mode.as_str())
    }
}

#[cfg(test)]
mod tests;
