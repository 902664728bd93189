//! Listeners, TLS and probes.

pub mod identity;
pub mod listener;
pub mod probes;
