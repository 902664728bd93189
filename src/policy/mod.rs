//! The policy document, its validation, and the rules with their engine. Nothing here does I/O.

pub mod ceilings;
mod defaults;
pub mod diff;
mod document;
pub mod floor;
pub mod lint;
pub mod read;
pub mod rules;

pub use self::defaults::Defaults;
pub use self::document::{API_VERSION, DiscoverySettings, KIND, Policy};
