//! `gracePeriod`: a grace period of 0 passes only when forcing is the right thing.

use jiff::{SignedDuration, Timestamp};

use super::decision::Finding;
use super::deletes::{Context, Edit};
use super::settings::GracePeriod;
use crate::k8s::delete::Delete;
use crate::k8s::pod::Pod;
use crate::k8s::request::Removal;

/// The pods that a request would remove.
#[derive(Clone, Debug, Default)]
pub enum Pods {
    #[default]
    Unknown,
    /// All of them, and the apiserver's time when it showed them.
    Known(Vec<Pod>, Timestamp),
}

pub fn allows_kubectl(cx: &Context<'_>, delete: &Delete) -> bool {
    cx.rules.grace_period.settings.allow_kubectl_force
        && delete.removal != Removal::Eviction
        && cx.kubectl_command == "kubectl delete"
}

/// Why this pod may be forced, if it may.
pub fn reason_to_force(settings: &GracePeriod, pod: &Pod, now: Timestamp) -> Option<String> {
    let overdue = now.duration_since(pod.deletion_timestamp?);
    if pod.stopped {
        return Some("the pod is terminating and has stopped".into());
    }
    (overdue > stuck_after(settings))
        .then(|| format!("the pod is {}s past its deletionTimestamp", overdue.as_secs()))
}

fn stuck_after(settings: &GracePeriod) -> SignedDuration {
    settings.stuck_after.0.try_into().unwrap_or(SignedDuration::MAX)
}

/// For a pod delete whose grace period is 0.
pub fn check(cx: &Context<'_>, delete: &Delete, pods: &Pods) -> Finding<Edit> {
    let settings = &cx.rules.grace_period.settings;
    if allows_kubectl(cx, delete) {
        return Finding::Pass("allowKubectlForce is on".into());
    }
    if let Pods::Known(pods, now) = pods
        && let Some(reasons) =
            pods.iter().map(|pod| reason_to_force(settings, pod, *now)).collect::<Option<Vec<_>>>()
        && let Some(reason) = reasons.into_iter().next()
    {
        return Finding::Pass(reason);
    }
    let when = match pods {
        Pods::Known(pods, now) if let [pod] = &pods[..] => format!("in {}s", wait(settings, pod, *now)),
        _ => format!("{} after its grace period ends", settings.stuck_after),
    };
    Finding::Change {
        edit: Edit::GracePeriod(settings.min_seconds),
        before: "gracePeriodSeconds=0".into(),
        after: format!("gracePeriodSeconds={}", settings.min_seconds),
        reason: format!(
            "0 removes a Pod while its containers still run. If it is still terminating {when}, it can be forced"
        ),
        surprising: true,
    }
}

/// Seconds until a pod that gets the raised grace period now may be forced.
fn wait(settings: &GracePeriod, pod: &Pod, now: Timestamp) -> i64 {
    let raised = i64::from(settings.min_seconds);
    let ends_in = match (
        pod.deletion_timestamp.map(|end| end.as_second() - now.as_second()),
        pod.deletion_grace_seconds,
    ) {
        // A shorter grace period moves the end, at the earliest to now.
        (Some(ends_in), Some(current)) if raised < current => ends_in.saturating_sub(current - raised).max(0),
        (Some(ends_in), _) => ends_in,
        (None, _) => raised,
    };
    ends_in + stuck_after(settings).as_secs() + 1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::scope::Subject;
    use crate::rules::settings::Rules;

    fn pod(ends: Option<i64>, stopped: bool) -> Pod {
        let deletion_timestamp = ends.map(|second| Timestamp::from_second(second).unwrap());
        Pod { uid: "u".into(), deletion_timestamp, deletion_grace_seconds: ends.map(|_| 1), stopped }
    }

    fn check_at_100(rules: &Rules, kubectl_command: &str, pods: Vec<Pod>) -> Finding<Edit> {
        let delete = Delete::read(Removal::Object, "gracePeriodSeconds=0", None, "".into()).unwrap();
        let cx = Context { rules, subject: Subject::default(), kubectl_command };
        check(&cx, &delete, &Pods::Known(pods, Timestamp::from_second(100).unwrap()))
    }

    #[test]
    fn zero_passes_only_for_terminating_pods_that_have_stopped_or_are_stuck() {
        for (pods, passes) in [
            (vec![pod(None, false)], false),
            (vec![pod(None, true)], false),
            (vec![pod(Some(101), false)], false),
            (vec![pod(Some(101), true)], true),
            (vec![pod(Some(70), false)], false),
            (vec![pod(Some(69), false)], true),
            (vec![pod(Some(0), false), pod(None, false)], false),
            (vec![], false),
        ] {
            let finding = check_at_100(&Rules::default(), "kubectl delete", pods.clone());
            assert_eq!(matches!(finding, Finding::Pass(_)), passes, "{pods:?}");
        }
    }

    #[test]
    fn the_warning_says_when_forcing_will_pass() {
        let settings = Rules::default().grace_period.settings;
        let now = Timestamp::from_second(100).unwrap();
        assert_eq!(wait(&settings, &pod(None, false), now), 32);
        assert_eq!(wait(&settings, &pod(Some(80), false), now), 11);
        assert_eq!(
            wait(&settings, &Pod { deletion_grace_seconds: Some(30), ..pod(Some(80), false) }, now),
            31
        );
    }

    #[test]
    fn allow_kubectl_force_is_for_kubectl_delete_alone() {
        let mut rules = Rules::default();
        rules.grace_period.settings.allow_kubectl_force = true;
        assert!(matches!(check_at_100(&rules, "kubectl delete", vec![]), Finding::Pass(_)));
        assert!(matches!(check_at_100(&rules, "kubectl drain", vec![]), Finding::Change { .. }));
    }
}
