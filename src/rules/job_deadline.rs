//! `jobDeadline`: a Job with a TTL is cleaned up even if its pod can never start.

use super::decision::{Finding, Verdict};
use super::settings::{JobDeadline, Mode, RuleName};
use crate::k8s::body::Unreadable;
use crate::k8s::job::{Job, JobKind};

const RISK: &str = "with ttlSecondsAfterFinished and no activeDeadlineSeconds, \
                    a Job whose pod cannot start never finishes and is never cleaned up";

/// The object that a request would change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Existing {
    #[default]
    Nothing,
    WithoutDeadline,
    /// The caller's earlier apply holds the deadline, so this one would remove it.
    WithCallersDeadline(i64),
    /// Another manager holds the deadline, so it stays.
    WithOthersDeadline,
    Unknown(String),
}

pub fn decide(settings: &JobDeadline, mode: Mode, job: &mut Job, existing: &Existing) -> Verdict {
    let mut verdict = Verdict::default();
    if job.has_ttl_but_no_deadline() {
        let finding = check(settings, job.kind, existing);
        verdict.settle(RuleName::JobDeadline, mode, finding, |seconds| job.set_deadline(seconds));
    }
    verdict
}

pub fn unreadable(mode: Mode, why: &Unreadable) -> Verdict {
    Verdict::of(RuleName::JobDeadline, mode, Finding::Pass(format!("forwarded unchecked, because {why}")))
}

fn check(settings: &JobDeadline, kind: JobKind, existing: &Existing) -> Finding<i64> {
    let set = |seconds: i64, surprising| Finding::Change {
        edit: seconds,
        before: "no deadline".into(),
        after: format!("activeDeadlineSeconds={seconds}"),
        reason: RISK.into(),
        surprising,
    };
    match (existing, kind, settings.seconds.map(i64::from)) {
        (Existing::WithOthersDeadline, ..) => Finding::Pass("it already has a deadline".into()),
        (_, _, None) => Finding::Note(RISK.into()),
        (Existing::Unknown(why), ..) => Finding::Note(format!("{RISK}; no deadline was set, because {why}")),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_exists_never_gets_a_new_deadline() {
        for (kind, existing, expected) in [
            (JobKind::Job, Existing::Nothing, Some(60)),
            (JobKind::Job, Existing::WithoutDeadline, None),
            (JobKind::Job, Existing::WithCallersDeadline(900), Some(900)),
            (JobKind::Job, Existing::WithOthersDeadline, None),
            (JobKind::Job, Existing::Unknown("403".into()), None),
            (JobKind::CronJob, Existing::WithoutDeadline, Some(60)),
            (JobKind::CronJob, Existing::WithCallersDeadline(900), Some(60)),
        ] {
            let set = match check(&JobDeadline { seconds: Some(60) }, kind, &existing) {
                Finding::Change { edit, .. } => Some(edit),
                _ => None,
            };
            assert_eq!(set, expected, "{kind:?} {existing:?}");
        }
    }
}
