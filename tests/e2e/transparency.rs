//! What no rule changes passes byte for byte.

use std::io::{Read, Write};

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

#[test]
fn requests_and_answers_are_untouched_in_every_pairing_of_protocols() {
    const GZIP: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab\xae\x05\0\x43\xbf\xa6\xa3\x02\0\0\0";
    for protocols in [&["h2"][..], &["http/1.1"], &[]] {
        let upstream = StandIn::start_with(&Pki::new(&["127.0.0.1"]), protocols, |_| {
            let mut answer = full(418, GZIP);
            answer.headers_mut().insert("content-encoding", "gzip".parse().unwrap());
            (0..200).for_each(|n| {
                _ = answer.headers_mut().append("warning", format!("299 - \"{n:0200}\"").parse().unwrap())
            });
            answer
        });
        let scheme = if protocols.is_empty() { "http" } else { "https" };
        let kubeconfig = upstream.kubeconfig(
            json!({"server": format!("{scheme}://127.0.0.1:{}/k8s/c-1/", upstream.port)}),
            json!({"token": "t"}),
        );
        let proxy = Proxy::start(&kubeconfig, "", "--credentials client", &[]);
        for (http2, method, url, size) in [
            (true, "PUT", "/api/v1//x/../a%2Fb%zz/?b=2&a=%41;c&&a", 10),
            (false, "POST", "/apis/x/v1/things", 5 << 20),
            (true, "DELETE", "/api/v1/namespaces/n/pods/p/proxy/x?gracePeriodSeconds=0", 0),
            (false, "DELETE", "/not/a/resource", 0),
        ] {
            let call = proxy
                .client
                .apart(http2)
                .call(method, url)
                .header("x-twice", "1")
                .header("x-twice", "2")
                .body(vec![7; size]);
            let reply = if http2 {
                call
            } else {
                call.header("connection", "x-hop, authorization").header("x-hop", "1")
            }
            .send();
            assert_eq!(
                (reply.code, &reply.body[..], reply.headers.get_all("warning").iter().count()),
                (418, GZIP, 200)
            );
            let seen = upstream.seen("").pop().unwrap();
            assert_eq!(
                (seen.method().as_str(), seen.uri().path_and_query().unwrap().as_str()),
                (method, &*format!("/k8s/c-1{url}"))
            );
            assert!(seen.body() == &vec![7; size]);
            let headers =
                seen.headers().iter().filter(|(name, _)| !matches!(name.as_str(), "host" | "content-length"));
            let mut headers: Vec<_> =
                headers.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
            headers.sort();
            assert_eq!(headers, ["authorization: Bearer t", "x-twice: 1", "x-twice: 2"]);
        }
    }
}

#[test]
fn a_get_is_answered_while_a_thousand_watches_are_open_and_each_sees_its_event() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    let url = namespace.path("configmaps?watch=true&resourceVersion=0");
    let mut watches: Vec<_> = (0..1000).map(|_| proxy.client.call("GET", &url).stream()).collect();
    watches.push(proxy.client.apart(false).call("GET", &url).stream());
    proxy.client.get(&namespace.path("")).expect(200);
    assert_eq!(proxy.metric("open_watches"), 1001.0);
    let uid = namespace.config_map("c");
    watches.iter_mut().for_each(|watch| watch.skip_past(&uid));
}

#[test]
fn a_tunnel_delivers_its_tail_after_one_side_has_closed() {
    const SIZE: usize = 4 << 20;
    let upstream = StandIn::start(|request| {
        let upgraded = hyper::upgrade::on(request.clone());
        tokio::spawn(async {
            let (mut stream, mut all) = (TokioIo::new(upgraded.await.unwrap()), Vec::new());
            stream.read_to_end(&mut all).await.unwrap();
            stream.write_all(&all).await.unwrap();
            stream.shutdown().await.unwrap();
        });
        let mut answer = full(101, "");
        answer.headers_mut().extend(
            ["connection", "upgrade"].map(|name| (name.parse().unwrap(), request.headers()[name].clone()))
                as [(http::HeaderName, _); 2],
        );
        answer
    });
    let proxy = upstream.proxy("");
    let mut socket = proxy
        .client
        .socket("POST /api/v1/namespaces/n/pods/p/exec", "connection: Upgrade\r\nupgrade: SPDY/3.1\r\n\r\n");
    let mut head = [0; 12];
    socket.read_exact(&mut head).unwrap();
    assert_eq!(&head, b"HTTP/1.1 101");
    socket.write_all(&vec![0xee; SIZE]).unwrap();
    socket.conn.send_close_notify();
    socket.flush().unwrap();
    let mut rest = Vec::new();
    socket.read_to_end(&mut rest).unwrap();
    assert_eq!(rest.iter().filter(|byte| **byte == 0xee).count(), SIZE);
}

#[test]
fn only_the_generated_token_borrows_the_proxys_credentials() {
    let upstream = StandIn::agreeable();
    let proxy = Proxy::start(&upstream.plain_kubeconfig(), "", "", &[]);
    proxy.client.get("/version").expect(200);
    assert_eq!(upstream.seen("/version")[0].headers()["authorization"], "Bearer upstream-token");
    for authorization in ["", "Bearer ", "Bearer upstream-token"] {
        assert_has(&proxy.client.with("authorization", authorization).get("/version").status(401), "token");
    }
    assert_eq!(upstream.seen("/version").len(), 1);
    assert!(!proxy.files.read("state/kubeconfig").contains("upstream-token"));
}

#[test]
fn with_client_credentials_the_proxy_adds_none_of_its_own() {
    let files = Scratch::new();
    let both = std::fs::read_to_string(cluster().file("admin.kubeconfig"))
        .unwrap()
        .replace("user: {client", "user: {token: bob-token, client");
    let proxy = Proxy::start(&files.write("kubeconfig", both), "", "--credentials client", &[]);
    assert_has(&proxy.client.get("/api/v1/secrets").status(403), "\"bob\"");
    assert_has(
        &proxy.client.with("authorization", "").get("/api/v1/secrets").status(403),
        "system:anonymous",
    );
    assert_has(&cluster().tool("kubepawl serve --credentials client").fails(), "only a client certificate");
}

#[test]
fn where_no_context_can_be_served_the_error_is_about_the_current_one() {
    let files = Scratch::new();
    let with_another = std::fs::read_to_string(cluster().file("admin.kubeconfig"))
        .unwrap()
        .replace("contexts: [", "contexts: [{name: broken, context: {cluster: none}}, ");
    let run =
        kubepawl("run --credentials client true").env("KUBECONFIG", files.write("config", with_another));
    assert_has(&run.fails(), "context \"lab\" has only a client certificate");
}

#[test]
fn plain_http_is_told_to_use_tls() {
    let proxy = StandIn::agreeable().proxy("");
    assert_has(
        &Client::new(&proxy.client.url.replace("https", "http"), "").get("/version").status(400),
        "https://",
    );
}
