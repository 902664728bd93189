//! All that reads what an earlier release has stored. Nothing else knows of old formats.

pub mod latches;
pub mod one_context;
pub(super) mod schema;
