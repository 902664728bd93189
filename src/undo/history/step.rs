//! Recording one write. Unlike a delete's save, it does not wait for the disk: it outlasts the process, and
//! the last few may not outlast a loss of power.

use std::sync::Arc;

use anyhow::ensure;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::change::Versions;
use super::object::SavedObject;
use super::prune;
use super::write::{Origin, entry_for};
use crate::policy::rules::units::Size;
use crate::store::seal::PublicKey;
use crate::store::{Store, begin, checksum};

/// How far a write's record has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The write is on its way.
    Sent,
    /// It was applied, and a version is still being read. Readers wait a moment for that.
    Reading,
    Done,
}

impl Stage {
    /// As `saves.state` has it, whose words are from when there were only deletes.
    fn stored(self) -> &'static str {
        match self {
            Self::Sent => "sent",
            Self::Reading => "reading",
            Self::Done => "deleted",
        }
    }
}

/// What is stored of a write.
pub struct Content {
    object: SavedObject,
    json: Vec<u8>,
}

impl Content {
    /// An object whose content is left out gets an empty one, so that it counts against `maxBytes` all the same.
    pub fn new(object: &SavedObject, versions: &Versions) -> Self {
        let json = if object.unsaved.is_empty() { serde_json::to_vec(versions).ok() } else { None };
        Self { object: object.clone(), json: json.unwrap_or_default() }
    }
}

/// One write in the history.
pub struct Step {
    store: Arc<Store>,
    key: PublicKey,
    id: i64,
    pub entry: i64,
    max_bytes: Size,
}

impl Step {
    /// With `reserve`, it fails unless the entry has room for so many bytes more.
    pub async fn begin(
        store: Arc<Store>,
        origin: Origin,
        content: Content,
        reserve: Option<usize>,
    ) -> anyhow::Result<Self> {
        let (keys, max_bytes) = (store.keys().clone(), origin.max_bytes);
        let job = move |db: &mut Connection| {
            let key = keys.public(db)?;
            let sealed = key.seal(&content.json)?;
            let (db, now) = (begin(db)?, Timestamp::now().as_millisecond());
            let entry = entry_for(&db, &origin, &key, now)?;
            db.prepare_cached("INSERT INTO saves (entry, state, started) VALUES (?, ?, ?)")?
                .execute(params![entry, Stage::Sent.stored(), now])?;
            let id = db.last_insert_rowid();
            put(&db, id, &content.object, &sealed)?;
            if let Some(more) = reserve
                && bytes_of(&db, entry)?.unwrap_or(0) + more as u64 > max_bytes.0
            {
                return Ok(None);
            }
            Ok(db.commit().map(|()| Some((id, entry, key)))?)
        };
        let (id, entry, key) = store.run(job).await?.ok_or_else(|| too_large(max_bytes))?;
        Ok(Self { store, key, id, entry, max_bytes })
    }

    /// Replaces what is stored. Older entries then make room, and the result says so if a person's did.
    pub async fn update(&self, content: Content, stage: Stage) -> anyhow::Result<Option<String>> {
        let (id, entry, max_bytes, key) = (self.id, self.entry, self.max_bytes, self.key.clone());
        let job = move |db: &mut Connection| {
            let sealed = key.seal(&content.json)?;
            let (db, now) = (begin(db)?, Timestamp::now().as_millisecond());
            let advance = "UPDATE saves SET state = ?, started = ? WHERE id = ?";
            // A purge must not be followed by content that no entry leads to.
            if db.prepare_cached(advance)?.execute(params![stage.stored(), now, id])? == 0 {
                return Ok((true, None));
            }
            put(&db, id, &content.object, &sealed)?;
            if prune::remove_expired(&db)? > 0 {
                db.execute("UPDATE history SET needs_scrub = 1", [])?;
            }
            let mut fits = bytes_of(&db, entry)?.is_none_or(|bytes| bytes <= max_bytes.0);
            let evicted = if fits { prune::make_room(&db, entry, max_bytes)? } else { None };
            let is_automatic = prune::is_automatic(&db, entry)?;
            fits &= !(is_automatic && prune::is_over(&db, max_bytes)?);
            if !fits && is_automatic {
                prune::remove_save(&db, id)?;
            } else if !fits {
                let object =
                    SavedObject { unsaved: "undo.maxBytes left no room".into(), ..content.object.clone() };
                put(&db, id, &object, &[])?;
            }
            Ok(db.commit().map(|()| (fits, evicted.filter(|_| !is_automatic)))?)
        };
        let (fits, evicted) = self.store.run(job).await?;
        ensure!(fits, too_large(max_bytes));
        Ok(evicted)
    }

    /// For a write that changed nothing. It is queued at once, and done whether or not it is awaited.
    pub fn discard(&self) -> impl Future<Output = ()> + use<> {
        let id = self.id;
        let done = self.store.run_until_done(move |db: &mut Connection| {
            let db = begin(db)?;
            prune::remove_save(&db, id)?;
            db.prepare_cached("UPDATE history SET needs_scrub = 1")?.execute([])?;
            Ok(db.commit()?)
        });
        async move { _ = done.await }
    }
}

fn too_large(max_bytes: Size) -> anyhow::Error {
    anyhow::anyhow!("the history would be over undo.maxBytes, which is {max_bytes}")
}

fn bytes_of(db: &Connection, entry: i64) -> rusqlite::Result<Option<u64>> {
    let bytes =
        db.prepare_cached("SELECT bytes FROM entries WHERE id = ?")?.query_row([entry], |row| row.get(0));
    Ok(bytes.optional()?.map(i64::unsigned_abs))
}

fn put(db: &Connection, save: i64, object: &SavedObject, sealed: &[u8]) -> anyhow::Result<()> {
    // A trigger removes the content with it.
    db.prepare_cached("DELETE FROM saved WHERE save = ?")?.execute([save])?;
    db.prepare_cached("INSERT INTO saved VALUES (?, ?, ?, ?)")?.execute(params![
        save,
        object.uid,
        object.root,
        serde_json::to_string(object)?
    ])?;
    if !sealed.is_empty() {
        db.prepare_cached("INSERT INTO bodies (save, uid, body, checksum) VALUES (?, ?, ?, ?)")?
            .execute(params![save, object.uid, sealed, checksum(sealed)])?;
    }
    Ok(())
}
