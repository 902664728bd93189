//! A watcher that lists again is given `settle` to act on what the list shows, as it is for an event.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use crate::support::*;

#[test]
fn a_relist_spares_the_replacement_however_the_watcher_first_saw_the_object() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy("rules: {uidPrecondition: {settle: 1h}}"));
    let url = namespace.path("configmaps/c");
    for selector in ["", "fieldSelector=metadata.name%3Dc"] {
        let list = format!("{}?{selector}", namespace.path("configmaps"));
        for first in [Some(&list), Some(&url), None] {
            let row = format!("{selector} {first:?}");
            let (program, old) = (proxy.client.with("kubectl-session", &row), namespace.config_map("c"));
            // From a version, the watch shows nothing.
            let version = first.map(|read| program.get(read).json()["metadata"]["resourceVersion"].take());
            let version = version.as_ref().and_then(Value::as_str).unwrap_or("");
            let watch = format!("{list}&watch=true&timeoutSeconds=1&resourceVersion={version}");
            assert!(program.call("GET", &watch).stream().ends_cleanly());
            namespace.config_map("c");
            program.get(&list).expect(200);
            let reply = program.delete(&url);
            assert!(reply.code == 409 && reply.text().contains(&old), "{row}: {reply:?}");
        }
    }
}

/// client-go hands its cache nothing of a list, or of a watch-list's start, until it has all of it.
#[test]
fn settle_runs_from_the_end_of_a_list_or_of_a_watch_lists_start() {
    let event = |kind: &str, object: &Value| format!("{}\n", json!({"type": kind, "object": object}));
    let object = |name: &str, uid: &str| json!({"metadata": {"name": name, "uid": uid}});
    let loads = [
        ("limit=500", format!("{{\"items\": [{}\n", object("c", "B")), "]}\n".to_owned()),
        (
            "watch=true&sendInitialEvents=true",
            event("ADDED", &object("c", "B")),
            event("BOOKMARK", &json!({})),
        ),
    ];
    for (query, start, end) in loads {
        let answers = Arc::new(Mutex::new(Vec::<UnboundedSender<String>>::new()));
        let senders = answers.clone();
        // Each GET is answered with what the test sends, and a delete with its own body.
        let upstream = StandIn::start(move |request| {
            if request.method() != "GET" {
                return full(200, request.body().clone());
            }
            let (sender, chunks) = unbounded_channel();
            sender.send(" ".to_owned()).unwrap();
            senders.lock().push(sender);
            streamed(UnboundedReceiverStream::new(chunks).map(|chunk| Ok(chunk.into())))
        });
        let proxy = upstream.proxy("rules: {uidPrecondition: {settle: 100ms, remember: 1h}}");
        let open = |query: &str| {
            let stream = proxy.client.call("GET", &format!("/api/v1/nodes?{query}")).stream();
            (stream, answers.lock().pop().unwrap())
        };
        let show = |(stream, sender): &mut (Stream, UnboundedSender<String>), text: String| {
            sender.send(text).unwrap();
            stream.skip_past("\n");
        };
        let pin = |name: &str| {
            proxy.client.delete(&format!("/api/v1/nodes/{name}?dryRun=All")).json()["preconditions"]["uid"]
                .take()
        };
        let mut watch = open("watch=true");
        show(&mut watch, event("ADDED", &object("c", "A")));
        drop(watch);
        let mut load = open(query);
        show(&mut load, start);
        // A later replacement, in another view, tells when `settle` has passed.
        let mut other = open("watch=true&labelSelector=other");
        show(&mut other, event("ADDED", &object("d", "old")));
        show(&mut other, event("ADDED", &object("d", "new")));
        until("settle has passed", || pin("d") == "new");
        assert_eq!(pin("c"), "A", "{query}");
        show(&mut load, end);
        let _still_open = query.contains("watch").then_some(load);
        until("the replacement can be deleted", || pin("c") == "B");
    }
}
