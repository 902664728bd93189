//! Works out what a request makes the cluster remove, by reading the cluster with the caller's rights.

mod batch;
mod claims;
mod failure;
mod find;
mod keeper;
mod lister;
mod locks;
mod memory;
mod notes;
mod place;
mod survey;
mod throttle;
mod unowned;
pub mod whole;
mod write;

pub use self::batch::Batch;
pub use self::find::{cluster_uid, find};
pub use self::lister::Lister;
pub use self::locks::{Access, Lock, Locks, Side};
pub use self::memory::{Memory, Requester};
pub use self::notes::TypeMemory;
pub use self::place::{Place, TOKEN_TYPE};
pub use self::survey::{survey, survey_with};
pub use self::throttle::throttled;
pub use self::write::{Removed, Write};
