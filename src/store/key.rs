//! What tells one cluster's rows from another's.

use serde::{Deserialize, Serialize};

/// A cluster's name in the store: its server's URL, written one way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClusterKey(pub String);
