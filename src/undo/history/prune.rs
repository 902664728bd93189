//! Removing, so that no trace stays in the files. SQLite overwrites what it deletes, and its log is emptied.

use std::fs;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::problems::{MISSED, eviction_in_words};
use crate::policy::rules::units::Size;
use crate::store::{Error, Store, begin};

/// A save that has been written to for so long was killed. In milliseconds.
const ABANDONED: i64 = 3_600_000;

/// Removes what has outlived its `keep`. Creates no store, and leaves one that can only be read as it is.
pub async fn expire(store: &Store) -> Result<(), Error> {
    if !store.exists() {
        return Ok(());
    }
    let job = |db: &mut Connection| {
        let transaction = begin(db)?;
        let removed = remove_expired(&transaction)?
            + transaction.execute("UPDATE history SET needs_scrub = 0 WHERE needs_scrub", [])?;
        transaction.commit()?;
        scrub_if(removed > 0, db)
    };
    match store.run(job).await {
        // No reader shows what has expired.
        Err(error) => store.read(|_: &mut Connection| Ok(())).await.map_err(|_| error),
        done => done,
    }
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
            db.execute_batch("UPDATE history SET evicted_until = 0; VACUUM")?;
        }
        Ok((removed, scrub(db)?))
    };
    let (removed, is_scrubbed) = store.run(job).await?;
    anyhow::ensure!(
        is_scrubbed,
        "another kubepawl is reading the store, so its log still has the content; purge again"
    );
    if entry.is_none() {
        // A database that was set aside has the entries of its time.
        store.set_aside().iter().try_for_each(fs::remove_file)?;
        _ = fs::remove_file(store.dir()?.join(MISSED));
        store.keys().forget_if_lost()?;
    }
    Ok(removed)
}

pub(super) fn remove_expired(db: &Connection) -> rusqlite::Result<usize> {
    let now = Timestamp::now().as_millisecond();
    let saves = ids(db, "SELECT id FROM saves WHERE state = 'writing' AND started < ?", [now - ABANDONED])?;
    saves.iter().try_for_each(|save| remove_save(db, *save).map(drop))?;
    let entries = ids(db, "SELECT id FROM entries WHERE expires <= ?", [now])?;
    entries.iter().try_for_each(|entry| remove_entry(db, *entry))?;
    Ok(saves.len() + entries.len())
}

/// With its entry, if it is that one's last. Call it inside a transaction.
pub(super) fn remove_save(db: &Connection, id: i64) -> rusqlite::Result<usize> {
    remove_bodies(db, "SELECT rowid FROM bodies WHERE save = ?", [id])?;
    let last = "DELETE FROM entries WHERE id = (SELECT entry FROM saves WHERE id = ?1)
        AND NOT EXISTS (SELECT 1 FROM saves WHERE entry = entries.id AND id != ?1)";
    Ok(db.execute(last, [id])? + db.execute("DELETE FROM saves WHERE id = ?", [id])?)
}

fn remove_entry(db: &Connection, id: i64) -> rusqlite::Result<()> {
    remove_bodies(db, "SELECT bodies.rowid FROM saves JOIN bodies ON save = saves.id WHERE entry = ?", [id])?;
    db.prepare_cached("DELETE FROM entries WHERE id = ?")?.execute([id]).map(drop)
}

/// One by one: inside a transaction, SQLite keeps a copy in memory of all that one statement overwrites.
pub(super) fn remove_bodies(db: &Connection, query: &str, values: impl Params) -> rusqlite::Result<()> {
    for row in ids(db, query, values)? {
        db.prepare_cached("DELETE FROM bodies WHERE rowid = ?")?.execute([row])?;
    }
    Ok(())
}

fn ids(db: &Connection, query: &str, values: impl Params) -> rusqlite::Result<Vec<i64>> {
    db.prepare_cached(query)?.query_map(values, |row| row.get(0))?.collect()
}

/// Removes the oldest entries until the rest fit, and says so if there were any. `newest` stays, and so does
/// one that it is undoing or that is being written. Those of controllers go first, and a controller's never takes a
/// person's place.
/// Emptying the log would cost more than the save, so that is left to [`expire`].
pub(super) fn make_room(db: &Connection, newest: i64, max_bytes: Size) -> rusqlite::Result<Option<String>> {
    let oldest = |among: &str| {
        let query = format!(
            "SELECT id, expires FROM entries WHERE {among} AND id != ?1 AND id IS NOT (SELECT undoes FROM entries WHERE id = ?1)
             AND NOT EXISTS (SELECT 1 FROM saves WHERE entry = entries.id AND state = 'writing') ORDER BY id LIMIT 1"
        );
        db.prepare_cached(&query)?.query_row([newest], |row| <(i64, i64)>::try_from(row)).optional()
    };
    let note = "UPDATE history SET evicted = iif(evicted_until > ?1, evicted, 0) + 1, last_evicted = ?2,
        evicted_until = max(evicted_until, ?3), max_bytes = ?4, needs_scrub = 1";
    let (now, most) = (Timestamp::now().as_millisecond(), i64::try_from(max_bytes.0).unwrap_or(i64::MAX));
    let (mut count, mut last) = (0, None);
    while is_over(db, max_bytes)? {
        let found = match oldest("is_automatic")? {
            None if !is_automatic(db, newest)? => oldest("TRUE")?,
            found => found,
        };
        let Some((id, expires)) = found else { break };
        remove_entry(db, id)?;
        db.prepare_cached(note)?.execute(params![now, id, expires, most])?;
        (count, last) = (count + 1, Some(id));
    }
    Ok(last.map(|last| eviction_in_words(count, last, max_bytes)))
}

pub(super) fn is_over(db: &Connection, max_bytes: Size) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM history WHERE bytes > ?")?
        .exists([i64::try_from(max_bytes.0).unwrap_or(i64::MAX)])
}

pub(super) fn is_automatic(db: &Connection, entry: i64) -> rusqlite::Result<bool> {
    db.prepare_cached("SELECT 1 FROM entries WHERE id = ? AND is_automatic")?.exists([entry])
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
