//! `run` and `serve` as processes.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::signals::DEFAULT_SIGNALS;
use crate::support::*;

fn run(upstream: &StandIn, script: &str) -> Cmd {
    tool(&format!("{DEFAULT_SIGNALS} kubepawl run --kubeconfig {} -- sh -c", upstream.plain_kubeconfig()))
        .arg(script)
}

fn names_in(dir: &str) -> Vec<String> {
    std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn the_child_has_the_streams_and_its_exit_code_is_returned() {
    let (upstream, temp) = (StandIn::agreeable(), Scratch::new());
    let ran = run(&upstream, "cat; exit 7").stdin("in").env("TMPDIR", temp.path("")).run();
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (7, "in", ""));
    assert_eq!(names_in(&temp.path("")), [""; 0]);
    assert_eq!(run(&upstream, "kill -9 $$").run().signal, Some(9));
    assert_eq!(
        kubepawl(&format!("run --kubeconfig {} -- no-such-program", upstream.plain_kubeconfig())).run().code,
        127
    );
}

#[test]
fn a_start_that_fails_while_keys_are_being_made_always_exits_with_1() {
    // All at once, so that some are preempted on their way out.
    let script = "for _ in $(seq 25); do kubepawl run --kubeconfig missing -- true; echo $?; done";
    for codes in concurrently(8, |_| tool("sh -c").arg(script).ok().stdout) {
        assert_eq!(codes, "1\n".repeat(25));
    }
}

#[test]
fn signals_reach_the_child_and_the_proxy_outlives_its_cleanup() {
    let upstream = StandIn::agreeable();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP] {
        let mut running = run(
            &upstream,
            "trap 'kubectl get --raw /bye; exit 3' TERM INT HUP; echo ready; while :; do sleep 0.05; done",
        )
        .spawn();
        until("it is ready", || running.stdout().contains("ready"));
        running.signal(signal);
        assert_eq!(running.wait().code, 3);
    }
    assert_eq!(upstream.seen("/bye").len(), 3);
}

#[test]
fn what_a_killed_run_leaves_is_removed_by_the_next() {
    let (upstream, temp) = (StandIn::agreeable(), Scratch::new());
    run(&upstream, "kill -9 $PPID").env("TMPDIR", temp.path("")).run();
    assert_eq!(names_in(&temp.path("")).len(), 1);
    run(&upstream, "true").env("TMPDIR", temp.path("")).ok();
    assert_eq!(names_in(&temp.path("")), [""; 0]);
}

#[test]
fn ten_runs_at_once_leave_one_kubectl_cache_per_cluster() {
    let (home, other) = (Scratch::new(), cluster().proxy(""));
    concurrently(10, |_| {
        cluster().tool("kubepawl run -- kubectl get namespace default").env("HOME", home.path("")).ok()
    });
    let caches = names_in(&home.path(".kube/cache/discovery"));
    assert_eq!(caches, [cluster().direct.url.replace("https://", "").replace(':', "_")]);
    assert!(
        names_in(&home.path(&format!(".kube/cache/discovery/{}", caches[0])))
            .contains(&"servergroups.json".into())
    );
    other.tool("kubepawl run -- kubectl get namespace default").env("HOME", home.path("")).ok();
    assert_eq!(names_in(&home.path(".kube/cache/discovery")).len(), 2);
}

#[test]
fn admin_commands_work_inside_a_run_and_observe_ends_with_a_summary() {
    let namespace = cluster().namespace();
    namespace.pod("p");
    let script =
        format!("kubepawl status; kubectl -n {} delete pod p --force; kubepawl policy get", namespace.name);
    let ran = cluster().tool("kubepawl run --mode observe -- sh -c").arg(script).ok();
    assert_has(&ran.stdout, "no request has come through");
    assert_has(&ran.stdout, "under --mode observe");
    assert_has(&ran.stderr, "gracePeriod would have changed 1");
}

#[test]
fn serve_keeps_its_port_ca_and_token_and_its_files_private() {
    let upstream = StandIn::agreeable();
    let mut proxy = Proxy::start(&upstream.plain_kubeconfig(), "", "", &[]);
    assert_eq!(proxy.process.stdout(), format!("export KUBECONFIG={}\n", proxy.file("kubeconfig")));
    proxy.restart(|_| {});
    proxy.client.get("/version").expect(200);
    let mode = |name| std::fs::metadata(proxy.file(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["", "kubeconfig", "identity.json", "admin.sock"].map(mode), [0o700, 0o600, 0o600, 0o600]);
    assert_has(
        &proxy.admin(&format!("serve --kubeconfig {}", upstream.plain_kubeconfig())).fails(),
        "another proxy is using",
    );
}

#[test]
fn admin_commands_find_the_default_state_directory_however_long_its_path() {
    let (upstream, home) = (StandIn::agreeable(), Scratch::new());
    let command = |words| {
        kubepawl(words)
            .env("KUBECONFIG", upstream.plain_kubeconfig())
            .env("XDG_STATE_HOME", home.path(&"long".repeat(40)))
    };
    assert_has(&command("status").fails(), "no proxy answers");
    let serve = command("serve").spawn();
    until("it listens", || !serve.stdout().is_empty());
    assert_has(&command("status").ok().stdout, "healthy");
}

#[test]
fn a_run_inside_a_run_has_an_admin_socket_of_its_own() {
    let (upstream, files) = (StandIn::agreeable(), Scratch::new());
    let script = "for run in '' 'kubepawl run --'; do $run kubepawl status | grep '^proxy'; done";
    let ran = run(&upstream, script).env("KUBEPAWL_ADMIN", format!("unix:{}", files.path("sock"))).ok();
    let urls: Vec<_> = ran.stdout.lines().map(|line| line.split(',').next().unwrap()).collect();
    assert!(urls.len() == 2 && urls[0] != urls[1], "{urls:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn the_child_may_use_huge_pages_though_the_proxy_does_not() {
    let [direct, proxied] = ["", "kubepawl run --"].map(|run| {
        cluster().tool(&format!("{run} cat /proc/self/status")).ok().stdout.contains("THP_enabled:\t1")
    });
    assert!(proxied || !direct);
}
