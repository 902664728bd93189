//! A key in a file, as `age-keygen` writes one.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};

use crate::store::error::KeyError;
use crate::store::files::create_private_dir;

/// No key file is longer, so naming a device by mistake costs nothing.
const MAX_BYTES: u64 = 64 << 10;

/// What a key file holds. A public key alone is enough for a proxy that only saves.
pub struct KeyFile {
    pub public: Recipient,
    pub private: Option<Identity>,
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<KeyFile>, KeyError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => {
            return Err(KeyError(format!("cannot read the history's key {}: {error}", path.display())));
        }
        Ok(_) => {}
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines = || text.lines().map(str::trim);
    let private = lines().find_map(|line| line.parse::<Identity>().ok());
    let public =
        private.as_ref().map(Identity::to_public).or_else(|| lines().find_map(|line| line.parse().ok()));
    let not_a_key =
        || KeyError(format!("{} holds no key for the history; `age-keygen` writes one", path.display()));
    Ok(Some(KeyFile { public: public.ok_or_else(not_a_key)?, private }))
}

/// Makes a new key, which only its owner can read. Returns false, and changes nothing, if the file exists.
pub fn create(path: &Path) -> Result<bool, KeyError> {
    let write = || -> io::Result<()> {
        let (key, dir) = (Identity::generate(), path.parent().unwrap_or(Path::new(".")));
        create_private_dir(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        writeln!(file, "# public key: {}\n{}", key.to_public(), key.to_string().expose_secret())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        File::open(dir)?.sync_all()
    };
    match write() {
        Ok(()) => Ok(true),
        Err(_) if path.exists() => Ok(false),
        Err(error) => Err(KeyError(format!(
            "cannot write the history's key {}: {error}; name another place with --history-key",
            path.display()
        ))),
    }
}
