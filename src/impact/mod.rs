//! Works out what a delete takes along, by reading the cluster with the caller's rights.

mod claims;
mod doom;
mod find;
mod keeper;
mod kinds;
mod lister;
mod memory;
mod survey;
mod version;
pub mod whole;

pub use self::claims::goes_with_claim;
pub use self::doom::doom;
pub use self::find::{cluster_uid, find};
pub use self::kinds::Kinds;
pub use self::lister::{Lister, Place, in_turn};
pub use self::memory::{Asker, Memory};
pub use self::survey::survey;
pub use self::version::lossless;
