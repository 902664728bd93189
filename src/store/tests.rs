//! Opening, upgrading and salvaging, on real files.

use std::fs;

use rusqlite::types::Value;
use tempfile::TempDir;

use super::salvage::PAGE_BYTES;
use super::*;

/// Rows for each table of version 3: 40 entries, each of two objects, of which one overflows its page.
const ROWS: &str = r#"
    INSERT INTO damage (cluster, report) VALUES ('c', 'earlier');
    UPDATE clock SET latest = 1700000000000, ahead = -1;
    INSERT INTO limits (cluster, name, max, per, latched) VALUES ('c', 'l', 5, 3600000, 0);
    INSERT INTO spends VALUES (1, 'a', 70000), (1, NULL, 300);
    INSERT INTO flights VALUES ('p', 1, 1, 'b', 2), ('p', 1, 1, NULL, 2);
    INSERT INTO grants (cluster, guard, uid, object, namespace, granted_by, created, expires)
        VALUES ('c', 'g', '', '', '', 'me', 1, 9007199254740993);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40)
    INSERT INTO entries (cluster, cluster_uid, context, client, command, created, updated, expires)
        SELECT 'c', 'u', 'lab', 'kubectl', printf('%0128d', i), i, i, i + 1000 FROM n;
    INSERT INTO saves (entry, state, started) SELECT id, 'deleted', id FROM entries;
    INSERT INTO saved SELECT saves.id, value, 'a', '{}' FROM saves, json_each('["a", "b"]');
    INSERT INTO bodies (save, uid, body)
        SELECT save, uid, CAST(json_quote(printf('%.*c', iif(uid = 'a', 50, 3900 + 20 * save), 'x')) AS BLOB) FROM saved;
"#;
const TABLES: [&str; 9] =
    ["clock", "spends", "flights", "grants", "entries", "saves", "saved", "bodies", "history"];

/// As the release before wrote it.
fn of_version_3() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let db = Connection::open(dir.path().join(FILE)).unwrap();
    let released = [
        include_str!("migrations/1.sql"),
        include_str!("migrations/2.sql"),
        include_str!("migrations/3.sql"),
    ];
    let script = format!(
        "PRAGMA secure_delete = ON; BEGIN; {} {ROWS} PRAGMA user_version = 3; COMMIT;",
        released.concat()
    );
    db.execute_batch(&format!("{script} PRAGMA journal_mode = WAL")).unwrap();
    dir
}

fn open(dir: &TempDir) -> Store {
    Store::new(Some(dir.path().into()))
}

async fn select(store: &Store, query: &str) -> Vec<Vec<Value>> {
    let query = query.to_owned();
    let job = move |db: &mut Connection| {
        let mut query = db.prepare(&query)?;
        let width = query.column_count();
        let rows = query.query_map([], |row| (0..width).map(|index| row.get(index)).collect())?;
        Ok(rows.collect::<Result<_, _>>()?)
    };
    store.read(job).await.unwrap()
}

async fn number(store: &Store, query: &str) -> i64 {
    let rows = select(store, query).await;
    let [Value::Integer(number)] = rows[0][..] else { panic!("{query}: {rows:?}") };
    number
}

async fn everything(store: &Store) -> Vec<Vec<Vec<Value>>> {
    let mut tables =
        vec![select(store, "SELECT id, cluster, name, max, per, spent, flying FROM limits").await];
    for table in TABLES {
        tables.push(select(store, &format!("SELECT rowid, * FROM {table}")).await);
    }
    tables
}

/// Has the store salvaged, as any job does that meets damage.
async fn report_damage(store: &Store) {
    let mut is_first = true;
    let job = move |_: &mut Connection| {
        anyhow::ensure!(!std::mem::take(&mut is_first), Damaged("a job says so"));
        Ok(())
    };
    store.run(job).await.unwrap();
}

#[tokio::test]
async fn a_store_of_version_3_opens_whole() {
    let dir = of_version_3();
    let store = open(&dir);
    for (query, expected) in [
        ("SELECT count(*) FROM entries JOIN saves ON entry = entries.id JOIN bodies ON save = saves.id", 80),
        ("SELECT bytes - (SELECT sum(length(body)) FROM bodies) FROM history", 0),
        ("SELECT count(*) FROM grants", 1),
        ("SELECT spent + 10 * latched FROM limits", 2),
        ("SELECT count(*) FROM damage", 1),
    ] {
        assert_eq!(number(&store, query).await, expected, "{query}");
    }
    assert!(store.set_aside().is_empty());
}

#[tokio::test]
async fn a_sync_reaches_the_disk_itself_on_macos() {
    let dir = tempfile::tempdir().unwrap();
    for pragma in ["PRAGMA fullfsync", "PRAGMA checkpoint_fullfsync"] {
        assert_eq!(number(&open(&dir), pragma).await, 1, "{pragma}");
    }
}

#[tokio::test]
async fn damage_that_spares_the_rows_loses_none_and_shuts_the_latches() {
    let whole = of_version_3();
    let expected = everything(&open(&whole)).await;
    let harms: [fn(&mut [u8]); 5] = [
        |file| file[..16].fill(b'x'),
        |file| file[..100].fill(0),
        |file| file[44..48].fill(9),
        |file| file[60..64].fill(9),
        |file| file[..PAGE_BYTES].fill(0xa5),
    ];
    for (index, harm) in harms.into_iter().enumerate() {
        let dir = of_version_3();
        let mut file = fs::read(dir.path().join(FILE)).unwrap();
        harm(&mut file);
        fs::write(dir.path().join(FILE), &file).unwrap();
        let store = open(&dir);
        assert!(everything(&store).await == expected, "{index}");
        assert_eq!(number(&store, "SELECT latched FROM limits").await, 1, "{index}");
        assert!(fs::read(&store.set_aside()[0]).unwrap() == file, "{index}");
    }
}

#[tokio::test]
async fn what_only_the_log_has_is_salvaged_and_what_was_deleted_is_not() {
    let dir = of_version_3();
    let store = open(&dir);
    let change = |db: &mut Connection| {
        Ok(db.execute_batch(
            "DELETE FROM entries WHERE id > 10; UPDATE grants SET expires = 2, used_by = 'x';
             INSERT INTO type_notes VALUES (x'01', 'n', 1, '{}')",
        )?)
    };
    store.run(change).await.unwrap();
    let expected = everything(&store).await;
    report_damage(&store).await;
    assert!(everything(&store).await == expected);
    assert_eq!(number(&store, "SELECT seq FROM sqlite_sequence WHERE name = 'entries'").await, 40);
    let tables = "SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'";
    // Notes on types have no checksum, and the next delete makes them again.
    assert_eq!(number(&store, "SELECT count(*) FROM type_notes").await, 0);
    // With those, `limits` and `damage`. A new table needs rows here, which show that salvage tells it from the others.
    assert_eq!(number(&store, tables).await, TABLES.len() as i64 + 3);
}

#[tokio::test]
async fn a_bad_page_or_a_cut_costs_only_its_own_rows_and_no_entry_that_lost_any_looks_whole() {
    let whole = fs::read(of_version_3().path().join(FILE)).unwrap();
    let mut random = fastrand::Rng::with_seed(24);
    let pages = whole.len() / PAGE_BYTES;
    for (page, harm) in (1..pages).map(|page| (page, page % 3)).chain([(pages / 2, 3), (pages - 1, 3)]) {
        let (mut file, place) = (whole.clone(), page * PAGE_BYTES..(page + 1) * PAGE_BYTES);
        match harm {
            0 => file[place].fill(0),
            1 => random.fill(&mut file[place]),
            // The page still looks like what it was.
            2 => random.fill(&mut file[place][8..]),
            _ => file.truncate(place.start + 100),
        }
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), file).unwrap();
        let store = open(&dir);
        report_damage(&store).await;
        let case = format!("page {page}, harm {harm}");
        let silent = "SELECT count(*) FROM entries WHERE 2 != (SELECT count(*) FROM saves JOIN saved ON saved.save = saves.id
            JOIN bodies USING (save, uid) WHERE entry = entries.id)
            AND NOT EXISTS (SELECT 1 FROM saves WHERE entry = entries.id AND gaps != '[]')";
        assert_eq!(number(&store, silent).await, 0, "{case}");
        // One page has the descriptions of all the objects, and none has the content of more than 16.
        let described = number(&store, "SELECT count(*) FROM saved").await;
        let bodies = number(&store, "SELECT count(*) FROM bodies").await;
        assert!(bodies >= if harm == 3 { 10 } else { described - 16 }, "{case}: {bodies} of {described}");
        assert!(number(&store, "SELECT count(*) FROM entries").await >= 20, "{case}");
        assert_eq!(number(&store, "SELECT count(*) FROM limits WHERE NOT latched").await, 0, "{case}");
        assert_eq!(select(&store, "PRAGMA integrity_check").await, [[Value::Text("ok".into())]], "{case}");
    }
}

#[tokio::test]
async fn a_store_that_cannot_be_written_can_be_read() {
    for has_log in [true, false] {
        let dir = of_version_3();
        let upgrade = move |db: &mut Connection| {
            Ok(db.execute_batch(if has_log { "" } else { "PRAGMA wal_checkpoint(TRUNCATE)" })?)
        };
        // A copy, since the first store's thread closes its files in its own time.
        open(&dir).run(upgrade).await.unwrap();
        let copy = tempfile::tempdir().unwrap();
        for name in ["state.db", "state.db-wal", "state.db-shm"].into_iter().take(if has_log { 3 } else { 1 })
        {
            fs::copy(dir.path().join(name), copy.path().join(name)).unwrap();
        }
        // This stops root too, as a mode would not.
        fs::create_dir(copy.path().join("state.db-lock")).unwrap();
        let store = open(&copy);
        assert!(store.run(|_: &mut Connection| Ok(())).await.is_err());
        assert_eq!(number(&store, "SELECT count(*) FROM entries, history").await, 40);
    }
}
