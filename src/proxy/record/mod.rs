//! Records a write with the version that it replaced and the one that it made, and changes nothing in it.
//!
//! `write` says which writes count. `course` has the steps of one, and `draft` what is known of it so far.
//! `revision` reads what the answers did not show.

mod course;
mod draft;
mod revision;
mod write;

pub use self::course::send;
pub use self::write::{Write, is_recorded_type};
