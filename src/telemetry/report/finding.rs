//! What the report says.

use jiff::Timestamp;
use serde::Serialize;

use crate::text::keyword::keywords;

keywords!(
    /// A bad habit. Each has a file in `checks`.
    Kind {
        WriteLoop = "writeLoop",
        CreateFlood = "createFlood",
        Polling = "polling",
        RetryStorm = "retryStorm",
        BigList = "bigList",
        WatchChurn = "watchChurn",
        DeprecatedApi = "deprecatedApi",
        Forbidden = "forbidden",
    }
);

impl Kind {
    /// The usual one.
    pub fn cure(self) -> &'static str {
        match self {
            Self::WriteLoop => "compare before you write, and give each field one owner",
            Self::CreateFlood => "reuse a fixed name, or delete what is done with",
            Self::Polling => "use a watch or an informer",
            Self::RetryStorm => "back off exponentially, and give up on what cannot pass",
            Self::BigList => "set a limit and page, add a selector, or use an informer",
            Self::WatchChurn => "keep the watch open, and resume from the last resourceVersion",
            Self::DeprecatedApi => "move to its replacement",
            Self::Forbidden => "grant the right, or stop asking; `report -o role` prints the Role",
        }
    }
}

/// One habit of one client.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub kind: Kind,
    pub context: String,
    pub user_agent: String,
    pub verb: String,
    /// Empty for all of them, and for what is in none.
    pub namespace: String,
    /// As in `configmap/state`, `secrets` or `/metrics`.
    pub object: String,
    /// The requests that showed the habit.
    pub count: u64,
    pub first_time: Timestamp,
    pub last_time: Timestamp,
    /// Of their bodies, both ways.
    pub bytes: u64,
    /// How long their answers took, in all. A watch adds none.
    pub waited_seconds: f64,
    pub detail: String,
    pub cure: String,
}

/// The findings, and what they were made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub findings: Vec<Finding>,
    /// How many were looked at.
    pub requests: u64,
    pub bytes: u64,
    pub start_time: Timestamp,
    pub end_time: Timestamp,
    /// Counters that were still in use when they had to make room. A habit may have been missed.
    pub dropped_counters: u64,
    /// Requests whose finding is left out, because there are so many of its kind.
    pub unlisted_requests: u64,
}
