//! The apiserver: where it is, the credentials for it, and connections to it.

mod apiserver;
pub mod background;
mod call;
mod dial;
mod error;
mod exec;
mod http2;
pub mod kubeconfig;
pub mod kuberc;
mod login;
mod oidc;
mod paths;
mod pool;
mod redirect;
mod session;
pub mod target;
mod tls;
mod whoami;

pub use self::apiserver::{ANONYMOUS_TOKEN, Upstream};
pub use self::call::{Call, Observer};
pub use self::error::Error;
pub use self::exec::Launch;
pub use self::paths::{find_program, is_program};
pub use self::pool::Lane;
pub use self::session::Credentials;
