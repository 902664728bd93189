//! `uidPrecondition`: a delete cannot hit a namesake that was created since.

use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Change, Edit, Finding, Mode};
use super::facts::{Found, Needs, Source};
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use super::section::{Section, choice, flag};
use super::units::Period;
use crate::k8s::request::Removal;
use crate::k8s::status::Status;
use crate::text::keyword::keywords;

/// The rule, and its settings.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UidPrecondition {
    /// How long a UID stays the pin after a program last saw it, or after its watch broke.
    pub remember: Period,
    /// How long the old UID stays the pin after an informer is shown a replacement.
    pub settle: Period,
    /// Learn UIDs from watches too.
    pub from_watches: bool,
    /// What to do when no UID can be found.
    pub on_unknown: OnUnknown,
}

keywords!(OnUnknown {
    /// Send the delete unpinned.
    Forward = "forward",
    /// Refuse it, unless the object does not exist.
    Deny = "deny",
});

impl Default for UidPrecondition {
    fn default() -> Self {
        Self {
            remember: Period::seconds(60),
            settle: Period::seconds(2),
            from_watches: true,
            on_unknown: OnUnknown::Forward,
        }
    }
}

impl Rule for UidPrecondition {
    const NAME: &str = "uidPrecondition";
    const SUMMARY: &str = "Pin each delete to a UID, so that it cannot hit a namesake.";
    const DEFAULT_MODE: Mode = Mode::Enforce;
    const COMMENTED_KEYS: &str = "\
        remember: 60s # how long a UID stays the pin after a program last saw it, or after its watch broke\n\
        settle: 2s # how long the old UID stays the pin after an informer is shown a replacement\n\
        fromWatches: true # learn UIDs from watches too\n\
        onUnknown: forward # or deny, when no UID can be found";

    fn read(&mut self, section: &mut Section<'_>, _: Mode) {
        section.value("remember", &mut self.remember, str::parse);
        section.value("settle", &mut self.settle, str::parse);
        section.value("fromWatches", &mut self.from_watches, flag);
        section.value("onUnknown", &mut self.on_unknown, choice);
    }

    fn concerns(&self, head: Head<'_>) -> bool {
        head.info.removal() == Some(Removal::Object)
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        needs.uid |= can_be_pinned(request);
    }

    fn check(&self, Case { request, facts, .. }: Case<'_>) -> Vec<Finding> {
        if !can_be_pinned(request) {
            return request.unreadable();
        }
        vec![match (&facts.uid, self.on_unknown) {
            (Found::Yes((uid, source)), _) => Finding::Change(Change {
                edit: Edit::Uid(uid.clone()),
                before: "no UID".into(),
                after: format!("uid={uid}"),
                reason: format!("pinned to {}", origin(*source)),
                surprising: false,
            }),
            (Found::No, _) => Finding::Pass("not pinned: the object was not found".into()),
            (Found::Unknown { why, .. }, OnUnknown::Forward) => Finding::Pass(format!("not pinned: {why}")),
            (Found::Unknown { why, .. }, OnUnknown::Deny) => Finding::Refuse(Status::new(
                facts.uid.failure_to_pass_on().unwrap_or(StatusCode::FORBIDDEN),
                format!(
                    "the UID of {} is unknown ({why}) and uidPrecondition.onUnknown is deny; \
                     send preconditions.uid, or read the object first",
                    request.subject().target
                ),
            )),
        }]
    }
}

fn can_be_pinned(request: &Request) -> bool {
    request.delete().is_some_and(|delete| delete.uid().is_none() && !delete.ignores_read_errors())
}

fn origin(source: Source) -> &'static str {
    match source {
        Source::Caller => "the UID that the request named",
        Source::Answer => "the UID that this caller last read or wrote",
        Source::Watch => "the UID that this caller's watch showed",
        Source::Delete => "the UID of this caller's last delete of the name",
        Source::Lookup => "the UID that the object had just before the delete",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::cases::{findings, request};
    use crate::policy::rules::facts::Facts;

    #[test]
    fn only_a_delete_of_one_object_that_may_have_a_precondition_and_has_none_is_pinned() {
        const ONE: &str = "DELETE /api/v1/nodes/n";
        let known = || Found::Yes(("u".into(), Source::Watch));
        for (line, body, uid, on_unknown, expected) in [
            (ONE, "", known(), OnUnknown::Forward, "set uid=u"),
            (ONE, r#"{"preconditions":{"uid":""}}"#, known(), OnUnknown::Forward, ""),
            (
                ONE,
                r#"{"ignoreStoreReadErrorWithClusterBreakingPotential":true}"#,
                known(),
                OnUnknown::Deny,
                "",
            ),
            (ONE, "", Found::unknown("403"), OnUnknown::Forward, "pass"),
            (ONE, "", Found::unknown("403"), OnUnknown::Deny, "refuse 403"),
            (ONE, "", Found::No, OnUnknown::Deny, "pass"),
            ("DELETE /api/v1/nodes", "", known(), OnUnknown::Deny, ""),
            ("POST /api/v1/namespaces/n/pods/p/eviction", "{}", known(), OnUnknown::Deny, ""),
        ] {
            let (rule, facts) =
                (UidPrecondition { on_unknown, ..Default::default() }, Facts { uid, ..Facts::default() });
            assert_eq!(findings(&rule, &request(line, body), &facts), expected, "{line} {body}");
        }
    }
}
