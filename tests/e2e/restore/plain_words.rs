//! What `undo` and `history` say is so, on a second try and in a dry run too.

use super::*;

#[test]
fn a_second_undo_does_not_advise_deleting_what_the_first_made() {
    let user = user();
    user.bind("data", "Retain", false, "");
    user.namespace.config_map("m");
    user.proxied("delete pvc/data cm/m").ok();
    user.direct("delete pv NS-data").ok();
    user.direct("create quota none --hard configmaps=0").ok();
    until("it is in force", || user.get("quota none")["status"]["used"].is_object());
    assert_has(&user.undo_ending(1, ""), "so it starts empty");

    user.direct("delete quota none").ok();
    let told = user.undo_ending(3, "");
    assert_has(&told, "restored configmap/m");
    assert_has(&told, "changed: pvc/data: ");
}

#[test]
fn revisions_that_were_deleted_without_their_workload_come_back_to_it() {
    let user = user();
    user.apply(&workload("Deployment", "web", "replicas: 0", ""));
    until("it has a revision", || user.all("rs").len() == 1);
    user.direct("set image deploy/web c=new").ok();
    until("it has two", || user.all("rs").len() == 2);
    user.proxied("delete rs --all").ok();
    until("the newest is made again", || user.all("rs").len() == 1);
    let told = user.undo("");
    assert_has(&told, "restored replicaset/web-");
    assert_has(&told, "left to their controllers: 1 ReplicaSet");
    user.direct("rollout undo deploy/web").ok();
    assert_eq!(user.get("deploy web")["spec"]["template"]["spec"]["containers"][0]["image"], "old");

    user.direct("delete deploy web --cascade=foreground").ok();
    assert_has(
        &user.undo_ending(1, ""),
        "2 ReplicaSets (the workload that made them has since been deleted)",
    );
    assert!(user.all("rs").is_empty());
}

#[test]
fn a_dry_run_tells_of_a_volume_a_type_or_a_namespace_that_has_gone() {
    let user = user();
    user.bind("data", "Delete", true, "");
    user.proxied("delete pvc data").ok();
    assert!(!user.undo("--dry-run").contains("empty"));
    user.direct("delete pv NS-data").ok();
    assert_has(&user.undo("--dry-run"), "was erased or deleted, so it starts empty");

    user.define_widgets();
    user.create_widget("w");
    user.proxied("delete widgets.NS.example.com w").ok();
    user.direct("delete crd widgets.NS.example.com").ok();
    until("it is not served", || !user.direct("api-resources").run().stdout.contains(&user.namespace.name));
    for words in ["--dry-run", ""] {
        assert_has(&user.undo_ending(1, words), "bring its CRD back first");
    }

    user.direct("delete namespace NS").ok();
    assert_has(&user.undo_ending(1, "1 --dry-run"), "\" not found");
}

#[test]
fn an_entry_of_which_nothing_came_back_is_not_marked_restored() {
    let user = User::on(fully_controlled(), &WITH_SECRETS.replace("true", "false"));
    user.direct("create secret generic s").ok();
    user.proxied("delete secret s").ok();
    user.undo_ending(1, "");
    assert_eq!(user.entries()[0]["restoreTime"], Value::Null);
}

#[test]
fn an_entry_that_lost_a_part_to_damage_is_not_called_all_back() {
    let user = user();
    for name in ["a", "b"] {
        user.namespace.config_map(name);
    }
    user.proxied("delete cm a b").ok();
    let file = user.home.path(".local/state/kubepawl/state.db");
    let db = rusqlite::Connection::open(&file).unwrap();
    let garble = "UPDATE saved SET about = 'x' WHERE save = 2; PRAGMA wal_checkpoint(TRUNCATE)";
    db.execute_batch(garble).unwrap();
    drop(db);
    assert_has(&user.undo_ending(1, ""), "not saved: part of the history is garbled");

    let mut bytes = std::fs::read(&file).unwrap();
    bytes[..16].fill(0);
    std::fs::write(&file, bytes).unwrap();
    assert_has(&user.undo_ending(1, ""), "not saved: part of this entry was lost");
}

#[test]
fn a_stateful_set_that_is_picked_brings_its_claims_and_one_that_has_made_a_new_claim_is_pointed_at() {
    let user = user();
    user.make_and_delete_stateful_set();
    user.undo("sts/db");
    assert_eq!(user.get("pvc data-db-0")["status"]["phase"], "Bound");

    user.proxied("delete pvc/data-db-0 pod/db-0").ok();
    until("it has made another", || user.all("pvc").len() == 1);
    assert_has(&user.undo_ending(1, ""), "if a StatefulSet made it, scale that to 0 first");
}
