//! What cannot be undone is reported for its object, and the rest is undone.

use base64::prelude::*;

use super::*;

#[test]
fn a_conflict_an_immutable_field_a_replacement_and_a_webhook_each_stop_only_their_own_object() {
    let user = user();
    let names = ["changed", "frozen", "replaced", "refused", "plain"];
    let all = |value: &str| {
        names.map(|name| {
            let mut object = config_map(name, json!({"v": value}));
            object["metadata"]["labels"] = json!({"name": name});
            object
        })
    };
    user.apply(&list(&all("old")).to_string());
    user.proxied("apply -f -").stdin(list(&all("new"))).ok();

    user.set("changed", json!({"v": "later"}));
    user.direct(r#"patch cm frozen -p '{"immutable":true}'"#).ok();
    user.direct("replace --force -f -").stdin(&all("new")[2]).ok();
    let hook = StandIn::start(|seen| {
        let uid = serde_json::from_slice::<Value>(seen.body()).unwrap()["request"]["uid"].take();
        let response = json!({"uid": uid, "allowed": false, "status": {"message": "not today"}});
        full(
            200,
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
                .to_string(),
        )
    });
    let ca = BASE64_STANDARD.encode(hook.files.read("ca.crt"));
    let client = json!({"url": format!("https://127.0.0.1:{}", hook.port), "caBundle": ca});
    let webhook = json!({
        "name": "no.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": client,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": user.namespace.name}},
        "objectSelector": {"matchLabels": {"name": "refused"}},
    });
    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    user.cluster
        .direct
        .create(hooks, &json!({"metadata": {"name": user.namespace.name}, "webhooks": [webhook]}));
    let is_refused = || user.direct("label cm refused a=b --dry-run=server").run().code != 0;
    until("the webhook is in force", is_refused);

    let told = user.undo_ending(1, "");
    assert_has(&told, "changed back in lab: 1 ConfigMap\n");
    assert_has(&told, "conflict: configmap/changed: data.v has been changed since\n");
    assert_has(&told, "not undone: configmap/replaced: it has been replaced since");
    assert_has(
        &told,
        "FAILED: configmap/frozen: ConfigMap \"frozen\" is invalid: data: Forbidden: field is immutable",
    );
    assert_has(
        &told,
        "FAILED: configmap/refused: admission webhook \"no.example.com\" denied the request: not today",
    );
    let values = || names.map(|name| user.data(name)["v"].take());
    assert_eq!(values(), ["later", "new", "new", "new", "old"]);

    user.cluster.direct.delete(&format!("{hooks}/{}", user.namespace.name)).expect(200);
    until("the webhook has gone", || !is_refused());
    assert_has(
        &user.undo_ending(1, ""),
        "changed back in lab: 1 ConfigMap\nalready as before in lab: 1 ConfigMap\n",
    );
    assert_eq!(values(), ["later", "new", "new", "old", "old"]);
    user.undo_ending(1, "--force");
    assert_eq!(values(), ["old", "new", "new", "old", "old"]);
}

#[test]
fn what_was_created_is_deleted_unless_others_have_built_on_it() {
    let user = user();
    let inner = format!("{}-inner", user.namespace.name);
    let mut objects = vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": inner}})];
    objects.extend([deployment("web:1", 1), config_map("m", json!({"v": "1"}))]);
    let kubectl = |words: &str| user.tool(&format!("kubectl -n {inner} {words}"));
    user.tool(&format!("kubepawl run -- kubectl -n {inner} apply -f -")).stdin(list(&objects)).ok();
    until("its controller has written it", || {
        kubectl("get deploy web -o json").json()["metadata"]["annotations"]["deployment.kubernetes.io/revision"]
            == "1"
    });
    kubectl(r#"patch cm m -p '{"data":{"theirs":"1"}}'"#).ok();

    let told = user.undo_ending(1, "--yes");
    assert_has(&told, "deleted in lab: 1 Deployment\n");
    assert_has(&told, "conflict: configmap/m: data.theirs has been changed since");
    assert_has(&told, &format!("conflict: namespace/{inner}: configmap/m would go with it"));
    kubectl(r#"patch cm m -p '{"data":{"theirs":null}}'"#).ok();
    assert_has(&user.undo("--yes"), "deleted in lab: 1 ConfigMap, 1 Namespace\n");
    assert!(!user.has(&format!("namespace/{inner}")));
}

#[test]
fn an_object_that_was_replaced_by_force_makes_way_for_the_old_one() {
    let user = user();
    user.direct("create cm m --from-literal v=old").ok();
    user.proxied("replace --force -f -").stdin(config_map("m", json!({"v": "new"}))).ok();
    user.undo("--yes");
    assert_eq!(user.data("m")["v"], "old");
}

#[test]
fn an_owner_that_has_gone_is_not_given_back_since_the_cluster_would_delete_the_object() {
    let user = user();
    let mut owned = config_map("m", json!({}));
    owned["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": user.namespace.config_map("owner")}]);
    user.direct("create -f -").stdin(owned).ok();
    user.proxied(r#"patch cm m --type merge -p '{"metadata":{"ownerReferences":null}}'"#).ok();
    user.proxied("delete cm owner").ok();
    assert_has(&user.undo_ending(1, "1"), "its owner ConfigMap owner has gone");
    user.undo("");
    user.undo("");
    assert_eq!(
        user.get("cm m")["metadata"]["ownerReferences"][0]["uid"],
        user.get("cm owner")["metadata"]["uid"]
    );
}

#[test]
fn a_user_who_may_only_scale_or_only_update_can_undo_that() {
    let user = user();
    user.apply(&list(&[deployment("web:1", 1), config_map("m", json!({"v": "old"}))]).to_string());
    user.namespace.allow("--user bob", "patch,get", "deployments/scale");
    user.namespace.allow("--user bob", "get", "deployments");
    user.namespace.allow("--user bob", "update,get", "configmaps");
    let bob = |words: &str| {
        user.tool(&format!("kubepawl {words}")).env("KUBECONFIG", user.cluster.file("bob.kubeconfig"))
    };
    bob("run -- kubectl -n NS scale deploy web --replicas 0").ok();
    bob("run -- kubectl -n NS replace -f -").stdin(config_map("m", json!({"v": "new"}))).ok();
    bob("undo").ok();
    bob("undo").ok();
    assert_eq!(
        (&user.get("deploy web")["spec"]["replicas"], &user.data("m")["v"]),
        (&json!(1), &json!("old"))
    );
}

#[test]
fn a_write_that_got_no_answer_is_reversed_only_by_force() {
    let user = user();
    user.direct("create cm m --from-literal v=old").ok();
    let url = user.namespace.path("configmaps/m");
    let gateway = relay(fully_controlled(), |seen| {
        let patch = serde_json::from_slice(seen.body()).ok().filter(|it: &Value| it["data"]["v"] == "new")?;
        fully_controlled().direct.merge(seen.uri().path(), &patch);
        Some(full(504, ""))
    });
    let proxy = gateway.proxy(WITH_SECRETS);
    proxy.client.try_merge(&url, &json!({"data": {"v": "new"}})).expect(504);
    assert_has(
        &proxy.tool("kubepawl undo").run().stdout,
        "conflict: configmap/m: no answer came to its write",
    );
    assert_eq!(user.data("m")["v"], "new");
    proxy.tool("kubepawl undo --force").ok();
    assert_eq!(user.data("m")["v"], "old");
}

#[test]
fn an_undo_does_not_push_the_entry_that_it_is_undoing_out_of_a_full_history() {
    let user = User::on(fully_controlled(), "rules: {undo: {maxBytes: 1Mi}}");
    let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(10_000).collect::<String>();
    for number in 0..40 {
        user.cluster.direct.create(
            &user.namespace.path("configmaps"),
            &config_map(&format!("m{number}"), json!({"v": noise()})),
        );
    }
    user.proxied("label cm --all a=b").ok();
    user.undo("");
    assert_eq!(user.direct("get cm -l a=b -o name").ok().stdout, "");
}
