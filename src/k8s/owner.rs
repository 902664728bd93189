//! The workload that a pod belongs to, worked out from the pod alone.

use super::object::Owner;

/// The letters of a generated name's end, and of a pod template's hash.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";
/// A CronJob's Job ends in the minutes since 1970.
const MINUTES_DIGITS: usize = 8;

/// As in `deployment/web`. `label` gives the pod's labels. A pod with no controller stands for itself.
pub fn workload<'a>(
    pod: &str,
    controller: Option<&Owner>,
    label: impl Fn(&str) -> Option<&'a str>,
) -> String {
    let Some(Owner { kind, name, .. }) = controller else {
        return format!("pod/{}", pod.trim_end_matches('-'));
    };
    let before = |hash: &str| name.strip_suffix(label(hash)?)?.strip_suffix('-');
    let above = match kind.as_str() {
        "ReplicaSet" => (before("pod-template-hash").map(|name| ("deployment", name)))
            .or(before("rollouts-pod-template-hash").map(|name| ("rollout", name))),
        "ReplicationController" => label("deploymentconfig").map(|name| ("deploymentconfig", name)),
        "Job" => without_end(name, is_minutes).map(|name| ("cronjob", name)),
        _ => None,
    };
    let (kind, name) = above.unwrap_or((kind, name));
    format!("{}/{name}", kind.to_lowercase())
}

/// For a sidecar that has not been told its workload: its pod's name, less what a controller has added to that.
pub fn workload_by_name(pod: &str) -> &str {
    let is_generated = |end: &str| end.chars().all(|letter| GENERATED.contains(letter));
    let is_number = |end: &str| end.bytes().all(|byte| byte.is_ascii_digit());
    match without_end(pod, |end| end.len() == 5 && is_generated(end)) {
        Some(owner) => {
            let is_hash = |end: &str| (6..=10).contains(&end.len()) && is_generated(end);
            without_end(owner, |end| is_hash(end) || is_minutes(end)).unwrap_or(owner)
        }
        None => without_end(pod, is_number).unwrap_or(pod),
    }
}

/// `web` for `deployment/web`.
pub fn name_of(workload: &str) -> &str {
    workload.rsplit('/').next().unwrap_or(workload)
}

/// Whether someone who types `typed` means this workload. Either may lack its kind.
pub fn is_meant(workload: &str, typed: &str) -> bool {
    let has_kinds = workload.contains('/') && typed.contains('/');
    if has_kinds { workload.eq_ignore_ascii_case(typed) } else { name_of(workload) == name_of(typed) }
}

fn without_end(name: &str, is_end: impl Fn(&str) -> bool) -> Option<&str> {
    name.rsplit_once('-').filter(|(_, end)| is_end(end)).map(|(start, _)| start)
}

fn is_minutes(end: &str) -> bool {
    end.len() == MINUTES_DIGITS
        && end.starts_with(['2', '3', '4', '5'])
        && end.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pods_of_each_rollout_and_each_run_are_of_one_workload() {
        for (pod, kind, owner, label, expected) in [
            ("web-5d8f7b9c6-x2k4p", "ReplicaSet", "web-5d8f7b9c6", "pod-template-hash", "deployment/web"),
            (
                "web-5d8f7b9c6-x2k4p",
                "ReplicaSet",
                "web-5d8f7b9c6",
                "rollouts-pod-template-hash",
                "rollout/web",
            ),
            ("my-set-x2k4p", "ReplicaSet", "my-set", "", "replicaset/my-set"),
            ("db-12", "StatefulSet", "db", "", "statefulset/db"),
            ("node-agent-x2k4p", "DaemonSet", "node-agent", "", "daemonset/node-agent"),
            ("sweep-29981234-x2k4p", "Job", "sweep-29981234", "", "cronjob/sweep"),
            ("migrate-2-x2k4p", "Job", "migrate-2", "", "job/migrate-2"),
            ("alone", "", "", "", "pod/alone"),
        ] {
            let owner = Owner { kind: kind.into(), name: owner.into(), ..Owner::default() };
            let controller = Some(&owner).filter(|_| !kind.is_empty());
            assert_eq!(workload(pod, controller, |key| (key == label).then_some("5d8f7b9c6")), expected);
            assert_eq!(workload_by_name(pod), name_of(expected));
        }
    }

    #[test]
    fn a_workload_is_named_with_or_without_its_kind() {
        for (workload, typed, expected) in [
            ("deployment/web", "web", true),
            ("deployment/web", "Deployment/web", true),
            ("web", "deployment/web", true),
            ("deployment/web", "job/web", false),
            ("deployment/web", "we", false),
        ] {
            assert_eq!(is_meant(workload, typed), expected, "{workload} {typed}");
        }
    }
}
