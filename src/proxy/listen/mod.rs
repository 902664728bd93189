//! Listeners, TLS and probes.

mod escaping;
pub mod identity;
pub mod listener;
pub mod probes;
mod readings;
