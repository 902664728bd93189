//! Works out what a request makes the cluster remove, by reading the cluster with the caller's rights.

mod claims;
mod failure;
mod find;
mod keeper;
mod lister;
mod locks;
mod memory;
mod place;
mod survey;
mod unowned;
pub mod whole;
mod write;

pub use self::find::{cluster_uid, find};
pub use self::lister::{Lister, throttled};
pub use self::locks::{Access, Lock, Locks, Side};
pub use self::memory::{Memory, Requester};
pub use self::place::Place;
pub use self::survey::survey;
pub use self::unowned::TOKEN_TYPE;
pub use self::write::{Removed, Write};
