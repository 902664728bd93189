//! Text that stays text, and enums that have one spelling. Nothing here does I/O.

pub mod escape;
pub mod keyword;
