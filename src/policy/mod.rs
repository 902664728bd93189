//! The policy document, its validation, and the rules with their engine. Nothing here does I/O.

mod defaults;
pub mod diff;
mod document;
pub mod lint;
pub mod read;
pub mod rules;

pub use self::defaults::Defaults;
pub use self::document::{API_VERSION, DiscoverySettings, KIND, Policy};
