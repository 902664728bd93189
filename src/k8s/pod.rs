//! What a Pod says about whether it may still be running.

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::Value;

use super::body::{Document, Kind, Schema, field};
use super::encoding::Encoding;

const METADATA: Schema = &[
    field(5, "uid", Kind::Text),
    field(9, "deletionTimestamp", Kind::Time),
    field(10, "deletionGracePeriodSeconds", Kind::Int),
];
const STATE: Schema = &[field(2, "running", Kind::Message(&[])), field(3, "terminated", Kind::Message(&[]))];
const CONTAINERS: Kind = Kind::Messages(&[field(2, "state", Kind::Message(STATE))]);
const STATUS: Schema = &[
    field(1, "phase", Kind::Text),
    field(8, "containerStatuses", CONTAINERS),
    field(10, "initContainerStatuses", CONTAINERS),
    field(13, "ephemeralContainerStatuses", CONTAINERS),
];
const POD: Schema =
    &[field(1, "metadata", Kind::Message(METADATA)), field(3, "status", Kind::Message(STATUS))];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    /// When its grace period ends, if it is terminating.
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_seconds: Option<i64>,
    pub stopped: bool,
}

impl Pod {
    pub fn read(encoding: Option<Encoding>, body: Bytes) -> Option<Self> {
        Self::from_json(Document::read(encoding, body, POD).ok()?.fields())
    }

    pub fn from_json(pod: &Value) -> Option<Self> {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let states =
            |list: &str| status[list].as_array().into_iter().flatten().map(|container| &container["state"]);
        let all_terminated = states("containerStatuses").next().is_some()
            && states("containerStatuses").all(|state| state["terminated"].is_object())
            && states("initContainerStatuses")
                .chain(states("ephemeralContainerStatuses"))
                .all(|state| state["running"].is_null());
        Some(Self {
            uid: metadata["uid"].as_str()?.into(),
            deletion_timestamp: metadata["deletionTimestamp"].as_str().and_then(|time| time.parse().ok()),
            deletion_grace_seconds: metadata["deletionGracePeriodSeconds"].as_i64(),
            stopped: all_terminated || matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::arbitrary::{envelope, field};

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
            let body = json!({"metadata": {"uid": "u"}, "status": status}).to_string();
            assert_eq!(Pod::read(Some(Encoding::Json), body.into()).unwrap().stopped, stopped, "{status}");
        }
    }

    #[test]
    fn protobuf_carries_the_same_facts() {
        let metadata = field(1, [field(5, "u"), field(9, [8, 60])].concat());
        let body = envelope(&[metadata, field(3, field(8, field(2, field(3, ""))))].concat());
        let pod = Pod::read(Some(Encoding::Protobuf), body.into()).unwrap();
        assert_eq!((pod.deletion_timestamp.unwrap().as_second(), pod.stopped), (60, true));
    }
}
