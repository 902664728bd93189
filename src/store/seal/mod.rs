//! Encrypts what the history holds. Each sealed value is an [age](https://age-encryption.org) file of its own, so
//! that it can be erased or salvaged alone.

#![expect(
    deprecated,
    reason = "age prefers post-quantum keys, whose header is 1.5 KB: as much as a small object"
)]

mod cipher;
mod key_file;
mod keyring;
mod keys;

pub use self::cipher::{MAGIC, PrivateKey, PublicKey};
pub use self::keys::{KeyPlace, Keys, users_key_dir, wait_for_keyring};
