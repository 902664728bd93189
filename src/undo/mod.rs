//! Taking a command back: `save` reads what is about to go, and `history` keeps that and every other change. `reverse`
//! undoes an entry, and has `restore` bring back what it deleted.

pub mod command_line;
pub mod difference;
pub mod history;
pub mod restore;
pub mod reverse;
pub mod save;
