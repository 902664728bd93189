//! Brings back what an entry of the history holds, with the user's own credentials.

mod api;
mod manifest;
mod plan;
mod repair;
mod report;
mod restore;

pub use self::plan::Plan;
pub use self::report::Summary;
pub use self::restore::{Restorer, manifests};
