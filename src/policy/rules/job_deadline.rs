//! `jobDeadline`: a Job with a TTL is cleaned up even if its pod can never start.

use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Change, Edit, Finding, Mode};
use super::facts::{Found, Needs};
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use super::section::{Section, count};
use crate::k8s::job::JobKind;
use crate::k8s::query;
use crate::k8s::request::Verb;

const RISK: &str = "with ttlSecondsAfterFinished and no activeDeadlineSeconds, \
                    a Job whose pod cannot start never finishes and is never cleaned up";

/// The settings of `jobDeadline`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct JobDeadline {
    /// The activeDeadlineSeconds that `enforce` sets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub seconds: Option<u32>,
}

/// The object that a request would change.
enum Existing<'a> {
    Nothing,
    WithoutDeadline,
    /// The caller's earlier apply holds the deadline, so this one would remove it.
    WithCallersDeadline(i64),
    /// Another manager holds the deadline, so it stays.
    WithOthersDeadline,
    Unknown(&'a str),
}

impl Rule for JobDeadline {
    const NAME: &str = "jobDeadline";
    const SUMMARY: &str =
        "Warn of Jobs with a TTL and no deadline. enforce needs `seconds`, and sets that deadline.";
    const DEFAULT_MODE: Mode = Mode::Warn;

    fn read(&mut self, section: &mut Section<'_>, mode: Mode) {
        let is_given = section.value("seconds", &mut self.seconds, |text| count(text, 1).map(Some));
        if !is_given && mode == Mode::Enforce {
            section.missing("seconds", "mode enforce needs the deadline to set");
        }
    }

    fn highest_mode(&self) -> Mode {
        if self.seconds.is_some() { Mode::Enforce } else { Mode::Warn }
    }

    fn concerns(&self, head: Head<'_>) -> bool {
        JobKind::written_by(head.info, head.headers).is_some()
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        let lacks_deadline = |kind: JobKind| kind.has_ttl_but_no_deadline(request.encoding(), &request.body);
        needs.object |= request.info.verb == Verb::Patch
            && JobKind::written_by(&request.info, &request.parts.headers).map(lacks_deadline)
                == Some(Ok(true));
    }

    fn check(&self, case: Case<'_>) -> Vec<Finding> {
        let request = case.request;
        let Some(kind) = JobKind::written_by(&request.info, &request.parts.headers) else {
            return Vec::new();
        };
        match kind.has_ttl_but_no_deadline(request.encoding(), &request.body) {
            Ok(true) => vec![self.finding(kind, &existing(kind, case))],
            Ok(false) => Vec::new(),
            Err(why) => vec![Finding::Pass(format!("forwarded unchecked, because {why}"))],
        }
    }
}

fn existing(kind: JobKind, Case { request, facts, .. }: Case<'_>) -> Existing<'_> {
    if request.info.verb != Verb::Patch {
        return Existing::Nothing;
    }
    let manager = query::first(request.query(), "fieldManager").unwrap_or_default();
    match &facts.object {
        Found::Yes(object) => match kind.deadline_of(object) {
            Some(seconds) if kind.deadline_is_applied_by(object, &manager) => {
                Existing::WithCallersDeadline(seconds)
            }
            Some(_) => Existing::WithOthersDeadline,
            None => Existing::WithoutDeadline,
        },
        Found::No => Existing::Nothing,
        Found::Unknown { why, .. } => Existing::Unknown(why),
    }
}

impl JobDeadline {
    fn finding(&self, kind: JobKind, existing: &Existing<'_>) -> Finding {
        let set = |seconds: i64, surprising| {
            Finding::Change(Change {
                edit: Edit::Field {
                    schema: kind.schema(),
                    path: kind.deadline_path(),
                    value: seconds.into(),
                },
                before: "no deadline".into(),
                after: format!("activeDeadlineSeconds={seconds}"),
                reason: RISK.into(),
                surprising,
            })
        };
        match (existing, kind, self.seconds.map(i64::from)) {
            (Existing::WithOthersDeadline, ..) => Finding::Pass("it already has a deadline".into()),
            (_, _, None) => Finding::Note(RISK.into()),
            (Existing::Unknown(why), ..) => {
                Finding::Note(format!("{RISK}; no deadline was set, because {why}"))
            }
            // A deadline counts from the Job's start, so a new or shorter one could end it at once.
            (Existing::WithoutDeadline, JobKind::Job, _) => {
                Finding::Note(format!("{RISK}; this one already exists, so it is left as it is"))
            }
            (Existing::WithCallersDeadline(current), JobKind::Job, _) => set(*current, false),
            (Existing::WithCallersDeadline(current), JobKind::CronJob, Some(seconds)) => {
                set(seconds, seconds != *current)
            }
            (_, _, Some(seconds)) => set(seconds, true),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::rules::cases::{findings, request};
    use crate::policy::rules::facts::Facts;

    #[test]
    fn a_job_that_exists_never_gets_a_new_deadline() {
        let held_by = |manager: &str| {
            let fields = json!({"f:spec": {"f:activeDeadlineSeconds": {}}});
            let managed = json!([{"manager": manager, "operation": "Apply", "fieldsV1": fields}]);
            Found::Yes(
                json!({"metadata": {"managedFields": managed}, "spec": {"activeDeadlineSeconds": 900}}),
            )
        };
        let job = "spec: {ttlSecondsAfterFinished: 1}";
        for (resource, body, object, expected) in [
            ("jobs", job, Found::No, "warn activeDeadlineSeconds=60"),
            ("jobs", job, Found::Yes(json!({})), "note"),
            ("jobs", job, held_by("me"), "set activeDeadlineSeconds=900"),
            ("jobs", job, held_by("other"), "pass"),
            ("jobs", job, Found::unknown("403"), "note"),
            ("jobs", "spec: {}", Found::No, ""),
            ("jobs", "[", Found::No, "pass"),
            (
                "cronjobs",
                &format!("spec: {{jobTemplate: {{{job}}}}}"),
                Found::Yes(json!({})),
                "warn activeDeadlineSeconds=60",
            ),
        ] {
            let line = format!(
                "PATCH /apis/batch/v1/namespaces/n/{resource}/j?fieldManager=me content-type:application/apply-patch+yaml"
            );
            let (rule, facts) = (JobDeadline { seconds: Some(60) }, Facts { object, ..Facts::default() });
            assert_eq!(
                findings(&rule, &request(&line, body.to_owned()), &facts),
                expected,
                "{body} {facts:?}"
            );
        }
    }
}
