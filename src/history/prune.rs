//! Removing, so that no trace stays in the files. SQLite overwrites what it deletes, and its log is emptied.

use std::fs;

use jiff::Timestamp;
use rusqlite::{Connection, params};

use crate::rules::units::Size;
use crate::store::{Error, Store};

/// A save that has been written to for so long was killed. In milliseconds.
const ABANDONED: i64 = 3_600_000;

/// Removes what has outlived its `keep`. Creates no store.
pub async fn expire(store: &Store) -> Result<(), Error> {
    if !store.exists() {
        return Ok(());
    }
    store.run(|db: &mut Connection| scrub_if(remove_expired(db)? > 0, db)).await
}

/// Removes one entry, or all. Returns how many there were.
pub async fn purge(store: &Store, entry: Option<i64>) -> anyhow::Result<usize> {
    if !store.exists() {
        return Ok(0);
    }
    let job = move |db: &mut Connection| {
        // On a full disk, this may free the room that the removal needs.
        _ = scrub(db);
        let removed = db.execute("DELETE FROM entries WHERE ?1 IS NULL OR id = ?1", [entry])?;
        if entry.is_none() {
            db.execute_batch("VACUUM")?;
        }
        Ok((removed, scrub(db)?))
    };
    let (removed, is_scrubbed) = store.run(job).await?;
    anyhow::ensure!(
        is_scrubbed,
        "another kubepawl is reading the store, so its log still has the content; purge again"
    );
    // A database that was set aside has the entries of its time.
    for file in fs::read_dir(store.dir()?)?.flatten().filter(|_| entry.is_none()) {
        if file.file_name().to_string_lossy().starts_with("state.db.damaged-") {
            fs::remove_file(file.path())?;
        }
    }
    Ok(removed)
}

fn remove_expired(db: &Connection) -> rusqlite::Result<usize> {
    let now = Timestamp::now().as_millisecond();
    let saves = db.execute("DELETE FROM saves WHERE state = 'writing' AND started < ?", [now - ABANDONED])?;
    Ok(saves + db.execute("DELETE FROM entries WHERE expires <= ?", [now])?)
}

/// With its entry, if it is that one's last.
pub(super) fn remove_save(db: &Connection, id: i64) -> rusqlite::Result<usize> {
    let last = "DELETE FROM entries WHERE id = (SELECT entry FROM saves WHERE id = ?1)
        AND NOT EXISTS (SELECT 1 FROM saves WHERE entry = entries.id AND id != ?1)";
    Ok(db.execute(last, [id])? + db.execute("DELETE FROM saves WHERE id = ?", [id])?)
}

/// Removes the expired, and the oldest until the rest fit. `newest` stays.
pub(super) fn make_room(db: &Connection, newest: i64, max_bytes: Size) -> rusqlite::Result<usize> {
    let expired = remove_expired(db)?;
    let total: f64 = db.query_row("SELECT total(bytes) FROM entries", [], |row| row.get(0))?;
    if total <= max_bytes.0 as f64 {
        return Ok(expired);
    }
    let oldest = "DELETE FROM entries WHERE id != ?1 AND id IN (SELECT id FROM
        (SELECT id, sum(bytes) OVER (ORDER BY id = ?1 DESC, id DESC) AS with_newer FROM entries) WHERE with_newer > ?2)";
    Ok(expired + db.execute(oldest, params![newest, max_bytes.0 as i64])?)
}

/// If a reader is in the way, the next removal empties the log.
pub(super) fn scrub_if(has_removed: bool, db: &Connection) -> anyhow::Result<()> {
    if has_removed {
        scrub(db)?;
    }
    Ok(())
}

fn scrub(db: &Connection) -> rusqlite::Result<bool> {
    db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).map(|is_blocked: bool| !is_blocked)
}
