//! What an undo has done with an entry.

use jiff::Timestamp;
use rusqlite::{Connection, params};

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

pub async fn mark_restored(store: &Store, id: i64) -> Result<(), Error> {
    let now = Timestamp::now().as_millisecond();
    store
        .run(move |db: &mut Connection| {
            Ok(db.execute("UPDATE entries SET restored = ? WHERE id = ?", [now, id]).map(drop)?)
        })
        .await
}
