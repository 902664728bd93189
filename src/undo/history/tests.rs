//! Saving, reading and removing, on a real store.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use tempfile::TempDir;

use super::*;
use crate::policy::rules::units::Size;
use crate::store::{ClusterKey, Store};

/// Sizes are in these, beside which what sealing adds is little.
const UNIT: usize = 4096;

fn store() -> (TempDir, Arc<Store>) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::new(Some(dir.path().into())).into();
    (dir, store)
}

fn origin(command: u128, max_bytes: u64) -> Origin {
    Origin {
        cluster: ClusterKey("c".into()),
        cluster_uid: String::new(),
        context: "lab".into(),
        client: "test".into(),
        command_line: String::new(),
        session: String::new(),
        undoes: None,
        is_automatic: false,
        command,
        is_one_command: true,
        keep: Duration::from_secs(3600),
        max_bytes: Size(max_bytes * UNIT as u64 + UNIT as u64 / 2),
    }
}

/// Saves one object of that size. Returns what is said of making room.
async fn save(store: &Arc<Store>, origin: Origin, size: usize) -> Option<String> {
    let mut save = Save::begin(store.clone(), origin).await.unwrap();
    let uid = format!("{:x}", fastrand::u64(..));
    save.add(vec![(uid.clone(), format!("\"{}\"", "x".repeat(size * UNIT - 2)).into())]).await.unwrap();
    let object = SavedObject { root: uid.clone(), uid: uid.clone(), ..SavedObject::default() };
    save.finish(vec![object], Vec::new()).await.unwrap();
    save.settle(Some([uid].into()), Vec::new()).await.unwrap()
}

async fn ids(store: &Store) -> Vec<i64> {
    entries(store, None, 100).await.unwrap().iter().map(|entry| entry.id).collect()
}

async fn execute(store: &Store, script: String) {
    store.run(move |db: &mut Connection| Ok(db.execute_batch(&script)?)).await.unwrap();
}

#[tokio::test]
async fn the_oldest_entries_make_room_and_that_is_said() {
    for (sizes, left, said) in [
        (&[50, 50][..], &[2, 1][..], None),
        (&[50, 50, 10], &[3, 2], Some("entry 1 was erased")),
        (&[30, 30, 30, 100], &[4], Some("3 entries, up to entry 3, were erased")),
    ] {
        let ((_dir, store), mut last) = (store(), None);
        for (command, bytes) in (0..).zip(sizes) {
            last = save(&store, origin(command, 100), *bytes).await;
        }
        assert_eq!(ids(&store).await, left);
        assert_eq!(last.as_ref().and_then(|words| words.split(" to keep").next()), said);
        assert_eq!(evictions(&store).await, last);
        purge(&store, None).await.unwrap();
        assert_eq!((evictions(&store).await, save(&store, origin(9, 100), 100).await), (None, None));
    }
}

#[tokio::test]
async fn an_entry_that_is_being_written_does_not_make_room() {
    let (_dir, store) = store();
    let slow = Save::begin(store.clone(), origin(0, 100)).await.unwrap();
    slow.add(vec![("a".into(), "1".repeat(60 * UNIT).into())]).await.unwrap();
    assert_eq!(save(&store, origin(1, 100), 60).await, None);
    slow.add(vec![("b".into(), "1".into())]).await.unwrap();
}

#[tokio::test]
async fn a_command_has_one_entry_until_that_is_restored() {
    let (_dir, store) = store();
    for command in [1, 2, 1] {
        save(&store, origin(command, 100), 10).await;
    }
    mark_restored(&store, 1).await.unwrap();
    for _ in 0..2 {
        save(&store, origin(1, 100), 10).await;
    }
    for (id, count) in [(1, 2), (2, 1), (3, 2)] {
        assert_eq!(entry(&store, id).await.unwrap().objects.len(), count, "{id}");
    }
}

#[tokio::test]
async fn content_that_has_changed_on_the_disk_is_never_given_out() {
    let (_dir, store) = store();
    for command in [1, 2] {
        save(&store, origin(command, 100), 4).await;
    }
    execute(&store, r#"UPDATE bodies SET body = CAST('"xy"' AS BLOB) WHERE save = 1"#.into()).await;
    let [whole, partial] = &entries(&store, None, 9).await.unwrap()[..] else { panic!("not two") };
    assert_eq!((partial.objects[0].unsaved.as_str(), partial.gaps.len()), ("the store was damaged", 1));
    assert_eq!(
        (body(&store, &whole.objects[0]).await.unwrap(), whole.gaps.len()),
        ("x".repeat(4 * UNIT - 2).into(), 0)
    );
    assert!(problems(&store).await[0].contains("entries: 2 (1 only in part)"));
    purge(&store, None).await.unwrap();
    assert_eq!(problems(&store).await, [""; 0]);
}

/// What SQLite has read so far, which unlike time is the same in every run.
#[cfg(target_os = "linux")]
async fn bytes_read(store: &Store) -> u64 {
    let job = |db: &mut Connection| {
        // With no cache, each page is a read of the store's own thread.
        db.execute_batch("PRAGMA cache_size = 0")?;
        let counters = std::fs::read_to_string("/proc/thread-self/io")?;
        Ok(counters.split_whitespace().nth(1).unwrap().parse()?)
    };
    store.run(job).await.unwrap()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn opening_saving_evicting_and_listing_read_little_more_of_a_long_history() {
    let mut costs = Vec::new();
    for count in [200, 20_000] {
        let (dir, filled) = store();
        let fill = format!(
            "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})
             INSERT INTO entries (cluster, cluster_uid, context, client, command, created, updated, expires)
                 SELECT 'other', '', 'lab', 'test', printf('%032x', 1), i, i, 1 << 60 FROM n;
             INSERT INTO saves (entry, state, started) SELECT id, 'deleted', id FROM entries;
             INSERT INTO bodies (save, uid, body) SELECT id, 'a', zeroblob(500) FROM saves;
             PRAGMA wal_checkpoint(TRUNCATE)"
        );
        filled
            .run({
                let keys = filled.keys().clone();
                move |db: &mut Connection| keys.public(db).map(drop)
            })
            .await
            .unwrap();
        execute(&filled, fill).await;
        let store = Arc::new(Store::new(Some(dir.path().into())));
        bytes_read(&store).await;
        let origin =
            Origin { is_one_command: false, max_bytes: Size(count * 500 + UNIT as u64), ..origin(1, 0) };
        assert!(save(&store, origin, 1).await.is_some());
        expire(&store).await.unwrap();
        for cluster in [None, Some(ClusterKey("c".into()))] {
            assert!(!entries(&store, cluster, 20).await.unwrap().is_empty());
        }
        costs.push(bytes_read(&store).await);
    }
    // The trees are a level or two deeper.
    assert!(costs[1] < costs[0] * 2, "{costs:?}");
}
