//! The rules: a request and facts in, a plan out. Nothing here does I/O.
//!
//! [`rule`] has the trait, and [`engine`] the list. A rule's file imports neither the engine nor another rule.

pub mod against;
#[cfg(test)]
mod cases;
mod context_name;
mod dead_entry;
pub mod decision;
pub mod delete_budget;
mod delete_options;
mod empty_name;
pub mod engine;
pub mod facts;
pub mod grace_period;
pub mod grant;
mod job_deadline;
pub mod limit;
mod namespace_deletion;
pub mod own;
pub mod protect;
pub mod request;
pub mod resource_name;
pub mod rule;
pub mod scope;
pub mod section;
pub mod uid_precondition;
pub mod undo;
pub mod units;
pub mod write_loop;
