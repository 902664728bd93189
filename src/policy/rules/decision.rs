//! What a rule finds, and what is recorded of that.

use std::time::Duration;

use serde_json::Value;

use super::grant::Question;
use super::limit::{Claim, Limit};
use crate::k8s::body::Schema;
use crate::k8s::status::Status;
use crate::text::keyword::keywords;

/// What `--read-only` is called in its decisions. It is not a rule of the policy.
pub const READ_ONLY: &str = "readOnly";
/// The same for `--hide-secrets`.
pub const HIDE_SECRETS: &str = "hideSecrets";

keywords!(Mode {
    /// Do nothing.
    Disabled = "disabled",
    /// Record what would change.
    Observe = "observe",
    /// Record it and tell the caller.
    Warn = "warn",
    /// Change it.
    Enforce = "enforce",
});

keywords!(Outcome {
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
    /// The rule's key in the policy.
    pub rule: &'static str,
    pub mode: Mode,
    pub outcome: Outcome,
    pub before: String,
    pub after: String,
    pub reason: String,
    pub warning: Option<String>,
}

impl Decision {
    /// One that changes nothing, and has no warning.
    pub fn new(rule: &'static str, mode: Mode, outcome: Outcome, reason: String) -> Self {
        Self { rule, mode, outcome, before: String::new(), after: String::new(), reason, warning: None }
    }

    /// The caller hears of it only under `warn` and `enforce`.
    pub fn with_warning(self, warning: Option<String>) -> Self {
        Self { warning: warning.filter(|_| self.mode >= Mode::Warn), ..self }
    }
}

/// For a request that is refused: it is not sent, so nothing in it is changed, and no change is told of.
pub fn drop_changes(decisions: &mut Vec<Decision>) {
    decisions.retain(|decision| !matches!(decision.outcome, Outcome::Changed | Outcome::WouldChange));
}

/// What a rule wants, whatever its mode.
#[derive(Debug)]
pub enum Finding {
    Change(Change),
    Refuse(Status),
    Note(String),
    Pass(String),
    /// The refusal that follows is put off for so long, in case someone allows the request. Or they are asked.
    Hold(Duration, Option<Question>),
    /// A refusal that applies to a dry run too, because its answer would show a guarded object.
    Withhold(Status),
    /// What the request removes is saved before it is sent.
    Save,
    /// The request counts against these limits.
    Count(Vec<Claim>),
    /// The limit is full, and shuts if the apiserver would have taken the request.
    Latch(Limit),
}

/// An edit, and how to tell of it.
#[derive(Debug)]
pub struct Change {
    pub edit: Edit,
    pub before: String,
    pub after: String,
    pub reason: String,
    /// Whether the caller would want to hear of it.
    pub surprising: bool,
}

/// What can be done to a request.
#[derive(Debug)]
pub enum Edit {
    /// Send a delete's options as a body.
    AddBody,
    DryRun,
    GracePeriod(u32),
    Uid(String),
    /// Have a delete, an update or a patch fail unless the object has this resourceVersion.
    Version(String),
    /// Set one field of any other body.
    Field {
        schema: Schema,
        path: Vec<&'static str>,
        value: Value,
    },
}
