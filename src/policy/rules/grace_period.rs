//! `gracePeriod`: a grace period of 0 passes only when forcing is the right thing.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::decision::{Change, Edit, Finding, Mode};
use super::facts::{Needs, Pods};
use super::request::{Head, Request};
use super::rule::{Case, Rule};
use super::section::{Section, count, flag};
use super::units::Period;
use crate::k8s::caller::{KUBECTL_COMMAND, header_text};
use crate::k8s::pod::Pod;
use crate::k8s::request::Removal;

/// A grace period that ends this soon may have ended by the time that the delete arrives.
const ABOUT_NOW: SignedDuration = SignedDuration::from_secs(2);

/// The settings of `gracePeriod`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GracePeriod {
    /// What 0 is raised to.
    #[schemars(range(min = 1))]
    pub min_seconds: u32,
    /// How long past its deletionTimestamp a pod must be before 0 passes.
    pub stuck_after: Period,
    /// Let `kubectl delete --force` pass.
    pub allow_kubectl_force: bool,
}

impl Default for GracePeriod {
    fn default() -> Self {
        Self { min_seconds: 1, stuck_after: Period::seconds(30), allow_kubectl_force: false }
    }
}

impl Rule for GracePeriod {
    const NAME: &str = "gracePeriod";
    const SUMMARY: &str =
        "Raise a grace period of 0 on pods that may still be running, and force them later.";
    const DEFAULT_MODE: Mode = Mode::Enforce;
    const COMMENTED_KEYS: &str = "\
        minSeconds: 1 # what 0 is raised to\n\
        stuckAfter: 30s # a pod is forced once it is this far past its deletionTimestamp\n\
        allowKubectlForce: false # let kubectl delete --force pass";

    fn read(&mut self, section: &mut Section<'_>, _: Mode) {
        section.value("minSeconds", &mut self.min_seconds, |text| count(text, 1));
        section.value("stuckAfter", &mut self.stuck_after, str::parse);
        section.value("allowKubectlForce", &mut self.allow_kubectl_force, flag);
    }

    fn concerns(&self, head: Head<'_>) -> bool {
        head.info.removal().is_some() && head.subject().target.is("", "pods")
    }

    fn needs(&self, request: &Request, needs: &mut Needs) {
        needs.pods |= forces(request) && !self.allows_kubectl(request);
    }

    fn check(&self, Case { request, facts, .. }: Case<'_>) -> Vec<Finding> {
        if !forces(request) {
            return request.unreadable();
        }
        if self.allows_kubectl(request) {
            return vec![Finding::Pass("allowKubectlForce is on".into())];
        }
        let Some(Pods { items, now }) = &facts.pods else {
            let when = format!("{} after its grace period ends", self.stuck_after);
            return vec![clamp(self.min_seconds, Some(when))];
        };
        let reasons: Option<Vec<_>> = items.iter().map(|pod| self.reason_to_force(pod, *now)).collect();
        if let Some(reason) = reasons.into_iter().flatten().next() {
            return vec![Finding::Pass(reason)];
        }
        let seconds = items.iter().map(|pod| self.least_grace(pod, *now)).max().unwrap_or(self.min_seconds);
        let may_run = |pod: &Pod| !pod.unscheduled && self.reason_to_force(pod, *now).is_none();
        let when = match &items[..] {
            [pod] => format!("in {}s", self.wait(pod, *now, seconds).as_secs()),
            _ => format!("{} after its grace period ends", self.stuck_after),
        };
        vec![clamp(seconds, items.iter().any(may_run).then_some(when))]
    }
}

fn forces(request: &Request) -> bool {
    request.delete().is_some_and(|delete| delete.grace_period() == Some(0))
}

/// Raises the grace period. `when` says when a pod may be forced, and is `None` if no running pod is delayed.
fn clamp(seconds: u32, when: Option<String>) -> Finding {
    let reason = match &when {
        Some(when) => format!(
            "0 removes a Pod while its containers still run. If it is still terminating {when}, it can be forced"
        ),
        None => "none of the pods is running, so this matters only if one is scheduled meanwhile".into(),
    };
    Finding::Change(Change {
        edit: Edit::GracePeriod(seconds),
        before: "gracePeriodSeconds=0".into(),
        after: format!("gracePeriodSeconds={seconds}"),
        reason,
        surprising: when.is_some(),
    })
}

impl GracePeriod {
    fn allows_kubectl(&self, request: &Request) -> bool {
        self.allow_kubectl_force
            && request.info.removal() != Some(Removal::Eviction)
            && header_text(&request.parts.headers, KUBECTL_COMMAND) == "kubectl delete"
    }

    fn stuck_after(&self) -> SignedDuration {
        self.stuck_after.0.try_into().unwrap_or(SignedDuration::MAX)
    }

    /// Why this pod may be forced, if it may.
    pub fn reason_to_force(&self, pod: &Pod, now: Timestamp) -> Option<String> {
        let Some(ends) = pod.deletion_timestamp else {
            return pod.finished.then(|| "the pod has finished".into());
        };
        if pod.stopped {
            return Some("the pod is terminating and has stopped".into());
        }
        if pod.deletion_grace_seconds == Some(0) {
            return Some("the pod has no grace period left".into());
        }
        let overdue = now.duration_since(ends);
        (overdue > self.stuck_after())
            .then(|| format!("the pod is {}s past its deletionTimestamp", overdue.as_secs()))
    }

    /// The shortest grace period that this pod may be sent. Shortening one that has run out would restart its
    /// clock, because the apiserver never moves a deletionTimestamp into the past.
    pub fn least_grace(&self, pod: &Pod, now: Timestamp) -> u32 {
        let has_run_out = pod.deletion_timestamp.is_some_and(|ends| ends.duration_since(now) <= ABOUT_NOW);
        let current = pod.deletion_grace_seconds.and_then(|seconds| u32::try_from(seconds).ok());
        current.filter(|_| has_run_out).unwrap_or(0).max(self.min_seconds)
    }

    /// How long until a pod that is sent this grace period now may be forced.
    pub fn wait(&self, pod: &Pod, now: Timestamp, seconds: u32) -> std::time::Duration {
        let sent = i64::from(seconds);
        let ends_in = pod.deletion_timestamp.map(|ends| ends.as_second() - now.as_second());
        let ends_in = match (ends_in, pod.deletion_grace_seconds) {
            // A shorter grace period moves the end, at the earliest to now.
            (Some(ends_in), Some(current)) if sent < current => ends_in.saturating_sub(current - sent).max(0),
            (Some(ends_in), _) => ends_in,
            (None, _) => sent,
        };
        let wait = ends_in.saturating_add(self.stuck_after().as_secs() + 1);
        std::time::Duration::from_secs(wait.try_into().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::rules::cases::{findings, request};
    use crate::policy::rules::facts::Facts;

    const FORCE: &str = "DELETE /api/v1/namespaces/n/pods/p?gracePeriodSeconds=0";
    const NOW: Timestamp = Timestamp::constant(100, 0);

    fn terminating(ends: i64, grace: i64) -> Pod {
        let deletion_timestamp = Some(Timestamp::from_second(ends).unwrap());
        Pod { deletion_timestamp, deletion_grace_seconds: Some(grace), ..Pod::default() }
    }

    #[test]
    fn zero_passes_only_for_pods_that_have_stopped_or_are_stuck() {
        let running = Pod::default;
        for (items, expected) in [
            (vec![running()], "warn gracePeriodSeconds=1"),
            (vec![Pod { stopped: true, ..running() }], "warn gracePeriodSeconds=1"),
            (vec![Pod { finished: true, ..running() }], "pass"),
            (vec![Pod { unscheduled: true, ..running() }], "set gracePeriodSeconds=1"),
            (vec![terminating(120, 30)], "warn gracePeriodSeconds=1"),
            (vec![Pod { stopped: true, ..terminating(101, 1) }], "pass"),
            (vec![terminating(100, 0)], "pass"),
            (vec![terminating(70, 1)], "warn gracePeriodSeconds=1"),
            (vec![terminating(70, 30)], "warn gracePeriodSeconds=30"),
            (vec![terminating(69, 30)], "pass"),
            (vec![terminating(0, 30), running()], "warn gracePeriodSeconds=30"),
            (vec![], "set gracePeriodSeconds=1"),
        ] {
            let facts = Facts { pods: Some(Pods { items: items.clone(), now: NOW }), ..Facts::default() };
            assert_eq!(findings(&GracePeriod::default(), &request(FORCE, ""), &facts), expected, "{items:?}");
        }
    }

    #[test]
    fn only_a_zero_that_the_apiserver_would_read_for_a_pod_is_raised() {
        let rule = GracePeriod { allow_kubectl_force: true, ..GracePeriod::default() };
        let evict = "POST /api/v1/namespaces/n/pods/p/eviction kubectl-command:kubectl delete";
        for (line, body, expected) in [
            (FORCE, "{}", ""),
            ("DELETE /api/v1/nodes/n?gracePeriodSeconds=0", "", ""),
            ("DELETE /api/v1/namespaces/n/pods?gracePeriodSeconds=0", "", "warn gracePeriodSeconds=1"),
            (evict, r#"{"deleteOptions":{"gracePeriodSeconds":0}}"#, "warn gracePeriodSeconds=1"),
            (evict, r#"{"delete_options":{"gracePeriodSeconds":0}}"#, ""),
            (&format!("{FORCE} kubectl-command:kubectl delete"), "", "pass"),
            (&format!("{FORCE} kubectl-command:kubectl drain"), "", "warn gracePeriodSeconds=1"),
        ] {
            assert_eq!(findings(&rule, &request(line, body), &Facts::default()), expected, "{line}");
        }
    }

    #[test]
    fn the_warning_says_when_forcing_will_pass() {
        for (pod, sent, wait) in [
            (Pod::default(), 1, 32),
            (terminating(80, 1), 1, 11),
            (terminating(80, 30), 30, 11),
            (terminating(120, 30), 1, 31),
        ] {
            assert_eq!(GracePeriod::default().wait(&pod, NOW, sent).as_secs(), wait, "{pod:?}");
        }
    }
}
