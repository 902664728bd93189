//! Saving. Readers see a save only once all of it is on disk.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::object::SavedObject;
use super::prune;
use crate::policy::rules::units::Size;
use crate::store::seal::PublicKey;
use crate::store::{ClusterKey, Error, Store, begin, checksum, durably};

/// Where a command's end cannot be seen, its entry ends at a pause this long, or at this length. In milliseconds.
const PAUSE: i64 = 5000;
const LENGTH: i64 = 60_000;
/// A controller never ends, and only a closed entry can make room. So one of its is closed at this length, or at
/// this share of `maxBytes`.
const CONTROLLER_LENGTH: i64 = 600_000;
const CONTROLLER_SHARE: u64 = 8;

/// The variable that tells the children of `run` their session.
pub const SESSION_VARIABLE: &str = "KUBEPAWL_SESSION";
/// On the requests of an undo, the ID of the entry that it reverses.
pub const UNDOES_HEADER: &str = "kubepawl-undoes";

/// Who makes a change, and where.
#[derive(Clone)]
pub struct Origin {
    pub cluster: ClusterKey,
    pub cluster_uid: String,
    pub context: String,
    pub client: String,
    /// With what may be secret masked. Empty if it is not known.
    pub command_line: String,
    pub session: String,
    pub undoes: Option<i64>,
    /// Whether it is a controller.
    pub is_automatic: bool,
    pub command: u128,
    /// Whether all requests with this `command` are of one command, however far apart.
    pub is_one_command: bool,
    pub keep: Duration,
    pub max_bytes: Size,
}

/// One request's save. Dropped unfinished, it is removed.
pub struct Save {
    pub store: Arc<Store>,
    key: PublicKey,
    id: i64,
    pub entry: i64,
    max_bytes: Size,
    is_finished: bool,
}

impl Save {
    pub async fn begin(store: Arc<Store>, origin: Origin) -> Result<Self, Error> {
        let (max_bytes, keys) = (origin.max_bytes, store.keys().clone());
        let job = move |db: &mut Connection| {
            let key = keys.public(db)?;
            let (db, now) = (begin(db)?, Timestamp::now().as_millisecond());
            let entry = entry_for(&db, &origin, &key, now)?;
            db.prepare_cached("INSERT INTO saves (entry, state, started) VALUES (?, 'writing', ?)")?
                .execute([entry, now])?;
            let id = db.last_insert_rowid();
            Ok(db.commit().map(|()| (id, entry, key))?)
        };
        let (id, entry, key) = store.run(job).await?;
        Ok(Self { store, key, id, entry, max_bytes, is_finished: false })
    }

    /// Takes each object's UID and JSON.
    pub async fn add(&self, bodies: Vec<(String, Box<str>)>) -> anyhow::Result<()> {
        let (id, entry, key) = (self.id, self.entry, self.key.clone());
        // Each costs a key exchange, for which neither other requests nor the store are to wait.
        let seal = move || -> std::io::Result<Vec<_>> {
            bodies.into_iter().map(|(uid, json)| Ok((uid, key.seal(json.as_bytes())?))).collect()
        };
        let bodies = tokio::task::spawn_blocking(seal).await??;
        let job = move |db: &mut Connection| {
            let db = begin(db)?;
            // A purge must not be followed by content that no entry leads to.
            let mut insert =
                db.prepare_cached("INSERT OR IGNORE INTO bodies (save, uid, body, checksum) SELECT id, ?, ?, ? FROM saves WHERE id = ?")?;
            for (uid, body) in &bodies {
                insert.execute(params![uid, body, checksum(body), id])?;
            }
            drop(insert);
            let bytes: Option<i64> = db
                .query_row("SELECT bytes FROM entries WHERE id = ?", [entry], |row| row.get(0))
                .optional()?;
            Ok(db.commit().map(|()| bytes)?)
        };
        let bytes = self.store.run(job).await?.context("the history was purged meanwhile")?;
        ensure!(
            bytes as u64 <= self.max_bytes.0,
            "the entry would be over undo.maxBytes, which is {}",
            self.max_bytes
        );
        Ok(())
    }

    /// What a reader should know, and does not make the entry partial.
    pub async fn note(&self, notes: Vec<String>) -> Result<(), Error> {
        let id = self.id;
        let job = move |db: &mut Connection| {
            db.execute(
                "UPDATE saves SET notes = ? WHERE id = ?",
                params![serde_json::to_string(&notes)?, id],
            )?;
            Ok(())
        };
        self.store.run(job).await
    }

    /// When it returns, the save survives a loss of power. Content of other objects than these is dropped.
    pub async fn finish<T>(&mut self, objects: Vec<T>, gaps: Vec<String>) -> anyhow::Result<()>
    where
        T: Clone + Into<SavedObject> + Send + 'static,
    {
        let id = self.id;
        let write = move |db: &mut Connection| {
            let db = begin(db)?;
            let gaps = serde_json::to_string(&gaps)?;
            if db.execute("UPDATE saves SET state = 'sent', gaps = ? WHERE id = ?", params![gaps, id])? == 0 {
                return Ok(false);
            }
            let mut insert = db.prepare_cached("INSERT OR IGNORE INTO saved VALUES (?, ?, ?, ?)")?;
            for object in objects.iter().cloned().map(T::into) {
                insert.execute(params![id, object.uid, object.root, serde_json::to_string(&object)?])?;
            }
            drop(insert);
            let unwanted = "SELECT rowid FROM bodies WHERE save = ?1 AND NOT EXISTS
                (SELECT 1 FROM saved WHERE save = ?1 AND uid = bodies.uid AND about ->> 'unsaved' = '')";
            prune::remove_bodies(&db, unwanted, [id])?;
            Ok(db.commit().map(|()| true)?)
        };
        self.is_finished = self.store.run(move |db: &mut Connection| durably(db, &write)).await?;
        ensure!(self.is_finished, "the history was purged meanwhile");
        Ok(())
    }

    /// Keeps what went with these roots, or with `None` all of it. Older entries then make room, and the
    /// result says so if any did.
    pub async fn settle(
        self,
        deleted: Option<HashSet<String>>,
        more_gaps: Vec<String>,
    ) -> Result<Option<String>, Error> {
        let (id, entry, max_bytes) = (self.id, self.entry, self.max_bytes);
        let job = move |db: &mut Connection| {
            let transaction = begin(db)?;
            let mut removed = 0;
            if let Some(deleted) = &deleted {
                let values = params![id, serde_json::to_string(deleted)?];
                let bodies = "SELECT bodies.rowid FROM saved JOIN bodies USING (save, uid)
                    WHERE save = ? AND root NOT IN (SELECT value FROM json_each(?))";
                prune::remove_bodies(&transaction, bodies, values)?;
                let spared =
                    "DELETE FROM saved WHERE save = ? AND root NOT IN (SELECT value FROM json_each(?))";
                removed += transaction.prepare_cached(spared)?.execute(values)?;
            }
            for gap in &more_gaps {
                transaction.execute(
                    "UPDATE saves SET gaps = json_insert(gaps, '$[#]', ?) WHERE id = ?",
                    params![gap, id],
                )?;
            }
            transaction.execute("UPDATE saves SET state = 'deleted' WHERE id = ?", [id])?;
            if deleted.as_ref().is_some_and(HashSet::is_empty) {
                removed += prune::remove_save(&transaction, id)?;
            }
            removed += prune::remove_expired(&transaction)?;
            let evicted = prune::make_room(&transaction, entry, max_bytes)?;
            transaction.commit()?;
            prune::scrub_if(removed > 0, db).map(|()| evicted)
        };
        self.store.run_until_done(job).await
    }
}

impl Drop for Save {
    fn drop(&mut self) {
        if !self.is_finished {
            let id = self.id;
            drop(self.store.run_until_done(move |db: &mut Connection| {
                let transaction = begin(db)?;
                let removed = prune::remove_save(&transaction, id)?;
                transaction.commit()?;
                prune::scrub_if(removed > 0, db)
            }));
        }
    }
}

/// The command's entry so far, or a new one.
pub(super) fn entry_for(db: &Connection, origin: &Origin, key: &PublicKey, now: i64) -> anyhow::Result<i64> {
    let command = format!("{:032x}", origin.command);
    // Only its last can be open, and a controller's one connection may have any number.
    let open = "UPDATE entries SET updated = ?1 WHERE id = (SELECT max(id) FROM entries WHERE command = ?2)
        AND restored IS NULL AND expires > ?1 AND (?3 OR updated > ?1 - ?4 AND created > ?1 - ?5)
        AND (NOT is_automatic OR created > ?1 - ?6 AND bytes < ?7) RETURNING id";
    let share = (origin.max_bytes.0 / CONTROLLER_SHARE) as i64;
    let values = params![now, command, origin.is_one_command, PAUSE, LENGTH, CONTROLLER_LENGTH, share];
    let open = db.prepare_cached(open)?.query_row(values, |row| row.get(0));
    if let Some(id) = open.optional()? {
        return Ok(id);
    }
    let Origin {
        cluster,
        cluster_uid,
        context,
        client,
        keep,
        command_line,
        session,
        undoes,
        is_automatic,
        ..
    } = origin;
    let command_line = (!command_line.is_empty()).then(|| key.seal(command_line.as_bytes())).transpose()?;
    db.execute(
        "INSERT INTO entries (cluster, cluster_uid, context, client, command, created, updated, expires,
            command_line, session, undoes, is_automatic)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7, ?8, ?9, ?10, ?11)",
        params![
            cluster.0,
            cluster_uid,
            context,
            client,
            command,
            now,
            now.saturating_add(keep.as_millis() as i64),
            command_line,
            session,
            undoes,
            is_automatic
        ],
    )?;
    Ok(db.last_insert_rowid())
}
