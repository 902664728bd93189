//! What outlives a request: the policy in force, and each context with its cluster.

pub mod cluster;
pub mod commands;
pub mod contexts;
pub mod events;
pub mod pending;
pub mod policies;
mod policy_file;
pub mod reads;
pub mod shared;
pub mod turns;
pub mod types;
pub mod waiting;
