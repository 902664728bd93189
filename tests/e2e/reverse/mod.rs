//! `undo` of any change, with all controllers running.

mod helm;

use crate::support::*;
use crate::undo::{User, WITH_SECRETS};

fn user() -> User {
    User::on(fully_controlled(), WITH_SECRETS)
}
