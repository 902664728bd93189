//! A command's side of the background process, which keeps connections, logins and discovery warm between commands.
//! `app::background` is the other side.
//!
//! It carries only reads that end by themselves, so whatever becomes of it, the command can ask the apiserver again.
//! Writes, watches and tunnels use the command's own connections, and every rule runs in the command's own proxy.

mod client;
mod place;
mod relay;
pub mod wire;

pub use self::client::{Background, Loan};
pub use self::place::Place;
pub use self::relay::{MaxAge, Relay, is_relayed};
pub use self::wire::Way;
