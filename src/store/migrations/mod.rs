//! Brings what an earlier release has stored up to the present formats.

pub mod clear_text;
pub mod latches;
pub mod one_context;
pub(super) mod schema;
