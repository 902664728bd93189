//! What the readers of both protocols share.

use std::borrow::Cow;

use crate::k8s::query::escape_raw_url;
use crate::proxy::{MAX_URL_BYTES, URL_TOO_LONG};

/// The most of one line or one block of headers that is held. hyper refuses half as much.
pub const MAX_HELD: usize = 2 << 20;

/// Escapes a URL, or replaces one that the `http` crate could not hold.
pub fn escape(url: &[u8]) -> Cow<'_, [u8]> {
    let url = escape_raw_url(url);
    if url.len() > MAX_URL_BYTES { URL_TOO_LONG.as_bytes().into() } else { url }
}

/// What a protocol's reader made of the start of its input.
pub struct Step {
    pub used: usize,
    /// How many bytes after those hold no URL, such as a body.
    pub then_pass: u64,
}
