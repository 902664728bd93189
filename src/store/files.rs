//! Files in the state directory: written atomically, versioned, and never silently replaced.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The format of every stored file. A change needs a migration in [`load`].
const VERSION: u64 = 1;

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u64,
    #[serde(flatten)]
    content: &'a T,
}

/// Makes a directory, and those above it, that only their owner can enter.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Opens a file that only its owner can read, and creates it if need be.
pub fn create_private(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Replaces `path` in one step, so that a reader or a crash sees the old content or the new.
pub fn write_atomically(path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(content)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(dir)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Stores a struct as JSON that only its owner can read.
pub fn store<T: Serialize>(path: &Path, content: &T) -> anyhow::Result<()> {
    write_atomically(path, &serde_json::to_vec_pretty(&Versioned { version: VERSION, content })?, 0o600)
}

/// What [`load`] found.
#[derive(Debug, PartialEq, Eq)]
pub enum Stored<T> {
    Missing,
    Found(T),
    /// The file was set aside; the text says why and where, and has been logged.
    Damaged(String),
}

/// A file that a later release wrote.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} has format version {found} and this kubepawl reads version {known}; \
     upgrade kubepawl or use another --state-dir",
    path.display()
)]
pub struct LaterVersion {
    pub path: PathBuf,
    pub found: u64,
    pub known: u64,
}

/// Reads what [`store`] wrote. A file from a later release is an error, and stays where it is.
pub fn load<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Stored<T>> {
    match inspect(path)? {
        Stored::Damaged(problem) => set_aside(path, &problem).map(Stored::Damaged),
        other => Ok(other),
    }
}

/// Like [`load`], but a damaged file stays where it is, and the text only says what is wrong with it.
pub fn inspect<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Stored<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Stored::Missing),
        other => other.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // serde's messages can quote the content, which may be a key, so they are left out.
    let problem = match serde_json::from_slice::<serde_json::Value>(&bytes) {
        Err(error) => format!("it is not JSON at line {}", error.line()),
        Ok(value) => match value["version"].as_u64() {
            Some(VERSION) => match serde_json::from_value(value) {
                Ok(content) => return Ok(Stored::Found(content)),
                Err(_) => "a field is missing or invalid".to_owned(),
            },
            Some(found) if found > VERSION => {
                bail!(LaterVersion { path: path.into(), found, known: VERSION })
            }
            _ => "it has no format version".to_owned(),
        },
    };
    Ok(Stored::Damaged(problem))
}

/// Renames a damaged file to a name that no other has, logs it, and returns the report.
pub fn set_aside(path: &Path, problem: &str) -> anyhow::Result<String> {
    let aside = name_aside(path);
    fs::rename(path, &aside).with_context(|| format!("cannot set {} aside", path.display()))?;
    let report = damage_report(path, problem, &aside);
    tracing::warn!(report, "stored state was set aside");
    Ok(report)
}

/// The first `NAME.damaged-N` that is free.
pub fn name_aside(path: &Path) -> PathBuf {
    let mut names = (1..).map(|n| path.with_added_extension(format!("damaged-{n}")));
    names.find(|name| !name.exists()).unwrap_or_default()
}

pub fn damage_report(path: &Path, problem: &str, aside: &Path) -> String {
    format!("{} is damaged ({problem}) and was moved to {}", path.display(), aside.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Content {
        port: u16,
    }

    #[test]
    fn stored_content_comes_back_and_is_private() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.json");
        assert_eq!(load::<Content>(&path).unwrap(), Stored::Missing);
        store(&path, &Content { port: 7 }).unwrap();
        assert_eq!(load(&path).unwrap(), Stored::Found(Content { port: 7 }));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn each_damaged_file_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.json");
        for (n, text) in (1..).zip(["{", r#"{"port":7}"#, r#"{"version":1,"port":"secret"}"#]) {
            fs::write(&path, text).unwrap();
            let Stored::<Content>::Damaged(report) = load(&path).unwrap() else { panic!("{text}") };
            assert!(!report.contains("secret"), "{report}");
            assert_eq!(fs::read_to_string(dir.path().join(format!("a.json.damaged-{n}"))).unwrap(), text);
        }
    }

    #[test]
    fn a_later_format_is_an_error_and_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a.json");
        fs::write(&path, r#"{"version":2}"#).unwrap();
        assert!(load::<Content>(&path).unwrap_err().to_string().contains("version 2"));
        assert!(path.exists());
    }
}
