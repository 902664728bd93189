//! Where Secrets' values are in the API, and how they are kept out of its answers.
//!
//! Only JSON is masked, and an answer that may hold a value is asked for as JSON. A protobuf list could not be masked
//! as it streams, since it begins with its length.

mod failure;
mod holder;
mod manifest;
mod mask;
mod object;
pub mod release;
pub mod request;
mod socket;
mod stream;

pub use self::failure::without_quotes;
pub use self::holder::Holder;
pub use self::mask::Undecodable;

pub use self::socket::SocketMasker;
pub use self::stream::Masker;
