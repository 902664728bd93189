//! Delete budgets. `stored` limits are in SQLite, shared ones are in Leases, and `limits` joins the two.

mod alone;
pub mod lease;
pub mod limits;
mod moves;
pub mod stored;
pub mod tally;
