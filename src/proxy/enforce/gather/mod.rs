//! Looks up what the rules ask for, with the rights of the caller.

pub mod facts;
pub mod gatherer;
pub mod impact;
mod named;
mod remembered;
pub mod write;
