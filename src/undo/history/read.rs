//! Reading entries.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde_json::Value;

use super::change::{Change, Versions};
use super::object::SavedObject;
use super::problems::evictions;
use crate::k8s::json;
use crate::store::seal::{MAGIC, PrivateKey};
use crate::store::{ClusterKey, Damaged, Error, Store, is_intact};

/// How much content a list of entries checks for damage. An entry that is asked for alone is checked whole.
const CHECKED_BYTES: usize = 16 << 20;
/// A proxy that has been reading a write's versions for so many milliseconds is not waited for.
const READING: i64 = 3000;
const GARBLED: Damaged = Damaged("part of the history is garbled");
/// As `store/salvage/repair.sql` puts it.
const LOST: &str = "part of this entry was lost when the store was damaged";
/// It follows the names of objects.
pub const WENT_UNSAVED: &str = "came after the save, and went unsaved";

/// What one command did.
pub struct Entry {
    pub id: i64,
    pub cluster: ClusterKey,
    pub cluster_uid: String,
    pub context: String,
    pub client: String,
    /// With what may be secret masked. It is `client` if it is not known, or the key is not at hand.
    pub command_line: String,
    sealed_command_line: Option<Vec<u8>>,
    /// The `run` that it was in, or empty.
    pub session: String,
    /// The entry that it reverses.
    pub undoes: Option<i64>,
    pub time: Timestamp,
    pub restored: Option<Timestamp>,
    /// In the order of the requests. A deleted object is there once, and another once for each write.
    pub objects: Vec<SavedObject>,
    /// What else went, or may have, and was not saved.
    pub gaps: Vec<String>,
    /// Where dependents could not be looked for, because an API was down.
    pub notes: Vec<String>,
    /// False if a proxy ended before it learned what became of a request.
    pub is_confirmed: bool,
}

impl Entry {
    /// Whether a gap is of something that surely went, and not of a place that could not be searched.
    pub fn has_sure_gap(&self) -> bool {
        let is_sure = |gap: &String| [LOST, GARBLED.0, WENT_UNSAVED].iter().any(|end| gap.ends_with(end));
        self.gaps.iter().any(|gap| self.objects.is_empty() || is_sure(gap))
    }
}

/// The newest first, of one cluster or of all. Creates no store.
pub async fn entries(store: &Store, cluster: Option<ClusterKey>, limit: u32) -> Result<Vec<Entry>, Error> {
    find(store, None, cluster, limit).await
}

pub async fn entry(store: &Store, id: i64) -> anyhow::Result<Entry> {
    if let Some(entry) = find(store, Some(id), None, 1).await?.pop() {
        return Ok(entry);
    }
    let evicted = evictions(store).await.map(|words| format!(", and {words}")).unwrap_or_default();
    bail!("the history has no entry {id}; it may have expired{evicted}. See `kubepawl history`")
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
    wait_for_versions(store).await;
    let job = move |db: &mut Connection| -> anyhow::Result<_> {
        let db = db.transaction()?;
        // A condition that holds "or is NULL" would keep SQLite from its indexes.
        let chosen = match (id, &cluster) {
            (Some(_), _) => "id = ?2",
            (None, Some(_)) => "cluster = ?3",
            (None, None) => "TRUE",
        };
        let visible = format!(
            "SELECT id, cluster, cluster_uid, context, client, created, restored, command_line, session, undoes
             FROM entries
             WHERE {chosen} AND +expires > ?1 AND EXISTS (SELECT 1 FROM saves WHERE entry = entries.id AND state != 'writing')
             ORDER BY updated DESC, id DESC LIMIT ?4"
        );
        let values =
            params![Timestamp::now().as_millisecond(), id, cluster.as_ref().map(|key| &key.0), limit];
        let mut entries: Vec<_> =
            db.prepare(&visible)?.query_map(values, without_objects)?.collect::<Result<_, _>>()?;
        entries.iter_mut().try_for_each(|entry| fill(&db, entry))?;
        check(&db, &entries, if limit == 1 { usize::MAX } else { CHECKED_BYTES })?;
        Ok(entries)
    };
    let mut entries = store.read(move |db: &mut Connection| job(db).map_err(as_damage)).await?;
    for entry in &mut entries {
        if let Some(sealed) = entry.sealed_command_line.take()
            && let Some(line) = private_key(store).await.ok().and_then(|key| key.open(&sealed))
        {
            entry.command_line = String::from_utf8_lossy(&line).into();
        }
    }
    Ok(entries)
}

/// A proxy answers a write before it has read all of its versions, so the very next command may come too soon.
async fn wait_for_versions(store: &Store) {
    let asked = Timestamp::now().as_millisecond();
    let is_reading = move |db: &mut Connection| {
        let query = "SELECT 1 FROM (SELECT state, started FROM saves ORDER BY id DESC LIMIT 100)
            WHERE state = 'reading' AND started BETWEEN ? AND ?";
        Ok(db.prepare_cached(query)?.exists([Timestamp::now().as_millisecond() - READING, asked])?)
    };
    while store.read(is_reading).await == Ok(true) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The tables are strict, so a value of another type has been garbled.
fn as_damage(error: anyhow::Error) -> anyhow::Error {
    use rusqlite::Error::{FromSqlConversionFailure, InvalidColumnType, Utf8Error};
    match error.downcast_ref() {
        Some(FromSqlConversionFailure(..) | InvalidColumnType(..) | Utf8Error(..)) => GARBLED.into(),
        _ => error,
    }
}

/// Reads the content, so that a store which is damaged there is salvaged before anyone relies on it.
fn check(db: &Connection, entries: &[Entry], mut bytes: usize) -> anyhow::Result<()> {
    for object in entries.iter().flat_map(|entry| &entry.objects).filter(|it| it.unsaved.is_empty()) {
        let length = content(db, object.save, &object.uid)?.ok_or(GARBLED)?.len();
        let Some(left) = bytes.checked_sub(length) else { break };
        bytes = left;
    }
    Ok(())
}

fn content(db: &Connection, save: i64, uid: &str) -> anyhow::Result<Option<Vec<u8>>> {
    let mut query = db.prepare_cached("SELECT body, checksum FROM bodies WHERE save = ? AND uid = ?")?;
    let found = query.query_row(params![save, uid], |row| <(Vec<u8>, _)>::try_from(row)).optional()?;
    let Some((body, checksum)) = found else { return Ok(None) };
    ensure!(is_intact(&body, checksum), GARBLED);
    Ok(Some(body))
}

fn without_objects(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let time = |millis| Timestamp::from_millisecond(millis).unwrap_or_default();
    Ok(Entry {
        id: row.get(0)?,
        cluster: ClusterKey(row.get(1)?),
        cluster_uid: row.get(2)?,
        context: row.get(3)?,
        client: row.get(4)?,
        command_line: row.get(4)?,
        sealed_command_line: row.get(7)?,
        session: row.get(8)?,
        undoes: row.get(9)?,
        time: time(row.get(5)?),
        restored: row.get::<_, Option<i64>>(6)?.map(time),
        objects: Vec::new(),
        gaps: Vec::new(),
        notes: Vec::new(),
        is_confirmed: true,
    })
}

fn fill(db: &Connection, entry: &mut Entry) -> anyhow::Result<()> {
    let mut saves = db.prepare_cached(
        "SELECT id, state, gaps, notes FROM saves WHERE entry = ? AND state != 'writing' ORDER BY id",
    )?;
    let mut objects = db.prepare_cached(
        "SELECT uid, about, EXISTS (SELECT 1 FROM bodies WHERE save = ?1 AND uid = saved.uid)
         FROM saved WHERE save = ?1 ORDER BY rowid",
    )?;
    let mut places = HashMap::new();
    for save in saves.query_map([entry.id], |row| row.try_into())? {
        let (save, state, gaps, notes): (i64, String, String, String) = save?;
        entry.is_confirmed &= state != "sent";
        add_new(&mut entry.gaps, serde_json::from_str(&gaps).unwrap_or_else(|_| vec![GARBLED.to_string()]));
        add_new(&mut entry.notes, serde_json::from_str(&notes).unwrap_or_default());
        for row in objects.query_map([save], |row| row.try_into())? {
            let (uid, about, has_content): (String, String, bool) = row?;
            let Some(mut object) =
                serde_json::from_str::<SavedObject>(&about).ok().filter(|it| it.uid == uid)
            else {
                add_new(&mut entry.gaps, vec![GARBLED.to_string()]);
                continue;
            };
            object.save = save;
            if object.unsaved.is_empty() && !has_content {
                object.unsaved = "the store was damaged".into();
            }
            if object.change != Change::Deleted {
                entry.objects.push(object);
                continue;
            }
            // The first content is from before the command began to change things.
            let place = *places.entry(object.uid.clone()).or_insert(entry.objects.len());
            match entry.objects.get_mut(place) {
                None => entry.objects.push(object),
                Some(earlier) if !earlier.unsaved.is_empty() => *earlier = object,
                // The command went on to delete it outright.
                Some(earlier) => earlier.trigger = earlier.trigger.filter(|_| object.trigger.is_some()),
            }
        }
    }
    Ok(())
}

fn add_new(phrases: &mut Vec<String>, more: Vec<String>) {
    for phrase in more {
        phrases.extend(Some(phrase).filter(|phrase| !phrases.contains(phrase)));
    }
}

/// A deleted object as it was.
pub async fn body(store: &Store, object: &SavedObject) -> anyhow::Result<Value> {
    versions(store, object).await?.before.context("it did not exist before")
}

/// The object before and after its change. It is read when asked for, so an entry can be larger than memory.
pub async fn versions(store: &Store, object: &SavedObject) -> anyhow::Result<Versions> {
    let (save, uid) = (object.save, object.uid.clone());
    let job = move |db: &mut Connection| content(db, save, &uid).map_err(as_damage);
    let mut body = store.read(job).await?.context("it has left the history")?;
    if body.starts_with(MAGIC) {
        let opened = private_key(store).await?.open(&body);
        body = opened.context("it was sealed for another key; name that with --history-key")?;
    }
    // serde's message could quote a Secret.
    let versions = match object.change {
        Change::Deleted => json::from_slice(&body).map(|before| Versions { before, after: None }),
        _ => json::from_slice(&body),
    };
    versions.ok().context("what was saved of it is damaged")
}

/// Fails, saying what to do, if the history is sealed and its key cannot be had.
pub async fn check_key(store: &Store) -> anyhow::Result<()> {
    let is_sealed = |db: &mut Connection| {
        Ok(db.prepare("SELECT 1 FROM bodies WHERE substr(body, 1, length(?1)) = ?1")?.exists([MAGIC])?)
    };
    if store.exists() && store.read(is_sealed).await? {
        private_key(store).await?;
    }
    Ok(())
}

async fn private_key(store: &Store) -> anyhow::Result<PrivateKey> {
    let keys = store.keys().clone();
    Ok(tokio::task::spawn_blocking(move || keys.private()).await??)
}
