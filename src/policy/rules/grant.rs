//! What a person has allowed.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::against::Against;
use crate::k8s::catalog::spoken;
use crate::k8s::request::Resource;

/// A person's permission: for one object past every guard, or for every object past one guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub id: i64,
    pub guard: String,
    pub uid: String,
    /// The name of the object with that UID, for people.
    pub object: String,
    pub namespace: String,
    /// Without one, a single-use grant is for the first action that needs it, and any other is for all.
    pub action: Option<Against>,
    /// Whether it ends with the first command that uses it.
    pub single_use: bool,
    pub used: bool,
    /// The login name of whoever gave it.
    pub by: String,
    #[serde(rename = "createTime")]
    pub created: Timestamp,
    #[serde(rename = "expireTime")]
    pub expires: Timestamp,
}

/// What a guard asks a person.
#[derive(Clone, Debug)]
pub struct Question {
    pub text: String,
    /// What a yes allows. Each has an object or a guard, and nothing else yet.
    pub grants: Vec<Grant>,
    pub action: Against,
}

impl Grant {
    pub fn for_object(object: Resource<'_>, uid: &str) -> Self {
        Self {
            uid: uid.into(),
            object: spoken(object),
            namespace: object.namespace.into(),
            ..Self::default()
        }
    }

    /// A used grant is in the facts only for the command that used it. That command may then read the object too, as
    /// `kubectl delete` does while it waits.
    pub fn is_for(&self, action: Against) -> bool {
        self.action.is_none_or(|own| own == action) || self.used && action == Against::Read
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, guard, object, by, .. } = self;
        let what = if guard.is_empty() { object.clone() } else { format!("guard \"{guard}\"") };
        write!(f, "grant {id}, for {what}{}{by}", if by.is_empty() { "" } else { ", from " })
    }
}
