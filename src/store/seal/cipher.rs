//! Sealing and opening.

use std::io::{self, Read, Write};

use age::x25519::{Identity, Recipient};

/// How every age file begins.
pub const MAGIC: &[u8] = b"age-encryption.org/";

/// What sealing needs.
#[derive(Clone)]
pub struct PublicKey(pub(super) Recipient);

/// What opening needs.
#[derive(Clone)]
pub struct PrivateKey(pub(super) Identity);

impl PublicKey {
    pub fn seal(&self, clear: &[u8]) -> io::Result<Vec<u8>> {
        let mut sealed = Vec::with_capacity(clear.len() + 512);
        self.seal_stream(clear, &mut sealed).map(|()| sealed)
    }

    pub fn seal_stream(&self, mut clear: impl Read, sealed: impl Write) -> io::Result<()> {
        let recipients = std::iter::once(&self.0 as &dyn age::Recipient);
        let encryptor = age::Encryptor::with_recipients(recipients).map_err(io::Error::other)?;
        let mut writer = encryptor.wrap_output(sealed)?;
        io::copy(&mut clear, &mut writer)?;
        writer.finish().map(drop)
    }
}

impl PrivateKey {
    /// `None` if it was sealed for another key, or has been changed.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        age::decrypt(&self.0, sealed).ok()
    }
}
