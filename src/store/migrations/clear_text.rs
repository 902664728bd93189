//! Seals what release 0.2 stored in the clear, and removes its traces. A kill at any point merely repeats the rest.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use rusqlite::{Connection, OptionalExtension, params};

use crate::store::checksum::{checksum, is_intact};
use crate::store::error::Damaged;
use crate::store::job::begin;
use crate::store::seal::{Keys, MAGIC, PublicKey};

/// The condition is that of the index `bodies_in_clear`.
const NEXT: &str = "SELECT rowid, body, checksum FROM bodies WHERE substr(body, 1, 1) = x'7b' LIMIT 1";
/// So much is sealed in one transaction, between which other processes get their turn.
const BATCH_BYTES: usize = 4 << 20;
/// Every saved object has this, and nothing else in the store.
const SIGN_OF_AN_OBJECT: &[u8] = br#""metadata":{"#;

/// Whether any clear text may be left.
pub fn remains(db: &Connection) -> rusqlite::Result<bool> {
    Ok(db.prepare("SELECT 1 FROM history WHERE needs_sealing")?.exists([])? || db.prepare(NEXT)?.exists([])?)
}

/// `set_aside` are the damaged databases that are kept beside this one, and their logs.
pub fn seal(db: &mut Connection, keys: &Keys, set_aside: &[PathBuf]) -> anyhow::Result<()> {
    if db.prepare(NEXT)?.exists([])? {
        let key = keys.public(db)?;
        while seal_some(db, &key)? {}
    }
    let mut has_objects = false;
    for file in set_aside {
        has_objects |= has_an_object(file)?;
    }
    if has_objects {
        let key = keys.public(db)?;
        set_aside.iter().try_for_each(|file| seal_file(file, &key))?;
    }
    // SQLite overwrites a row that it deletes, but not the copies that it left when it moved rows between pages.
    // The copy that this makes is best kept out of memory, though a sidecar has no directory for it.
    let on_disk = db.execute_batch("PRAGMA temp_store = FILE; VACUUM");
    db.execute_batch("PRAGMA temp_store = MEMORY")?;
    on_disk.or_else(|_| db.execute_batch("VACUUM"))?;
    let is_blocked: bool = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    ensure!(!is_blocked, "another kubepawl is reading the store");
    Ok(db.execute_batch("UPDATE history SET needs_sealing = 0")?)
}

/// Returns whether there may be more.
fn seal_some(db: &mut Connection, key: &PublicKey) -> anyhow::Result<bool> {
    let (db, mut bytes) = (begin(db)?, 0);
    db.execute_batch("UPDATE history SET needs_sealing = 1")?;
    while bytes < BATCH_BYTES {
        let next = db.prepare_cached(NEXT)?.query_row([], |row| <(i64, Vec<u8>, _)>::try_from(row));
        let Some((row, body, stored)) = next.optional()? else { break };
        // Or it would get a checksum that vouches for it.
        ensure!(is_intact(&body, stored), Damaged("part of the history is garbled"));
        let sealed = key.seal(&body)?;
        db.prepare_cached("UPDATE bodies SET body = ?, checksum = ? WHERE rowid = ?")?.execute(params![
            sealed,
            checksum(&sealed),
            row
        ])?;
        bytes += sealed.len();
    }
    db.commit()?;
    Ok(bytes >= BATCH_BYTES)
}

fn has_an_object(path: &Path) -> io::Result<bool> {
    // A multiple of the page size, so that only what a page's end has split is split here.
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    loop {
        let chunk = file.fill_buf()?;
        let length = chunk.len();
        if length == 0 || memchr::memmem::find(chunk, SIGN_OF_AN_OBJECT).is_some() {
            return Ok(length > 0);
        }
        file.consume(length);
    }
}

fn seal_file(path: &Path, key: &PublicKey) -> io::Result<()> {
    let mut clear = BufReader::new(File::open(path)?);
    if clear.fill_buf()?.starts_with(MAGIC) {
        return Ok(());
    }
    clear.rewind()?;
    let mut sealed = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    key.seal_stream(clear, &mut sealed)?;
    sealed.as_file().sync_all()?;
    Ok(sealed.persist(path).map(drop)?)
}
