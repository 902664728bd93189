//! A budget counts what was deleted, and nothing else.

use std::collections::HashSet;

use parking_lot::{Mutex, RwLock};

use crate::budget::proxy;
use crate::support::*;

/// How many it has counted, and whether it is latched.
fn standing(proxy: &Proxy) -> (u64, bool) {
    let limit = proxy.status()["limits"][0].take();
    (limit["used"].as_u64().unwrap(), limit["latched"] == true)
}

fn evict(client: &Client, namespace: &Namespace<'_>, name: &str) -> Reply {
    let url = namespace.path(&format!("pods/{name}/eviction"));
    client.call("POST", &url).json(&json!({"metadata": {"name": name}})).send()
}

/// A running pod, under a PodDisruptionBudget that allows no eviction.
fn protected_pod(namespace: &Namespace<'_>, name: &str) {
    let (mut guarded, labels) = (pod(name), json!({"guarded": name}));
    guarded["metadata"]["labels"] = labels.clone();
    cluster().direct.create(&namespace.path("pods"), &guarded);
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    cluster().direct.merge(&namespace.path(&format!("pods/{name}/status")), &json!({"status": status}));
    let budgets = namespace.group_path("policy/v1", "poddisruptionbudgets");
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": labels}});
    cluster().direct.create(&budgets, &json!({"metadata": {"name": name}, "spec": spec}));
}

#[test]
fn after_random_concurrent_deletes_the_count_is_what_is_gone() {
    let (namespace, proxy) = (cluster().namespace(), proxy("max: 100000, latch: true"));
    let (direct, created) = (&cluster().direct, Mutex::new(HashSet::new()));
    protected_pod(&namespace, "protected");
    let create = |resource: &str, name: &str, group: u8| {
        let mut object = if resource == "pods" { pod(name) } else { json!({}) };
        object["metadata"] = json!({"name": name, "labels": {"group": group.to_string()}});
        if resource == "pods" {
            // So that it goes at once, and a namesake can follow.
            object["spec"]["nodeName"].take();
        }
        let reply = direct.call("POST", &namespace.path(resource)).json(&object).send();
        (reply.code == 201).then(|| reply.json()["metadata"]["uid"].as_str().unwrap().to_owned())
    };
    // A collection delete lists and then deletes by name. A namesake made in between goes, and no answer shows it.
    let names_are_steady = RwLock::new(());
    let delete_collection = |client: &Client, url: &str| {
        let _steady = names_are_steady.read();
        client.delete(url).code
    };
    // An eviction's answer names no UID, so only its own worker makes and evicts each pod.
    concurrently(8, |worker| {
        let (rng, pod) = (&mut fastrand::Rng::with_seed(worker as u64), format!("p{worker}"));
        for round in 0..60 {
            let (name, group) = (format!("c{}", rng.u8(..12)), rng.u8(..3));
            let one = namespace.path(&format!("configmaps/{name}"));
            let some = namespace.path(&format!("configmaps?labelSelector=group%3D{group}"));
            let client = proxy.client.with("kubectl-session", &rng.u64(..).to_string());
            let made = if rng.u8(..3) == 0 {
                create("configmaps", &format!("once-{worker}-{round}"), group)
            } else {
                let _reusing = names_are_steady.write();
                create("configmaps", &format!("c{}", rng.u8(..12)), group)
            };
            created.lock().extend(made);
            let code = match rng.u8(..12) {
                0..3 => client.delete(&one).code,
                3 => client.with("accept", "application/vnd.kubernetes.protobuf").delete(&one).code,
                4 => client.delete(&format!("{one}?{}", ["dryRun=All", "uid=other"][rng.usize(..2)])).code,
                5 => client.with("impersonate-user", "bob").delete(&one).code,
                6 => client.call("DELETE", &one).body(r#"{"kind":"Pod"}"#).send().code,
                7 => delete_collection(&client, &some),
                8 => delete_collection(&client, &format!("{some}&limit=1")),
                9 => evict(&client, &namespace, "protected").code,
                10 => evict(&client, &namespace, "missing").code,
                _ => {
                    created.lock().extend(create("pods", &pod, 9));
                    evict(&client, &namespace, &pod).code
                }
            };
            assert!(matches!(code, 200 | 201 | 400 | 403 | 404 | 409 | 429 | 500), "{code}");
        }
    });
    let mut gone = created.into_inner();
    for resource in ["configmaps", "pods"] {
        for object in direct.get(&namespace.path(resource)).json()["items"].as_array().unwrap() {
            gone.remove(object["metadata"]["uid"].as_str().unwrap());
        }
    }
    assert!(gone.len() > 50, "{}", gone.len());
    assert_eq!(standing(&proxy), (gone.len() as u64, false));
}

#[test]
fn namesakes_are_different_objects_even_when_nothing_is_pinned() {
    for evicts in [true, false] {
        let policy = "rules: {uidPrecondition: {mode: observe}, deleteBudget: {limits: [{name: few, max: 2, per: 1h}]}}";
        let (namespace, proxy) = (cluster().namespace(), cluster().proxy(policy));
        let refused = [(); 3].map(|()| {
            cluster().direct.delete(&namespace.path("pods/web-0?gracePeriodSeconds=0"));
            namespace.pod("web-0");
            let url = namespace.path("pods/web-0");
            if evicts { evict(&proxy.client, &namespace, "web-0") } else { proxy.client.delete(&url) }.code
                == 429
        });
        assert_eq!(refused, [false, false, true]);
    }
}

#[test]
fn a_collection_is_counted_with_its_list_options_and_charged_for_what_went() {
    let (namespace, proxy) = (cluster().namespace(), proxy("max: 9, latch: true"));
    let uids: Vec<_> = (0..10).map(|n| namespace.config_map(&format!("c{n}"))).collect();
    let delete = |query: &str| proxy.client.delete(&namespace.path(&format!("configmaps?{query}")));
    assert_has(&delete("").status(403), "no room for 10 more");
    assert_has(&delete("labelSelector=(").status(400), "check the selectors");
    assert_eq!(standing(&proxy), (0, false));
    delete("limit=2").expect(200);
    assert_eq!(standing(&proxy), (2, false));
    // The first member fits the precondition and goes, and the second ends the request.
    delete(&format!("uid={}", uids[2])).expect(409);
    assert_eq!(standing(&proxy), (3, false));
}

#[test]
fn a_latch_does_not_shut_on_requests_that_delete_nothing() {
    let (namespace, proxy) = (cluster().namespace(), proxy("max: 3, latch: true"));
    protected_pod(&namespace, "protected");
    (0..10).for_each(|n| protected_pod(&namespace, &format!("p{n}")));
    let bob = proxy.client.with("impersonate-user", "bob");
    let delete_nothing = || {
        concurrently(10, |n| {
            assert_has(&evict(&proxy.client, &namespace, &format!("p{n}")).text(), "disruption budget");
            assert_has(&bob.delete(&namespace.path(&format!("pods/p{n}"))).status(403), "cannot delete");
            proxy.client.delete(&namespace.path(&format!("pods/missing{n}"))).expect(404);
        })
    };
    delete_nothing();
    assert_eq!(standing(&proxy), (0, false));
    for name in ["a", "b", "c"] {
        namespace.config_map(name);
        proxy.client.delete(&namespace.path(&format!("configmaps/{name}"))).expect(200);
    }
    delete_nothing();
    assert_eq!(standing(&proxy), (3, false));
    let url = namespace.path("pods/protected");
    let dry_run = proxy.client.delete(&format!("{url}?dryRun=All")).expect(200);
    assert_has(&dry_run.header("warning"), "would refuse this if it were not a dry run");
    assert_eq!(standing(&proxy), (3, false));
    assert_has(&proxy.client.delete(&url).status(403), "latched shut");
    assert_eq!(standing(&proxy), (3, true));
    assert_eq!(cluster().direct.get(&url).json()["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn a_server_that_may_ignore_dry_runs_is_sent_no_refused_delete() {
    let upstream = StandIn::start(|request| match request.method().as_str() {
        "POST" => full(
            201,
            json!({"status": {"allowed": !request.headers().contains_key("impersonate-user")}}).to_string(),
        ),
        _ => full(200, json!({"metadata": {"uid": request.uri().path()}}).to_string()),
    });
    let proxy =
        upstream.proxy("rules: {deleteBudget: {limits: [{name: few, max: 1, per: 1h, latch: true}]}}");
    proxy.client.delete("/apis/a.io/v1/things/a").expect(200);
    let bob = proxy.client.with("impersonate-user", "bob");
    assert_has(&bob.delete("/apis/a.io/v1/things/b").status(403), "does not let this caller delete");
    assert_eq!(standing(&proxy), (1, false));
    assert_has(&proxy.client.delete("/apis/a.io/v1/things/b").status(403), "latched shut");
    assert!(upstream.seen("/b").iter().all(|request| request.method() == "GET"));
}

#[test]
fn a_delete_whose_caller_hangs_up_is_counted_by_its_answer() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = Mutex::new(held);
    let upstream = StandIn::start(move |request| match request.method().as_str() {
        "DELETE" => held.lock().recv().map_or_else(|_| full(500, ""), |()| full(403, "{}")),
        _ => full(200, r#"{"metadata":{"uid":"u"}}"#),
    });
    let proxy = upstream.proxy("rules: {deleteBudget: {limits: [{name: few, max: 1, per: 1h}]}}");
    let socket = proxy.client.socket("DELETE /api/v1/nodes/a", "\r\n");
    until("it is sent", || upstream.seen("/a").len() == 2);
    drop(socket);
    proxy.logged("decision");
    (0..2).for_each(|_| release.send(()).unwrap());
    assert_eq!(proxy.client.delete("/api/v1/nodes/b").expect(403).text(), "{}");
    assert_eq!(standing(&proxy), (0, false));
}

#[test]
fn a_delete_whose_answer_cannot_be_encoded_still_counts() {
    let (namespace, proxy) = (cluster().namespace(), proxy("max: 9"));
    namespace.pod("p");
    let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    proxy.client.with("accept", accept).delete(&namespace.path("pods/p")).expect(406);
    assert_eq!(standing(&proxy), (1, false));
}

#[test]
fn a_collection_chosen_from_an_old_snapshot_is_charged_for_the_namesakes_that_go() {
    let (namespace, proxy) = (cluster().namespace(), proxy("max: 4"));
    let create = || ["a", "b", "c"].map(|name| namespace.config_map(name));
    create();
    let page = cluster().direct.get(&namespace.path("configmaps?limit=1")).json();
    let url =
        namespace.path(&format!("configmaps?continue={}", page["metadata"]["continue"].as_str().unwrap()));
    let codes = [(); 3].map(|()| {
        create();
        proxy.client.delete(&url).code
    });
    assert_eq!((codes, standing(&proxy)), ([200, 200, 429], (4, false)));
}

#[test]
fn a_caller_that_may_not_read_is_not_charged_for_repeats() {
    for (verb, resource) in [("delete", "pods"), ("create", "pods/eviction")] {
        let (namespace, proxy) = (cluster().namespace(), proxy("max: 1, latch: true"));
        namespace.pod("p");
        namespace.allow("--user bob", verb, resource);
        let bob = proxy.client.with("impersonate-user", "bob");
        let remove = || {
            if verb == "delete" {
                bob.delete(&namespace.path("pods/p"))
            } else {
                evict(&bob, &namespace, "p")
            }
        };
        until("he may", || remove().code < 300);
        assert!(remove().code < 300);
        assert_eq!(standing(&proxy), (1, false));
    }
}

#[test]
fn events_are_protected_under_both_of_their_groups_and_explain_owns_up_to_a_guess() {
    let upstream = StandIn::agreeable();
    let proxy = upstream
        .proxy("rules: {deleteBudget: {limits: [{name: l, max: 0, match: [{resources: [events]}]}]}}");
    assert_has(&proxy.client.delete("/apis/events.k8s.io/v1/namespaces/n/events/e").status(403), "max 0");
    assert_has(
        &proxy.admin("explain DELETE /api/v1/namespaces/n/events").ok().stdout,
        "taken for one object",
    );
}
