//! What a Pod says about whether it may still be running.

use jiff::Timestamp;
use serde_json::Value;

use super::fields::items;

/// The default is a pod that runs on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    /// When its grace period ends, if it is terminating.
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_seconds: Option<i64>,
    /// None of its containers runs now.
    pub stopped: bool,
    /// None will run again.
    pub finished: bool,
    pub unscheduled: bool,
}

impl Pod {
    pub fn from_json(pod: &Value) -> Option<Self> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let states = |list: &str| items(&status[list]).iter().map(|container| &container["state"]);
        let all_terminated = states("containerStatuses").next().is_some()
            && states("containerStatuses").all(|state| state["terminated"].is_object())
            && states("initContainerStatuses")
                .chain(states("ephemeralContainerStatuses"))
                .all(|state| state["running"].is_null());
        let finished = matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"));
        Some(Self {
            uid: metadata["uid"].as_str()?.into(),
            deletion_timestamp: metadata["deletionTimestamp"].as_str().and_then(super::time::parse),
            deletion_grace_seconds: metadata["deletionGracePeriodSeconds"].as_i64(),
            stopped: all_terminated || finished,
            finished,
            unscheduled: pod["spec"].is_object()
                && pod["spec"]["nodeName"].as_str().is_none_or(str::is_empty),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_has_stopped_only_when_nothing_in_it_runs() {
        let (done, running) = (json!({"state": {"terminated": {}}}), json!({"state": {"running": {}}}));
        for (status, stopped) in [
            (json!({"phase": "Pending"}), false),
            (json!({"phase": "Failed"}), true),
            (json!({"containerStatuses": [done, done]}), true),
            (json!({"containerStatuses": [done, running]}), false),
            (json!({"containerStatuses": [done], "initContainerStatuses": [running]}), false),
        ] {
            let pod = json!({"metadata": {"uid": "u"}, "status": status});
            assert_eq!(Pod::from_json(&pod).unwrap().stopped, stopped, "{status}");
        }
    }
}
