//! An apiserver that dies, freezes or sends GOAWAY, and a proxy that is told to stop.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use rustix::process::Signal;

use crate::support::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

#[test]
fn a_killed_apiserver_means_a_status_and_a_broken_stream_until_it_is_back() {
    let own = Cluster::start(&[], "");
    // A new apiserver answers lists and watches with 429 until its cache of the type is filled.
    let is_serving = || {
        let answers =
            |path: &str| own.direct.apart(true).call("GET", path).try_send().is_ok_and(|it| it.code == 200);
        answers("/readyz") && answers(&format!("{MAPS}?watch=true&timeoutSeconds=1"))
    };
    until("it serves", is_serving);
    let (proxy, done) = (own.proxy(""), tokio_util::sync::CancellationToken::new());
    let failures = concurrently(4, |worker| {
        let mut failures = 0;
        if worker == 0 {
            // Also if it fails, so that the others stop.
            let stop = done.drop_guard_ref();
            let mut watches = [true, false]
                .map(|http2| proxy.client.apart(http2).call("GET", &format!("{MAPS}?watch=true")).stream());
            own.signal("apiserver", Signal::KILL);
            let clean = watches.each_mut().map(Stream::ends_cleanly);
            // Its connections close one after another, and a write on one that is closing may have been applied.
            until("all are closed", || proxy.metric("upstream_connections") == 0.0);
            let down = proxy.client.delete(&format!("{MAPS}/c"));
            own.start_again("apiserver");
            until("it is back", is_serving);
            let first = proxy.client.get(MAPS).code;
            drop(stop);
            assert_eq!((clean, first, down.header("retry-after")), ([false, false], 200, String::new()));
            assert_has(&down.status(503), "cannot be reached");
        }
        while !done.is_cancelled() {
            // An answer's body may break off, but there is always a head, and an error is always a Status.
            let mut answer = proxy.client.call("GET", MAPS).stream();
            if matches!(answer.code, 502 | 503) {
                answer.skip_past(r#""kind":"Status""#);
                failures += 1;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        failures
    });
    assert!(failures.iter().sum::<usize>() > 0);
}

#[test]
fn a_frozen_apiserver_is_noticed_while_a_silent_watch_on_a_healthy_one_lives_on() {
    let (own, namespace, healthy) = (Cluster::start(&[], ""), cluster().namespace(), cluster().proxy(""));
    let mut silent = healthy.client.call("GET", &namespace.path("configmaps?watch=true")).stream();
    let (warm, cold) = (own.proxy(""), own.passthrough(""));
    let mut watch = warm.client.call("GET", &format!("{MAPS}?watch=true")).stream();
    warm.client.get(MAPS).expect(200);
    own.signal("apiserver", Signal::STOP);
    let replies = concurrently(5, |n| match n {
        0 => warm.client.get(MAPS).status(504),
        1 => warm.client.delete(&format!("{MAPS}/c")).status(504),
        2 => cold.client.get(MAPS).status(503),
        3 => cold.client.delete(&format!("{MAPS}/c")).status(503),
        _ => warm.client.call("POST", MAPS).body("{}").send().status(504),
    });
    assert!(!watch.ends_cleanly());
    assert_has(&replies[4], "may have been applied");
    own.signal("apiserver", Signal::CONT);
    warm.client.get(MAPS).expect(200);
    silent.skip_past(&namespace.config_map("c"));
}

#[test]
fn goaway_and_anothers_bad_tokens_fail_no_request_and_apply_no_write_twice() {
    let own = Cluster::start(&[], "--goaway-chance=0.02");
    let proxy = own.passthrough("");
    concurrently(9, |worker| {
        for n in 0..400 {
            match (worker, n % 10) {
                (8, 0..3) => _ = proxy.client.token("wrong").get(MAPS).expect(401),
                (8, _) => _ = proxy.client.get("/livez/ping").expect(200),
                // Sent twice, it would make two.
                (_, 0) => _ = proxy.client.create(
                    MAPS,
                    &json!({"metadata": {"generateName": format!("w{worker}-{n}-"), "labels": {"made": ""}}}),
                ),
                _ => _ = proxy.client.get("/api/v1/namespaces/default").expect(200),
            }
        }
    });
    assert_eq!(
        proxy.client.get(&format!("{MAPS}?labelSelector=made")).json()["items"].as_array().unwrap().len(),
        320
    );
}

#[test]
fn a_write_that_may_have_been_applied_is_not_sent_again() {
    let upstream = StandIn::start_with(&Pki::new(&["127.0.0.1"]), &["http/1.1"], |_| {
        std::panic::resume_unwind(Box::new("hang up"))
    });
    let reply = upstream.proxy("").client.call("POST", MAPS).body("{}").send();
    assert_has(&reply.status(502), "may have been applied");
    assert_eq!((upstream.seen("").len(), reply.header("retry-after")), (1, String::new()));
}

#[test]
fn sigterm_finishes_requests_and_ends_watches_cleanly_but_not_logs() {
    let gate = std::sync::Arc::new(tokio::sync::Semaphore::new(0));
    let held = gate.clone();
    let upstream = StandIn::start(move |request| {
        let (held, is_slow) = (held.clone(), request.uri().path() == MAPS && request.uri().query().is_none());
        let end = async move {
            if is_slow {
                _ = held.acquire().await;
                Ok(Bytes::from("end"))
            } else {
                std::future::pending().await
            }
        };
        streamed(stream::iter([Ok(Bytes::from("{}"))]).chain(stream::once(end)))
    });
    let mut proxy = upstream.proxy("");
    let open = |http2, url: &str| proxy.client.apart(http2).call("GET", url).stream();
    let (mut slow, mut log) = (open(true, MAPS), open(true, "/api/v1/namespaces/n/pods/p/log?follow=true"));
    let mut watches = [true, false].map(|http2| open(http2, &format!("{MAPS}?watch=true")));
    let _never_ends = open(true, "/api/v1/nodes");
    proxy.process.signal(Signal::TERM);
    assert!(watches.iter_mut().all(Stream::ends_cleanly) && !log.ends_cleanly());
    proxy.probes().get("/readyz").expect(503);
    gate.add_permits(1);
    slow.skip_past("end");
    let ran = proxy.process.wait();
    assert!(ran.code == 0 && ran.stderr.contains("did not finish in time"), "{ran:?}");
}
