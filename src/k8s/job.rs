//! The deadline of a Job, or of the Jobs that a CronJob will make.

use bytes::Bytes;
use http::HeaderMap;
use serde_json::Value;

use super::body::{Document, Kind, Schema, Unreadable, field};
use super::encoding::{Encoding, is_apply};
use super::fields::items;
use super::request::{RequestInfo, Verb};

const DEADLINE: &str = "activeDeadlineSeconds";
const TTL: &str = "ttlSecondsAfterFinished";

const JOB: Schema =
    &[field(2, "spec", Kind::Message(&[field(3, DEADLINE, Kind::Int), field(8, TTL, Kind::Int)]))];
const CRON_JOB: Schema = &[field(2, "spec", Kind::Message(&[field(5, "jobTemplate", Kind::Message(JOB))]))];

/// The resources that hold a Job's spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Job,
    CronJob,
}

impl JobKind {
    /// For a create or a server-side apply.
    pub fn written_by(info: &RequestInfo, headers: &HeaderMap) -> Option<Self> {
        let writes = info.verb == Verb::Create || info.verb == Verb::Patch && is_apply(headers);
        let target = info.resource().filter(|_| writes)?;
        match (target.group, target.resource, target.subresource) {
            ("batch", "jobs", "") => Some(Self::Job),
            ("batch", "cronjobs", "") => Some(Self::CronJob),
            _ => None,
        }
    }

    pub fn schema(self) -> Schema {
        if self == Self::Job { JOB } else { CRON_JOB }
    }

    /// Of the body of a create or a server-side apply.
    pub fn has_ttl_but_no_deadline(
        self,
        encoding: Option<Encoding>,
        body: &Bytes,
    ) -> Result<bool, Unreadable> {
        let job = Document::read(encoding, body.clone(), self.schema())?;
        Ok(self.get(job.fields(), TTL).is_some() && self.deadline_of(job.fields()).is_none())
    }

    pub fn deadline_path(self) -> Vec<&'static str> {
        self.path(DEADLINE)
    }

    fn path(self, name: &'static str) -> Vec<&'static str> {
        match self {
            Self::Job => vec!["spec", name],
            Self::CronJob => vec!["spec", "jobTemplate", "spec", name],
        }
    }

    fn get(self, object: &Value, name: &'static str) -> Option<i64> {
        self.path(name).into_iter().fold(object, |parent, step| &parent[step]).as_i64()
    }

    /// The deadline of an object in the cluster.
    pub fn deadline_of(self, object: &Value) -> Option<i64> {
        self.get(object, DEADLINE)
    }

    /// Whether the deadline would go if `manager` applied the object without it.
    pub fn deadline_is_applied_by(self, object: &Value, manager: &str) -> bool {
        let owns = |entry: &Value| {
            self.path(DEADLINE)
                .iter()
                .fold(&entry["fieldsV1"], |set, step| &set[format!("f:{step}")])
                .is_object()
        };
        let mut entries = items(&object["metadata"]["managedFields"]).iter();
        entries.any(|entry| entry["manager"] == manager && entry["operation"] == "Apply" && owns(entry))
    }
}
