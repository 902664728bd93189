//! What the cluster says of its resource types.

pub mod dry_run;
pub mod kinds;
pub mod version;
