//! The report: what clients do wrong, and the rights that they need, from the traffic that passes anyway.
//!
//! It makes no request, and keeps only names, hashes and counts, in a fixed amount of memory.

mod checks;
pub mod finding;
mod informers;
mod ledger;
mod probes;
pub mod reporter;
pub mod request;
pub mod rights;
pub mod role;
mod streaks;
