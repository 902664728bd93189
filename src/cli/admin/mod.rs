//! The commands that talk to a running proxy. Some of them can do without one.

pub mod allow;
mod always_on;
pub mod budget;
pub mod cache;
mod connect;
mod describe;
pub mod explain;
mod offline;
mod pending;
pub mod policy;
pub mod status;
pub mod tail;

pub use self::connect::Flags;
