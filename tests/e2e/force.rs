//! A grace period of 0 that was clamped is carried through. The lab's pods are on a node that is gone.

use rustix::process::Signal;

use crate::support::*;

const FORCE: &str = "pods/p?gracePeriodSeconds=0";
const SOON: &str = "rules: {gracePeriod: {stuckAfter: 1s}}";
const LATE: &str = "rules: {gracePeriod: {stuckAfter: 1h}}";

fn metadata(namespace: &Namespace<'_>, name: &str) -> Value {
    cluster().direct.get(&namespace.path(&format!("pods/{name}"))).expect(200).json()["metadata"].take()
}

/// Deletes a pod with a grace period of 2 s, and waits until that is `overdue` seconds in the past.
fn make_overdue(namespace: &Namespace<'_>, name: &str, overdue: i64) -> Value {
    namespace.pod(name);
    cluster().direct.delete(&namespace.path(&format!("pods/{name}?gracePeriodSeconds=2"))).expect(200);
    let due = metadata(namespace, name)["deletionTimestamp"].take();
    let second = due.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    until("it is overdue", || jiff::Timestamp::now().as_second() >= second + overdue);
    due
}

#[test]
fn one_force_is_enough_in_every_way_and_with_no_right_but_that_one() {
    let proxy = cluster().passthrough(SOON);
    let alice = proxy.client.token("alice-token").with("user-agent", "forcer");
    let eviction = json!({"metadata": {"name": "p"}, "deleteOptions": {"gracePeriodSeconds": 0}});
    let ways = [("delete", "pods"), ("deletecollection", "pods"), ("create", "pods/eviction")];
    concurrently(6, |index| {
        let (namespace, (verb, resource)) = (cluster().namespace(), ways[index % 3]);
        let uid = namespace.pod("p");
        if index < 3 {
            namespace.allow("--user alice", "list", "pods");
            namespace.allow("--user alice", "get", "pods");
        }
        namespace.allow("--user alice", verb, resource);
        let reply = match verb {
            "delete" => alice.delete(&namespace.path(FORCE)),
            "create" => alice.call("POST", &namespace.path("pods/p/eviction")).json(&eviction).send(),
            _ => alice.delete(&namespace.path("pods?gracePeriodSeconds=0")),
        };
        assert_has(&reply.header("warning"), "The proxy then does that itself");
        until("it is forced", || !cluster().direct.exists(&namespace.path("pods/p")));
        let sent = eventually("the force is audited", || {
            cluster().audit(&uid).into_iter().find(|event| {
                let options = &event["requestObject"];
                let options = options.get("deleteOptions").unwrap_or(options);
                options["gracePeriodSeconds"] == 0 && options["preconditions"]["uid"] == uid
            })
        });
        if verb != "create" {
            assert_has(sent["requestURI"].as_str().unwrap(), &format!("gracePeriodSeconds=0&uid={uid}"));
        }
        assert_eq!([&sent["user"]["username"], &sent["userAgent"], &sent["verb"]], ["alice", "forcer", verb]);
        proxy.logged(&format!("the caller asked for 0 on pod p ({uid})"));
    });
}

#[test]
fn kubectl_delete_force_and_drain_end_by_themselves_on_a_dead_node() {
    let (namespace, files) = (cluster().namespace(), Scratch::new());
    let (node, policy) = (&namespace.name, files.write("policy.yaml", SOON));
    cluster().direct.create("/api/v1/nodes", &json!({"metadata": {"name": node}}));
    for command in
        [format!("delete pod p -n {node} --force"), format!("drain {node} --force --grace-period 0")]
    {
        let mut on_node = pod("p");
        on_node["spec"]["nodeName"] = json!(node);
        cluster().direct.create(&namespace.path("pods"), &on_node);
        let ran = cluster().tool(&format!("kubepawl run --policy {policy} -- kubectl {command}")).ok();
        assert!(
            ran.stderr.contains("gracePeriodSeconds=1") && !ran.stderr.contains("was not forced"),
            "{ran:?}"
        );
        assert!(!cluster().direct.exists(&namespace.path("pods/p")));
    }
    cluster().direct.delete(&format!("/api/v1/nodes/{node}"));
}

#[test]
fn a_proxy_that_ends_first_names_the_pods_that_are_left_and_spares_a_namesake() {
    let (namespace, mut proxy) = (cluster().namespace(), cluster().proxy(LATE));
    for name in ["left", "replaced"] {
        namespace.pod(name);
        proxy.client.delete(&namespace.path(&format!("pods/{name}?gracePeriodSeconds=0"))).expect(200);
    }
    cluster().direct.delete(&namespace.path("pods/replaced?gracePeriodSeconds=0")).expect(200);
    namespace.pod("replaced");
    cluster().direct.delete(&namespace.path("pods/replaced")).expect(200);
    cluster().direct.merge(&namespace.path("pods/replaced/status"), &json!({"status": {"phase": "Failed"}}));
    proxy.process.signal(Signal::TERM);
    let log = proxy.process.wait().stderr;
    let given_up: Vec<_> = log.lines().filter(|line| line.contains("was not forced")).collect();
    assert_eq!(given_up.len(), 1, "{log}");
    assert_has(given_up[0], &format!("kubectl delete pod left -n {} --force", namespace.name));
    assert!(cluster().direct.exists(&namespace.path("pods/replaced")));
}

#[test]
fn a_clamp_never_pushes_a_due_time_back() {
    let (namespace, proxy) = (cluster().namespace(), cluster().passthrough(LATE));
    namespace.allow("--user alice", "delete", "pods");
    let due = make_overdue(&namespace, "p", 2);
    namespace.pod("running");
    proxy.client.delete(&namespace.path(FORCE)).expect(200);
    proxy.client.token("alice-token").delete(&namespace.path(FORCE)).expect(200);
    proxy.client.delete(&namespace.path("pods?gracePeriodSeconds=0")).expect(200);
    assert_eq!(metadata(&namespace, "p")["deletionTimestamp"], due);
    assert_eq!(metadata(&namespace, "running")["deletionGracePeriodSeconds"], 1);
}

#[test]
fn the_stuck_pods_of_a_mixed_collection_are_gone_when_it_is_answered() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy("rules: {gracePeriod: {stuckAfter: 1s, minSeconds: 600}}"));
    make_overdue(&namespace, "stuck", 3);
    namespace.pod("running");
    proxy.client.delete(&namespace.path("pods?gracePeriodSeconds=0")).expect(200);
    assert!(!cluster().direct.exists(&namespace.path("pods/stuck")));
    assert_eq!(metadata(&namespace, "running")["deletionGracePeriodSeconds"], 600);
}

#[test]
fn no_warning_is_untrue() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(LATE));
    let mut unscheduled = pod("unscheduled");
    unscheduled["spec"]["nodeName"].take();
    cluster().direct.create(&namespace.path("pods"), &unscheduled);
    namespace.pod("finished");
    cluster()
        .direct
        .merge(&namespace.path("pods/finished/status"), &json!({"status": {"phase": "Succeeded"}}));
    for url in ["pods/unscheduled", "pods/finished", "pods"] {
        let reply = proxy.client.delete(&namespace.path(&format!("{url}?gracePeriodSeconds=0"))).expect(200);
        assert_eq!(reply.header("warning"), "", "{url}");
    }
    assert_eq!(cluster().direct.get(&namespace.path("pods")).json()["items"], json!([]));
    namespace.pod("p");
    let dry_run = proxy.client.delete(&namespace.path(&format!("{FORCE}&dryRun=All"))).header("warning");
    assert!(dry_run.contains("gracePeriodSeconds=1") && !dry_run.contains("The proxy"), "{dry_run}");
}

#[test]
fn the_proxys_own_dry_runs_stay_dry_behind_a_gateway_that_drops_their_bodies() {
    let upstream = StandIn::start(|request| match request.method().as_str() {
        "GET" => full(403, "{}"),
        _ => full(200, "{}"),
    });
    let proxy = upstream.proxy(LATE);
    proxy.client.delete("/api/v1/namespaces/n/pods?gracePeriodSeconds=0").expect(200);
    proxy.client.delete("/api/v1/namespaces/n/pods/p?gracePeriodSeconds=0&dryRun=All").expect(200);
    let own = || {
        let is_own = |request: &http::Request<_>| {
            request.method() == "DELETE" && request.headers().contains_key("user-agent")
        };
        upstream.seen("").into_iter().filter(is_own).collect::<Vec<_>>()
    };
    assert_eq!(own().len(), 2);
    for request in own() {
        assert_has(request.uri().query().unwrap(), "dryRun=All&gracePeriodSeconds=1073741824");
    }
}
