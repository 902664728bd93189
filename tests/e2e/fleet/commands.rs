//! The other commands, on one pod and on many.

use rustix::process::Signal;

use super::*;

#[test]
fn each_command_that_a_sidecar_prints_works_as_typed_from_a_laptop() {
    let (pods, elsewhere) = (Pods::new(), cluster().namespace());
    let guard = "protect: {guards: [{name: g, match: [{names: [kept]}]}]}, deleteBudget";
    let sidecar =
        pods.start("reaper-1", "root", &budget("match: [{names: ['m*']}]").replace("deleteBudget", guard));
    elsewhere.config_map("kept");
    let delete = || sidecar.app.delete(&elsewhere.path("configmaps/kept"));
    cluster().tool(delete().status(403).split_once("To go ahead: ").unwrap().1).ok();
    delete().expect(200);
    assert_has(&pods.kubepawl("allow --list --fleet").ok().stdout, "kept");

    let reset = pods.run_away(&sidecar);
    assert_has(&pods.kubepawl("status --pod reaper-1").ok().stdout, &reset);
    assert_has(&cluster().tool(&reset).ok().stdout, "was latched");
    pods.delete_through(&sidecar).expect(200);
    until("its spans come under its workload's name", || {
        let sent = pods.collector.seen("/v1/traces");
        sent.iter().any(|request| String::from_utf8_lossy(request.body()).contains("reaper-kubepawl"))
    });
}

#[test]
fn a_policy_is_changed_in_one_pod_or_in_all_and_the_difference_shows() {
    let pods = Pods::new();
    let _running = ["web-1", "web-2"].map(|name| pods.start(name, "root", "{}"));
    let get = || pods.kubepawl("policy get --fleet --context lab").ok().stdout;
    assert!(get().starts_with(&format!("# {}/web (2 pods)\n---\n", pods.namespace.name)));
    pods.kubepawl("policy apply --pod web-2 --for 1h -f -").stdin("events: true").ok();
    assert_eq!((get().matches("\nevents: true").count(), get().matches("\nevents: false").count()), (1, 1));
    assert_has(&pods.table()[0], "web 2/2 api,file - - 1 pod has a policy from the API, until");
    pods.kubepawl("policy reset --fleet").ok();
    assert_eq!(pods.table(), ["web 2/2 file - -"]);
    assert_has(&pods.kubepawl("cache flush --fleet --context lab").ok().stdout, "flushed");
}

#[test]
fn tail_and_report_name_the_pod_and_tail_follows_one_that_starts_later() {
    let pods = Pods::new();
    let first = pods.start("first-1", "root", "{}");
    let tail = pods.kubepawl("tail --fleet --all --context lab").spawn();
    until("it waits", || tail.stderr().contains("waiting"));
    let later = pods.start("later-1", "root", "{}");
    for sidecar in [&first, &later] {
        until("its delete is printed", || {
            pods.delete_through(sidecar).expect(200);
            tail.stdout().contains(&format!("{}/{}: delete configmaps/", pods.namespace.name, sidecar.name))
        });
    }
    later.app.token("bob-token").get(&pods.namespace.path("secrets")).expect(403);
    until("the finding shows", || pods.table()[1].contains("forbidden"));
    let report = pods.kubepawl("report --fleet").ok().stdout;
    for expected in ["/later-1\n1 finding", "no findings in 1 pod, with"] {
        assert_has(&report, expected);
    }
    assert_has(&pods.kubepawl("report -o role --pod first-1").ok().stdout, "configmaps");
    assert_has(&pods.kubepawl("report -o role --fleet").fails(), "--pod");
    later.process.signal(Signal::KILL);
    until("its end is told", || tail.stderr().contains("later-1"));
}

#[test]
fn grpcurl_reaches_a_sidecar_through_a_tunnel_and_can_read_the_details_of_an_error() {
    let (pods, files) = (Pods::new(), Scratch::new());
    let _sidecar = pods.start("web-1", "root", "{}");
    let socket = files.path("web.sock");
    let mut tunnel = pods.kubepawl(&format!("tunnel --pod web-1 --socket {socket}")).spawn();
    until("it listens", || tunnel.stderr().contains(&socket));
    let update = |seconds: i32| {
        let request = json!({"policy": {"rules": {"gracePeriod": {"minSeconds": seconds}}}});
        tool(&format!(
            "grpcurl -plaintext -d '{request}' unix://{socket} kubepawl.admin.v1.AdminService/UpdatePolicy"
        ))
    };
    assert_has(&update(0).fails(), "fieldViolations");
    assert_has(
        &tool(&format!("grpcurl -plaintext unix://{socket} describe google.rpc.BadRequest")).ok().stdout,
        "message",
    );
    update(7).ok();
    assert_has(&pods.kubepawl("policy get --pod web-1").ok().stdout, "minSeconds: 7");
    tunnel.signal(Signal::INT);
    assert_eq!((tunnel.wait().code, std::fs::exists(&socket).unwrap()), (0, false));
}

#[test]
fn read_only_and_locked_refuse_the_way_into_a_sidecar_and_a_plain_run_does_not() {
    let pods = Pods::new();
    let _sidecar = pods.start("web-1", "root", "{}");
    let under = |flags: &str, words: &str| cluster().tool(&format!("kubepawl run {flags} -- {words}"));
    let status = format!("kubepawl status --fleet -n {}", pods.namespace.name);
    let exec = format!("kubectl exec web-1 -n {} -c kubepawl -- /kubepawl policy reset", pods.namespace.name);
    for flag in ["--read-only --no-confine", "--locked --no-confine"] {
        assert_has(&under(flag, &status).fails(), "no sidecar can be reached");
        assert_has(&under(flag, &exec).fails(), "this proxy is");
    }
    assert!(pods.kubelet.server.seen("").is_empty());
    assert_has(&under("", &status).ok().stdout, "1/1");
}
