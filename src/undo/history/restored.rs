//! What an undo has done with an entry.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::object::SavedObject;
use crate::store::{Error, Store, begin};

/// A saved object that an undo has made again.
pub struct Remade {
    pub save: i64,
    pub old_uid: String,
    pub new_uid: String,
}

/// So that a later undo does not take them for someone else's.
pub async fn note_remade(store: &Store, all: Vec<Remade>) -> Result<(), Error> {
    let job = move |db: &mut Connection| {
        let db = begin(db)?;
        let note = "UPDATE saved SET about = json_set(about, '$.restoredAs', ?) WHERE save = ? AND uid = ?";
        for Remade { save, old_uid, new_uid } in &all {
            db.prepare_cached(note)?.execute(params![new_uid, save, old_uid])?;
        }
        Ok(db.commit()?)
    };
    store.run(job).await
}

/// By the UID of each deleted object that an undo has made again, its new one.
pub async fn remade(store: &Store) -> Result<HashMap<String, String>, Error> {
    let job = |db: &mut Connection| {
        let query = "SELECT uid, about ->> 'restoredAs' FROM saved
            WHERE instr(about, '\"restoredAs\"') AND json_valid(about) AND about ->> 'restoredAs' != uid ORDER BY save";
        Ok(db.prepare(query)?.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
    };
    store.read(job).await
}

/// So that the next undo of their entry does only what is left.
pub async fn note_undone(store: &Store, writes: impl Iterator<Item = &SavedObject>) -> Result<(), Error> {
    let writes: Vec<_> = writes.map(|write| (write.save, write.uid.clone())).collect();
    if writes.is_empty() {
        return Ok(());
    }
    let job = move |db: &mut Connection| {
        let db = begin(db)?;
        let note =
            "UPDATE saved SET about = json_set(about, '$.isUndone', json('true')) WHERE save = ? AND uid = ?";
        for (save, uid) in &writes {
            db.prepare_cached(note)?.execute(params![save, uid])?;
        }
        Ok(db.commit()?)
    };
    store.run(job).await
}

/// If it was an undo, the entry that it had undone is in force again. An undo of either by its ID looks at all of it.
pub async fn mark_restored(store: &Store, id: i64) -> Result<(), Error> {
    let now = Timestamp::now().as_millisecond();
    let job = move |db: &mut Connection| {
        let (db, undone) = (begin(db)?, "(SELECT undoes FROM entries WHERE id = ?1)");
        db.execute("UPDATE entries SET restored = ? WHERE id = ?", [now, id])?;
        db.execute(&format!("UPDATE entries SET restored = NULL WHERE id = {undone}"), [id])?;
        let forget = format!(
            "UPDATE saved SET about = json_remove(about, '$.isUndone')
             WHERE save IN (SELECT id FROM saves WHERE entry IN (?1, {undone})) AND instr(about, '\"isUndone\"')"
        );
        db.execute(&forget, [id])?;
        Ok(db.commit()?)
    };
    store.run(job).await
}
