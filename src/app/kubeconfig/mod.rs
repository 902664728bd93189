//! The kubeconfig that sends clients through the proxy, and what becomes of their edits to it.

mod document;
mod edits;
mod file;
mod users;

pub use self::document::generate;
pub use self::file::{Choices, Generated};
