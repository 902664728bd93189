//! What replicas share through the cluster: limits in Leases, and Events.

mod events;
mod home;
mod lease;
mod limits;
mod tally;

pub use self::events::Events;
pub use self::home::Home;
pub use self::lease::Leases;
pub use self::limits::{Limits, Reservation};
