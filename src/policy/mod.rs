//! The policy document, its validation and the live store.

pub mod diff;
mod document;
pub mod read;
mod section;
pub mod store;

pub use self::document::{API_VERSION, COMMENTED_DEFAULT, DiscoverySettings, KIND, Policy};
