//! A user of one namespace, and one who may delete what they may not read.

use super::*;

fn editor() -> User<'static> {
    let user = User::without_rights(fully_controlled());
    user.bind("rolebinding", "edit", "delete configmaps");
    user
}

/// Bound to a volume that a provisioner has made for a class with this reclaim policy.
fn provisioned_claim(user: &User<'_>, name: &str, policy: &str) {
    let (direct, own) = (&user.cluster.direct, format!("{}-{name}", user.namespace.name));
    let class =
        json!({"metadata": {"name": own}, "provisioner": "disk.example.com", "reclaimPolicy": policy});
    direct.create("/apis/storage.k8s.io/v1/storageclasses", &class);
    let claims = user.namespace.path("persistentvolumeclaims");
    let uid = direct.create(&claims, &claim(json!({"name": name}), &own));
    let now = || direct.get(&format!("{claims}/{name}")).json();
    until("its provisioner is called", || {
        now()["metadata"]["annotations"].to_string().contains("disk.example.com")
    });
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "storageClassName": own,
        "persistentVolumeReclaimPolicy": policy, "csi": {"driver": "disk.example.com", "volumeHandle": own},
        "claimRef": {"namespace": user.namespace.name, "name": name, "uid": uid},
    });
    direct.create("/api/v1/persistentvolumes", &json!({"metadata": {"name": own}, "spec": spec}));
    until("it is bound", || now()["status"]["phase"] == "Bound");
}

#[test]
fn an_editor_of_one_namespace_is_not_warned_and_is_forbidden_nothing_a_second_time() {
    let user = editor();
    let forbidden = |mut events: Vec<Value>| {
        events.retain(|event| event["responseStatus"]["code"] == 403 && is_built_in(event));
        events
    };
    assert!(!forbidden(user.deletes_a_config_map()).is_empty());
    assert_eq!(urls(&forbidden(user.deletes_a_config_map())), "");
    let entry = user.last_entry();
    assert_eq!(entry["whole"], true);
    assert_has(&entry["notes"].to_string(), "may not be listed, and were not searched for dependents");

    user.install("web", 1);
    for words in ["kubectl scale deployment web-0 --replicas 1", "helm uninstall web"] {
        assert_eq!(user.behind(words).ok().stderr, "");
    }
    assert!(!user.tool("kubepawl history").ok().stdout.contains("NOT ALL SAVED"));
    user.tool("kubepawl undo").ok();
    user.tool("kubectl get deployment web-0").ok();
}

#[test]
fn a_bound_claim_whose_volume_may_not_be_read_is_taken_to_hold_data_unless_its_class_retains_it() {
    let user = editor();
    provisioned_claim(&user, "erased", "Delete");
    provisioned_claim(&user, "kept", "Retain");
    let claims = user.namespace.path("persistentvolumeclaims");
    user.cluster.direct.create(&claims, &claim(json!({"name": "unbound"}), "none"));
    assert_eq!(user.behind("kubectl delete pvc unbound").ok().stderr, "");
    assert_has(&user.behind("kubectl delete pvc kept").fails(), "guard \"data\"");

    let role = format!("{}-classes", user.namespace.name);
    user.as_root(&format!("create clusterrole {role} --verb get --resource storageclasses"));
    user.bind("clusterrolebinding", &role, "get storageclasses");
    let refusal = user.behind("kubectl delete pvc erased").fails();
    assert_eq!(user.behind("kubectl delete pvc kept").ok().stderr, "");
    assert_has(&user.last_entry()["notSaved"].to_string(), "persistentvolumes could not be read");
    user.tool(&format!("kubepawl {}", crate::guards::way_ahead(&refusal))).ok();
    user.behind("kubectl delete pvc erased").ok();
}

#[test]
fn whoever_may_change_and_not_read_can_do_so_in_silence_unless_a_guard_of_their_own_minds() {
    let user = User::without_rights(fully_controlled());
    user.namespace.allow(&format!("--user {}", user.name), "delete,patch", "configmaps");
    let delete = "kubectl delete configmap m --wait=false";
    user.namespace.config_map("m");
    let manifest =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"a": "b"}});
    let apply = "kubectl apply --server-side -f -";
    let [direct, proxied] = [user.tool(apply), user.behind(apply)].map(|it| it.stdin(&manifest).run());
    assert_eq!((proxied.code, proxied.stderr), (direct.code, direct.stderr));
    assert_eq!(user.behind(delete).ok().stderr, "");
    assert!(!user.cluster.direct.exists(&user.namespace.path("configmaps/m")));
    let entry = user.last_entry();
    assert_eq!(entry["whole"], false);
    assert_has(&entry["notSaved"].to_string(), "cannot be read");

    user.namespace.config_map("m");
    user.home.write(
        ".config/kubepawl/policy.yaml",
        "rules: {protect: {guards: [{name: own, match: [{labels: [keep]}]}]}}",
    );
    assert_has(&user.behind(delete).fails(), "guard \"own\"");
}

#[test]
fn another_owner_that_may_not_be_read_stops_no_delete_and_the_history_tells_of_the_doubt() {
    let user = editor();
    let role = user.cluster.direct.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/view").json();
    let owners = json!([
        {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": user.namespace.config_map("a")},
        {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": "view", "uid": role["metadata"]["uid"]},
    ]);
    user.cluster.direct.create(
        &user.namespace.path("secrets"),
        &json!({"metadata": {"name": "s", "ownerReferences": owners}}),
    );
    assert_eq!(user.behind("kubectl delete configmap a").ok().stderr, "");
    assert_has(&user.last_entry()["notSaved"].to_string(), "secrets may have gone too");
}
