//! What a request did to one object, and the object's content on either side of that.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a request did to an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    #[default]
    Deleted,
    Created,
    Changed,
}

impl Change {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deleted => "deleted",
            Self::Created => "created",
            Self::Changed => "changed",
        }
    }
}

/// Whole objects as the apiserver gave them. Its JSON is stored, so a field can be added, and none removed or renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    /// The version that the request replaced or deleted.
    pub before: Option<Value>,
    /// The version that it made. `None` too if no answer came.
    pub after: Option<Value>,
}
