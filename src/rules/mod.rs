//! The rules: a request and facts in, decisions out. Nothing here does I/O.

pub mod decision;
pub mod delete_budget;
mod delete_options;
pub mod deletes;
pub mod grace_period;
pub mod job_deadline;
pub mod limit;
pub mod namespace_deletion;
pub mod scope;
pub mod settings;
pub mod uid_precondition;
pub mod units;
