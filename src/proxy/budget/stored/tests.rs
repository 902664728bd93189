//! Each `Budget` here has a store of its own on one directory, as a process has.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tempfile::tempdir;

use super::*;
use crate::cluster::upstream::target::Server;
use crate::policy::rules::units::Period;

const HOUR: i64 = 3_600_000;

fn open_for(dir: &Path, cluster: &str) -> Budget {
    Budget::new(Store::new(Some(dir.into())).into(), ClusterKey(cluster.into()), Some(dir.into()))
}

fn open(dir: &Path) -> Budget {
    open_for(dir, "https://one:443")
}

fn limit(max: u32) -> Limit {
    Limit {
        name: "pods".into(),
        scope: Default::default(),
        max,
        per: Period::seconds(3600),
        latch: true,
        shared: false,
        each: None,
        message: String::new(),
    }
}

/// `?` is an object whose UID is unknown.
fn claim(limit: &Limit, uids: &str) -> [Claim; 1] {
    let uids = uids.split_whitespace().map(|uid| (uid != "?").then(|| uid.into())).collect();
    [Claim { limit: limit.clone(), uids }]
}

async fn standing(budget: &Budget, limit: &Limit, uids: &str) -> Standing {
    budget.standings(&claim(limit, uids)).await.unwrap()[0]
}

/// Used, in flight and wanted.
async fn counts(budget: &Budget, limit: &Limit, uids: &str) -> [usize; 3] {
    let Standing { used, in_flight, wanted, .. } = standing(budget, limit, uids).await;
    [used, in_flight, wanted]
}

async fn reserve(budget: &Budget, limit: &Limit, uids: &str) -> Option<Reservation> {
    budget.reserve(&claim(limit, uids), false).await.unwrap().1
}

async fn delete(budget: &Budget, limit: &Limit, uids: &str) {
    budget.settle(reserve(budget, limit, uids).await.unwrap(), &claim(limit, uids)).await.unwrap();
}

async fn sql(budget: &Budget, text: &str) {
    let text = text.to_owned();
    budget.store.run(move |db: &mut Connection| Ok(db.execute_batch(&text)?)).await.unwrap();
}

async fn pass_time(budget: &Budget, millis: i64) {
    sql(budget, &format!("UPDATE clock SET ahead = ahead + {millis}")).await;
}

#[tokio::test]
async fn a_uid_counts_once_and_an_unknown_one_each_time() {
    let (dir, limit) = (tempdir().unwrap(), limit(5));
    let budget = open(dir.path());
    delete(&budget, &limit, "a a ?").await;
    delete(&budget, &limit, "a ?").await;
    assert_eq!(counts(&open(dir.path()), &limit, "a b b ?").await, [3, 0, 2]);
    assert_eq!(counts(&open_for(dir.path(), "https://two:443"), &limit, "a").await, [0, 0, 1]);
    for file in ["state.db", "state.db-wal"] {
        assert_eq!(fs::metadata(dir.path().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[tokio::test]
async fn objects_in_flight_hold_their_place_until_they_are_settled() {
    let (dir, limit) = (tempdir().unwrap(), limit(3));
    let (budget, other) = (open(dir.path()), open(dir.path()));
    let held = reserve(&budget, &limit, "a b ?").await.unwrap();
    assert_eq!(counts(&other, &limit, "a").await, [0, 2, 1]);
    assert!(reserve(&other, &limit, "c").await.is_none());
    let forced = other.reserve(&claim(&limit, "c"), true).await.unwrap().1.unwrap();
    budget.settle(held, &claim(&limit, "z")).await.unwrap();
    assert_eq!(counts(&budget, &limit, "z").await, [1, 1, 0]);
    drop(forced);
    assert_eq!(counts(&other, &limit, "c").await, [2, 0, 0]);
}

#[tokio::test]
async fn an_object_that_several_requests_are_deleting_counts_once() {
    let (dir, limit) = (tempdir().unwrap(), limit(9));
    let budget = open(dir.path());
    let first = reserve(&budget, &limit, "a b ? ?").await.unwrap();
    let second = reserve(&budget, &limit, "a b c ?").await.unwrap();
    assert_eq!(counts(&budget, &limit, "").await, [0, 6, 0]);
    budget.settle(first, &claim(&limit, "a")).await.unwrap();
    let repeat = reserve(&budget, &limit, "a").await;
    assert_eq!(counts(&budget, &limit, "").await, [1, 3, 0]);
    drop((second, repeat));
    assert_eq!(counts(&budget, &limit, "").await, [4, 0, 0]);
}

#[tokio::test]
async fn a_waiter_is_woken_by_a_settlement() {
    let (dir, limit) = (tempdir().unwrap(), limit(1));
    let budget = open(dir.path());
    let held = reserve(&budget, &limit, "a").await.unwrap();
    let woken = budget.changes.notified();
    budget.settle(held, &[]).await.unwrap();
    assert!(woken.now_or_never().is_some());
    // With nothing to wake it, it still returns.
    budget.changed().await;
}

#[tokio::test]
async fn a_reservation_that_nobody_received_counts_for_nothing() {
    let (dir, limit) = (tempdir().unwrap(), limit(3));
    let budget = open(dir.path());
    let (release, gate) = std::sync::mpsc::channel::<()>();
    let blocked = budget.store.run(move |_: &mut Connection| Ok(gate.recv()?));
    assert!(budget.reserve(&claim(&limit, "a"), false).now_or_never().is_none());
    release.send(()).unwrap();
    blocked.await.unwrap();
    // The release is queued while the reserve runs, so it may come after this job but not after the next.
    sql(&budget, "").await;
    assert_eq!(counts(&budget, &limit, "").await, [0, 0, 0]);
}

#[tokio::test]
async fn the_marks_of_a_suspended_process_come_to_count_as_used() {
    let (dir, limit) = (tempdir().unwrap(), limit(3));
    let budget = open(dir.path());
    let _held = reserve(&budget, &limit, "a").await;
    pass_time(&budget, flights::LONGEST_REQUEST).await;
    assert_eq!(counts(&budget, &limit, "").await, [1, 0, 0]);
}

#[tokio::test]
async fn of_500_reserves_by_four_processes_only_max_are_admitted() {
    let (dir, limit) = (tempdir().unwrap(), limit(100));
    let budgets = [(); 4].map(|()| open(dir.path()));
    let uids: Vec<_> = (0..500).map(|n| n.to_string()).collect();
    let all = uids.iter().zip(budgets.iter().cycle()).map(|(uid, budget)| reserve(budget, &limit, uid));
    assert_eq!(join_all(all).await.iter().flatten().count(), 100);
}

#[tokio::test]
async fn a_claim_may_have_10000_objects() {
    let (dir, limit) = (tempdir().unwrap(), limit(10_000));
    let (budget, uids) = (open(dir.path()), (0..10_000).map(|n| format!("{n:036} ")).collect::<String>());
    delete(&budget, &limit, &uids).await;
    assert_eq!(counts(&budget, &limit, &(uids + "more")).await, [10_000, 0, 1]);
}

#[tokio::test]
async fn the_window_slides_and_says_when_there_will_be_room() {
    let (dir, limit) = (tempdir().unwrap(), limit(2));
    let budget = open(dir.path());
    delete(&budget, &limit, "a").await;
    pass_time(&budget, HOUR / 2).await;
    delete(&budget, &limit, "a b").await;
    for (uids, minutes) in [("a", 0..1), ("c", 20..31), ("c d", 50..61), ("c d e", 60..61)] {
        let frees_in = standing(&budget, &limit, uids).await.frees_in;
        assert!(minutes.contains(&(frees_in.as_secs() / 60)), "{uids}: {frees_in:?}");
    }
    pass_time(&budget, HOUR / 2).await;
    assert_eq!(counts(&budget, &limit, "a").await, [1, 0, 1]);
}

#[tokio::test]
async fn rows_are_pruned_only_when_the_longest_window_is_done_with_them() {
    let (dir, long) = (tempdir().unwrap(), limit(5));
    let (budget, short) = (open(dir.path()), Limit { per: Period::seconds(600), ..long.clone() });
    open(dir.path()).remember(std::slice::from_ref(&long)).await.unwrap();
    delete(&budget, &short, "a").await;
    pass_time(&budget, HOUR / 2).await;
    delete(&budget, &short, "b").await;
    assert_eq!([standing(&budget, &short, "").await.used, standing(&budget, &long, "").await.used], [1, 2]);
    pass_time(&budget, HOUR / 2).await;
    budget.remember(&[Limit { name: "other".into(), ..short }]).await.unwrap();
    let day = Limit { per: Period::seconds(86_400), ..long };
    assert_eq!(standing(&budget, &day, "").await.used, 1);
}

#[tokio::test]
async fn a_clock_that_jumps_back_neither_frees_nor_wedges() {
    let (dir, limit) = (tempdir().unwrap(), limit(1));
    let budget = open(dir.path());
    delete(&budget, &limit, "a").await;
    pass_time(&budget, -1000 * HOUR).await;
    assert_eq!(standing(&budget, &limit, "").await.used, 1);
    pass_time(&budget, HOUR).await;
    assert_eq!(standing(&budget, &limit, "").await.used, 0);
}

#[tokio::test]
async fn a_latch_is_shared_and_holds_until_a_reset() {
    let (dir, limit) = (tempdir().unwrap(), limit(1));
    let (budget, other) = (open(dir.path()), open(dir.path()));
    delete(&budget, &limit, "a").await;
    budget.latch(&limit).await.unwrap();
    assert!(standing(&other, &limit, "").await.latched);
    assert!(!standing(&other, &Limit { latch: false, ..limit.clone() }, "").await.latched);
    assert_eq!([other.reset("pods").await, other.reset("pods").await], [Ok(true), Ok(false)]);
    assert_eq!(standing(&budget, &limit, "").await, Standing::default());
}

#[tokio::test]
async fn what_cannot_be_written_opens_nothing_and_is_stored_later() {
    let (dir, limit) = (tempdir().unwrap(), limit(2));
    let budget = open(dir.path());
    let held = reserve(&budget, &limit, "a").await.unwrap();
    let latches = dir.path().join("latches");
    fs::remove_dir_all(&latches).unwrap();
    std::os::unix::fs::symlink("nowhere", &latches).unwrap();
    sql(&budget, "PRAGMA query_only = 1").await;
    assert!(budget.latch(&limit).await.unwrap_err().to_string().contains("state.db"));
    assert!(budget.settle(held, &claim(&limit, "b c")).await.is_err());
    assert!(budget.reset("pods").await.is_err());
    fs::remove_file(&latches).unwrap();
    sql(&budget, "PRAGMA query_only = 0").await;
    assert_eq!(counts(&budget, &limit, "").await, [2, 0, 0]);
    assert!(standing(&open(dir.path()), &limit, "").await.latched);
}

#[tokio::test]
async fn no_limits_and_max_0_need_no_store() {
    let (dir, limit) = (tempdir().unwrap(), limit(0));
    let budget = open(dir.path());
    assert_eq!(budget.standings(&[]).await, Ok(vec![]));
    assert!(reserve(&budget, &limit, "a").await.is_none());
    let forced = budget.reserve(&claim(&limit, "a"), true).await.unwrap().1.unwrap();
    budget.settle(forced, &claim(&limit, "a")).await.unwrap();
    budget.latch(&limit).await.unwrap();
    assert!(budget.summary().await.unwrap().limits.is_empty());
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn damage_is_kept_and_shuts_every_clusters_latches_until_each_is_reset() {
    let harms: [fn(&mut Vec<u8>); 5] = [
        Vec::clear,
        |bytes| bytes.truncate(1),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.fill(b'x'),
        |bytes| bytes[4096..].fill(b'x'),
    ];
    for harm in harms {
        let (dir, limit) = (tempdir().unwrap(), limit(5));
        let (running, file) = (open(dir.path()), dir.path().join("state.db"));
        delete(&running, &limit, "a").await;
        sql(&running, "PRAGMA wal_checkpoint(TRUNCATE)").await;
        let mut bytes = fs::read(&file).unwrap();
        harm(&mut bytes);
        fs::write(&file, &bytes).unwrap();

        let other = open_for(dir.path(), "https://two:443");
        assert!(standing(&other, &limit, "").await.latched);
        assert!(other.damage("pods").unwrap().contains("state.db.damaged-1"));
        assert_eq!(fs::read(dir.path().join("state.db.damaged-1")).unwrap(), bytes);
        assert_eq!(other.reset("pods").await, Ok(true));
        assert!(reserve(&other, &limit, "b").await.is_some());
        assert!(reserve(&running, &limit, "b").await.is_none());
    }
}

#[tokio::test]
async fn a_later_version_is_an_error_and_is_left_alone() {
    let dir = tempdir().unwrap();
    let first = open(dir.path());
    sql(&first, "PRAGMA user_version = 99; PRAGMA wal_checkpoint(TRUNCATE)").await;
    let before = fs::read(dir.path().join("state.db")).unwrap();
    let error = open(dir.path()).reset("pods").await.unwrap_err();
    assert!(error.needs_upgrade && error.to_string().contains("version 99"), "{error}");
    assert_eq!(fs::read(dir.path().join("state.db")).unwrap(), before);
}

#[tokio::test]
async fn budget_json_is_imported_once_and_for_its_own_cluster() {
    let released = "{\n  \"version\": 1,\n  \"latched\": [\n    \"pods\"\n  ]\n}";
    for (content, kept_as) in [(released, "budget.json.migrated"), (&released[..9], "budget.json.damaged-1")]
    {
        let (dir, limit) = (tempdir().unwrap(), limit(5));
        fs::write(dir.path().join("budget.json"), content).unwrap();
        assert!(standing(&open(dir.path()), &limit, "").await.latched);
        assert_eq!(fs::read_to_string(dir.path().join(kept_as)).unwrap(), content);
        assert!(!standing(&open_for(dir.path(), "https://two:443"), &limit, "").await.latched);
        assert_eq!(open(dir.path()).reset("pods").await, Ok(true));
        assert!(!standing(&open(dir.path()), &limit, "").await.latched);
    }
}

#[test]
fn spellings_of_one_server_are_one_cluster() {
    for (url, key) in [
        ("HTTPS://Prod.Example./", "https://prod.example:443"),
        ("https://prod.example:443/k8s/C-1/", "https://prod.example:443/k8s/C-1"),
        ("http://[0:0::1]", "http://[::1]:80"),
    ] {
        assert_eq!(Server::parse(url).unwrap().cluster_key().0, key);
    }
}
