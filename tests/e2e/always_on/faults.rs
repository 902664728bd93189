//! Whatever becomes of the background process, a command works, is protected, and sends each write once.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::*;

/// A network that can change: the connections that were open then stay open, and carry nothing.
struct Network {
    port: u16,
    connections: Arc<AtomicUsize>,
    first_alive: Arc<AtomicUsize>,
}

impl Network {
    fn before(upstream: &StandIn) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), upstream.port);
        let port = listener.local_addr().unwrap().port();
        let network = Self { port, connections: Arc::default(), first_alive: Arc::default() };
        let (connections, first_alive) = (network.connections.clone(), network.first_alive.clone());
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let (far, number) =
                    (TcpStream::connect(("127.0.0.1", target)).unwrap(), connections.fetch_add(1, SeqCst));
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let first_alive = first_alive.clone();
                    std::thread::spawn(move || carry(from, to, || number >= first_alive.load(SeqCst)));
                }
            }
        });
        network
    }

    fn change(&self) {
        self.first_alive.store(self.connections.load(SeqCst), SeqCst);
    }

    fn laptop(&self, upstream: &StandIn) -> Laptop {
        let server = json!({"server": format!("https://127.0.0.1:{}", self.port)});
        Laptop::with(upstream.kubeconfig(server, json!({"token": "t"})))
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, is_alive: impl Fn() -> bool) {
    use std::io::{Read, Write};
    let mut buffer = [0; 1 << 14];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_alive() {
            _ = to.write_all(&buffer[..length]);
        }
    }
    _ = to.shutdown(std::net::Shutdown::Both);
}

#[test]
fn reads_share_one_connection_and_get_another_after_a_change_of_network() {
    let upstream = StandIn::agreeable();
    let network = Network::before(&upstream);
    let laptop = network.laptop(&upstream);
    let needs_no_connection = || {
        let before = network.connections.load(SeqCst);
        // kubectl gives up well before the pool's own pings would notice.
        laptop.sh(&format!("{READ} --request-timeout 8s")).ok();
        network.connections.load(SeqCst) == before
    };
    until("a read needs no new connection", needs_no_connection);
    network.change();
    laptop.sh("kubectl create --raw /api/v1/things -f /dev/null --request-timeout 8s").ok();
    assert_eq!(upstream.seen("/things").len(), 1);
    assert!(!needs_no_connection());
    until("reads share a connection again", needs_no_connection);
}

#[test]
fn a_slow_answer_is_waited_for_and_not_asked_for_again() {
    let upstream = StandIn::start(|seen| {
        if seen.uri().path().ends_with("/slow") {
            std::thread::sleep(std::time::Duration::from_millis(1500));
        }
        full(200, "{}")
    });
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    laptop.warm_up();
    until("one is relayed and sent once", || {
        let (relayed, sent) = (laptop.reads_relayed(), upstream.seen("/slow").len());
        laptop.sh("kubectl get --raw /api/v1/slow").ok();
        laptop.reads_relayed() > relayed && upstream.seen("/slow").len() == sent + 1
    });
}

#[test]
fn a_kill_or_a_hang_in_mid_request_fails_no_read_and_repeats_no_write() {
    for fault in [Signal::KILL, Signal::STOP] {
        let (is_over, reads) = (Arc::new(AtomicBool::new(false)), AtomicUsize::new(0));
        let may_answer = is_over.clone();
        let upstream = StandIn::start(move |seen| {
            if seen.uri().path().ends_with("/half") && reads.fetch_add(1, SeqCst) == 0 {
                return streamed(stream::iter([Ok(Bytes::from("[1,"))]).chain(stream::pending()));
            }
            until("the fault has come", || seen.method() == "GET" || may_answer.load(SeqCst));
            full(200, "[1,2]")
        });
        let laptop = Laptop::with(upstream.plain_kubeconfig());
        let pid = laptop.warm_up();
        let mut write = laptop.sh("kubectl create --raw /api/v1/things -f /dev/null").spawn();
        until("the write is in flight", || upstream.begun("/api/v1/things") == 1);
        let mut read = laptop.sh("kubectl get --raw /api/v1/half").spawn();
        until("the read is in flight", || upstream.begun("/api/v1/half") > 0);
        signal(pid, fault);
        is_over.store(true, SeqCst);
        for ran in [read.wait(), write.wait()] {
            assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "[1,2]", ""), "{fault:?}");
        }
        assert_eq!(upstream.begun("/api/v1/things"), 1);
    }
}

#[test]
fn an_answer_too_large_to_hold_does_not_depend_on_the_background_process() {
    let asked = AtomicUsize::new(0);
    let upstream = StandIn::start(move |seen| {
        if seen.uri().path().ends_with("/huge") && asked.fetch_add(1, SeqCst) == 0 {
            let mebibytes = stream::repeat(Bytes::from(vec![b' '; 1 << 20])).take(129);
            return streamed(mebibytes.map(Ok).chain(stream::pending()));
        }
        full(200, "{}")
    });
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    laptop.warm_up();
    assert_eq!(
        laptop.sh("kubectl get --raw /api/v1/huge --request-timeout 60s | wc -c").ok().stdout.trim(),
        "2"
    );
}

#[test]
fn a_killed_hung_or_outdated_process_is_replaced_and_no_command_goes_unprotected() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    protected(&namespace, "kept");
    let upgrade =
        format!("mkdir -p bin; ln {0} bin/kubepawl || cp {0} bin/kubepawl", env!("CARGO_BIN_EXE_kubepawl"));
    let faults: [&dyn Fn(i32); 3] =
        [&|pid| signal(pid, Signal::KILL), &|pid| signal(pid, Signal::STOP), &|_| {
            _ = laptop.sh(&upgrade).ok()
        }];
    for fault in faults {
        let pid = laptop.warm_up();
        fault(pid);
        until("the old process is gone", || {
            assert_has(&laptop.sh("kubectl delete configmap kept").fails(), REFUSAL);
            has_ended(pid)
        });
        assert_ne!(laptop.warm_up(), pid);
    }
}

#[test]
fn a_command_works_where_no_background_process_can_run() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    protected(&namespace, "kept");
    laptop.home.write(".local/state/kubepawl/background", "a file in the place of its directory");
    assert_eq!(laptop.sh("kubectl get configmap kept").ok().stderr, "");
    assert_has(&laptop.sh("kubectl delete configmap kept").fails(), REFUSAL);
}

#[test]
fn fifty_commands_that_start_at_once_all_work_and_start_one_process() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    let ran = laptop.sh(&format!("seq 50 | xargs -P 50 -I N {READ}")).ok();
    assert_eq!((ran.stdout, &*ran.stderr), ("{}".repeat(50), ""));
    let pid = laptop.warm_up();
    laptop.sh("kubepawl stop").ok();
    until("it has ended", || has_ended(pid));
    // Any second process would still hold the lock.
    laptop.sh("flock -w 60 .local/state/kubepawl/background/lock true").ok();
}
