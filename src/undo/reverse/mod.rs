//! Reverses an entry of the history: what it changed is changed back, what it created is deleted, and `restore` brings
//! back what it deleted.
//!
//! `course` has the steps of one undo, `examine` decides on one object, and `write` carries that out. `fields`,
//! `ownership`, `net`, `schema`, `work`, `words` and `report` are pure.

mod adopted;
mod contents;
mod course;
mod examine;
mod fields;
mod net;
mod ownership;
mod report;
mod run;
mod schema;
mod words;
mod work;
mod write;

pub use self::course::{preview, undo};
pub use self::report::Report;
pub use self::run::Settings;
pub use self::work::Work;
