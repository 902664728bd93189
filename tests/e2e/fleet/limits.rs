//! Limits in sidecars: for each workload, and with no right to a Lease.

use super::*;

#[test]
fn a_runaway_latches_alone_and_the_command_that_it_prints_reopens_only_it() {
    let (pods, policy) = (Pods::new(), budget("each: workload"));
    let [first, second, neighbour] =
        ["reaper-1", "reaper-2", "web-1"].map(|name| pods.start(name, "root", &policy));
    let reset = pods.run_away(&first);
    pods.delete_through(&second).expect(403);
    assert_eq!(pods.table(), ["reaper 2/2 file maps -", "web 1/1 file - -"]);
    assert_has(&second.metrics(), "kubepawl_budget_latched{limit=\"maps\",workload=\"deployment/reaper\"} 1");

    let explain = format!("explain DELETE {} --pod pod/reaper-2", pods.namespace.path("configmaps/m"));
    assert_has(&pods.kubepawl(&explain).ok().stdout, &reset);

    pods.run_away(&neighbour);
    assert_has(&cluster().tool(&reset).ok().stdout, "was latched");
    pods.delete_through(&second).expect(200);
    pods.delete_through(&neighbour).expect(403);
    assert_has(&pods.kubepawl("budget reset maps --workload typo").fails(), "a count for typo");

    // As whoever is on call would stop it first.
    cluster().direct.delete(&pods.namespace.path("pods/web-1?gracePeriodSeconds=0")).expect(200);
    assert_eq!(pods.table(), ["reaper 2/2 file - -", "web 0/0 - maps -"]);
    assert_has(&pods.kubepawl("budget reset maps --fleet").ok().stdout, "maps was latched for web in");
    pods.delete_through(&neighbour).expect(200);
    assert_has(&pods.kubepawl("budget reset typo --fleet").fails(), "it has [\"maps\"]");
}

#[test]
fn a_namespaces_latch_stays_shut_when_its_limit_becomes_one_for_each_workload() {
    let pods = Pods::new();
    let reset = pods.run_away(&pods.start("before-1", "root", &budget("shared: true")));
    let after = pods.start("after-1", "root", &budget("each: workload"));
    cluster().tool("kubepawl budget reset maps --fleet -A --workload elsewhere").fails();
    pods.delete_through(&after).expect(403);
    cluster().tool(&reset).ok();
    pods.delete_through(&after).expect(200);
    assert_has(
        &kubepawl("policy check -f -").stdin(budget("each: workload, shared: false")).fails(),
        "leave this key out",
    );
}

#[test]
fn a_new_pod_finds_the_latch_of_a_limit_that_the_floor_has_renamed_and_a_reset_lasts() {
    let pods = Pods::new();
    pods.run_away(&pods.start("before-1", "root", &budget("shared: true")));
    let both = budget("shared: true").replace("[{name: maps", "[{name: maps, max: 99}, {name: maps.own");
    let refusal = pods.delete_through(&pods.start("after-1", "root", &both)).status(403);
    cluster().tool(refusal.split_once("reopen it with: ").unwrap().1).ok();
    pods.delete_through(&pods.start("after-2", "root", &both)).expect(200);
}

#[test]
fn with_no_right_to_the_lease_a_sidecar_counts_alone_says_so_and_shares_again_once_it_may() {
    let pods = Pods::new();
    let sidecar = pods.start("reaper-1", "alice", &budget("each: workload"));
    let reset = pods.run_away(&sidecar);
    assert_has(
        &pods.table()[0],
        "reaper 1/1 file maps - 1 pod counts a shared limit alone: the Lease kubepawl-maps",
    );
    assert_has(&sidecar.metrics(), "kubepawl_budget_not_shared{limit=\"maps\"} 1");
    assert_has(&cluster().tool(&reset).ok().stdout, "was latched");

    pods.namespace.allow("--user alice", "get,create,update", "leases.coordination.k8s.io");
    until("it is shared again", || {
        sidecar.metrics().contains("kubepawl_budget_not_shared{limit=\"maps\"} 0")
    });
    assert_has(&pods.run_away(&sidecar), "--workload deployment/reaper");
    cluster()
        .direct
        .delete(&pods.namespace.group_path("rbac.authorization.k8s.io/v1", "rolebindings"))
        .expect(200);
    until("it is alone again", || sidecar.metrics().contains("kubepawl_budget_not_shared{limit=\"maps\"} 1"));
    assert_has(&pods.delete_through(&sidecar).status(403), "latched");
}

#[test]
fn a_latch_stays_shut_wherever_a_new_policy_keeps_it_and_one_reset_opens_it_for_good() {
    let pods = Pods::new();
    let sidecar = pods.start("reaper-1", "root", &budget(""));
    let change = |policy: String| {
        let etag = || pods.kubepawl("policy get --pod reaper-1").ok().stdout;
        let before = etag();
        pods.kubelet.files.write("reaper-1/policy.yaml", policy);
        until("it is loaded", || etag() != before);
    };
    pods.run_away(&sidecar);
    for keys in ["each: workload", "shared: true"] {
        change(budget(keys));
        assert_has(&pods.delete_through(&sidecar).status(403), "latched");
    }
    // As when the fleet gains a limit of the same name, which has no latch.
    change(budget("shared: true").replace("{name: maps,", "{name: maps, max: 9}, {name: maps.own,"));
    let refusal = pods.delete_through(&sidecar).status(403);
    assert_has(
        &cluster().tool(refusal.split_once("reopen it with: ").unwrap().1).ok().stdout,
        "maps.own was",
    );
    pods.delete_through(&sidecar).expect(200);
}

#[test]
fn a_sidecar_whose_token_is_not_taken_counts_alone_and_keeps_its_latch_when_it_restarts_with_rights() {
    let (pods, policy) = (Pods::new(), budget("shared: true"));
    let sidecar = pods.start("reaper-1", "nobody", &policy);
    pods.run_away(&sidecar);
    drop(sidecar);
    let sidecar = pods.run("reaper-1", "root", &policy);
    assert_has(&pods.delete_through(&sidecar).status(403), "latched");
    assert_has(&pods.kubepawl("budget reset maps").ok().stdout, "was latched");
    drop(sidecar);
    pods.delete_through(&pods.run("reaper-1", "root", &policy)).expect(200);
}
