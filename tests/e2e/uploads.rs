//! Requests that are large, or that stall.

use std::io::{BufRead, BufReader, Write};

use crate::support::*;

const SIZE: usize = 3_000_000;

#[test]
fn three_hundred_open_uploads_hold_little_memory_delay_nobody_and_all_finish() {
    let upstream = StandIn::start(|request| full(200, request.body().len().to_string()));
    let proxy = upstream.proxy("");
    proxy.client.delete("/api/v1/nodes/n").expect(200);
    let idle = proxy.process.mib("RssAnon");
    let (body, go_on) = (vec![b' '; SIZE], parking_lot::RwLock::new(()));
    let hold = go_on.write();
    std::thread::scope(|scope| {
        let upload = || {
            let mut socket = proxy.client.socket("PUT /upload", &format!("content-length: {SIZE}\r\n\r\n"));
            // A 429 may cut it short.
            let sent = socket.write_all(&body[1..]);
            drop(go_on.read());
            _ = sent.and_then(|()| socket.write_all(&body[..1]));
            BufReader::new(socket).lines().next().and_then(Result::ok).unwrap_or_default()
        };
        let uploads: Vec<_> = (0..300).map(|_| scope.spawn(upload)).collect();
        until("as many are streamed as may be", || upstream.begun("/upload") >= 64);
        proxy.client.call("DELETE", "/api/v1/nodes/n").body("{}").send().expect(200);
        proxy.client.call("PUT", "/medium").body(vec![b' '; 1 << 20]).send().expect(200);
        assert!(
            upstream.seen("/upload").is_empty() && upstream.begun("/upload") == 64,
            "it waited for a turn"
        );
        drop(hold);
        let answers: Vec<_> = uploads.into_iter().map(|upload| upload.join().unwrap()).collect();
        assert!(answers.iter().filter(|line| line.contains(" 200 ")).count() >= 64, "{answers:?}");
    });
    let peak = proxy.process.mib("VmHWM") - proxy.process.mib("RssFile");
    assert!(peak < 100.0, "{peak} MiB");
    until("the memory is given back", || proxy.process.mib("RssAnon") < idle + 12.0);
}

#[test]
fn a_deletes_body_that_is_too_large_to_read_cheaply_gets_413() {
    let upstream = StandIn::agreeable();
    let proxy = upstream.proxy("");
    for (content_type, size, limit) in [
        ("application/yaml", 5000, "4 KiB"),
        ("application/cbor", 5000, "4 KiB"),
        ("application/json", 70_000, "64 KiB"),
    ] {
        let call = proxy.client.call("DELETE", "/api/v1/nodes/n").header("content-type", content_type);
        assert_has(&call.body(vec![b' '; size]).send().status(413), limit);
    }
    assert!(upstream.seen("").is_empty());
}

#[test]
fn a_url_that_is_too_long_gets_a_status_and_the_connection_goes_on() {
    let upstream = StandIn::agreeable();
    let proxy = upstream.proxy("");
    for http2 in [false, true] {
        let mut client = RawClient::new(&proxy.client, http2);
        let mut get = |url: String| {
            client.send(&RawRequest { method: "GET".into(), url: url.into(), ..RawRequest::default() })
        };
        let refused = get(format!("/api/v1/pods?x={}", "x".repeat(100_000)));
        assert_eq!(refused.code, 414);
        assert_has(&refused.body, r#""kind":"Status""#);
        assert_eq!(get("/a#b".into()).code, 200);
    }
    assert_eq!(upstream.seen("/a%23b").len(), 2);
}
