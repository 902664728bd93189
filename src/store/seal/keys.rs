//! One store's key: which it is, where its private half is, and making it.
//!
//! A new key is written to a file first, and moved into the keyring behind the request's back. So no save waits on a
//! keyring, and at every moment the key is somewhere that outlasts the process.

use std::path::{Path, PathBuf};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{env, fs};

use age::x25519::Recipient;
use anyhow::{Context, bail};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::cipher::{MAGIC, PrivateKey, PublicKey};
use super::key_file::{self, KeyFile};
use super::keyring::{self, Unavailable};
use crate::store::error::KeyError;
use crate::store::files::{self, Stored, create_private};

const KEY: &str = "history.key";
const RECORD: &str = "history-key.json";
const START_ANEW: &str = "`kubepawl history --purge` erases the entries, and starts anew";
/// How long a process stays, at its end, for a key that it is moving. After that the key remains in its file.
const MOVE_PATIENCE: Duration = Duration::from_secs(2);

/// Ends when the move does.
static MOVING: Mutex<Option<mpsc::Receiver<()>>> = Mutex::new(None);

/// Where a new key is put.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyPlace {
    /// The keyring, or else a file under `$XDG_DATA_HOME`.
    Users,
    /// The store's own directory, which may be all that a CI runner keeps.
    InStore,
    /// `--history-key`. No other key is used.
    File(PathBuf),
}

/// The key of the store in one directory.
pub struct Keys {
    dir: PathBuf,
    pub place: KeyPlace,
    private: OnceLock<Result<PrivateKey, KeyError>>,
}

/// `history-key.json`. It is apart from the database, so that damage there cannot lose it.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    public_key: String,
    /// Relative to the store's directory. `None` for the keyring.
    file: Option<PathBuf>,
}

impl Keys {
    pub fn new(dir: PathBuf, place: KeyPlace) -> Self {
        Self { dir, place, private: OnceLock::new() }
    }

    /// The key to seal for, which is made if the history has never had one. It asks no keyring.
    pub fn public(&self, db: &Connection) -> anyhow::Result<PublicKey> {
        if let Some(key) = self.agreed()? {
            return Ok(PublicKey(key));
        }
        // Many first commands may start at once.
        let turn = create_private(&self.dir.join(RECORD).with_extension("lock"))?;
        turn.lock()?;
        self.agreed()?.map_or_else(|| self.choose(db), Ok).map(PublicKey)
    }

    /// The key to open with. It may ask the keyring, and block for a few seconds.
    pub fn private(&self) -> Result<PrivateKey, KeyError> {
        self.private.get_or_init(|| self.find_private()).clone()
    }

    /// Says so if the private key's file is gone, or holds another key. It asks no keyring.
    pub fn absence(&self) -> Option<String> {
        let record = self.record().ok()??;
        let file = self.named().map(PathBuf::from).or_else(|| Some(self.dir.join(record.file.as_ref()?)))?;
        let is_there =
            key_file::read(&file).ok().flatten().is_some_and(|it| it.public.to_string() == record.public_key);
        // It may have moved into the keyring just now.
        (!is_there && self.record().ok()? == Some(record))
            .then(|| format!("the history's key is no longer in {}, and undo needs it", file.display()))
    }

    /// Once the history is empty, lets a new key take the place of one that is lost.
    pub fn forget_if_lost(&self) -> std::io::Result<()> {
        let is_lost = match self.record() {
            Ok(None) => false,
            Ok(Some(Record { file: None, public_key })) => public_key.parse().map_or(true, |public| {
                matches!(keyring::get(&public), Err(Unavailable::NotThere | Unavailable::NoKeyring))
            }),
            Ok(Some(_)) => self.absence().is_some(),
            Err(_) => true,
        };
        if is_lost { fs::remove_file(self.dir.join(RECORD)) } else { Ok(()) }
    }

    /// Each file in which the private key may be.
    pub fn files(&self) -> Vec<PathBuf> {
        let recorded = self.record().ok().flatten().and_then(|record| record.file);
        recorded.map(|file| self.dir.join(file)).into_iter().chain(self.own_file()).collect()
    }

    fn named(&self) -> Option<&Path> {
        if let KeyPlace::File(file) = &self.place { Some(file) } else { None }
    }

    /// A damaged one counts as none. The key that takes its place must then open what is saved.
    fn record(&self) -> anyhow::Result<Option<Record>> {
        Ok(match files::inspect::<Record>(&self.dir.join(RECORD))? {
            Stored::Found(record) if record.public_key.parse::<Recipient>().is_ok() => Some(record),
            _ => None,
        })
    }

    fn recorded_key(&self) -> anyhow::Result<Option<Recipient>> {
        Ok(self.record()?.and_then(|record| record.public_key.parse().ok()))
    }

    /// The recorded key, unless `--history-key` names another.
    fn agreed(&self) -> anyhow::Result<Option<Recipient>> {
        let named = self.named().map(key_file::read).transpose()?.flatten();
        Ok(self.recorded_key()?.filter(|key| named.is_none_or(|named| named.public == *key)))
    }

    /// Takes the key that is in our place, or makes one there. Never one that would strand what is saved.
    fn choose(&self, db: &Connection) -> anyhow::Result<Recipient> {
        let file = self.own_file().ok_or_else(|| {
            KeyError("there is no home directory to keep the history's key in; pass --history-key".into())
        })?;
        let newest = "SELECT body FROM bodies WHERE substr(body, 1, length(?1)) = ?1 ORDER BY rowid DESC";
        let sample: Option<Vec<u8>> = db.query_row(newest, [MAGIC], |row| row.get(0)).optional()?;
        let is_new = sample.is_none() && !file.exists() && key_file::create(&file)?;
        let Some(KeyFile { public, private }) = key_file::read(&file)? else { bail!(missing(&file)) };
        if sample
            .is_some_and(|sample| private.clone().and_then(|key| PrivateKey(key).open(&sample)).is_none())
        {
            bail!(wrong(&file));
        }
        let (record_file, public_key) = (self.dir.join(RECORD), public.to_string());
        let kept_in = if self.place == KeyPlace::InStore { KEY.into() } else { std::path::absolute(&file)? };
        files::store(&record_file, &Record { public_key: public_key.clone(), file: Some(kept_in) })?;
        if let Some(key) = private.filter(|_| is_new && self.place == KeyPlace::Users) {
            let (is_moving, end) = mpsc::channel();
            *MOVING.lock() = Some(end);
            _ = std::thread::Builder::new().name("keyring".into()).spawn(move || {
                if keyring::put(&key)
                    && files::store(&record_file, &Record { public_key, file: None }).is_ok()
                {
                    _ = fs::remove_file(file);
                }
                drop(is_moving);
            });
        }
        Ok(public)
    }

    fn own_file(&self) -> Option<PathBuf> {
        match &self.place {
            KeyPlace::File(file) => Some(file.clone()),
            KeyPlace::InStore => Some(self.dir.join(KEY)),
            KeyPlace::Users => Some(users_key_dir()?.join(KEY)),
        }
    }

    fn find_private(&self) -> Result<PrivateKey, KeyError> {
        let record = self
            .record()
            .context("cannot tell the history's key")
            .map_err(|it| KeyError(format!("{it:#}")))?;
        let public = record.as_ref().and_then(|record| record.public_key.parse::<Recipient>().ok());
        let from_file = |file: &Path| match key_file::read(file)? {
            None => Err(missing(file)),
            Some(found) if public.as_ref().is_some_and(|public| *public != found.public) => Err(wrong(file)),
            Some(found) => found.private.map(PrivateKey).ok_or_else(|| {
                KeyError(format!(
                    "{} holds only the public key; pass the private one with --history-key",
                    file.display()
                ))
            }),
        };
        if let Some(file) = self.named() {
            return from_file(file);
        }
        let recorded = record.and_then(|record| record.file).map(|file| self.dir.join(file));
        // A home directory that was moved has it in the usual place, and no longer in the recorded one.
        let mut found = recorded.iter().cloned().chain(self.own_file()).map(|file| from_file(&file));
        let first = match found.next() {
            Some(Ok(key)) => return Ok(key),
            Some(Err(error)) => error,
            None => missing(&self.dir.join(RECORD)),
        };
        if let Some(key) = found.find_map(Result::ok) {
            return Ok(key);
        }
        let Some(public) = public.filter(|_| recorded.is_none() || self.place == KeyPlace::Users) else {
            return Err(first);
        };
        keyring::get(&public).map(PrivateKey).map_err(|why| match why {
            _ if recorded.is_some() => first,
            Unavailable::Locked | Unavailable::Silent => {
                KeyError(format!("the history's key is in your keyring, and {why}; unlock it, and try again"))
            }
            _ => KeyError(format!(
                "the history's key {public} was put in your keyring, and {why}; run this in your desktop's session, \
                 or pass a copy with --history-key. Failing that, {START_ANEW}"
            )),
        })
    }
}

/// Where the key of the user's own store is, if it is not in the keyring.
pub fn users_key_dir() -> Option<PathBuf> {
    let xdg = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(xdg.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("kubepawl"))
}

fn missing(file: &Path) -> KeyError {
    KeyError(format!(
        "the history's key is missing from {}; put it back, or name it with --history-key. Failing that, {START_ANEW}",
        file.display()
    ))
}

fn wrong(file: &Path) -> KeyError {
    KeyError(format!(
        "{} is not the key that the history was sealed for; name the right one with --history-key. Failing that, {START_ANEW}",
        file.display()
    ))
}

/// Call it before the process ends. It waits only in the one process that has made a key.
pub fn wait_for_keyring() {
    if let Some(end) = MOVING.lock().take() {
        _ = end.recv_timeout(MOVE_PATIENCE);
    }
}
