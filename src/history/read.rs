//! Reading entries.

use std::collections::HashMap;

use anyhow::Context;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde_json::Value;

use super::object::SavedObject;
use crate::store::{ClusterKey, Error, Store};

/// What one command deleted.
pub struct Entry {
    pub id: i64,
    pub cluster: ClusterKey,
    pub cluster_uid: String,
    pub context: String,
    pub client: String,
    pub time: Timestamp,
    pub restored: Option<Timestamp>,
    /// In the order in which they were saved, each once.
    pub objects: Vec<SavedObject>,
    /// What else went, or may have, and was not saved.
    pub gaps: Vec<String>,
    /// False if a proxy ended before it learned what became of a request.
    pub is_confirmed: bool,
}

const VISIBLE: &str = "SELECT id, cluster, cluster_uid, context, client, created, restored FROM entries
    WHERE expires > ?1 AND (?2 IS NULL OR id = ?2) AND (?3 IS NULL OR cluster = ?3)
    AND EXISTS (SELECT 1 FROM saves WHERE entry = entries.id AND state != 'writing') ORDER BY updated DESC, id DESC LIMIT ?4";

/// The newest first, of one cluster or of all. Creates no store.
pub async fn entries(store: &Store, cluster: Option<ClusterKey>, limit: u32) -> Result<Vec<Entry>, Error> {
    find(store, None, cluster, limit).await
}

pub async fn entry(store: &Store, id: i64) -> anyhow::Result<Entry> {
    let found = find(store, Some(id), None, 1).await?.pop();
    found.with_context(|| {
        format!("the history has no entry {id}; it may have expired. See `kubepawl history`")
    })
}

async fn find(
    store: &Store,
    id: Option<i64>,
    cluster: Option<ClusterKey>,
    limit: u32,
) -> Result<Vec<Entry>, Error> {
    if !store.exists() {
        return Ok(Vec::new());
    }
    let job = move |db: &mut Connection| {
        let db = db.transaction()?;
        let values =
            params![Timestamp::now().as_millisecond(), id, cluster.as_ref().map(|key| &key.0), limit];
        let mut entries: Vec<_> =
            db.prepare(VISIBLE)?.query_map(values, without_objects)?.collect::<Result<_, _>>()?;
        entries.iter_mut().try_for_each(|entry| fill(&db, entry))?;
        Ok(entries)
    };
    store.run(job).await
}

fn without_objects(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let time = |millis| Timestamp::from_millisecond(millis).unwrap_or_default();
    Ok(Entry {
        id: row.get(0)?,
        cluster: ClusterKey(row.get(1)?),
        cluster_uid: row.get(2)?,
        context: row.get(3)?,
        client: row.get(4)?,
        time: time(row.get(5)?),
        restored: row.get::<_, Option<i64>>(6)?.map(time),
        objects: Vec::new(),
        gaps: Vec::new(),
        is_confirmed: true,
    })
}

fn fill(db: &Connection, entry: &mut Entry) -> anyhow::Result<()> {
    let mut saves = db.prepare_cached(
        "SELECT id, state, gaps FROM saves WHERE entry = ? AND state != 'writing' ORDER BY id",
    )?;
    let mut objects = db.prepare_cached("SELECT about FROM saved WHERE save = ? ORDER BY rowid")?;
    let mut places = HashMap::new();
    for save in saves.query_map([entry.id], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))? {
        let (save, state, gaps): (i64, String, String) = save?;
        entry.is_confirmed &= state == "deleted";
        for gap in serde_json::from_str::<Vec<String>>(&gaps)? {
            entry.gaps.extend(Some(gap).filter(|gap| !entry.gaps.contains(gap)));
        }
        for about in objects.query_map([save], |row| row.get::<_, String>(0))? {
            let object = SavedObject { save, ..serde_json::from_str(&about?)? };
            // The first content is from before the command began to change things.
            let place = *places.entry(object.uid.clone()).or_insert(entry.objects.len());
            match entry.objects.get_mut(place) {
                None => entry.objects.push(object),
                Some(earlier) if !earlier.unsaved.is_empty() => *earlier = object,
                Some(_) => {}
            }
        }
    }
    Ok(())
}

/// The object as it was.
pub async fn body(store: &Store, object: &SavedObject) -> anyhow::Result<Value> {
    let (save, uid) = (object.save, object.uid.clone());
    let job = move |db: &mut Connection| {
        let mut query = db.prepare_cached("SELECT body FROM bodies WHERE save = ? AND uid = ?")?;
        Ok(query.query_row(params![save, uid], |row| row.get::<_, Vec<u8>>(0)).optional()?)
    };
    let body = store.run(job).await?.context("it has left the history")?;
    // serde's message could quote a Secret.
    serde_json::from_slice(&body).ok().context("what was saved of it is damaged")
}

pub async fn mark_restored(store: &Store, id: i64) -> Result<(), Error> {
    let now = Timestamp::now().as_millisecond();
    store
        .run(move |db: &mut Connection| {
            Ok(db.execute("UPDATE entries SET restored = ? WHERE id = ?", [now, id]).map(drop)?)
        })
        .await
}
