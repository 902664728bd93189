//! `uidPrecondition`: a delete cannot hit a namesake that was created since.

use http::StatusCode;

use super::decision::Finding;
use super::deletes::Edit;
use super::scope::Subject;
use super::settings::{OnUnknown, UidPrecondition, spelled};
use crate::k8s::status::Status;

spelled!(Source {
    /// The request's own precondition.
    Caller = "caller",
    Answer = "answer",
    Watch = "watch",
    /// The caller's earlier delete of this name.
    Delete = "delete",
    Lookup = "lookup",
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Uid {
    Known(String, Source),
    NotFound,
    /// With the reason.
    Unknown(String),
}

impl Default for Uid {
    fn default() -> Self {
        Self::Unknown("no UID was given".into())
    }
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

/// For a delete of one object that has no UID precondition of its own.
pub fn check(settings: &UidPrecondition, subject: Subject<'_>, uid: &Uid) -> Finding<Edit> {
    match (uid, settings.on_unknown) {
        (Uid::Known(uid, source), _) => Finding::Change {
            edit: Edit::Uid(uid.clone()),
            before: "no UID".into(),
            after: format!("uid={uid}"),
            reason: format!("pinned to {}", origin(*source)),
            surprising: false,
        },
        (Uid::NotFound, _) => Finding::Pass("not pinned: the object was not found".into()),
        (Uid::Unknown(why), OnUnknown::Forward) => Finding::Pass(format!("not pinned: {why}")),
        (Uid::Unknown(why), OnUnknown::Deny) => Finding::Refuse(Status::new(
            StatusCode::FORBIDDEN,
            format!(
                "the UID of {} is unknown ({why}) and uidPrecondition.onUnknown is deny; \
                 send preconditions.uid, or read the object first",
                subject.target
            ),
        )),
    }
}

/// For the 409 that a pin caused.
pub fn conflict(subject: Subject<'_>, uid: &str, source: Source) -> String {
    format!(
        "{} has been replaced, and the new object was not deleted: the delete was pinned to {uid}, {}. \
         To delete the new object, read it first",
        subject.target,
        origin(source)
    )
}
