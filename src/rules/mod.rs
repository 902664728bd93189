//! The rules: a request and facts in, decisions out. Nothing here does I/O.

pub mod scope;
pub mod settings;
