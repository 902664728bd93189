//! `undo`: what a delete takes is saved first, so that it can be brought back.

use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Finding, Mode};
use super::facts::Needs;
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use super::section::{Section, choice, flag};
use super::units::{Period, Size};
use crate::k8s::helm;
use crate::k8s::request::Verb;
use crate::spelled::spelled;

/// The settings of `undo`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    /// How long an entry is kept.
    pub keep: Period,
    /// The most that all entries may hold. The oldest make room.
    pub max_bytes: Size,
    /// Save the values of Secrets too.
    pub secrets: bool,
    /// What becomes of a delete that cannot be saved whole.
    pub on_failure: OnFailure,
}

spelled!(OnFailure {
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
            secrets: false,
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
        secrets: false # write the values of Secrets to disk too\n\
        onFailure: forward # or deny, when a delete cannot be saved whole";

    fn read(&mut self, section: &mut Section<'_>, _: Mode) {
        section.value("keep", &mut self.keep, |text| text.parse().and_then(Period::above_zero));
        section.value("maxBytes", &mut self.max_bytes, str::parse);
        section.value("secrets", &mut self.secrets, flag);
        section.value("onFailure", &mut self.on_failure, choice);
    }

    fn concerns(&self, head: Head<'_>) -> bool {
        head.info.removal().is_some()
            || self.secrets && head.info.verb == Verb::Update && helm::is_record(head.subject().target)
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        needs.save |= saves(request);
    }

    fn check(&self, Case { request, .. }: Case<'_>) -> Vec<Finding> {
        saves(request).then_some(Finding::Save).into_iter().collect()
    }
}

/// helm marks a release before it deletes anything, and the record from before that is the one to bring back.
fn saves(request: &Request) -> bool {
    let marks_release = || memchr::memmem::find(&request.body, helm::UNINSTALLING.as_bytes()).is_some();
    !request.is_dry_run() && (request.info.removal().is_some() || marks_release())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::cases::{findings, request};

    #[test]
    fn real_deletes_are_saved_and_so_is_a_release_that_helm_begins_to_uninstall() {
        let rule = Undo { secrets: true, ..Undo::default() };
        for (line, body, expected) in [
            ("DELETE /api/v1/namespaces/n/pods", "", "save"),
            ("DELETE /api/v1/namespaces/n/pods/p?dryRun=All", "", ""),
            ("POST /api/v1/namespaces/n/pods/p/eviction", "{}", "save"),
            ("PUT /api/v1/namespaces/n/secrets/sh.helm.release.v1.r.v1", "uninstalling", "save"),
            ("PUT /api/v1/namespaces/n/secrets/sh.helm.release.v1.r.v1", "superseded", ""),
            ("PUT /api/v1/namespaces/n/secrets/other", "uninstalling", ""),
        ] {
            assert_eq!(findings(&rule, &request(line, body), &Default::default()), expected, "{line}");
        }
    }
}
