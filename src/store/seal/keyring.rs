//! The private key in the OS keyring, under the name of its public key. No call here unlocks a keyring.

use std::sync::mpsc;
use std::time::Duration;

use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use keyring::Entry;

const SERVICE: &str = "kubepawl";
/// macOS asks a person before it gives an item to a binary that has been upgraded.
const PATIENCE: Duration = Duration::from_secs(if cfg!(target_os = "macos") { 60 } else { 3 });

/// Why the keyring gave no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("no keyring can be reached from here")]
    NoKeyring,
    #[error("the keyring does not have it")]
    NotThere,
    #[error("the keyring is locked")]
    Locked,
    #[error("the keyring does not answer")]
    Silent,
}

pub fn get(public: &Recipient) -> Result<Identity, Unavailable> {
    let (public, (sender, result)) = (public.clone(), mpsc::channel());
    // D-Bus calls have no timeout, so one that hangs is left behind on its thread.
    _ = std::thread::Builder::new()
        .spawn(move || sender.send(entry(&public).and_then(|it| read(&it, &public))));
    result.recv_timeout(PATIENCE).unwrap_or(Err(Unavailable::Silent))
}

/// Returns whether the keyring now gives it back. It may block for ever.
pub fn put(key: &Identity) -> bool {
    #[cfg(target_os = "macos")]
    let _no_dialogs = security_framework::os::macos::keychain::SecKeychain::disable_user_interaction();
    let public = key.to_public();
    entry(&public).is_ok_and(|entry| {
        entry.set_password(key.to_string().expose_secret()).is_ok() && read(&entry, &public).is_ok()
    })
}

fn read(entry: &Entry, public: &Recipient) -> Result<Identity, Unavailable> {
    let text = entry.get_password().map_err(|error| match error {
        keyring::Error::NoEntry => Unavailable::NotThere,
        _ => Unavailable::Locked,
    })?;
    text.parse().ok().filter(|key: &Identity| key.to_public() == *public).ok_or(Unavailable::NotThere)
}

fn entry(public: &Recipient) -> Result<Entry, Unavailable> {
    #[cfg(target_os = "linux")]
    check_is_unlocked()?;
    Entry::new(SERVICE, &public.to_string()).map_err(|_| Unavailable::NoKeyring)
}

/// The keyring crate would have the desktop prompt for a password, to unlock the default collection or to make one.
#[cfg(target_os = "linux")]
fn check_is_unlocked() -> Result<(), Unavailable> {
    let service = secret_service::blocking::SecretService::connect(secret_service::EncryptionType::Plain);
    let service = service.map_err(|_| Unavailable::NoKeyring)?;
    match service.get_default_collection().and_then(|collection| collection.is_locked()) {
        Ok(false) => Ok(()),
        Ok(true) => Err(Unavailable::Locked),
        Err(_) => Err(Unavailable::NoKeyring),
    }
}
