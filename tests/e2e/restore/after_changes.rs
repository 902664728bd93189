//! Entries that come from a change and no delete, and Jobs that the cluster removes by itself.

use super::*;

impl User {
    fn start_job(&self) {
        self.direct("create job j --image old").ok();
        until("it runs", || self.get("job j")["status"]["active"] == 1);
    }

    fn end_job(&self) {
        let pod = self.all("pods")[0]["metadata"]["name"].as_str().unwrap().to_owned();
        let url = self.namespace.path(&format!("pods/{pod}/status"));
        self.cluster.direct.merge(&url, &json!({"status": {"phase": "Succeeded"}}));
    }
}

#[test]
fn a_running_job_that_gets_a_ttl_is_said_not_to_have_gone_and_once_it_has_does_not_run_again() {
    let user = user();
    user.start_job();
    user.proxied(r#"patch job j -p '{"spec":{"ttlSecondsAfterFinished":0}}'"#).ok();
    let entry = &user.entries()[0];
    assert_has(entry["summary"].as_str().unwrap(), "(may go only later)");
    assert_eq!(entry["goesLater"], true);
    // While a conflict keeps the change from being reversed.
    user.direct(r#"patch job j -p '{"spec":{"ttlSecondsAfterFinished":1}}'"#).ok();
    assert_has(&user.undo_ending(1, ""), "not gone yet: 1 Job, 1 Pod (each goes when the Job has finished");

    user.end_job();
    until("it has gone", || user.all("jobs,pods").is_empty());
    assert_has(&user.undo_ending(3, ""), "job/j: it was saved before it finished, so it is suspended");
    assert_eq!(user.get("job j")["spec"]["suspend"], true);
}

#[test]
fn a_job_whose_ttl_is_up_is_no_failure_and_comes_without_its_ttl_if_it_is_picked() {
    let user = user();
    user.start_job();
    user.end_job();
    user.direct("wait job/j --for condition=Complete --timeout 90s").ok();
    user.direct(r#"patch job j -p '{"spec":{"ttlSecondsAfterFinished":3600}}'"#).ok();
    user.proxied("delete job j").ok();
    // As if it had finished long ago, which the apiserver lets nobody write.
    let db = rusqlite::Connection::open(user.home.path(".local/state/kubepawl/state.db")).unwrap();
    for (sealed, clear) in user.stored() {
        let aged = clear.replace(r#""lastTransitionTime":"20"#, r#""lastTransitionTime":"19"#);
        db.execute("UPDATE bodies SET checksum = NULL, body = ? WHERE body = ?", (aged.as_bytes(), sealed))
            .unwrap();
    }

    assert_has(&user.undo(""), "expired: 1 Job (their ttlSecondsAfterFinished is up");
    assert!(user.all("jobs").is_empty());
    assert_has(&user.undo_ending(3, "job/j"), "so it comes without one");
    assert_eq!(user.get("job j")["spec"]["ttlSecondsAfterFinished"], Value::Null);
}

#[test]
fn a_claim_that_a_scale_down_has_yet_to_take_keeps_its_volume_retained_until_that_is_reversed() {
    let user = user();
    user.bind("data-db-1", "Delete", true, "");
    let spec = "replicas: 2, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, volumeClaimTemplates:
        [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]";
    // Its first pod never gets ready, so it goes no further.
    user.apply(&workload("StatefulSet", "db", spec, ""));
    user.proxied("scale sts db --replicas 1").ok();
    // A conflict, so that the scale is not reversed.
    user.direct("scale sts db --replicas 0").ok();
    let told = user.undo_ending(1, "");
    assert_has(&told, "not gone yet: 1 PersistentVolumeClaim, 1 PersistentVolume");
    assert_has(&told, "its data is safe");
    assert_eq!(user.get("pv NS-data-db-1")["spec"]["persistentVolumeReclaimPolicy"], "Retain");

    assert!(!user.undo("--force").contains("not gone yet"));
    assert_eq!(user.get("sts db")["spec"]["replicas"], 2);
    assert_eq!(user.get("pv NS-data-db-1")["spec"]["persistentVolumeReclaimPolicy"], "Delete");
}

#[test]
fn a_pod_is_not_put_back_on_a_node_whose_taint_would_evict_it_again() {
    let user = User::on(cluster(), WITH_SECRETS);
    user.apply("{apiVersion: v1, kind: Node, metadata: {name: NS}}");
    user.apply(&bare_pod("p", "nodeName: NS"));
    user.proxied("taint node NS harsh=x:NoExecute").ok();
    // Taints have no keys to the schema, so this is a conflict, and the first one stays.
    user.direct("taint node NS mild=x:NoSchedule").ok();
    assert_has(&user.undo_ending(1, ""), "not gone yet: 1 Pod (each goes when the node's taint evicts it)");
    user.direct("delete pod p --force").ok();
    assert_has(&user.undo_ending(1, ""), "has the taint harsh, which would evict it again");
    user.direct("taint node NS mild-").ok();
    assert_has(&user.undo(""), "changed back in lab: 1 Node\nrestored pod/p in lab\n");
}
