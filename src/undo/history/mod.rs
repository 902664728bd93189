//! What was changed, in the store. An entry is what one command did, and a save is one request of it.

mod change;
mod object;
mod problems;
mod prune;
mod read;
mod restored;
mod step;
mod undone;
mod write;

pub use self::change::{Change, Versions};
pub use self::object::SavedObject;
pub use self::problems::{damage, evictions, note_missed, problems};
pub use self::prune::{expire, purge};
pub use self::read::{Entry, WENT_UNSAVED, body, check_key, entries, entry, versions};
pub use self::restored::{Remade, mark_restored, note_remade, note_undone, remade};
pub use self::step::{Content, Stage, Step};
pub use self::undone::{next_to_undo, open_after, open_in_session};
pub use self::write::{Origin, SESSION_VARIABLE, Save, UNDOES_HEADER};

#[cfg(test)]
mod tests;
