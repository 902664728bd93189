//! Taking a delete back: `save` reads what is about to go, `history` keeps it, and `restore` brings it back.

pub mod command_line;
pub mod difference;
pub mod history;
pub mod restore;
pub mod save;
