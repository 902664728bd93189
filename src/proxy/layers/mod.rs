//! The layers of the stack, one in each file. `proxy::stack` has their order.

pub mod brake;
pub mod cache;
pub mod classify;
pub mod command;
pub mod forward;
pub mod hide_secrets;
pub mod learn;
pub mod locked;
pub mod malformed;
pub mod observe;
pub mod read_only;
pub mod record;
pub mod rescue;
pub mod route;
pub mod rules;
pub mod token_review;
pub mod upgrade;
