//! Works out what a request makes the cluster remove, by reading the cluster with the caller's rights.

mod claims;
mod dry_run;
mod failure;
mod find;
mod keeper;
mod kinds;
mod lister;
mod locks;
mod memory;
mod place;
mod survey;
mod unowned;
mod version;
pub mod whole;
mod write;

pub use self::dry_run::honours_dry_run;
pub use self::find::{cluster_uid, find};
pub use self::kinds::{Kinds, group_version};
pub use self::lister::{Lister, in_turn};
pub use self::locks::{Access, Lock, Locks};
pub use self::memory::{Asker, Memory};
pub use self::place::Place;
pub use self::survey::survey;
pub use self::version::lossless;
pub use self::write::{Removed, Write, spec_can_remove};
