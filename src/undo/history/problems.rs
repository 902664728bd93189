//! What the history has lost, or cannot take, in words for whoever reads it.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};

use crate::policy::rules::undo::Undo;
use crate::policy::rules::units::Size;
use crate::store::migrations::clear_text;
use crate::store::{Store, begin, create_private};

/// An empty file, whose time is that of the last change that got no entry. It takes no block, so a full disk has room.
pub(super) const MISSED: &str = "unsaved";

/// Notes that a change goes ahead with no entry at all.
pub fn note_missed(store: &Store) {
    static IS_QUEUED: AtomicBool = AtomicBool::new(false);
    let (Ok(file), now) = (store.dir().map(|dir| dir.join(MISSED)), SystemTime::now()) else { return };
    // A disk that is read-only is told as soon as it can be.
    if mark(&file, now).is_err() && !IS_QUEUED.swap(true, Relaxed) {
        drop(store.run_until_done(move |_: &mut Connection| {
            mark(&file, now)?;
            IS_QUEUED.store(false, Relaxed);
            Ok(())
        }));
    }
}

fn mark(file: &Path, time: SystemTime) -> io::Result<()> {
    create_private(file)?.set_modified(time)
}

/// Why the history may lack a delete that a person looks for. Creates no store.
pub async fn problems(store: &Store) -> Vec<String> {
    let mut problems = damage(store).await;
    problems.extend(missed(store));
    if store.exists() {
        problems.extend(store.keys().absence());
        if store.read(|db: &mut Connection| Ok(clear_text::remains(db)?)).await == Ok(true) {
            problems
                .push("what an earlier release saved is not all sealed yet; each command tries again".into());
        }
    }
    if store.exists()
        && let Err(error) = store.run(|db: &mut Connection| Ok(begin(db).map(drop)?)).await
    {
        problems.push(format!("nothing can be saved now: {error}"));
    }
    problems
}

/// A line for each damaged store that is still kept beside this one.
pub async fn damage(store: &Store) -> Vec<String> {
    let kept = store.set_aside();
    if kept.is_empty() || !store.exists() {
        return Vec::new();
    }
    let reports = move |db: &mut Connection| {
        let mut query = db.prepare("SELECT report FROM damage WHERE kept_as = ? ORDER BY rowid DESC")?;
        let names = kept.iter().filter_map(|file| file.file_name()?.to_str());
        let reports =
            names.filter_map(|name| query.query_row([name], |row| row.get(0)).optional().transpose());
        Ok(reports.collect::<Result<Vec<String>, _>>()?)
    };
    let reports = store.read(reports).await.unwrap_or_default().into_iter();
    reports
        .map(|report| format!("{report}; others may be lost. Remove that file to end this notice"))
        .collect()
}

fn missed(store: &Store) -> Option<String> {
    let time = fs::metadata(store.dir().ok()?.join(MISSED)).ok()?.modified().ok()?;
    let is_recent = time.elapsed().unwrap_or_default() < Undo::default().keep.0;
    let time = Timestamp::try_from(time).ok().filter(|_| is_recent)?;
    Some(format!(
        "a change at {time:.0}, and perhaps some before it, has no entry: the disk was full or could not be written"
    ))
}

/// Says that entries have made room, for as long as they would have been kept. Creates no store.
pub async fn evictions(store: &Store) -> Option<String> {
    if !store.exists() {
        return None;
    }
    let job = |db: &mut Connection| {
        let query = "SELECT evicted, last_evicted, max_bytes FROM history WHERE evicted_until > ?";
        Ok(db.query_row(query, [Timestamp::now().as_millisecond()], |row| row.try_into()).optional()?)
    };
    let (count, last, max_bytes): (i64, i64, i64) = store.read(job).await.ok()??;
    Some(eviction_in_words(count, last, Size(max_bytes as u64)))
}

pub(super) fn eviction_in_words(count: i64, last: i64, max_bytes: Size) -> String {
    let which = match count {
        1 => format!("entry {last} was"),
        _ => format!("{count} entries, up to entry {last}, were"),
    };
    format!("{which} erased to keep the history within undo.maxBytes, which is {max_bytes}")
}
