//! The Kubernetes API's wire formats. Nothing here does I/O.

pub mod body;
pub mod caller;
pub mod query;
pub mod request;
pub mod scan;
pub mod status;
