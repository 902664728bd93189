//! The discovery cache, counted in the real apiserver's audit log.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;

use crate::support::*;

const LONG: &str = "cache: {discovery: {ttl: 1h}}";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// A proxy whose requests, and no others, are in the audit log under this user's name.
fn proxy_as_someone(policy: &str) -> (Proxy, String, Scratch) {
    let (user, files) = (format!("user-{}", fastrand::u32(..)), Scratch::new());
    let kubeconfig = std::fs::read_to_string(cluster().file("root.kubeconfig"))
        .unwrap()
        .replace("{token", &format!("{{as: {user}, token"));
    (Proxy::start(&files.write("kubeconfig", kubeconfig), policy, "", &[]), user, files)
}

fn discovery_requests(proxy: &Proxy, user: &str) -> usize {
    cluster().received(&proxy.client.get("/api/v1/marker"));
    cluster().audit(user).iter().filter(|event| event["objectRef"].is_null()).count()
}

fn hashed_document(client: &Client) -> String {
    client.get("/openapi/v3").json()["paths"]["apis/batch/v1"]["serverRelativeURL"].as_str().unwrap().into()
}

#[test]
fn cold_clients_behind_a_warm_proxy_cause_no_discovery_request() {
    let (proxy, user, _files) = proxy_as_someone(LONG);
    let python = format!("python {}", repository("tests/clients/discover.py").display());
    for client in ["kubectl api-resources", "kubectl-1.23.5 api-resources", &python] {
        let (before, first) = (discovery_requests(&proxy, &user), proxy.tool(client).ok().stdout);
        let warm = discovery_requests(&proxy, &user);
        assert_eq!(proxy.tool(client).ok().stdout.len(), first.len());
        assert!(
            before < warm && discovery_requests(&proxy, &user) == warm && first.contains("deployments"),
            "{client}"
        );
    }
    assert!(proxy.status()["cache"]["hitRate"].as_f64().unwrap() >= 0.5);
}

#[test]
fn a_hundred_concurrent_cold_requests_cause_one_and_a_flush_or_no_cache_another() {
    let (proxy, user, _files) = proxy_as_someone(LONG);
    let bodies = concurrently(100, |n| {
        proxy.client.get(&format!("/openapi/v2?timeout={}s", 30 + n)).expect(200).body.len()
    });
    assert!(bodies.iter().all(|size| *size == bodies[0]));
    assert_eq!(discovery_requests(&proxy, &user), 1);
    proxy.client.with("cache-control", "no-cache").get("/openapi/v2").expect(200);
    assert_eq!(
        (discovery_requests(&proxy, &user), proxy.metric("cache_requests_total{outcome=\"revalidated\"}")),
        (2, 1.0)
    );
    assert_has(&proxy.admin("cache flush").ok().stdout, "flushed 1 entries");
    proxy.client.get("/openapi/v2");
    assert_eq!(discovery_requests(&proxy, &user), 3);
    proxy.admin("policy apply -f -").stdin("cache: {discovery: {enabled: false}}").ok();
    proxy.client.get("/openapi/v2");
    assert_eq!((discovery_requests(&proxy, &user), &proxy.status()["cache"]["bytes"]), (4, &json!(0)));
}

#[test]
fn a_hit_is_the_apiservers_answer_in_every_form() {
    let proxy = cluster().passthrough(LONG);
    let visible = |reply: Reply| {
        let stable = reply
            .headers
            .iter()
            .filter(|(name, _)| !["date", "audit-id", "expires", "content-length"].contains(&name.as_str()));
        (
            reply.code,
            stable
                .map(|(name, value)| format!("{name}: {value:?}"))
                .collect::<std::collections::BTreeSet<_>>(),
            reply.body,
        )
    };
    let protobuf = AGGREGATED.replace("json", "vnd.kubernetes.protobuf");
    for url in [
        "/version",
        "/api",
        "/api/v1/",
        "/apis",
        "/apis?pretty=true",
        "/apis/apps",
        "/apis/apps/v1",
        "/apis/none/v1",
        &hashed_document(&cluster().direct),
    ] {
        for accept in [
            "application/json",
            "application/yaml",
            "application/vnd.kubernetes.protobuf",
            AGGREGATED,
            &protobuf,
        ] {
            for (name, value) in
                [("user-agent", "kubectl"), ("user-agent", "curl/8"), ("accept-encoding", "gzip")]
            {
                let [direct, cached] = [&cluster().direct, &proxy.client]
                    .map(|client| client.with("accept", accept).with(name, value));
                let expected = direct.get(url);
                let etag = expected.header("etag");
                cached.get(url);
                assert_eq!(visible(cached.get(url)), visible(expected), "{url} {accept} {value}");
                assert_eq!(
                    cached.with("if-none-match", &etag).get(url).code,
                    direct.with("if-none-match", &etag).get(url).code,
                    "{url} {accept}"
                );
            }
        }
    }
    assert!(proxy.metric("cache_requests_total{outcome=\"hit\"}") > 150.0);
}

#[test]
fn nobody_gets_an_entry_that_they_could_not_have_fetched() {
    let proxy = cluster().passthrough(LONG);
    for url in ["/apis", &hashed_document(&proxy.client)] {
        proxy.client.get(url).expect(200);
        proxy.client.token("wrong").get(url).expect(401);
        proxy.client.with("authorization", "").get(url).expect(403);
        proxy.client.with("impersonate-user", "system:anonymous").get(url).expect(403);
    }
}

#[test]
fn a_hashed_document_outlives_the_ttl_only_for_a_caller_who_is_still_accepted() {
    let revoked = Arc::new(std::sync::atomic::AtomicBool::new(false));
    let is_revoked = revoked.clone();
    let upstream = StandIn::start(move |_| {
        let mut answer =
            full(if is_revoked.load(std::sync::atomic::Ordering::Relaxed) { 401 } else { 200 }, "{}");
        answer.headers_mut().insert("cache-control", "public, immutable".parse().unwrap());
        answer
    });
    let (proxy, url) = (upstream.proxy("cache: {discovery: {ttl: 2s}}"), "/openapi/v3/api/v1?hash=A");
    until("a later document without a hash has expired", || {
        proxy.client.with("cache-control", "no-cache").get("/openapi/v3").expect(200);
        proxy.client.get(url).expect(200);
        proxy.client.get("/openapi/v2").expect(200);
        upstream.seen("/v2").len() > 1
    });
    assert_eq!(upstream.seen("/v1").len(), 1);
    revoked.store(true, std::sync::atomic::Ordering::Relaxed);
    until("it is refused", || proxy.client.get(url).code == 401);
}

#[test]
fn memory_stays_under_max_bytes_and_larger_documents_still_pass() {
    let upstream = StandIn::start(|request| full(200, request.uri().query().unwrap().repeat(50_000)));
    let proxy = upstream.proxy("cache: {discovery: {maxBytes: 1Mi}}");
    concurrently(8, |caller| {
        for query in (0..30).map(|n| format!("{n}").repeat(if n == 29 { 20 } else { 2 })) {
            assert_eq!(
                proxy.client.token(&caller.to_string()).get(&format!("/apis?{query}")).body.len(),
                query.len() * 50_000
            );
            assert!(proxy.metric("cache_bytes") <= f64::from(1 << 20));
        }
    });
    proxy.client.get("/apis?1");
    assert!(proxy.metric("cache_bytes") > 0.0);
}

#[test]
fn a_client_that_hangs_up_mid_fill_does_not_fail_those_waiting_with_it() {
    let gate = Arc::new(tokio::sync::Semaphore::new(0));
    let held = gate.clone();
    let upstream = StandIn::start(move |_| {
        let held = held.clone();
        streamed(stream::once(async move {
            _ = held.acquire().await;
            Ok(Bytes::from("whole"))
        }))
    });
    let proxy = upstream.proxy("");
    proxy.client.call("GET", "/apis").abandon(Duration::from_secs(1));
    let bodies = concurrently(5, |n| {
        (n == 0).then(|| {
            (until("the first has left", || proxy.metric("requests_total") == 1.0), gate.add_permits(9))
        });
        proxy.client.get("/apis").text()
    });
    assert_eq!((bodies, upstream.seen("/apis").len()), (vec!["whole".to_owned(); 5], 1));
}

#[test]
fn kubectl_apply_probes_its_namespace_once_and_kubectl_get_still_hears_the_truth() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    let map =
        |n: u32| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("c{n}")}});
    let list = |items: Vec<Value>| json!({"apiVersion": "v1", "kind": "List", "items": items});
    proxy
        .tool(&format!("kubectl -n {} apply -f -", namespace.name))
        .stdin(list((0..50).map(map).collect()))
        .ok();
    let events = cluster().audit(&namespace.name);
    assert_eq!(
        events
            .iter()
            .filter(|event| event["verb"] == "get" && event["objectRef"]["resource"] == "namespaces")
            .count(),
        1
    );

    let later = format!("{}-later", namespace.name);
    assert_has(
        &proxy.tool(&format!("kubectl -n {later} get configmap c")).fails(),
        &format!("namespaces \"{later}\" not found"),
    );
    let itself = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": later}});
    let applied = proxy
        .tool(&format!("kubectl -n {later} apply -f -"))
        .stdin(list(vec![map(0), itself.clone(), map(1), itself]))
        .run()
        .stdout;
    assert_eq!(
        applied,
        format!("namespace/{later} created\nconfigmap/c1 created\nnamespace/{later} unchanged\n")
    );
}

fn crd(group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("things.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// On a cluster of its own, since a CRD write empties the other tests' caches.
#[test]
fn a_crd_is_never_hidden() {
    let own = Cluster::start(&[], "");
    let shows =
        |client: &Client, text: &str| client.with("accept", AGGREGATED).get("/apis").text().contains(text);

    // With a ttl of an hour, only the bypass can show it, and this proxy has no credentials to watch with.
    let blind = own.passthrough(LONG);
    for round in 0..50 {
        let group = format!("g{round}.test");
        assert!(!shows(&blind.client, &group));
        blind.client.create(CRDS, &crd(&group));
        shows(&blind.client, &group);
        until("the apiserver shows it", || shows(&own.direct, &group));
        assert!(shows(&blind.client, &group), "round {round}");
    }

    let (chart, fresh) = (Scratch::new(), own.passthrough(LONG));
    chart.write("Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    chart.write("crds/crd.yaml", crd("helm.test").to_string());
    chart.write("templates/thing.yaml", "apiVersion: helm.test/v1\nkind: Thing\nmetadata:\n  name: t\n");
    fresh.tool("kubectl api-resources").ok();
    fresh.tool("helm install r").arg(chart.path("")).ok();

    let (watching, unentitled) = (
        own.proxy(LONG),
        Proxy::start(&own.file("alice.kubeconfig"), "cache: {discovery: {ttl: 1s}}", "", &[]),
    );
    let url = format!("{CRDS}/things.around.test");
    let writes: [(&dyn Fn(), &str, bool); 3] = [
        (&|| _ = own.direct.create(CRDS, &crd("around.test")), "around.test", true),
        (
            &|| _ = own.direct.merge(&url, &json!({"spec": {"names": {"shortNames": ["shorty"]}}})),
            "shorty",
            true,
        ),
        (&|| _ = own.direct.delete(&url), "around.test", false),
    ];
    for (write, text, expected) in writes {
        for proxy in [&watching, &unentitled] {
            let hits = || proxy.metric("cache_requests_total{outcome=\"hit\"}");
            let before = hits();
            until("the old document is cached", || shows(&proxy.client, text) != expected && hits() > before);
        }
        write();
        until("both show it", || {
            [&watching, &unentitled].iter().all(|proxy| shows(&proxy.client, text) == expected)
        });
    }
    assert_eq!(unentitled.process.stderr().lines().count(), 1);
}

const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";

/// Whether discovery is cached now.
fn discovery_is_a_hit(proxy: &Proxy) -> bool {
    let hits = || proxy.metric("cache_requests_total{outcome=\"hit\"}");
    let before = hits();
    proxy.client.with("accept", AGGREGATED).get("/apis").expect(200);
    hits() > before
}

#[test]
fn a_crd_that_any_answer_has_shown_is_in_the_next_discovery() {
    let own = Cluster::start(&[], "--feature-gates=CBORServingAndStorage=true");
    let shows =
        |client: &Client| client.with("accept", AGGREGATED).get("/apis").text().contains("shown.test");
    let (protobuf, one) = ("application/vnd.kubernetes.protobuf", "/things.shown.test");
    let reads = [
        (one, "application/json"),
        (one, "application/yaml"),
        (one, TABLE),
        ("/things.shown.test/status", protobuf),
        ("", "application/cbor"),
        ("?includeObject=None", TABLE),
        ("?watch=true", "application/json"),
        ("?watch=true", protobuf),
        ("?watch=true", TABLE),
    ];
    // These have no credentials to watch with, so only the answer can tell them.
    let proxies = reads.map(|_| own.passthrough(LONG));
    proxies.iter().for_each(|proxy| assert!(!shows(&proxy.client)));
    own.direct.create(CRDS, &crd("shown.test"));
    until("the apiserver shows it", || shows(&own.direct));
    for (proxy, (rest, accept)) in proxies.iter().zip(reads) {
        assert!(!shows(&proxy.client));
        let mut answer = proxy.client.with("accept", accept).call("GET", &format!("{CRDS}{rest}")).stream();
        answer.skip_past("things.shown.test");
        assert!(shows(&proxy.client), "{rest} as {accept}");
    }

    // A controller that reads the same CRDs again, in any form, leaves the cache alone.
    let proxy = &proxies[0];
    proxy.client.get(CRDS).expect(200);
    until("discovery is cached again", || discovery_is_a_hit(proxy));
    for accept in ["application/json", protobuf, "application/cbor", TABLE] {
        let client = proxy.client.with("accept", accept).with("accept-encoding", "gzip");
        client.get(&format!("{CRDS}{one}")).expect(200);
        client.get(CRDS).expect(200);
        // The apiserver sends a bookmark shortly before a watch's timeout.
        client.get(&format!("{CRDS}?watch=true&allowWatchBookmarks=true&timeoutSeconds=4")).expect(200);
        assert!(discovery_is_a_hit(proxy), "{accept}");
    }

    let upgrade = "connection: Upgrade\r\nupgrade: websocket\r\norigin: https://proxy\r\nsec-websocket-version: 13\r\n\
                   sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let mut socket = proxy.client.socket(&format!("GET {CRDS}?watch=true"), upgrade);
    let mut status = [0; 12];
    std::io::Read::read_exact(&mut socket, &mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 101");
    assert!(!discovery_is_a_hit(proxy) && !discovery_is_a_hit(proxy));
    drop(socket);
    until("discovery is cached after the WebSocket", || discovery_is_a_hit(proxy));
}

#[test]
fn an_api_service_that_an_answer_has_shown_empties_the_cache() {
    let proxy = cluster().passthrough(LONG);
    until("discovery is cached", || discovery_is_a_hit(&proxy));
    proxy.client.get("/apis/apiregistration.k8s.io/v1/apiservices/v1.apps").expect(200);
    assert!(!discovery_is_a_hit(&proxy));
}

#[test]
fn the_crd_watch_outlasts_the_refusals_of_an_apiserver_that_is_starting() {
    let refusals = parking_lot::Mutex::new(vec![429, 403, 401]);
    let upstream = StandIn::start(move |request| {
        if request.uri().path() == CRDS
            && let Some(code) = refusals.lock().pop()
        {
            return full(code, "{}");
        }
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch"));
        if is_watch { streamed(stream::pending()) } else { full(200, "{}") }
    });
    let _proxy = Proxy::start(&upstream.plain_kubeconfig(), LONG, "", &[]);
    until("it watches", || {
        upstream.seen(CRDS).iter().any(|request| request.uri().to_string().contains("watch"))
    });
}
