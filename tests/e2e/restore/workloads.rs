//! Workloads come back with the pods that they had.

use super::*;

pub const SCRATCH: &str = "volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {spec:
    {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}]";
pub const POLICIES: &str = "
{apiVersion: v1, kind: LimitRange, metadata: {name: NAME}, spec: {limits: [{type: Container, default: {cpu: 100m}}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: NAME}, spec: {hard: {pods: 99}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: NAME}, spec: {podSelector: {}}}";

#[test]
fn a_paused_deployment_gets_the_pods_that_it_had_and_keeps_its_history() {
    let user = user();
    user.apply(&workload("Deployment", "web", "replicas: 2", ""));
    until("it has its pods", || user.images("web").len() == 2);
    user.direct("rollout pause deploy/web").ok();
    user.direct("set image deploy/web c=new").ok();
    for picks in ["", "deploy/web"] {
        let old = user.all("pods");
        user.proxied("delete deploy web --wait=false").ok();
        assert_has(&user.undo(picks), "restored deployment/web in lab: 1 ReplicaSet\n");
        until("it has new pods", || {
            let is_new = |pod: &Value| old.iter().all(|it| it["metadata"]["uid"] != pod["metadata"]["uid"]);
            user.all("pods").iter().all(is_new) && user.images("web") == ["old", "old"]
        });
        assert_eq!(user.get("deploy web")["spec"]["paused"], true);
    }
}

#[test]
fn a_stateful_set_keeps_the_pods_below_its_partition_on_the_old_image() {
    let user = user();
    user.start_partitioned_rollout("db");
    user.proxied("delete sts db --cascade=foreground").ok();
    assert_has(&user.undo(""), "restored statefulset/db in lab: 2 ControllerRevisions\n");
    until("it has its pods", || user.images("db").len() == 3);
    assert_eq!(user.images("db"), ["old", "old", "new"]);
    assert_eq!(user.all("controllerrevisions").len(), 2);
}

#[test]
fn each_new_pod_gets_a_scratch_claim_of_its_own() {
    let user = user();
    user.apply(&workload("StatefulSet", "db", "", SCRATCH));
    user.apply(&bare_pod("bare", SCRATCH));
    let each_has_its_claim = || {
        let owners =
            user.all("pvc").into_iter().map(|it| it["metadata"]["ownerReferences"][0]["uid"].clone());
        let pods: Vec<_> = user.all("pods").iter().map(|it| it["metadata"]["uid"].clone()).collect();
        pods.len() == 2 && owners.eq(pods)
    };
    until("each has its claim", each_has_its_claim);
    user.proxied("delete sts/db pod/bare --cascade=foreground").ok();
    assert_has(&user.undo(""), "left to their controllers: 1 PersistentVolumeClaim, 1 Pod");
    until("each has its claim again", each_has_its_claim);
}

#[test]
fn limits_quotas_bindings_and_policies_are_in_force_before_a_workload_makes_pods() {
    let user = user();
    // Older than the limits, and so without them.
    user.apply(&bare_pod("bare", ""));
    user.apply(&POLICIES.replace("NAME", "p").replace("99", "3"));
    user.direct("create rolebinding p --clusterrole view --serviceaccount NS:default").ok();
    until("the quota is in force", || user.get("quota p")["status"]["used"]["pods"] == "1");
    user.apply(&workload("Deployment", "web", "replicas: 5", ""));
    until("it has what the quota allows", || user.get("deploy web")["status"]["replicas"] == 2);
    user.proxied("delete namespace NS --wait=false").ok();
    user.undo("");

    let pods = user.all("pods -l app=web");
    assert_eq!(pods.len(), 2);
    assert!(pods.iter().all(|pod| pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == "100m"));
    assert_eq!(user.get("pod bare")["spec"]["containers"][0]["resources"], json!({}));
    let is_ours = |event: &&Value| {
        event["verb"] == "create" && event["userAgent"].as_str().unwrap_or("").starts_with("kubepawl")
    };
    let log = user.cluster.audit(&user.namespace.name);
    let order: Vec<_> = log.iter().filter(is_ours).map(|event| &event["objectRef"]["resource"]).collect();
    let place = |resource: &str| order.iter().position(|it| *it == resource).unwrap();
    assert!(place("rolebindings").max(place("networkpolicies")) < place("pods").min(place("replicasets")));
}

#[test]
fn a_workload_whose_pods_are_refused_is_not_called_as_it_was() {
    let user = user();
    user.direct("create sa robot").ok();
    user.apply(&workload("Deployment", "web", "", "serviceAccountName: robot"));
    until("it has its pod", || user.get("deploy web")["status"]["replicas"] == 1);
    user.proxied("delete deploy web --cascade=foreground").ok();
    user.direct("delete sa robot").ok();
    let told = user.undo_ending(3, "");
    assert_has(&told, "changed: deployment/web: it has 0 pods so far, and had 1 (");
    assert_has(&told, "serviceaccount \"robot\" not found");
}
