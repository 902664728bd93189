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
mod managers;
mod manifest;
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
pub use self::plan::Plan;
pub use self::print::manifests;
pub use self::report::{Summary, Verdict};
pub use self::run::Settings;
