//! `undo`: what a delete removes is saved first, so that it can be brought back.

use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Finding, Mode};
use super::facts::{Found, Needs, unchecked_write};
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use super::section::{Section, choice, flag};
use super::units::{Period, Size};
use crate::k8s::impact::{Reason, Trigger};
use crate::k8s::request::{Action, Verb};
use crate::k8s::workload::REMOVING_SPECS;
use crate::text::keyword::keywords;

/// The settings of `undo`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    /// How long an entry is kept.
    pub keep: Period,
    /// The most that all entries may hold. The oldest make room.
    pub max_bytes: Size,
    /// Save the values of Secrets too. By default they are, unless the history's key is in `--state-dir`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secrets: Option<bool>,
    /// What becomes of a delete that cannot be saved whole.
    pub on_failure: OnFailure,
}

keywords!(OnFailure {
    /// Send it, with a warning.
    Forward = "forward",
    /// Refuse it.
    Deny = "deny",
});

impl Default for Undo {
    fn default() -> Self {
        Self {
            keep: Period::seconds(168 * 3600),
            max_bytes: Size(1 << 30),
            secrets: None,
            on_failure: OnFailure::Forward,
        }
    }
}

impl Rule for Undo {
    const NAME: &str = "undo";
    const SUMMARY: &str = "Save all that a delete takes, for `kubepawl undo`. Every mode but disabled saves.";
    const DEFAULT_MODE: Mode = Mode::Disabled;
    const COMMENTED_KEYS: &str = "\
        keep: 168h\n\
        maxBytes: 1Gi # of all entries; the oldest make room\n\
        # secrets: false # by default their values are saved, unless the key is in --state-dir\n\
        onFailure: forward # or deny, when a delete cannot be saved whole";

    fn read(&mut self, section: &mut Section<'_>, _: Mode) {
        section.value("keep", &mut self.keep, |text| text.parse().and_then(Period::above_zero));
        section.value("maxBytes", &mut self.max_bytes, str::parse);
        section.value("secrets", &mut self.secrets, |text| flag(text).map(Some));
        section.value("onFailure", &mut self.on_failure, choice);
    }

    /// A create removes nothing, but it must not come between another request's save and its delete.
    fn concerns(&self, head: Head<'_>) -> bool {
        let target = head.subject().target;
        let is_create =
            head.info.action == Action::Write && head.info.verb == Verb::Create && target.name.is_empty();
        head.info.removal().is_some() || (head.info.is_update() || is_create) && !target.is_event()
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        let may_remove =
            request.may_remove_others_by_write() && !request.is_dry_run() && may_remove_for_good(request);
        needs.lock = true;
        needs.trial |= may_remove;
        needs.save |= may_remove || self.saves_its_object(request);
    }

    fn check(&self, Case { request, facts, .. }: Case<'_>) -> Vec<Finding> {
        // If the cluster removes only the object that this request creates, nothing is lost.
        let is_a_loss = |trigger: &Trigger| {
            !trigger.uid.is_empty()
                || !matches!(trigger.reason, Reason::OwnersGone | Reason::ClaimGone | Reason::AccountGone)
        };
        let trigger = facts.impact.known().and_then(|impact| impact.trigger.as_ref());
        let removes = trigger.is_some_and(is_a_loss) && !request.is_dry_run();
        if removes || self.saves_its_object(request) {
            return vec![Finding::Save];
        }
        match &facts.impact {
            Found::Unknown { why, .. }
                if request.may_remove_others_by_write()
                    && may_remove_for_good(request)
                    && !facts.impact.is_forbidden() =>
            {
                vec![Finding::Note(unchecked_write(why))]
            }
            _ => Vec::new(),
        }
    }
}

impl Undo {
    /// A key that lies beside the history does not protect it, so there Secrets must be asked for.
    pub fn saves_secrets(&self, is_key_beside_history: bool) -> bool {
        self.secrets.unwrap_or(!is_key_beside_history)
    }

    /// helm marks a release before it deletes anything, and the record from before that is the one to bring back.
    fn saves_its_object(&self, request: &Request) -> bool {
        let marks_release = || self.secrets != Some(false) && request.marks_uninstall();
        !request.is_dry_run() && (request.info.removal().is_some() || marks_release())
    }
}

/// A workload's pods are made again, so a rollout has nothing to save.
fn may_remove_for_good(request: &Request) -> bool {
    let change = request.change();
    change.owners || change.spec && REMOVING_SPECS.contains(&request.subject().target.type_name().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::cases::{findings, request};

    #[test]
    fn real_deletes_are_saved_and_so_is_a_release_that_helm_begins_to_uninstall() {
        let rule = Undo { secrets: Some(true), ..Undo::default() };
        let marked = r#"{"metadata": {"labels": {"status": "uninstalling"}}}"#;
        for (line, body, expected) in [
            ("DELETE /api/v1/namespaces/n/pods", "", "save"),
            ("DELETE /api/v1/namespaces/n/pods/p?dryRun=All", "", ""),
            ("POST /api/v1/namespaces/n/pods/p/eviction", "{}", "save"),
            ("PUT /api/v1/namespaces/n/secrets/sh.helm.release.v1.r.v1", marked, "save"),
            (
                "PUT /api/v1/namespaces/n/secrets/sh.helm.release.v1.r.v1",
                r#"{"data": {"a": "uninstalling"}}"#,
                "",
            ),
            ("PUT /api/v1/namespaces/n/secrets/other", marked, ""),
        ] {
            let facts = crate::policy::rules::facts::Facts { impact: Found::No, ..Default::default() };
            assert_eq!(findings(&rule, &request(line, body), &facts), expected, "{line}");
        }
    }
}
