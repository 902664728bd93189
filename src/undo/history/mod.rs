//! What was deleted, in the store. An entry is what one command deleted, and a save is one request of it.

mod object;
mod problems;
mod prune;
mod read;
mod restored;
mod write;

pub use self::object::SavedObject;
pub use self::problems::{damage, evictions, note_missed, problems};
pub use self::prune::{expire, purge};
pub use self::read::{Entry, WENT_UNSAVED, body, entries, entry};
pub use self::restored::{Remade, mark_restored, note_remade};
pub use self::write::{Origin, Save};

#[cfg(test)]
mod tests;
