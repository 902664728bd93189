//! `protect`: guards refuse an action on precious objects, until a person allows it.

mod guard;
mod message;
pub mod objections;
mod question;
mod reach;
#[cfg(test)]
mod tests;
mod verdict;

use http::StatusCode;

pub use self::guard::{Guard, Protect};
pub use self::objections::{Asking, Objections};
use self::verdict::{Judge, Verdict};
use super::against::Against;
use super::decision::{Finding, Mode};
use super::facts::{Facts, Needs, unchecked_write};
use super::grant::{Grant, Question};
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use super::scope::Scope;
use super::section::Section;
use crate::k8s::status::Status;

impl Rule for Protect {
    const NAME: &str = "protect";
    const SUMMARY: &str =
        "Refuse an action on a guarded object, or a delete that takes one along, until it is allowed.";
    const DEFAULT_MODE: Mode = Mode::Enforce;
    const COMMENTED_KEYS: &str =
        "guards: [] # such as {name: data, match: [{resources: [pvc]}], against: [delete]}";

    fn read(&mut self, section: &mut Section<'_>, _: Mode) {
        self.read_guards(section);
    }

    fn scopes(&self) -> Vec<(String, &Scope)> {
        self.guards
            .iter()
            .enumerate()
            .map(|(index, guard)| (format!("guards[{index}]"), &guard.scope))
            .collect()
    }

    fn concerns(&self, head: Head<'_>) -> bool {
        self.concerned(head).next().is_some() || self.by_labels(head).next().is_some()
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        self.add_needs(request, needs);
    }

    fn check(&self, Case { request, facts, .. }: Case<'_>) -> Vec<Finding> {
        let judge = Judge { protect: self, request, facts };
        if request.is_dry_run()
            && let Some(refusal) = judge.on_showing().refusal
        {
            return vec![Finding::Withhold(refusal)];
        }
        let Verdict { objections, refusal, question, .. } = judge.verdict();
        if let Some(refusal) = refusal {
            // A wait is for a grant, and none would mend a lookup.
            let waits = objections
                .guards
                .iter()
                .map(|guard| guard.wait.0)
                .filter(|_| refusal.code == StatusCode::FORBIDDEN);
            return vec![Finding::Hold(waits.max().unwrap_or_default(), question), Finding::Refuse(refusal)];
        }
        let mut findings: Vec<_> =
            objections.lifted_by.iter().map(|grant| Finding::Pass(format!("allowed by {grant}"))).collect();
        if !objections.unchecked.is_empty() {
            let unseen = message::unseen(&objections.unchecked);
            findings.push(Finding::Note(format!("guards could not look for dependents among {unseen}")));
        }
        findings.extend(
            judge
                .unknown_removal()
                .filter(|_| judge.minds_unreadable())
                .map(|why| Finding::Note(unchecked_write(why))),
        );
        findings
    }
}

impl Protect {
    /// The action that a request counts as, and the grants by which it passes.
    pub fn grants_needed<'a>(&'a self, request: &'a Request, facts: &'a Facts) -> (Against, Vec<&'a Grant>) {
        let judge = Judge { protect: self, request, facts };
        let Verdict { objections, action, .. } =
            if request.is_dry_run() { judge.on_showing() } else { judge.verdict() };
        (action, objections.lifted_by)
    }

    /// The refusal of a whole command, whose objects are the roots of the impact. `request` is one of its deletes.
    pub fn on_command(&self, request: &Request, facts: &Facts) -> Option<(Status, Option<Question>)> {
        facts.impact.known()?;
        let Verdict { refusal, question, .. } = Judge { protect: self, request, facts }.verdict();
        Some((refusal?, question))
    }

    pub fn check_has(&self, name: &str) -> Result<(), String> {
        let names: Vec<_> = self.guards.iter().map(|guard| guard.name.as_str()).collect();
        if names.contains(&name) {
            Ok(())
        } else {
            Err(format!("the policy has no guard {name:?}; it has {names:?}"))
        }
    }
}
