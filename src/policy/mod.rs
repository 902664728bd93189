//! The policy document, its validation and the live store.

pub mod diff;
mod document;
pub mod lint;
pub mod read;
pub mod rules;

pub use self::document::{API_VERSION, DiscoverySettings, KIND, Policy};
