//! One budget across replicas, and Events.

use rustix::process::Signal;

use crate::support::*;

/// A kubeconfig whose context has this namespace, and this user.
fn kubeconfig(files: &Scratch, namespace: &Namespace<'_>, user: &str) -> String {
    let text = std::fs::read_to_string(cluster().file(&format!("{user}.kubeconfig"))).unwrap();
    files.write(user, text.replace("namespace: default", &format!("namespace: {}", namespace.name)))
}

fn policy(keys: &str) -> String {
    format!(
        "{{events: true, rules: {{deleteBudget: {{limits: [{{name: maps, per: 1h, shared: true, {keys}}}]}}}}}}"
    )
}

fn events(namespace: &Namespace<'_>, reason: &str) -> Vec<Value> {
    let url = namespace.path(&format!("events?fieldSelector=reason%3D{reason}"));
    cluster().direct.get(&url).json()["items"].as_array().unwrap().clone()
}

#[test]
fn three_proxies_pass_exactly_max_and_the_latch_holds_for_a_new_one_until_a_laptop_resets_it() {
    let (namespace, files) = (cluster().namespace(), Scratch::new());
    let start = || {
        Proxy::start(
            &kubeconfig(&files, &namespace, "root"),
            &policy("max: 7, latch: true"),
            "",
            &[("POD_NAME", "reaper")],
        )
    };
    let proxies = [(); 3].map(|()| start());
    (0..30).for_each(|n| _ = namespace.config_map(&format!("m{n}")));
    let url = |n: usize| namespace.path(&format!("configmaps/m{n}"));
    // A delete that the apiserver rejects gives its place back.
    proxies[0].client.with("impersonate-user", "bob").delete(&url(0)).expect(403);
    let codes = concurrently(30, |n| proxies[n % 3].client.delete(&url(n)).code);
    assert_eq!(codes.iter().filter(|code| **code == 200).count(), 7, "{codes:?}");
    assert_eq!((0..30).filter(|n| !cluster().direct.exists(&url(*n))).count(), 7);
    let warnings = || -> usize {
        proxies
            .iter()
            .map(|proxy| proxy.process.stderr().matches("WARN a delete budget's latch has shut").count())
            .sum()
    };
    until("the latch is in a log", || warnings() > 0);
    assert_eq!(
        eventually("the latch is an Event", || events(&namespace, "BudgetLatched").pop())["involvedObject"]["name"],
        "reaper"
    );
    assert!((1..=18).contains(&eventually("refusals are too", || {
        Some(events(&namespace, "Refused").len()).filter(|n| *n > 0)
    })));

    assert_eq!((warnings(), events(&namespace, "BudgetLatched").len()), (1, 1));

    let (new, left) = (start(), url(codes.iter().position(|code| *code != 200).unwrap()));
    assert_eq!((&new.status()["limits"][0]["used"], new.metric("budget_latched")), (&json!(7), 1.0));
    let refusal = new.client.delete(&left).status(403);
    let reset = refusal.split("reopen it with: ").nth(1).unwrap();
    assert_has(&cluster().tool(reset).ok().stdout, "was latched");
    proxies[1].client.delete(&left).expect(200);
    assert_has(&cluster().tool("kubepawl budget reset maps -n default").fails(), "no Lease");
}

#[test]
fn a_proxy_that_is_killed_in_mid_delete_lets_no_more_through() {
    let (namespace, files) = (cluster().namespace(), Scratch::new());
    let start = || Proxy::start(&kubeconfig(&files, &namespace, "root"), &policy("max: 5"), "", &[]);
    let (victim, survivor) = (start(), start());
    (0..12).for_each(|n| _ = namespace.config_map(&format!("m{n}")));
    let url = |n: usize| namespace.path(&format!("configmaps/m{n}"));
    let gone = || (0..12).filter(|n| !cluster().direct.exists(&url(*n))).count();
    concurrently(5, |n| match n {
        0 => {
            until("one has its place", || {
                cluster()
                    .direct
                    .exists(&namespace.group_path("coordination.k8s.io/v1", "leases/kubepawl-maps"))
            });
            victim.process.signal(Signal::KILL);
        }
        n => _ = victim.client.call("DELETE", &url(n)).try_send(),
    });
    let _deleting: Vec<_> =
        (5..12).map(|n| survivor.tool(&format!("kubectl delete --raw {}", url(n))).spawn()).collect();
    until("the places that the dead one left are used", || {
        let lease = cluster()
            .direct
            .get(&namespace.group_path("coordination.k8s.io/v1", "leases/kubepawl-maps"))
            .json();
        let tally: Value =
            serde_json::from_str(lease["metadata"]["annotations"]["kubepawl/budget"].as_str().unwrap())
                .unwrap();
        let taken = ["spent", "flying"].map(|key| tally[key].as_array().unwrap().len()).iter().sum::<usize>();
        assert!(taken <= 5, "{tally}");
        taken == 5 && gone() > 0
    });
    assert!(gone() <= 5, "{}", gone());
}

#[test]
fn without_the_right_to_its_lease_a_limit_refuses_and_names_the_role() {
    let (namespace, files) = (cluster().namespace(), Scratch::new());
    let proxy = Proxy::start(
        &kubeconfig(&files, &namespace, "alice"),
        &policy("max: 5"),
        "--credentials client",
        &[],
    );
    namespace.config_map("m");
    let delete = || proxy.client.token("root-token").delete(&namespace.path("configmaps/m"));
    assert_has(&delete().status(503), "resources [leases] and verbs [get, create, update]");
    assert_has(proxy.status()["budgetError"].as_str().unwrap(), "kubepawl-maps");
    namespace.allow("--user alice", "get,create,update", "leases.coordination.k8s.io");
    until("the Role is in force", || delete().code == 200);
    for (keys, expected) in [("max: 2001", "at most 2000"), ("max: 1, name: My_Limit", "Lease")] {
        let text =
            policy(keys).replace("name: maps, per: 1h, shared: true, max: 1, ", "shared: true, max: 1, ");
        assert_has(&kubepawl("policy check -f -").stdin(text).fails(), expected);
    }
}

#[test]
fn a_lease_that_cannot_be_read_hides_no_other_limit_and_is_not_blamed_on_one() {
    let upstream = StandIn::start(|seen| match seen.uri().path().rsplit('/').next().unwrap() {
        "kubepawl-nodes-too" => full(403, "{}"),
        "kubepawl-nodes" => full(404, "{}"),
        _ => full(200, r#"{"metadata": {"name": "n", "uid": "1"}}"#),
    });
    let limits =
        "{name: own, max: 1}, {name: nodes, max: 1, shared: true}, {name: nodes-too, max: 1, shared: true}";
    let proxy = upstream.proxy(&format!("rules: {{deleteBudget: {{limits: [{limits}]}}}}"));
    assert_has(&proxy.client.delete("/api/v1/nodes/n").status(503), "budget \"nodes-too\" cannot be checked");
    let status = proxy.status();
    let shown: Vec<_> = status["limits"].as_array().unwrap().iter().map(|limit| &limit["name"]).collect();
    assert_eq!(shown, ["own", "nodes"]);
    assert_has(status["budgetError"].as_str().unwrap(), "kubepawl-nodes-too");
}
