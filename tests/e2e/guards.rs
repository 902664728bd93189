//! Guards, `allow` and held requests.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const DATA: &str = "{name: data, match: [{resources: [ns, crd, pvc, pv]}]}";
pub const LABELLED: &str = "{name: labelled, match: [{labels: [keep=true]}]}";

pub fn policy(guards: &str) -> String {
    format!("rules: {{protect: {{guards: [{guards}]}}}}")
}

pub fn kubectl(proxy: &Proxy, namespace: &Namespace<'_>, words: &str) -> Cmd {
    proxy.tool(&format!("kubectl -n {} {words}", namespace.name))
}

/// A ConfigMap, whose owner is another. Returns its UID.
fn owned(namespace: &Namespace<'_>, name: &str, owner: (&str, &str), labels: Value) -> String {
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": owner.0, "uid": owner.1}]);
    let metadata = json!({"name": name, "ownerReferences": owners, "labels": labels});
    cluster().direct.create(&namespace.path("configmaps"), &json!({"metadata": metadata}))
}

/// Bound to a volume that is erased with it.
pub fn claim(namespace: &Namespace<'_>, name: &str) {
    let (volume, size) = (format!("{}-{name}", namespace.name), json!({"storage": "1Gi"}));
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": volume});
    let uid = cluster().direct.create(
        &namespace.path("persistentvolumeclaims"),
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
    let spec = json!({
        "accessModes": ["ReadWriteOnce"], "capacity": size, "hostPath": {"path": "/none"},
        "persistentVolumeReclaimPolicy": "Delete", "claimRef": {"namespace": namespace.name, "name": name, "uid": uid},
    });
    cluster()
        .direct
        .create("/api/v1/persistentvolumes", &json!({"metadata": {"name": volume}, "spec": spec}));
}

/// The words after `kubepawl` of the command that a refusal ends with.
pub fn way_ahead(refusal: &str) -> &str {
    refusal
        .split("To go ahead: kubepawl ")
        .nth(1)
        .unwrap_or_else(|| panic!("{refusal}"))
        .lines()
        .next()
        .unwrap()
}

fn lookups_in(namespace: &Namespace<'_>) -> usize {
    let is_ours = |event: &&Value| event["userAgent"].as_str().unwrap().starts_with("kubepawl/");
    cluster().audit(&format!("/namespaces/{}/", namespace.name)).iter().filter(is_ours).count()
}

#[test]
fn a_namespace_is_held_with_all_that_goes_and_the_printed_command_lifts_it_with_no_proxy_running() {
    let (namespace, home) = (cluster().namespace(), Scratch::new());
    let name = &namespace.name;
    home.write(".config/kubepawl/policy.yaml", policy(DATA));
    ["orders", "ledger"].iter().for_each(|it| claim(&namespace, it));
    ["a", "b"].iter().for_each(|it| _ = namespace.pod(it));
    let user = |words: &str| cluster().tool(&format!("kubepawl {words}")).env("HOME", home.path(""));
    let delete = |flags: &str| user(&format!("run -- kubectl delete namespace {name} --wait=false {flags}"));
    let refusal = delete("").fails();
    let expected = format!(
        "Error from server (Forbidden): kubepawl: lab: guard \"data\" protects namespace/{name}. With it go 2 Pods and 2 guarded \
         objects: pvc/ledger, pvc/orders (their volumes would be erased). To go ahead: kubepawl allow namespace/{name} --context lab --action delete\n"
    );
    assert_eq!(refusal, expected);
    assert_has(&delete("--dry-run=server").ok().stderr, "would refuse this if it were not a dry run");
    assert_has(
        &user(&format!("run -- sh -c 'kubectl delete ns {name} 2>/dev/null; true'")).ok().stderr,
        "refused: lab: guard",
    );
    assert!(namespace.deletes_by("kubectl").iter().all(|event| event["requestObject"]["dryRun"].is_array()));

    user(way_ahead(&refusal)).ok();
    user("allow --revoke 1").ok();
    delete("").fails();
    user(way_ahead(&refusal)).ok();
    delete("").ok();
    let record = user("allow --list").ok().stdout;
    assert!(record.contains("ended") && record.contains("used"), "{record}");
}

#[test]
fn what_would_take_a_guarded_object_along_is_held_in_every_form_of_delete() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(&policy(LABELLED)));
    let top = namespace.config_map("top");
    let middle = owned(&namespace, "middle", ("top", &top), json!({}));
    owned(&namespace, "precious", ("middle", &middle), json!({"keep": "true"}));
    for words in ["cm top", "cm top --cascade=foreground", "cm precious", &format!("ns {}", namespace.name)] {
        assert_has(
            &kubectl(&proxy, &namespace, &format!("delete {words} --wait=false")).fails(),
            "configmap/precious",
        );
    }
    assert_has(
        &proxy.client.delete(&namespace.path("configmaps")).status(403),
        "1 of the 3 selected configmaps",
    );
    proxy.client.delete(&namespace.path("configmaps?fieldSelector=metadata.name%3Dtop")).status(403);
    let explained = proxy.admin(&format!("explain DELETE {}", namespace.path("configmaps/top"))).ok().stdout;
    assert_has(&explained, "protects what would go with configmap/top");
    kubectl(&proxy, &namespace, "delete cm top --cascade=orphan --wait=false").ok();

    namespace.pod("p");
    cluster().direct.merge(&namespace.path("pods/p"), &json!({"metadata": {"labels": {"keep": "true"}}}));
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}});
    assert_has(
        &proxy.client.call("POST", &namespace.path("pods/p/eviction")).json(&eviction).send().status(403),
        "pod/p",
    );
}

#[test]
fn a_crd_is_held_for_its_objects_and_a_claim_for_its_volume() {
    let namespace = cluster().namespace();
    let group = format!("{}.example.com", namespace.name);
    cluster().define(&group, "Vault", "Namespaced");
    let vault = json!({"apiVersion": format!("{group}/v1"), "kind": "Vault", "metadata": {"name": "v"}});
    cluster().direct.create(&namespace.group_path(&format!("{group}/v1"), "vaults"), &vault);
    claim(&namespace, "c");
    let proxy = cluster().proxy(&policy("{name: g, match: [{resources: [Vault, pv]}], message: Ask first.}"));
    let refusal = proxy.tool(&format!("kubectl delete crd vaults.{group}")).fails();
    assert_has(&refusal, &format!("With it goes 1 guarded object: vaults.{group}/v. Ask first."));
    assert_has(&kubectl(&proxy, &namespace, "delete pvc c").fails(), &format!("pv/{}-c", namespace.name));
    let reclaim = |policy| {
        let change = json!({"spec": {"persistentVolumeReclaimPolicy": policy}});
        cluster().direct.merge(&format!("/api/v1/persistentvolumes/{}-c", namespace.name), &change);
    };
    reclaim("Recycle");
    assert_has(&kubectl(&proxy, &namespace, "delete pvc c").fails(), &format!("pv/{}-c", namespace.name));
    reclaim("Retain");
    kubectl(&proxy, &namespace, "delete pvc c --wait=false").ok();
}

#[test]
fn a_dependent_or_a_label_that_came_since_the_last_delete_is_seen() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(&policy(LABELLED)));
    let uids = ["a", "b", "c", "d"].map(|name| namespace.config_map(name));
    proxy.client.delete(&namespace.path("configmaps/a")).expect(200);
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "b", "uid": uids[1]}]);
    let secret = json!({"metadata": {"name": "s", "ownerReferences": owners, "labels": {"keep": "true"}}});
    proxy.client.create(&namespace.path("secrets"), &secret);
    proxy.client.delete(&namespace.path("configmaps/b")).status(403);
    cluster()
        .direct
        .merge(&namespace.path("configmaps/c"), &json!({"metadata": {"labels": {"keep": "true"}}}));
    proxy.client.delete(&namespace.path("configmaps/c")).status(403);

    // One command deletes both of its owners in turn.
    let owners: Vec<_> = ["e", "f"].map(|name| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": namespace.config_map(name)})).into();
    let shared = json!({"metadata": {"name": "t", "ownerReferences": owners, "labels": {"keep": "true"}}});
    cluster().direct.create(&namespace.path("secrets"), &shared);
    assert_has(&kubectl(&proxy, &namespace, "delete cm e f").fails(), "what would go with configmap/f");
}

#[test]
fn a_grant_is_for_one_uid_and_ends() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy(&policy("{name: g, match: [{resources: [cm]}]}")));
    let url = namespace.path("configmaps/m");
    namespace.config_map("m");
    let allow = |words: &str| proxy.tool(&format!("kubepawl allow {words} -n {} -o json", namespace.name));
    allow("cm/m").ok();
    assert_eq!(proxy.status()["grants"][0]["object"], "configmap/m");
    namespace.config_map("m");
    proxy.client.delete(&url).status(403);
    assert_has(&allow("--guard gg").fails(), "no guard");
    assert_has(&allow("cm/none").fails(), "does not exist");
    allow("--guard g --for 300ms").ok();
    until("it has ended", || proxy.status()["grants"].as_array().unwrap().len() == 1);
    proxy.client.delete(&url).status(403);

    let id = proxy.grpcurl("Allow", &json!({"guard": "g"})).json()["grant"]["id"].clone();
    assert_eq!(proxy.grpcurl("ListGrants", &json!({})).json()["grants"][2]["id"], id);
    assert_eq!(proxy.grpcurl("RevokeGrant", &json!({"id": id})).json()["wasInForce"], true);
    proxy.client.delete(&url).status(403);
    proxy.grpcurl("Allow", &json!({"object": "configmaps/m", "namespace": namespace.name})).ok();
    proxy.client.delete(&url).expect(200);
    proxy.logged("allowed by grant 4");
}

#[test]
fn lookups_have_the_callers_rights_and_what_it_may_not_list_refuses_only_where_a_guard_names_it() {
    let namespace = cluster().namespace();
    namespace.allow("--user alice", "get,list,delete", "configmaps");
    for (guard, code) in [("{name: g, match: [{resources: [secrets]}]}", 403), (LABELLED, 200)] {
        let proxy = cluster().passthrough(&policy(guard));
        namespace.config_map("m");
        let reply = proxy.client.token("alice-token").delete(&namespace.path("configmaps/m")).expect(code);
        assert_has(&(reply.text() + &reply.header("warning")), "(not allowed)");
        if code == 403 {
            proxy.tool(&format!("kubepawl allow cm/m -n {}", namespace.name)).ok();
            proxy.client.token("alice-token").delete(&namespace.path("configmaps/m")).expect(200);
        }
    }
}

#[test]
fn no_form_of_write_drops_a_finalizer_or_scales_to_zero() {
    let namespace = cluster().namespace();
    let proxy = cluster().proxy(&policy("{name: g, against: [removeFinalizers, scaleToZero]}"));
    let manifest = |finalizers: Value, replicas: u32| {
        let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": pod("p")["spec"]});
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d", "finalizers": finalizers},
            "spec": {"replicas": replicas, "selector": {"matchLabels": {"a": "b"}}, "template": template},
        })
    };
    let run = |words: &str| kubectl(&proxy, &namespace, words);
    run("apply --server-side -f -").stdin(manifest(json!(["a.io/x"]), 2)).ok();
    for words in ["apply --server-side -f -", "replace -f -"] {
        assert_has(&run(words).stdin(manifest(json!([]), 2)).fails(), "the removal of the finalizer a.io/x");
        assert_has(&run(words).stdin(manifest(json!(["a.io/x"]), 0)).fails(), "scaling to zero");
    }
    for words in [
        r#"patch deploy d --type merge -p '{"metadata":{"finalizers":null}}'"#,
        r#"patch deploy d --type json -p '[{"op":"remove","path":"/metadata/finalizers/0"}]'"#,
        r#"patch deploy d -p '{"metadata":{"$deleteFromPrimitiveList/finalizers":["a.io/x"]}}'"#,
        "scale deploy d --replicas 0",
        "scale deploy d --replicas 0 --current-replicas 2",
    ] {
        assert_has(&run(words).fails(), "protects deployment/d against");
    }
    let finalize = json!({"metadata": {"name": namespace.name}, "spec": {"finalizers": []}});
    proxy.client.call("PUT", &namespace.path("finalize")).json(&finalize).send().status(403);
    assert_has(&run("scale deploy d --replicas 0 --dry-run=server").ok().stderr, "would refuse");
    ["scale deploy d --replicas 1", "label deploy d c=d"].iter().for_each(|words| _ = run(words).ok());
    let (url, invalid) =
        (namespace.group_path("apps/v1", "deployments/d"), json!({"spec": {"replicas": -1}}));
    assert_eq!(
        proxy.client.try_merge(&url, &invalid).text(),
        cluster().direct.try_merge(&url, &invalid).text()
    );

    // With its last finalizer, a terminating object goes.
    cluster().direct.delete(&url).expect(200);
    let refusal = proxy.client.try_merge(&url, &json!({"metadata": {"finalizers": []}})).status(403);
    assert!(cluster().direct.exists(&url));
    assert_has(
        &proxy.tool(&format!("kubepawl why deploy/d -n {}", namespace.name)).ok().stdout,
        "guard \"g\" protects",
    );
    proxy.tool(&format!("kubepawl {}", way_ahead(&refusal))).ok();
    proxy.client.merge(&url, &json!({"metadata": {"finalizers": []}}));
}

#[test]
fn writes_execs_and_reads_are_held_whatever_their_form() {
    let namespace = cluster().namespace();
    let (name, other) = (&namespace.name, cluster().namespace());
    let guards = format!(
        "{{name: w, against: [write], match: [{{namespaces: [{name}], resources: [cm], names: ['x*']}}]}},
         {{name: e, against: [exec], match: [{{labels: [keep]}}]}},
         {{name: r, against: [read], match: [{{namespaces: [{name}], resources: [secrets]}}, {{resources: [pods], labels: [keep]}}]}}"
    );
    let proxy = cluster().proxy(&policy(&guards));
    namespace.config_map("x");
    namespace.pod("p");
    other.pod("p");
    cluster().direct.merge(&namespace.path("pods/p"), &json!({"metadata": {"labels": {"keep": ""}}}));
    for (words, guard) in [
        ("create cm x2", "w"),
        ("label cm x a=b", "w"),
        ("delete cm x", "w"),
        ("get secrets", "r"),
        ("get secrets -A", "r"),
        ("get secret none", "r"),
        ("get pods", "r"),
        ("get pods -A", "r"),
    ] {
        assert_has(&kubectl(&proxy, &namespace, words).fails(), &format!("guard \"{guard}\""));
    }
    for words in [
        "create cm y",
        "create cm x2 --dry-run=server",
        "get pods -l '!keep'",
        "auth can-i get secrets",
        "get cm x",
    ] {
        kubectl(&proxy, &namespace, words).ok();
    }
    ["get secrets", "get pods"].iter().for_each(|words| _ = kubectl(&proxy, &other, words).ok());
    proxy
        .client
        .get(&format!("/api/v1/secrets?fieldSelector=metadata.namespace%3D{}", other.name))
        .expect(200);
    proxy.client.get("/api/v1/watch/secrets").status(403);
    kubectl(&proxy, &other, "debug p --image none --profile general").ok();
    for line in [
        "GET pods/p/exec?dryRun=All",
        "POST pods/p/attach",
        "PATCH pods/p/ephemeralcontainers",
        "GET pods/p/portforward",
        "DELETE pods/https:p:443/proxy/x",
    ] {
        let (method, path) = line.split_once(' ').unwrap();
        assert_has(
            &proxy.client.call(method, &namespace.path(path)).send().status(403),
            "guard \"e\" protects pod/p",
        );
    }
    assert!(!proxy.client.get(&other.path("pods/p/exec")).text().contains("guard"));
    proxy.client.call("DELETE", &namespace.path("configmaps/x?dryRun=All")).json(&json!({})).send();
    assert!(cluster().direct.exists(&namespace.path("configmaps/x")));
}

#[test]
fn a_request_that_no_guard_can_match_costs_no_call_and_a_run_of_deletes_shares_its_lists() {
    let namespace = cluster().namespace();
    let guards = "{name: a, match: [{resources: [ns, crd]}, {namespaces: [elsewhere]}, {contexts: [l]}]}, {name: b, against: [exec]}";
    let proxy = cluster().proxy(&policy(guards));
    kubectl(&proxy, &namespace, "create cm m").ok();
    kubectl(&proxy, &namespace, "label cm m a=b").ok();
    kubectl(&proxy, &namespace, "delete cm -l a=b").ok();
    until("the log has it", || !namespace.deletes_by("kubectl").is_empty());
    assert_eq!(lookups_in(&namespace), 0);

    let proxy = cluster().proxy(&policy(LABELLED));
    (0..5).for_each(|n| _ = namespace.config_map(&format!("m{n}")));
    let command = proxy.client.with("kubectl-session", "one");
    command.get(&namespace.path("configmaps")).expect(200);
    (0..5).for_each(|n| _ = command.delete(&namespace.path(&format!("configmaps/m{n}"))).expect(200));
    // Not one for each. The tests of `Memory` say just how long a list serves, which a busy machine may outlast.
    assert!((1..5).contains(&cluster().audit(&namespace.path("secrets")).len()));
}

#[test]
fn the_proxys_lists_are_paged_metadata_and_heed_a_429() {
    let is_busy = std::sync::atomic::AtomicBool::new(true);
    let upstream = StandIn::start(move |seen| {
        let resource = |name: &str, kind: &str| json!({"name": name, "kind": kind, "namespaced": true, "verbs": ["list", "delete"]});
        let answer = match seen.uri().path() {
            "/api" => json!({"versions": ["v1"]}),
            "/apis" => json!({"groups": []}),
            "/api/v1" => json!({"resources": [resource("pods", "Pod"), resource("secrets", "Secret")]}),
            "/api/v1/namespaces/n/secrets" if is_busy.swap(false, std::sync::atomic::Ordering::Relaxed) => {
                return full(429, "");
            }
            "/api/v1/namespaces/n/secrets" if !seen.uri().to_string().contains("continue") => {
                json!({"metadata": {"continue": "more"}, "items": []})
            }
            "/api/v1/namespaces/n/secrets" => {
                json!({"items": [{"metadata": {"name": "s", "namespace": "n", "uid": "s", "ownerReferences": [{"uid": "p"}]}}]})
            }
            _ => json!({"metadata": {"name": "p", "namespace": "n", "uid": "p"}}),
        };
        full(200, answer.to_string())
    });
    let proxy = upstream.proxy(&policy("{name: g, match: [{resources: [secrets]}]}"));
    assert_has(&proxy.client.delete("/api/v1/namespaces/n/pods/p").status(403), "1 guarded object: secret/s");
    let lists = upstream.seen("/secrets");
    assert!(
        lists.len() >= 2
            && lists
                .iter()
                .all(|list| list.headers()["accept"].to_str().unwrap().contains("PartialObjectMetadataList"))
    );
}

#[test]
fn a_held_request_is_judged_again_when_released_and_ends_with_its_client_or_the_proxy() {
    let namespace = cluster().namespace();
    let guards =
        "{name: slow, wait: 1h, match: [{resources: [cm]}]}, {name: late, match: [{labels: [keep]}]},
        {name: brief, wait: 100ms, match: [{resources: [pods]}]}";
    let mut proxy = cluster().proxy(&policy(guards));
    let held = |count: usize| {
        until("so many are held", || proxy.status()["held"].as_array().unwrap().len() == count)
    };
    let delete = |name: &str| {
        let running = kubectl(&proxy, &namespace, &format!("delete cm {name} --wait=false")).spawn();
        held(1);
        running
    };
    ["allowed", "left", "replaced", "labelled", "drained"]
        .iter()
        .for_each(|name| _ = namespace.config_map(name));
    namespace.pod("p");
    assert_has(&proxy.client.delete(&namespace.path("pods/p")).status(403), "brief");

    let mut waiting = delete("allowed");
    proxy
        .tool(&format!("kubepawl {}", way_ahead(proxy.status()["held"][0]["reason"].as_str().unwrap())))
        .ok();
    assert_eq!(waiting.wait().code, 0);

    drop(delete("left"));
    held(0);
    proxy
        .client
        .apart(false)
        .call("DELETE", &namespace.path("configmaps/left"))
        .abandon(Duration::from_millis(500));
    held(0);

    let mut waiting = delete("replaced");
    namespace.config_map("replaced");
    let id = proxy.tool("kubepawl allow --guard slow -o json").json()["grants"][0]["id"].clone();
    assert_has(&waiting.wait().stderr, "has been replaced");
    proxy.tool(&format!("kubepawl allow --revoke {id}")).ok();

    let mut waiting = delete("labelled");
    cluster()
        .direct
        .merge(&namespace.path("configmaps/labelled"), &json!({"metadata": {"labels": {"keep": ""}}}));
    let id = proxy.tool("kubepawl allow --guard slow -o json").json()["grants"][0]["id"].clone();
    assert_has(&waiting.wait().stderr, "guard \"late\"");
    proxy.tool(&format!("kubepawl allow --revoke {id}")).ok();

    let mut waiting = delete("drained");
    proxy.process.signal(Signal::TERM);
    assert_has(&waiting.wait().stderr, "guard \"slow\"");
    proxy.process.wait();
    assert!(
        ["left", "replaced", "labelled", "drained"]
            .iter()
            .all(|name| cluster().direct.exists(&namespace.path(&format!("configmaps/{name}"))))
    );
}

#[test]
fn a_guard_that_could_stop_nothing_or_is_misspelled_is_invalid() {
    for (text, expected) in [
        (policy("{name: g, against: []}"), "against nothing"),
        (policy("{name: g, against: [deletes]}"), "did you mean delete"),
        (policy("{name: g, match: [{labels: ['a: b']}]}"), "not a label selector"),
        (policy("{name: g}, {name: g}"), "another guard"),
        ("rules: {emptyName: {match: [{labels: [a]}]}}".into(), "only a guard"),
    ] {
        assert_has(&kubepawl("policy check -f -").stdin(text).fails(), expected);
    }
}

#[test]
fn a_guard_against_reads_stops_a_dry_run_that_would_show_the_object_and_no_more() {
    let namespace = cluster().namespace();
    let (name, group) = (&namespace.name, format!("{}.example.com", namespace.name));
    cluster().define(&group, "Issuer", "Cluster");
    let proxy =
        cluster().proxy(&policy(&format!("{{name: g, against: [read], match: [{{namespaces: [{name}]}}]}}")));
    namespace.config_map("m");
    proxy.client.try_merge(&namespace.path("configmaps/m?dryRun=All"), &json!({})).status(403);
    proxy.client.delete(&namespace.path("configmaps?dryRun=All")).status(403);
    proxy.client.merge(&namespace.path("configmaps/m"), &json!({}));
    proxy.client.get(&format!("/apis/{group}/v1/issuers")).expect(200);
    let by_name = namespace.path("configmaps?fieldSelector=metadata.name%3Dm");
    cluster().tool(&format!("kubepawl {}", way_ahead(&proxy.client.get(&by_name).status(403)))).ok();
    proxy.client.get(&by_name).expect(200);
    proxy.client.get(&namespace.path("configmaps")).status(403);
}

#[test]
fn an_owner_that_is_itself_about_to_go_keeps_nothing() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(&policy(LABELLED)));
    let reference =
        |name: &str, uid: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid});
    let guarded = |name: &str, owners: Value| {
        let secret =
            json!({"metadata": {"name": name, "ownerReferences": owners, "labels": {"keep": "true"}}});
        cluster().direct.create(&namespace.path("secrets"), &secret);
    };
    let delete = |name: &str| proxy.client.delete(&namespace.path(&format!("configmaps/{name}"))).code;
    // No garbage collector runs here, so `middle` outlives its owner.
    let middle = owned(&namespace, "middle", ("top", &namespace.config_map("top")), json!({}));
    guarded("s", json!([reference("middle", &middle), reference("other", &namespace.config_map("other"))]));
    assert_eq!([delete("top"), delete("other")], [200, 403]);

    guarded("t", ["a", "b"].iter().map(|name| reference(name, &namespace.config_map(name))).collect());
    assert!(concurrently(2, |n| delete(["a", "b"][n])).contains(&403));
}

#[test]
fn an_update_that_leaves_a_guarded_object_to_be_deleted_is_held_as_a_delete() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(&policy(DATA)));
    let volume = format!("{}-c", namespace.name);
    claim(&namespace, "c");
    let patch = |object: &str, change: Value| {
        kubectl(&proxy, &namespace, &format!("patch {object} --type merge -p")).arg(change.to_string())
    };
    let owner = |uid: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "m", "uid": uid}]}});
    let live = namespace.config_map("m");
    assert_has(&patch("pvc c", owner("of-a-backup")).fails(), "all of its owners are gone");
    patch("pvc c", owner(&live)).ok();
    assert_has(&patch("cm m", owner("of-a-backup")).fails(), "1 guarded object: pvc/c");

    let (pv, stale) = (format!("pv {volume}"), json!({"spec": {"claimRef": {"uid": "of-a-backup"}}}));
    let reclaim = |policy| patch(&pv, json!({"spec": {"persistentVolumeReclaimPolicy": policy}}));
    assert_has(&patch(&pv, stale.clone()).fails(), "it would be erased");
    ["Retain", "Delete", "Retain"].into_iter().for_each(|policy| _ = reclaim(policy).ok());
    patch(&pv, stale).ok();
    let refusal = reclaim("Delete").fails();
    assert_has(&refusal, "it would be erased");
    proxy.tool(&format!("kubepawl {}", way_ahead(&refusal))).ok();
    reclaim("Delete").ok();
}

#[test]
fn a_pods_scratch_claim_goes_with_it_unless_a_guard_singles_it_out() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy(&policy(&format!("{DATA}, {LABELLED}"))));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volumes = json!([
        {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "c-data"}},
    ]);
    for (pod, name, labels, code) in [
        ("a", "a-tmp", json!({}), 200),
        ("b", "b-tmp", json!({"keep": "true"}), 403),
        ("c", "c-data", json!({}), 403),
    ] {
        let mut manifest = crate::support::pod(pod);
        manifest["spec"]["volumes"] = volumes.clone();
        let uid = cluster().direct.create(&namespace.path("pods"), &manifest);
        let owners = json!([{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid}]);
        let url = namespace.path(&format!("persistentvolumeclaims/{name}"));
        claim(&namespace, name);
        cluster().direct.merge(&url, &json!({"metadata": {"ownerReferences": owners, "labels": labels}}));
        proxy.client.delete(&url).status(403);
        // Through the proxy, so that it forgets its lists of claims.
        proxy.client.merge(&url, &json!({}));
        proxy.client.delete(&namespace.path(&format!("pods/{pod}"))).expect(code);
    }
}

#[test]
fn a_caller_without_the_right_to_delete_hears_so_from_the_apiserver() {
    let namespace = cluster().namespace();
    let (proxy, url) =
        (cluster().passthrough(&policy("{name: g, wait: 1h}")), namespace.path("configmaps/m"));
    namespace.config_map("m");
    assert_eq!(
        proxy.client.token("alice-token").delete(&url).status(403),
        cluster().direct.token("alice-token").delete(&url).status(403)
    );

    namespace.allow("--user alice", "delete", "configmaps");
    let proxy = cluster().passthrough(&policy(LABELLED));
    until("the guard is what refuses", || {
        proxy.client.token("alice-token").delete(&url).status(403).contains("cannot be told")
    });
    assert!(cluster().direct.exists(&url));
}
