//! Reads all that a request is about to remove, and writes it to the history.

pub mod contents;
pub mod unseen;
