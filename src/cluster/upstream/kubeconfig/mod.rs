//! Finds the apiserver and the credentials for it, as kubectl does. Errors never quote a value.

mod change;
pub mod document;
mod entry;
mod merged;
mod source;
mod user;

pub(super) use self::change::locked;
pub use self::merged::{Kubeconfig, NO_CONTEXT};
pub use self::source::Source;
