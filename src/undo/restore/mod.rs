//! Brings back what an entry of the history holds, with the user's own credentials, and reads it back.
//!
//! `course` has the steps of one undo. `order`, `plan`, `manifest`, `managers`, `refused`, `compare` and `report`
//! are pure.

mod api;
mod census;
mod compare;
mod course;
mod create;
mod finish;
pub(super) mod managers;
pub(super) mod manifest;
mod obstacles;
mod order;
mod outcome;
mod owners;
mod plan;
mod print;
mod read_back;
mod refused;
mod report;
mod run;
mod saved;
mod volumes;
mod workloads;

pub use self::api::Api;
pub use self::course::restore;
pub(super) use self::order::{Stage, stage};
pub(super) use self::owners::Owners;
pub use self::plan::Plan;
pub(super) use self::plan::is_picked_by;
pub use self::print::manifests;
pub(super) use self::report::counts;
pub use self::report::{Report, Summary, Verdict};
pub use self::run::Settings;
pub(super) use self::saved::{built_in, is_terminating};
