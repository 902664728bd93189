//! `status --fleet`.

use rustix::process::Signal;

use super::*;

#[test]
fn each_pod_that_is_unprotected_or_silent_is_a_row_that_says_why() {
    let (pods, direct) = (Pods::new(), &cluster().direct);
    assert_has(&pods.kubepawl("status --fleet").ok().stderr, "no pod in");
    let _running = [("drift-1", "{}"), ("drift-2", "{}"), ("drift-3", "events: true")]
        .map(|(name, policy)| pods.start(name, "root", policy));
    pods.create("crashed-1", json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    ["old-1", "old-2", "silent-1"].iter().for_each(|name| pods.create(name, json!({"running": {}})));
    for (name, metadata) in [
        ("full", json!({"annotations": {"kubepawl/skipped": "its quota is \u{1b}[2Jfull"}})),
        ("opted", json!({"labels": {"kubepawl/inject": "false"}})),
        ("old", json!({})),
    ] {
        pods.namespace.pod(name);
        direct.merge(&pods.namespace.path(&format!("pods/{name}")), &json!({"metadata": metadata}));
    }
    assert_eq!(pods.table().len(), 5, "nothing asks for a sidecar in the last two");
    direct.merge(&pods.namespace.path(""), &json!({"metadata": {"labels": {"kubepawl/inject": "true"}}}));
    let expected = [
        "crashed 0/1 - - - 1 pod has a sidecar that is not running: CrashLoopBackOff",
        "drift 3/3 file - - 1 pod has drifted: its etag is",
        "deployment/old 0/2 - - - each of 2 pods runs an older release",
        "silent 0/1 - - - 1 pod does not answer: no proxy answers at",
        "full 0/1 - - - 1 pod has no sidecar: its quota is \\",
        "pod/old 0/1 - - - 1 pod has no sidecar: it is older than the label",
        "opted 0/1 - - - 1 pod has no sidecar: its label declines one",
    ];
    let table = pods.table();
    assert!(
        table.len() == expected.len()
            && table.iter().zip(expected).all(|(row, start)| row.starts_with(start)),
        "{table:#?}"
    );

    let all = cluster().tool("kubepawl status --fleet -A --workload drift -o json").json();
    let [first, second, third] = [0, 1, 2].map(|index| &all["workloads"][0]["pods"][index]);
    assert_eq!((&first["policy"], &third["notes"][0]["kind"]), (&second["policy"], &json!("drift")));
    assert_has(&pods.kubepawl("status --pod old-1").fails(), "old-1 runs an older release");
    assert_has(&pods.kubepawl("status --pod none").fails(), "not found");
    assert_has(&pods.kubepawl("policy reset --fleet").fails(), "it failed in 4 of 7 pods");
}

#[test]
fn whoever_lacks_a_right_is_told_which() {
    let pods = Pods::new();
    let _sidecar = pods.start("web-1", "root", "{}");
    let as_bob = |words: &str| pods.kubepawl(words).env("KUBECONFIG", cluster().file("bob.kubeconfig"));
    assert_has(&as_bob("status --fleet").fails(), "the right to list pods in");
    pods.namespace.allow("--user bob", "list", "pods");
    let refused = as_bob("status --fleet").run();
    assert_eq!(refused.code, 1);
    for told in [refused.stdout, as_bob("status --pod web-1").fails()] {
        assert_has(&told, &format!("get and create on pods/exec in {}", pods.namespace.name));
    }
    pods.namespace.allow("--user bob", "get,create", "pods/exec");
    assert_has(&as_bob("status --fleet").ok().stdout, "1/1");
}

#[test]
fn flags_that_name_no_sidecar_or_two_sets_of_them_are_refused() {
    for (flags, expected) in [
        ("-n a", "goes with --pod or --fleet"),
        ("--workload a", "goes with --fleet"),
        ("--pod a --fleet", "not both"),
        ("--pod a/b/c", "NAMESPACE/NAME"),
        ("--fleet -n ''", "give -A"),
        ("--fleet -n no-such", "no namespace no-such"),
    ] {
        assert_has(&cluster().tool(&format!("kubepawl status {flags}")).fails(), expected);
    }
}

#[test]
fn a_terminal_shows_progress_while_a_pod_hangs() {
    let pods = Pods::new();
    let sidecar = pods.start("web-1", "root", "{}");
    sidecar.process.signal(Signal::STOP);
    let status = format!("kubepawl status --fleet -n {}", pods.namespace.name);
    let terminal = cluster().tool("script -qec").arg(status).arg("/dev/null").spawn();
    until("it says what it waits for", || terminal.stdout().contains("0 of 1 pod"));
    sidecar.process.signal(Signal::CONT);
    until("the table follows", || terminal.stdout().contains("1/1"));
}
