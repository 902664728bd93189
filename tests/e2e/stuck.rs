//! Deletions that never finish, each reproduced on a real control plane first.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::support::*;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// An aggregated API with one resource, which answers 500 while it is `broken`.
struct Extension {
    group: &'static str,
    broken: Arc<AtomicBool>,
    server: StandIn,
}

impl Extension {
    fn register(cluster: &Cluster, group: &'static str, verbs: &[&str]) -> Self {
        let broken = Arc::new(AtomicBool::new(false));
        let resource = json!({"name": "things", "singularName": "thing", "namespaced": true, "kind": "Thing", "verbs": verbs});
        let list = json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": format!("{group}/v1"), "resources": [resource]});
        let is_broken = broken.clone();
        let server = StandIn::start(move |request| {
            if is_broken.load(Relaxed) {
                full(500, "broken")
            } else if request.uri().path().ends_with("/v1") {
                full(200, list.to_string())
            } else if request.uri().path().ends_with("/things/stuck") {
                let metadata = json!({"name": "stuck", "namespace": "default", "uid": "1", "finalizers": ["gone.test/a"], "deletionTimestamp": "2020-01-01T00:00:00Z"});
                full(200, json!({"metadata": metadata}).to_string())
            } else {
                full(404, "{}")
            }
        });
        let name = group.replace('.', "-");
        let service = json!({"metadata": {"name": name}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
        cluster.direct.create("/api/v1/namespaces/default/services", &service);
        let spec = json!({
            "group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true,
            "service": {"namespace": "default", "name": name, "port": server.port},
        });
        cluster.direct.create(
            "/apis/apiregistration.k8s.io/v1/apiservices",
            &json!({"metadata": {"name": format!("v1.{group}")}, "spec": spec}),
        );
        let extension = Self { group, broken, server };
        extension.set_broken(cluster, false);
        extension
    }

    fn freshness(&self, client: &Client) -> Value {
        let document = client.with("accept", AGGREGATED).get("/apis").json();
        document["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["metadata"]["name"] == self.group)
            .map_or(Value::Null, |item| item["versions"][0]["freshness"].clone())
    }

    fn set_broken(&self, cluster: &Cluster, broken: bool) {
        self.broken.store(broken, Relaxed);
        until("discovery shows it", || {
            // A write makes the apiserver look now, and not in half a minute.
            let touch = json!({"metadata": {"annotations": {"touched": fastrand::u32(..).to_string()}}});
            cluster
                .direct
                .merge(&format!("/apis/apiregistration.k8s.io/v1/apiservices/v1.{}", self.group), &touch);
            self.freshness(&cluster.direct) == if broken { "Stale" } else { "Current" }
        });
    }
}

fn await_condition(cluster: &Cluster, namespace: &Namespace<'_>, kind: &str) {
    until(kind, || {
        let conditions =
            cluster.direct.get(&namespace.path("")).expect(200).json()["status"]["conditions"].take();
        conditions
            .as_array()
            .into_iter()
            .flatten()
            .any(|condition| condition["type"] == kind && condition["status"] == "True")
    });
}

#[test]
fn a_broken_aggregated_api_is_named_and_last_known_good_frees_only_what_is_safe() {
    let own = Cluster::start(&[], "");
    let (reviews, proxy) =
        (Extension::register(&own, "reviews.test", &["create"]), own.proxy("cache: {discovery: {ttl: 1s}}"));
    let _controllers = own.controllers_through(&proxy, "namespace");
    reviews.set_broken(&own, true);
    let held = own.namespace();
    let told = own
        .tool(&format!(
            "kubepawl run --defaults sidecar -- kubectl delete namespace {} --wait=false",
            held.name
        ))
        .ok()
        .stderr;
    assert_has(&told, "will stay Terminating while discovery fails for reviews.test/v1");
    await_condition(&own, &held, "NamespaceDeletionDiscoveryFailure");
    let why = own.tool(&format!("kubepawl why ns/{}", held.name)).ok().stdout;
    assert_has(&why, "its Service is default/reviews-test");
    assert!(
        why.find("kubectl -n default get").unwrap()
            < why.find("kubectl delete apiservices/v1.reviews.test").unwrap()
    );

    proxy.admin("policy apply -f -").stdin("cache: {discovery: {ttl: 1s, lastKnownGood: 1h}}").ok();
    assert_eq!(
        reviews.freshness(&proxy.client),
        "Stale",
        "what was never seen good is not invented, or hidden"
    );
    reviews.set_broken(&own, false);
    until("it goes once the API is mended", || !own.direct.exists(&held.path("")));
    let per_group = proxy.client.get("/apis/reviews.test/v1").expect(200).body;
    reviews.set_broken(&own, true);
    let freed = own.namespace();
    assert_has(&proxy.client.delete(&freed.path("")).header("warning"), "reviews.test/v1");
    until("it goes although the API is broken", || !own.direct.exists(&freed.path("")));
    assert!(
        own.direct.get("/apis/reviews.test/v1").code >= 500
            && proxy.client.get("/apis/reviews.test/v1").body == per_group
    );
    let [real, served] = [&own.direct, &proxy.client]
        .map(|client| client.with("accept", AGGREGATED).get("/apis").header("etag"));
    assert!(real != served && reviews.freshness(&proxy.client) == "Current");

    let stored = Extension::register(&own, "stored.test", &["create", "list", "delete", "deletecollection"]);
    until("the proxy has seen it", || stored.freshness(&proxy.client) == "Current");
    let why = own.tool("kubepawl why things.stored.test/stuck").ok().stdout;
    assert_has(&why, "dry run: not tried: an aggregated server may serve it");
    let methods: Vec<_> =
        stored.server.seen("/things/stuck").iter().map(|seen| seen.method().clone()).collect();
    assert_eq!(methods, ["GET"]);
    stored.set_broken(&own, true);
    let kept = own.namespace();
    own.direct.delete(&kept.path(""));
    until("it is held", || own.direct.get(&kept.path("")).expect(200).text().contains("\"status\":\"True\""));
    proxy.admin("policy apply -f -").stdin("cache: {discovery: {lastKnownGood: 1ms}}").ok();
    assert_eq!(reviews.freshness(&proxy.client), "Stale");
}

#[test]
fn finalizers_are_explained_and_the_printed_commands_free_the_namespace() {
    let own = Cluster::start(&[], "");
    let (proxy, direct, namespace) = (own.proxy(""), &own.direct, own.namespace());
    let _controllers = own.controllers_through(&proxy, "namespace,garbagecollector");
    let owned_by = |name: &str, uid: &str| json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "blockOwnerDeletion": true}]);
    let maps = namespace.path("configmaps");
    let top = direct.create(&maps, &json!({"metadata": {"name": "top"}}));
    let middle = direct
        .create(&maps, &json!({"metadata": {"name": "middle", "ownerReferences": owned_by("top", &top)}}));
    direct.create(&maps, &json!({"metadata": {"name": "leaf", "ownerReferences": owned_by("middle", &middle), "finalizers": ["gone.test/a"]}}));
    let roles = namespace.group_path("rbac.authorization.k8s.io/v1", "roles");
    direct.create(
        &roles,
        &json!({"metadata": {"name": "it's $(odd); *", "finalizers": ["gone.test/a", "gone.test/b"]}}),
    );
    direct.delete(&namespace.path("configmaps/top?propagationPolicy=Foreground"));
    until("the leaf is deleted", || {
        direct.get(&namespace.path("configmaps/leaf")).text().contains("deletionTimestamp")
    });
    let why = |object: &str| own.tool(&format!("kubepawl why {object} -n {}", namespace.name));
    let tree = why("cm/top -o json").json()["causes"][0].take();
    assert_eq!(
        (&tree["kind"], &tree["blockedBy"][0]["blockedBy"][0]["finalizers"]),
        (&json!("dependents"), &json!(["gone.test/a"]))
    );
    assert_has(&why("configmap top").ok().stdout, "│    ├─ configmaps/leaf (for ");

    assert_eq!(proxy.client.delete(&namespace.path("")).header("warning"), "");
    await_condition(&own, &namespace, "NamespaceFinalizersRemaining");
    assert_has(&proxy.client.delete(&namespace.path("")).header("warning"), "gone.test/b");
    let force = json!({"metadata": {"name": namespace.name}, "spec": {"finalizers": []}});
    let finalize = |query: &str| {
        proxy.client.call("PUT", &namespace.path(&format!("finalize{query}"))).json(&force).send()
    };
    assert_has(&finalize("?dryRun=All").expect(200).header("warning"), "strands the objects");
    proxy.admin("policy apply -f -").stdin("rules: {namespaceDeletion: {mode: enforce}}").ok();
    assert_has(&finalize("").status(403), "strands the objects");

    let report = why(&format!("namespace/{} -o json", namespace.name)).json();
    let writes = own
        .audit("kubepawl/")
        .into_iter()
        .filter(|event| !["get", "list", "watch"].contains(&event["verb"].as_str().unwrap()));
    let is_dry = |event: &Value| {
        event["requestURI"].as_str().unwrap().ends_with("?dryRun=All")
            && (event["verb"] != "delete" || event["requestObject"]["dryRun"] == json!(["All"]))
    };
    let (dry, real): (Vec<_>, Vec<_>) = writes.partition(is_dry);
    assert_eq!((dry.is_empty(), real, &report["unseen"]), (false, vec![], &json!([])));
    fn mend(cluster: &Cluster, causes: &Value) {
        for cause in causes.as_array().unwrap() {
            mend(cluster, &cause["blockedBy"]);
            for fix in cause["fixes"].as_array().unwrap().iter().filter(|_| cause["kind"] == "finalizers") {
                cluster.tool("sh -c").arg(fix["command"].as_str().unwrap()).ok();
            }
        }
    }
    mend(&own, &report["causes"]);
    // Under `enforce`, and through the proxy: the namespace controller's own finalize must pass.
    until("the namespace goes", || !direct.exists(&namespace.path("")));
}

#[test]
fn why_names_a_gone_node_pages_its_lists_and_says_what_it_may_not_see() {
    let namespace = cluster().namespace();
    namespace.pod("p");
    (0..501).for_each(|n| {
        _ = cluster()
            .direct
            .create(&namespace.path("configmaps"), &json!({"metadata": {"name": format!("c{n}")}}))
    });
    namespace.allow("--user alice", "get,list", "pods,namespaces");
    let why = |words: &str| cluster().tool(&format!("kubepawl why {words} -n {}", namespace.name));
    assert_eq!(why("pod/p").ok().stdout, "pods/p is not being deleted.\n");
    assert_has(&why("pod/q").fails(), "does not exist");
    assert_has(&why("nothing/q").fails(), "no resource type");
    cluster().direct.delete(&namespace.path("pods/p"));
    cluster().direct.delete(&namespace.path(""));
    let repeated = cluster().proxy("").client.delete(&namespace.path(""));
    assert_has(&repeated.header("warning"), "held up by: it holds pods; it holds configmaps");
    let object = format!("namespace/{}", namespace.name);
    let all = why(&object).ok();
    assert!(
        all.stdout.contains("it is on node gone, which is gone")
            && all.stdout.contains("configmaps: 501 not deleted yet")
            && all.stderr.is_empty(),
        "{all:?}"
    );
    assert_has(&why("po/p").ok().stdout, "delete pods/p --force --grace-period=0");
    let some = why(&object).env("KUBECONFIG", cluster().file("alice.kubeconfig")).ok().stdout;
    assert!(
        some.contains("secrets: not allowed")
            && some.contains("nodes/gone: not allowed")
            && !some.contains("which is gone"),
        "{some}"
    );
    assert_has(
        &cluster().tool("script -qec").arg(format!("kubepawl why {object}")).arg("/dev/null").ok().stdout,
        "resource types",
    );
}

#[test]
fn forcing_finalize_strands_an_object_and_only_that_is_refused() {
    let (direct, proxy) = (&cluster().direct, cluster().proxy("rules: {namespaceDeletion: {mode: enforce}}"));
    let (full, empty) = (cluster().namespace(), cluster().namespace());
    full.config_map("c");
    let finalize = |client: &Client, namespace: &Namespace<'_>, kept: &[&str]| {
        direct.delete(&namespace.path(""));
        let mut object = direct.get(&namespace.path("")).json();
        object["spec"]["finalizers"] = kept.into();
        client.call("PUT", &namespace.path("finalize")).json(&object).send()
    };
    finalize(&proxy.client, &empty, &[]).expect(200);
    finalize(&proxy.client, &full, &["kubernetes"]).expect(200);
    assert_has(&finalize(&proxy.client, &full, &[]).status(403), "it holds configmaps");

    finalize(direct, &full, &[]).expect(200);
    direct.create("/api/v1/namespaces", &json!({"metadata": {"name": full.name}}));
    assert!(direct.exists(&full.path("configmaps/c")));
}

#[test]
fn a_failing_check_never_fails_the_delete() {
    let upstream = StandIn::start(|request| full(if request.method() == "DELETE" { 200 } else { 500 }, "{}"));
    assert_eq!(upstream.proxy("").client.delete("/api/v1/namespaces/n").expect(200).header("warning"), "");
}
