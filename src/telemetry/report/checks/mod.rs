//! One check for each kind of finding. A check is told of requests and their times, and does no I/O.

pub mod big_list;
#[cfg(test)]
pub mod cases;
pub mod create_flood;
pub mod deprecated_api;
pub mod forbidden;
pub mod polling;
pub mod retry_storm;
pub mod watch_churn;
pub mod write_loop;
