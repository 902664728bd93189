//! The commands that talk to a running proxy.

pub mod budget;
pub mod cache;
mod connect;
mod describe;
pub mod explain;
pub mod policy;
pub mod status;
pub mod tail;

pub use self::connect::Flags;
