//! Creates and opens the database, and replaces one that is damaged with what can be salvaged of it.
//!
//! A database appears under its name only when it is whole, and a replacement already holds the record of
//! the damage. So an empty file is always damage, and no kill can make lost state look like a first start.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};

use super::error::{self, Damaged};
use super::files::{self, create_private, create_private_dir};
use super::migrations::schema;
use super::salvage::{PAGE_BYTES, salvage};

/// An open database.
pub struct Database {
    pub connection: Connection,
    /// No job has run on this connection.
    pub is_new: bool,
    inode: u64,
}

impl Database {
    pub fn open(path: &Path, deadline: Instant) -> anyhow::Result<Self> {
        let _turn = take_turn(path, deadline)?;
        if !path.try_exists()? {
            install(path, None)?;
        }
        Self::connect(path, deadline).or_else(|error| {
            let Some(problem) = error::damage(&error) else { return Err(error) };
            install(path, Some(problem))?;
            Self::connect(path, deadline)
        })
    }

    /// For damage that shows while it is in use. Another process may have replaced it already.
    pub fn replace(self, path: &Path, problem: &str, deadline: Instant) -> anyhow::Result<Self> {
        let _turn = take_turn(path, deadline)?;
        let is_current = self.is_at(path);
        drop(self);
        if is_current {
            install(path, Some(problem))?;
        }
        Self::connect(path, deadline)
    }

    /// False once the file has been replaced, removed or emptied.
    pub fn is_at(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|found| found.ino() == self.inode && found.len() > 0)
    }

    fn connect(path: &Path, deadline: Instant) -> anyhow::Result<Self> {
        let found = fs::metadata(path)?;
        // SQLite would take either for a new database, and delete its log.
        ensure!(found.len() > 1, Damaged("it is empty"));
        let mut connection = open_existing(path)?;
        // Closing must not write to a file that is damaged, or a later release's.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.busy_timeout(deadline.saturating_duration_since(Instant::now()))?;
        connection.set_prepared_statement_cache_capacity(64);
        // A sidecar has no directory for temporary files. On macOS, only a full fsync gets past the drive's cache.
        connection.execute_batch(
            "PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;
             PRAGMA journal_size_limit = 4194304; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON",
        )?;
        schema::upgrade(&mut connection, path)?;
        check(&connection)?;
        Ok(Self { connection, is_new: true, inode: found.ino() })
    }
}

/// For a disk that cannot be written. It can neither upgrade nor salvage.
pub fn open_read_only(path: &Path) -> anyhow::Result<Connection> {
    // SQLite reads a log only beside its `-shm`. With no log, it is told not to make one.
    let has_log = fs::metadata(beside(path, "-wal")).is_ok_and(|log| log.len() > 0);
    let (absolute, how) = (std::path::absolute(path)?, if has_log { "readonly_shm" } else { "immutable" });
    let uri = format!("file:{}?{how}=1", percent_encode(absolute.as_os_str().as_bytes(), NON_ALPHANUMERIC));
    let db = Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    ensure!(schema::is_current(&db, path)?, "it has yet to be upgraded");
    Ok(db)
}

/// The databases that were set aside as damaged, and their logs.
pub fn set_aside(path: &Path) -> Vec<PathBuf> {
    let prefix = beside(path, ".damaged-");
    let files = fs::read_dir(parent(path)).into_iter().flatten().flatten().map(|file| file.path());
    let mut files: Vec<_> =
        files.filter(|file| file.as_os_str().as_bytes().starts_with(prefix.as_os_str().as_bytes())).collect();
    files.sort();
    files
}

/// All but the history, since every `run` would pay for its length. Damage there shows when it is read.
fn check(db: &Connection) -> anyhow::Result<()> {
    let damaged = "SELECT EXISTS (SELECT 1 FROM sqlite_schema AS tables, pragma_quick_check(tables.name)
        WHERE type = 'table' AND tables.name NOT IN ('entries', 'saves', 'saved', 'bodies') AND quick_check != 'ok')
        OR NOT EXISTS (SELECT 1 FROM clock) OR NOT EXISTS (SELECT 1 FROM history)";
    ensure!(!db.query_row(damaged, [], |row| row.get::<_, bool>(0))?, Damaged("it is cut short or garbled"));
    Ok(())
}

fn open_existing(path: &Path) -> anyhow::Result<Connection> {
    // SQLite would read a relative path that starts with `file:` as a URI.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::open_with_flags(std::path::absolute(path)?, flags)?)
}

/// One process at a time opens or replaces the database, for as long as it keeps the result.
fn take_turn(path: &Path, deadline: Instant) -> anyhow::Result<File> {
    create_private_dir(parent(path))?;
    let lock = create_private(&beside(path, "-lock"))?;
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => bail!(error),
            Err(TryLockError::WouldBlock) => {
                let busy = rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_BUSY), None);
                ensure!(Instant::now() < deadline, busy);
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

/// Puts a new database at `path`. With a `problem`, the one that is there is salvaged, and kept under another name.
fn install(path: &Path, problem: Option<&str>) -> anyhow::Result<()> {
    let (new, aside, log) = (beside(path, "-new"), files::name_aside(path), beside(path, "-wal"));
    let fill = |db: &Connection| problem.map(|problem| take_over(db, path, problem, &aside)).transpose();
    // On a full disk the damaged one stays, to be salvaged when there is room.
    let report = build(&new, fill).inspect_err(|_| _ = fs::remove_file(&new))?;
    if report.is_some() {
        fs::hard_link(path, &aside).or_else(|_| fs::copy(path, &aside).map(drop))?;
        unless_missing(fs::rename(&log, beside(&aside, "-wal")))?;
    }
    // The old log must never be replayed into the new database.
    unless_missing(fs::remove_file(&log))?;
    unless_missing(fs::remove_file(beside(path, "-shm")))?;
    fs::rename(new, path)?;
    File::open(parent(path))?.sync_all()?;
    if let Some(report) = report {
        tracing::warn!(
            report,
            "stored state was set aside; every limit with a latch is shut until it is reset"
        );
    }
    Ok(())
}

/// Gives `db` what is left of the damaged database, and the record of the damage. Returns the report.
fn take_over(db: &Connection, damaged: &Path, problem: &str, aside: &Path) -> anyhow::Result<String> {
    let salvaged = salvage(damaged, &beside(damaged, "-wal"), db)?;
    let report = format!("{}; salvaged {salvaged}", files::damage_report(damaged, problem, aside));
    let kept_as = aside.file_name().unwrap_or_default().to_string_lossy();
    db.execute("INSERT INTO damage (report, kept_as) VALUES (?, ?)", [&report, &*kept_as])?;
    // A window may have lost deletes, and a row that says "open" may be older than one that was lost.
    db.execute("UPDATE limits SET latched = 1, damage = ?", [&report])?;
    Ok(report)
}

fn build<T>(path: &Path, fill: impl FnOnce(&Connection) -> anyhow::Result<T>) -> anyhow::Result<T> {
    for leftover in ["", "-wal", "-shm"] {
        unless_missing(fs::remove_file(beside(path, leftover)))?;
    }
    // SQLite gives the log the mode of the database.
    let file = create_private(path)?;
    let db = open_existing(path)?;
    db.pragma_update(None, "page_size", PAGE_BYTES as i64)?;
    db.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY",
    )?;
    schema::create(&db)?;
    let filled = fill(&db)?;
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    db.close().map_err(|(_, error)| error)?;
    file.sync_all()?;
    Ok(filled)
}

/// The path with a suffix added to its file name.
fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

/// Takes a file that is not there for success.
fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
