//! The rule `writeLoop`.

use std::time::{Duration, Instant};

use crate::support::*;

const ENFORCED: &str = "rules: {writeLoop: {mode: enforce, except: [{names: [spared]}]}}";

/// Patches that change nothing, one more than it takes to make a loop. Returns their warnings.
fn waste(client: &Client, url: &str) -> String {
    (0..22).map(|_| client.merge(url, &json!({})).header("warning")).collect()
}

#[test]
fn by_default_a_loops_writer_is_warned_and_nobody_else() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    namespace.config_map("c");
    let url = namespace.path("configmaps/c");
    assert_has(&waste(&proxy.client, &url), "configmap/c is written again and again with no change");
    let person = proxy.tool(&format!("kubectl -n {} label configmap c a=b", namespace.name)).ok();
    assert_eq!(person.stderr, "");
    assert_eq!(proxy.metric("decisions_total{rule=\"writeLoop\",outcome=\"changed\"}"), 0.0);
}

#[test]
fn enforced_a_hot_loop_gets_a_write_a_second_the_last_wins_and_other_objects_go_on() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ENFORCED));
    let [hot, other] = ["hot", "other"].map(|name| {
        namespace.config_map(name);
        namespace.path(&format!("configmaps/{name}"))
    });
    assert_has(&waste(&proxy.client, &hot), "slowed to one a second");
    let start = Instant::now();
    (0..3).for_each(|_| _ = proxy.client.merge(&hot, &json!({})));
    // Only a lower bound, which no load on the machine can break.
    assert!(start.elapsed() > Duration::from_secs(2));

    // The other object's round trip also lets each join the queue before the next is sent.
    let queued: Vec<_> = (0..8)
        .map(|n| {
            let patch = if n < 6 { json!({}) } else { json!({"data": {"last": n.to_string()}}) }.to_string();
            let head = "content-type: application/merge-patch+json\r\nconnection: close";
            let rest = format!("{head}\r\ncontent-length: {}\r\n\r\n{patch}", patch.len());
            let socket = proxy.client.socket(&format!("PATCH {hot}"), &rest);
            proxy.client.merge(&other, &json!({"data": {"n": n.to_string()}}));
            socket
        })
        .collect();
    assert!(cluster().direct.get(&hot).json()["data"].is_null(), "the other object's writes have waited too");
    for mut socket in queued {
        let mut status = [0; 12];
        std::io::Read::read_exact(&mut socket, &mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
    assert_eq!(cluster().direct.get(&hot).json()["data"]["last"], "7");
    // Real changes have ended the loop.
    let next = |n: u8| proxy.client.merge(&hot, &json!({"data": {"last": n.to_string()}})).header("warning");
    assert_eq!([8, 9].map(next), ["", ""]);
}

#[test]
fn enforced_a_delete_goes_after_the_applies_that_wait_so_the_object_stays_gone() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ENFORCED));
    namespace.config_map("c");
    let url = namespace.path("configmaps/c");
    assert_has(&waste(&proxy.client, &url), "slowed to one a second");
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}}).to_string();
    let head = "content-type: application/apply-patch+yaml\r\nconnection: close";
    let rest = format!("{head}\r\ncontent-length: {}\r\n\r\n{object}", object.len());
    let queued = [(); 5].map(|()| {
        let socket = proxy.client.socket(&format!("PATCH {url}?fieldManager=m"), &rest);
        // A round trip, in which it joins the queue.
        proxy.client.get(&url);
        socket
    });
    proxy.client.delete(&url).expect(200);
    for mut socket in queued {
        let mut status = [0; 12];
        std::io::Read::read_exact(&mut socket, &mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
    assert!(!cluster().direct.exists(&url));
}

#[test]
fn enforced_it_leaves_alone_a_lease_and_what_is_excepted() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ENFORCED));
    let leases = namespace.group_path("coordination.k8s.io/v1", "leases");
    cluster().direct.create(&leases, &json!({"metadata": {"name": "l"}}));
    namespace.config_map("spared");
    for url in [format!("{leases}/l"), namespace.path("configmaps/spared")] {
        assert_eq!(waste(&proxy.client, &url) + &waste(&proxy.client, &url), "");
    }
    assert_eq!(proxy.metric("decisions_total{rule=\"writeLoop\""), 0.0);
    assert_eq!(proxy.metric("findings_total"), 2.0);
}
