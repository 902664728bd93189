//! The commands that talk to a running proxy. Some of them can do without one.

pub mod allow;
mod always_on;
pub mod budget;
pub mod cache;
mod connect;
mod describe;
pub mod explain;
pub mod fleet_output;
mod fleet_status;
mod fleet_tail;
mod offline;
mod pending;
pub mod policy;
pub mod sidecars;
pub mod status;
pub mod tail;
pub mod tunnel;

pub use self::connect::Flags;
