//! Claims get their data back where it is still there, and undo says where it is not.

use super::*;

fn policy(user: &User) -> Value {
    user.get("pv NS-data")["spec"]["persistentVolumeReclaimPolicy"].clone()
}

#[track_caller]
fn assert_is_bound_as_before(user: &User) {
    let (claim, volume) = (user.get("pvc data"), user.get("pv NS-data"));
    assert_eq!(claim["status"]["phase"], "Bound");
    assert_eq!(volume["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);
    assert_eq!(policy(user), "Delete");
    assert!(!volume.to_string().contains("kubepawl"), "{volume}");
}

#[test]
fn the_volume_of_a_claim_in_use_is_retained_before_any_wait_and_bound_again_when_the_pod_has_gone() {
    for deleted in ["pvc data", "namespace NS"] {
        let user = user();
        user.bind("data", "Delete", true, "");
        user.apply(&bare_pod(
            "user",
            "nodeName: gone, volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]",
        ));
        user.proxied(&format!("delete {deleted} --wait=false")).ok();
        let waiting = user.tool("kubepawl undo --timeout 1h").spawn();
        until("the volume is retained", || policy(&user) == "Retain");
        drop(waiting);

        let told = user.undo_ending(1, "--timeout 100ms");
        assert_has(&told, "changed: pvc/data: its data is safe");
        assert!(!told.contains("PersistentVolume ("), "{told}");
        user.direct("delete pod user --force").ok();
        user.undo("");
        assert_is_bound_as_before(&user);
    }
}

#[test]
fn a_static_volume_that_nothing_can_erase_is_bound_again() {
    let user = user();
    user.bind("data", "Delete", false, "");
    user.proxied("delete pvc data").ok();
    user.await_phase("pv/NS-data", "Failed");
    assert_eq!(user.undo(""), "restored pvc/data in lab\n");
    assert_is_bound_as_before(&user);
}

#[test]
fn a_volume_that_its_driver_has_yet_to_erase_is_saved_and_not_called_sound() {
    let user = user();
    user.bind("data", "Delete", true, "");
    user.proxied("delete pvc data").ok();
    user.await_phase("pv/NS-data", "Released");
    assert_has(&user.undo_ending(3, ""), "erasing may have begun; check its data");
    assert_is_bound_as_before(&user);
}

#[test]
fn a_volume_that_was_deleted_before_its_claim_is_called_sound_only_if_it_was_retained() {
    for (own_policy, code) in [("Delete", 3), ("Retain", 0)] {
        let user = user();
        user.bind("data", own_policy, true, "");
        user.proxied("delete pv/NS-data pvc/data").ok();
        let told = user.undo_ending(code, "");
        assert_eq!(told.contains("its storage may have been erased"), code == 3, "{told}");
        assert_eq!(user.get("pvc data")["status"]["phase"], "Bound");
    }
    let user = user();
    user.bind("data", "Delete", true, "");
    user.proxied("delete pv NS-data --wait=false").ok();
    assert_has(&user.undo_ending(1, "--timeout 100ms"), "its data is safe");
    assert_eq!(policy(&user), "Retain");
}

#[test]
fn a_claim_that_lost_its_volume_is_said_to_be_a_copy_of_its_source_or_does_without_one_that_has_gone() {
    let user = user();
    user.bind("source", "Retain", false, "");
    user.bind("data", "Retain", false, "dataSource: {kind: PersistentVolumeClaim, name: source}");
    let spec = user.get("pvc data")["spec"].clone();
    user.proxied("delete pvc data").ok();
    user.undo("");
    assert_eq!(user.get("pvc data")["spec"], spec);

    user.direct("delete pvc/data pv/NS-data").ok();
    assert_has(&user.undo_ending(3, ""), "starts as a new copy of PersistentVolumeClaim source");
    user.direct("delete pvc data source").ok();
    assert_has(&user.undo_ending(3, ""), "so it starts empty");
    assert!(!user.get("pvc data")["spec"].to_string().contains("dataSource"));
}

#[test]
fn a_stateful_set_stays_away_while_its_claim_is_not_back_so_that_it_makes_no_empty_one() {
    let user = user();
    user.make_and_delete_stateful_set();
    user.direct("create quota none --hard persistentvolumeclaims=0").ok();
    until("it is in force", || user.get("quota none")["status"]["used"].is_object());
    assert_has(&user.undo_ending(1, ""), "FAILED: 1 StatefulSet (pvc/data-db-0 is not back");

    user.direct("delete quota none").ok();
    user.undo("");
    assert_eq!(user.get("pvc data-db-0")["status"]["phase"], "Bound");
    let owners = user
        .all("controllerrevisions")
        .into_iter()
        .map(|it| it["metadata"]["ownerReferences"][0]["uid"].clone());
    assert!(owners.eq([user.get("sts db")["metadata"]["uid"].clone()]));
}
