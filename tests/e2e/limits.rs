//! Clients that stall, leave or ask for too much.

use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use crate::support::*;

const WATCH: &str = "/api/v1/pods?watch=true";

#[test]
fn fifty_unread_watches_stall_and_starve_nobody() {
    let size = 30_000;
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    let event =
        Bytes::from(format!("{{\"type\":\"ADDED\",\"object\":{{\"data\":\"{}\"}}}}\n", "x".repeat(size)));
    let upstream = StandIn::start(move |request| {
        let (event, counter) = (event.clone(), counter.clone());
        let is_unread = !request.uri().to_string().ends_with("is-read");
        streamed(
            stream::repeat_with(move || {
                counter.fetch_add(is_unread.into(), Relaxed);
                Ok(event.clone())
            })
            .take(if request.uri().query().is_some() { usize::MAX } else { 1 }),
        )
    });
    let proxy = upstream.proxy("");
    proxy.client.get("/api/v1/pods").expect(200);
    let _unread: Vec<_> = (0..50).map(|_| proxy.client.apart(true).call("GET", WATCH).stream()).collect();
    let mut reading = proxy.client.call("GET", &format!("{WATCH}&is-read")).stream();
    until("none of them moves while another watch gets more than a window", || {
        let before = sent.load(Relaxed);
        (0..(5 << 20) / size).for_each(|_| reading.skip_past("\n"));
        sent.load(Relaxed) == before
    });
    proxy.client.get("/api/v1/pods").expect(200);
}

#[test]
fn a_client_that_leaves_frees_its_upstream_stream() {
    let open = Arc::new(());
    let held = Arc::downgrade(&open);
    let upstream = StandIn::start(move |_| {
        let held = held.upgrade();
        streamed(stream::pending().inspect(move |_| _ = &held.clone()))
    });
    let proxy = upstream.proxy("");
    for http2 in [true, false] {
        let watch = proxy.client.apart(http2).call("GET", WATCH).stream();
        assert_eq!(Arc::strong_count(&open), 2);
        drop(watch);
        until("the upstream's stream is dropped", || Arc::strong_count(&open) == 1);
    }
}

#[test]
fn slow_and_huge_headers_are_refused() {
    let upstream = StandIn::agreeable();
    let proxy = upstream.proxy("");
    let mut slow = proxy.client.socket("GET /version", "x-never-ends: ");
    let mut mute = TcpStream::connect(proxy.client.url.trim_start_matches("https://")).unwrap();
    mute.set_read_timeout(Some(PATIENCE)).unwrap();
    for http2 in [true, false] {
        let with = |size| proxy.client.apart(http2).with("x-large", &"x".repeat(size)).get("/api/v1/pods");
        with(200_000).expect(200);
        assert_has(&with(300_000).status(431), "256 KiB");
    }
    for closed in [slow.read(&mut [0]), mute.read(&mut [0])] {
        assert!(
            matches!(
                closed.as_ref().map_err(std::io::Error::kind),
                Ok(0) | Err(std::io::ErrorKind::UnexpectedEof)
            ),
            "{closed:?}"
        );
    }
}

#[test]
fn a_flood_of_connections_gets_a_clear_refusal_and_the_proxy_recovers() {
    let upstream = StandIn::agreeable();
    // With 24 descriptors the process runs out of them before it reaches its own limit.
    for (descriptors, flood, symptom) in
        [(128, 40, None), (128, 300, None), (24, 60, Some("cannot accept a connection"))]
    {
        let proxy = Proxy::start_under(
            &format!("prlimit --nofile={descriptors}"),
            &upstream.plain_kubeconfig(),
            "",
            "--credentials client",
            &[],
        );
        proxy.client.get("/api/v1/pods").expect(200);
        let sockets: Vec<_> = (0..flood)
            .map(|_| TcpStream::connect(proxy.client.url.trim_start_matches("https://")).unwrap())
            .collect();
        if flood == 40 {
            assert_has(&proxy.client.apart(false).get("/version").status(503), "limit of 40 connections");
        }
        symptom.inspect(|symptom| _ = proxy.logged(symptom));
        proxy.client.get("/api/v1/pods").expect(200);
        drop(sockets);
        until("it recovers", || {
            proxy.client.apart(true).call("GET", "/version").try_send().is_ok_and(|reply| reply.code == 200)
        });
    }
}
