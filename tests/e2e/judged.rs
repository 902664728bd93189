//! What was judged is what is sent, and a refusal says what is true.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use crate::guards::{LABELLED, policy};
use crate::support::*;

const UNDO: &str = "rules: {undo: {mode: enforce}}";

fn keep() -> Value {
    json!({"metadata": {"labels": {"keep": "true"}}})
}

fn make(url: &str, object: Value) -> impl FnOnce() + Send + use<> {
    let url = url.to_owned();
    move || _ = cluster().direct.create(&url, &object)
}

fn change(url: &str, patch: Value) -> impl FnOnce() + Send + use<> {
    let url = url.to_owned();
    move || _ = cluster().direct.merge(&url, &patch)
}

/// What the proxy's last entry would bring back.
fn saved(proxy: &Proxy, relay: &StandIn) -> String {
    proxy.admin("undo -o yaml").env("KUBECONFIG", relay.plain_kubeconfig()).ok().stdout
}

#[test]
fn an_object_that_appears_after_the_lookups_404_is_guarded_counted_and_saved() {
    let namespace = cluster().namespace();
    let budget = "rules: {deleteBudget: {limits: [{name: one, max: 1, per: 1h}]}}";
    for (name, policy, code) in
        [("a", policy(LABELLED), 403), ("b", budget.into(), 200), ("c", UNDO.into(), 200)]
    {
        let object =
            json!({"metadata": {"name": name, "labels": {"keep": "true"}}, "data": {"came": "late"}});
        let (proxy, relay) = overtaken(cluster(), &policy, make(&namespace.path("configmaps"), object));
        let url = namespace.path(&format!("configmaps/{name}"));
        proxy.client.delete(&url).expect(code);
        let missing = namespace.path("configmaps/none");
        assert_eq!(proxy.client.delete(&missing).text(), cluster().direct.delete(&missing).text());
        assert_eq!(cluster().direct.exists(&url), code != 200);
        match name {
            "b" => {
                assert_has(&proxy.client.delete(&namespace.path("configmaps/a")).text(), "budget \\\"one\\\"")
            }
            "c" => assert_has(&saved(&proxy, &relay), "came: late"),
            _ => {}
        }
    }
}

#[test]
fn an_object_that_is_labelled_after_its_lookup_is_held_in_every_form_of_delete() {
    let namespace = cluster().namespace();
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "c"}});
    for (name, method, path) in [
        ("a", "DELETE", "pods/a"),
        ("b", "DELETE", "pods?fieldSelector=metadata.name%3Db"),
        ("c", "POST", "pods/c/eviction"),
    ] {
        let url = namespace.path(&format!("pods/{name}"));
        namespace.pod(name);
        let (proxy, _relay) = overtaken(cluster(), &policy(LABELLED), change(&url, keep()));
        let call = proxy.client.call(method, &namespace.path(path));
        let call = if method == "POST" { call.json(&eviction) } else { call };
        assert_has(&call.send().status(403), &format!("pod/{name}"));
        assert!(cluster().direct.get(&url).json()["metadata"]["deletionTimestamp"].is_null());
    }
}

#[test]
fn a_collection_delete_takes_only_the_members_that_were_judged_and_answers_with_one_list() {
    for count in [0, 1, 40] {
        let namespace = cluster().namespace();
        (0..count).for_each(|n| _ = namespace.config_map(&format!("m{n}")));
        let late = json!({"metadata": {"name": "late", "labels": {"keep": "true"}}});
        let url = namespace.path("configmaps");
        let (proxy, _relay) = overtaken(cluster(), &policy(LABELLED), make(&url, late));
        let answer = proxy.client.delete(&url).expect(200).json();
        assert_eq!(
            (&answer["kind"], answer["items"].as_array().unwrap().len()),
            (&json!("ConfigMapList"), count)
        );
        assert_eq!(cluster().direct.get(&url).json()["items"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_patch_is_judged_again_if_its_object_has_come_under_a_guard() {
    let namespace = cluster().namespace();
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}]);
    for (name, patch) in [("a", json!({"ownerReferences": owners})), ("b", json!({"labels": {"keep": null}}))]
    {
        let url = namespace.path(&format!("configmaps/{name}"));
        namespace.config_map(name);
        let (proxy, _relay) = overtaken(cluster(), &policy(LABELLED), change(&url, keep()));
        assert_has(
            &proxy.client.try_merge(&url, &json!({"metadata": patch})).status(403),
            "guard \"labelled\"",
        );
    }
}

#[test]
fn the_saved_copy_is_the_version_that_was_deleted() {
    let namespace = cluster().namespace();
    let url = namespace.path("configmaps/m");
    namespace.config_map("m");
    let (proxy, relay) = overtaken(cluster(), UNDO, change(&url, json!({"data": {"last": "words"}})));
    assert_eq!(proxy.client.delete(&url).expect(200).header("warning"), "");
    assert_has(&saved(&proxy, &relay), "last: words");
}

#[test]
fn an_object_that_never_stops_changing_is_deleted_all_the_same_and_that_is_said() {
    let namespace = cluster().namespace();
    let (url, count) = (namespace.path("configmaps/m"), AtomicUsize::new(0));
    namespace.config_map("m");
    let busy = url.clone();
    let relay = relay(cluster(), move |seen| {
        if seen.method() == "DELETE" {
            cluster().direct.merge(&busy, &json!({"data": {"n": count.fetch_add(1, Relaxed).to_string()}}));
        }
        None
    });
    assert_has(
        &relay.proxy(UNDO).client.delete(&url).expect(200).header("warning"),
        "may lack its last change",
    );
    assert!(!cluster().direct.exists(&url));
}

#[test]
fn a_callers_own_conflict_comes_back_as_it_does_directly() {
    let namespace = cluster().namespace();
    let (proxy, url) = (cluster().proxy(&policy(LABELLED)), namespace.path("configmaps/m"));
    namespace.config_map("m");
    let (stale, old) =
        (format!("{url}?resourceVersion=1"), json!({"metadata": {"resourceVersion": "1", "labels": {}}}));
    assert_eq!(proxy.client.delete(&stale).status(409), cluster().direct.delete(&stale).status(409));
    assert_eq!(
        proxy.client.try_merge(&url, &old).status(409),
        cluster().direct.try_merge(&url, &old).status(409)
    );
}

#[test]
fn a_slow_read_is_waited_for_so_that_the_delete_is_saved() {
    let namespace = cluster().namespace();
    namespace.config_map("slow");
    let relay = relay(cluster(), |seen| {
        if seen.method() == "GET" && seen.uri().path().ends_with("/slow") {
            // Longer than a pin waits for its lookup.
            std::thread::sleep(Duration::from_millis(3300));
        }
        None
    });
    let proxy = relay.proxy(UNDO);
    assert_eq!(proxy.client.delete(&namespace.path("configmaps/slow")).expect(200).header("warning"), "");
    assert_has(&saved(&proxy, &relay), "name: slow");
}

#[test]
fn two_runs_cannot_each_delete_one_of_a_guarded_objects_owners() {
    let (namespace, home) = (cluster().namespace(), Scratch::new());
    home.write(".config/kubepawl/policy.yaml", policy(LABELLED));
    let owner = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": namespace.config_map(name)});
    let metadata =
        json!({"name": "s", "ownerReferences": [owner("a"), owner("b")], "labels": {"keep": "true"}});
    cluster().direct.create(&namespace.path("secrets"), &json!({"metadata": metadata}));
    // A delete is on its way for long enough that the other run finds its owner still there, if it looks.
    let relay = relay(cluster(), |seen| {
        std::thread::sleep(Duration::from_millis(if seen.method() == "DELETE" { 1500 } else { 0 }));
        seen.uri().query().is_some_and(|query| query.contains("watch")).then(|| full(403, ""))
    });
    let kubeconfig = relay.plain_kubeconfig();
    let mut ran = concurrently(2, |n| {
        let words = format!(
            "run -- kubectl delete --raw {}",
            namespace.path(&format!("configmaps/{}", ["a", "b"][n]))
        );
        kubepawl(&words).env("HOME", home.path("")).env("KUBECONFIG", &kubeconfig).run()
    });
    ran.sort_by_key(|ran| ran.code);
    assert_eq!([ran[0].code, ran[1].code], [0, 1], "{ran:?}");
    assert_has(&ran[1].stderr, "1 guarded object: secret/s");
}

#[test]
fn a_query_that_some_apiservers_would_drop_is_refused_for_every_verb() {
    let upstream = StandIn::agreeable();
    let (proxy, query) = (upstream.proxy(""), format!("dryRun=All{}", "&a".repeat(10_000)));
    for method in ["POST", "PUT", "PATCH", "DELETE", "GET"] {
        let reply = proxy.client.call(method, &format!("/api/v1/namespaces/n/pods/p?{query}")).send();
        assert_has(&reply.status(400), "over 10,000 parameters");
    }
    assert!(upstream.seen("/p").is_empty());
}

#[test]
fn an_aggregated_server_is_never_sent_a_refused_request_as_a_dry_run_whatever_its_group() {
    let upstream = StandIn::start(|seen| match seen.uri().path() {
        "/apis/wardle.k8s.io/v1" => full(200, json!({"resources": [{"name": "things"}]}).to_string()),
        "/apis/wardle.k8s.io/v1/things/unread" => full(403, ""),
        _ => full(200, json!({"metadata": {"name": "t", "uid": "t", "finalizers": ["a"]}}).to_string()),
    });
    let guard = policy("{name: g, against: [delete, removeFinalizers]}");
    let latch = "rules: {deleteBudget: {limits: [{name: none, max: 0, per: 1h, latch: true}]}}";
    upstream.proxy(latch).client.delete("/apis/wardle.k8s.io/v1/things/t").status(403);
    let proxy = upstream.proxy(&guard);
    proxy.client.delete("/apis/wardle.k8s.io/v1/things/unread").status(403);
    proxy
        .client
        .try_merge("/apis/wardle.k8s.io/v1/things/t", &json!({"metadata": {"finalizers": null}}))
        .status(403);
    let sent = [upstream.seen("/t"), upstream.seen("/unread")].concat();
    assert!(!sent.is_empty() && sent.iter().all(|seen| seen.method() == "GET"));
}

#[test]
fn an_apiserver_that_is_down_is_a_503_with_no_advice_to_allow() {
    let guards = "{name: g, wait: 1h, against: [delete, removeFinalizers, exec], match: [{labels: [keep]}]}";
    let rules = [
        policy(guards),
        "rules: {uidPrecondition: {onUnknown: deny}}".into(),
        "rules: {undo: {mode: enforce, onFailure: deny}}".into(),
    ];
    for (index, rules) in rules.iter().enumerate() {
        let upstream = StandIn::agreeable();
        let (proxy, url) = (upstream.proxy(rules), "/api/v1/namespaces/n/pods/p");
        drop(upstream);
        let mut replies = vec![proxy.client.delete(url)];
        if index == 0 {
            replies.push(proxy.client.try_merge(url, &json!({"metadata": {"labels": null}})));
            replies.push(proxy.client.get(&format!("{url}/exec")));
            replies.push(proxy.client.delete("/api/v1/namespaces/n/pods"));
        }
        for reply in replies {
            assert!(!reply.status(503).contains("allow"), "{}", reply.text());
        }
    }
}

#[test]
fn a_crd_whose_conversion_webhook_is_dead_stops_no_other_delete() {
    // Of its own, since no namespace in it could be emptied.
    let cluster = Cluster::start(&[], "");
    let (namespace, url) =
        (cluster.namespace(), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/olds.example.com");
    cluster.define("example.com", "Old", "Namespaced");
    let object = json!({"apiVersion": "example.com/v1", "kind": "Old", "metadata": {"name": "o"}});
    cluster.direct.create(&namespace.group_path("example.com/v1", "olds"), &object);
    let first = cluster.direct.get(url).json()["spec"]["versions"][0].clone();
    let second = json!({"name": "v2", "served": true, "storage": false, "schema": first["schema"]});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}});
    let conversion = json!({"strategy": "Webhook", "webhook": webhook});
    cluster.direct.merge(url, &json!({"spec": {"versions": [first, second], "conversion": conversion}}));
    until("its list fails", || {
        cluster.direct.get(&namespace.group_path("example.com/v2", "olds")).code >= 429
    });

    let proxy = cluster.proxy(&policy(LABELLED));
    let other = cluster.namespace();
    for name in ["a", "b"] {
        namespace.config_map(name);
        let reply = proxy.client.delete(&namespace.path(&format!("configmaps/{name}"))).expect(200);
        assert_has(&reply.header("warning"), "could not look for dependents among olds.example.com");
    }
    other.config_map("m");
    proxy.client.delete(&other.path("configmaps/m")).expect(200);
    // The namespace may hold guarded objects of that type, so it does not pass unseen.
    assert_has(&proxy.client.delete(&namespace.path("")).status(403), "olds.example.com");
}

#[test]
fn a_custom_type_that_answers_429_for_ever_is_asked_twice_and_stops_no_other_delete() {
    let namespace = cluster().namespace();
    let group = format!("{}.example.com", namespace.name);
    cluster().define(&group, "Stuck", "Namespaced");
    let relay = relay(cluster(), |seen| {
        let status = json!({"kind": "Status", "code": 429, "message": "storage is (re)initializing"});
        seen.uri().path().ends_with("/stucks").then(|| full(429, status.to_string()))
    });
    namespace.config_map("m");
    let reply = relay.proxy(&policy(LABELLED)).client.delete(&namespace.path("configmaps/m")).expect(200);
    assert_has(&reply.header("warning"), &format!("among stucks.{group}"));
    assert_eq!(relay.seen("/stucks").len(), 2);
}

#[test]
fn an_update_does_not_reach_an_object_that_came_or_was_labelled_after_its_lookup() {
    let namespace = cluster().namespace();
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}]);
    for (name, method, form, metadata) in [
        ("a", "PATCH", "merge-patch+json", json!({"ownerReferences": owners})),
        ("b", "PATCH", "merge-patch+json", json!({"labels": null})),
        ("c", "PATCH", "apply-patch+yaml", json!({"name": "c", "ownerReferences": owners})),
        ("d", "PUT", "json", json!({"name": "d"})),
        ("there", "PUT", "json", json!({"name": "there"})),
    ] {
        let url = namespace.path(&format!("configmaps/{name}"));
        let late = json!({"metadata": {"name": name, "labels": {"keep": "true"}}});
        let (proxy, _relay) = if name == "there" {
            namespace.config_map(name);
            overtaken(cluster(), &policy(LABELLED), change(&url, keep()))
        } else {
            overtaken(cluster(), &policy(LABELLED), make(&namespace.path("configmaps"), late))
        };
        let send = |url: &str, metadata: Value| {
            let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}).to_string();
            let call = proxy.client.call(method, &format!("{url}?fieldManager=test"));
            call.header("content-type", &format!("application/{form}")).body(body).send()
        };
        assert_has(&send(&url, metadata).status(403), "guard \"labelled\"");
        // Where nothing comes, an apply still makes its object, and the others still find none.
        let free = send(&format!("{url}2"), json!({"name": format!("{name}2"), "ownerReferences": owners}));
        free.expect(if name == "c" { 201 } else { 404 });
    }
}

#[test]
fn labels_that_no_guard_goes_by_cost_no_lookup_and_no_conflict() {
    let namespace = cluster().namespace();
    let (url, beats) = (namespace.path("configmaps/m"), AtomicUsize::new(0));
    namespace.config_map("m");
    let busy = url.clone();
    let relay = relay(cluster(), move |seen| {
        if seen.method() != "GET" {
            cluster().direct.merge(
                &busy,
                &json!({"metadata": {"labels": {"beat": beats.fetch_add(1, Relaxed).to_string()}}}),
            );
        }
        None
    });
    let proxy = relay.proxy(&policy(LABELLED));
    proxy.client.merge(&url, &json!({"metadata": {"labels": {"team": "a"}}}));
    assert_eq!(relay.seen("").len(), 1);
    proxy.client.merge(&url, &json!({"metadata": {"labels": {"keep": "false"}}}));
    proxy.client.delete(&url).expect(200);
}

#[test]
fn a_collection_delete_with_a_limit_says_how_to_go_on() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(&policy(LABELLED)));
    ["a", "b", "c"].iter().for_each(|name| _ = namespace.config_map(name));
    let first = proxy.client.delete(&namespace.path("configmaps?limit=2")).expect(200).json();
    let next = first["metadata"]["continue"].as_str().unwrap();
    let second = proxy
        .client
        .delete(&namespace.path(&format!("configmaps?limit=2&continue={next}")))
        .expect(200)
        .json();
    assert_eq!([&first, &second].map(|page| page["items"].as_array().unwrap().len()), [2, 1]);
}
