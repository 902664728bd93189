//! What a rule found, and what its mode makes of that. Modes are interpreted here and nowhere else.

use std::convert::Infallible;

use super::settings::{Mode, RuleName, spelled};
use crate::k8s::body::Unreadable;
use crate::k8s::status::Status;

spelled!(Outcome {
    Changed = "changed",
    WouldChange = "would_change",
    Refused = "refused",
    WouldRefuse = "would_refuse",
    /// There is something to know, and nothing to change.
    Noted = "noted",
    /// The rule applied, and let the request be for the reason given.
    Passed = "passed",
});

/// The one value that feeds the log, the span, the metrics, the admin stream and the Warning header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub rule: RuleName,
    pub mode: Mode,
    pub outcome: Outcome,
    pub before: String,
    pub after: String,
    pub reason: String,
    pub warning: Option<String>,
}

/// What a rule wants, whatever its mode.
#[derive(Debug)]
pub enum Finding<Edit> {
    Change {
        edit: Edit,
        before: String,
        after: String,
        reason: String,
        /// Whether the caller would want to hear of it.
        surprising: bool,
    },
    Refuse(Status),
    Note(String),
    Pass(String),
}

/// The decisions on one request.
#[derive(Debug, Default)]
pub struct Verdict {
    pub decisions: Vec<Decision>,
    /// If set, the request is not sent.
    pub refusal: Option<Status>,
}

impl Verdict {
    /// Records a finding, and under `enforce` carries it out.
    pub fn settle<Edit>(
        &mut self,
        rule: RuleName,
        mode: Mode,
        finding: Finding<Edit>,
        apply: impl FnOnce(Edit) -> Result<(), Unreadable>,
    ) {
        let decision = |outcome, reason: String, warning: Option<String>| Decision {
            rule,
            mode,
            outcome,
            before: String::new(),
            after: String::new(),
            reason,
            warning: warning.filter(|_| mode >= Mode::Warn),
        };
        let enforce = mode == Mode::Enforce;
        self.decisions.push(match finding {
            Finding::Change { edit, before, after, reason, surprising } => {
                match if enforce { apply(edit) } else { Ok(()) } {
                    Ok(()) => {
                        let (outcome, verb) = if enforce {
                            (Outcome::Changed, "changed")
                        } else {
                            (Outcome::WouldChange, "would change")
                        };
                        let warning = surprising.then(|| format!("{verb} {before} to {after}: {reason}"));
                        Decision { before, after, ..decision(outcome, reason, warning) }
                    }
                    Err(why) => {
                        let reason = format!("could not change {before} to {after}: {why}");
                        decision(Outcome::Passed, reason.clone(), surprising.then_some(reason))
                    }
                }
            }
            Finding::Refuse(status) if enforce => {
                let reason = status.message.clone();
                self.refusal.get_or_insert(status);
                decision(Outcome::Refused, reason, None)
            }
            Finding::Refuse(Status { message, .. }) => {
                let warning = format!("would refuse this request: {message}");
                decision(Outcome::WouldRefuse, message, Some(warning))
            }
            Finding::Note(text) => decision(Outcome::Noted, text.clone(), Some(text)),
            Finding::Pass(reason) => decision(Outcome::Passed, reason, None),
        });
    }

    /// The verdict of one finding that edits nothing.
    pub fn of(rule: RuleName, mode: Mode, finding: Finding<Infallible>) -> Self {
        let mut verdict = Self::default();
        verdict.report(rule, mode, finding);
        verdict
    }

    /// [`Self::settle`], for a rule that edits nothing.
    pub fn report(&mut self, rule: RuleName, mode: Mode, finding: Finding<Infallible>) {
        self.settle(rule, mode, finding, |never| match never {});
    }
}
