//! When a delete must spare a replacement, and when it must pass. A is an object, and B its replacement.
//!
//! No scenario races a clock: "within settle" has a settle of an hour, and "after settle" waits for a short one.

use std::io::Read;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::support::*;

const LONG: &str = "rules: {uidPrecondition: {settle: 1h, remember: 2h}}";
const SHORT: &str = "rules: {uidPrecondition: {settle: 100ms, remember: 2h}}";
const WATCH: &str = "configmaps?watch=true";

/// One program, with its own service account and namespace, and the object `c`.
struct Scene<'a> {
    namespace: Namespace<'a>,
    program: Client,
    url: String,
    a: String,
}

impl Scene<'_> {
    fn new(proxy: &Client) -> Self {
        let namespace = cluster().namespace();
        cluster().direct.create(&namespace.path("serviceaccounts"), &json!({"metadata": {"name": "app"}}));
        let binding = json!({
            "metadata": {"name": "app"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "app", "namespace": namespace.name}],
        });
        cluster()
            .direct
            .create(&namespace.group_path("rbac.authorization.k8s.io/v1", "rolebindings"), &binding);
        let (a, url) = (namespace.config_map("c"), namespace.path("configmaps/c"));
        let mut scene = Self { namespace, program: proxy.clone(), url, a };
        let token = scene.new_token();
        until("it has its rights", || cluster().direct.token(&token).get(&scene.url).code == 200);
        scene.program = proxy.token(&token).with("user-agent", "informer");
        scene
    }

    fn new_token(&self) -> String {
        let call = cluster().direct.call("POST", &self.namespace.path("serviceaccounts/app/token"));
        let spec = json!({"spec": {"expirationSeconds": fastrand::u32(3600..100_000)}});
        call.json(&spec).send().expect(201).json()["status"]["token"].as_str().unwrap().into()
    }

    /// The same program, through another of its libraries.
    fn deleter(&self) -> Client {
        self.program.apart(false).with("user-agent", "deleter")
    }

    /// A watch that has shown A.
    fn watch(&self, url: &str) -> Stream {
        let mut watch = self.program.call("GET", &self.namespace.path(url)).stream();
        watch.skip_past(&self.a);
        watch
    }

    /// A watch over WebSocket, and a function that reads it until it has shown a UID.
    fn watch_websocket(&self, accept: &str) -> impl FnMut(&str) + use<> {
        let headers = format!(
            "accept: {accept}\r\nconnection: Upgrade\r\nupgrade: websocket\r\norigin: https://localhost\r\n\
             sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        );
        let mut socket = self.program.socket(&format!("GET {}", self.namespace.path(WATCH)), &headers);
        let mut read = Vec::new();
        move |uid| {
            while memchr::memmem::find(&read, uid.as_bytes()).is_none() {
                let mut chunk = [0; 4096];
                let count = socket.read(&mut chunk).unwrap();
                assert!(count > 0, "{}", String::from_utf8_lossy(&read));
                read.extend(&chunk[..count]);
            }
        }
    }

    /// Someone else replaces the object.
    fn replace(&self) -> String {
        self.namespace.config_map("c")
    }

    #[track_caller]
    fn assert_spared(&self, client: &Client) {
        let message = client.delete(&self.url).status(409);
        assert!(message.starts_with("kubepawl:") && message.contains(&self.a), "{message}");
    }
}

/// Runs a scenario through `serve`, `run` and a sidecar.
fn in_every_proxy(policy: &str, scenario: impl Fn(Scene<'_>) + Sync) {
    concurrently(3, |way| {
        let (_running, client, _files) = start(["serve", "run", "sidecar"][way], policy);
        scenario(Scene::new(&client));
    });
}

fn start(command: &str, policy: &str) -> (Running, Client, Scratch) {
    let files = Scratch::new();
    let (state, root) = (files.path("state"), cluster().file("root.kubeconfig"));
    let own = match command {
        "serve" => format!("--credentials client --kubeconfig {root}"),
        "run" => format!("--credentials client --kubeconfig {root} -- sleep 600"),
        _ => format!("--service-account-dir {} --publish-dir {}", cluster().file(""), files.path("")),
    };
    let policy = files.write("policy.yaml", policy);
    let running =
        kubepawl(&format!("{command} --listen 127.0.0.1:0 --state-dir {state} --policy {policy} {own}"))
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", cluster().direct.url.rsplit(':').next().unwrap())
            .spawn();
    let ca = if command == "sidecar" { "ca.crt" } else { "state/ca.crt" };
    until("it listens", || !files.read(ca).is_empty());
    let status = kubepawl(&format!("status -o json --state-dir {state}")).json();
    (running, Client::new(status["url"].as_str().unwrap(), &files.read(ca)), files)
}

#[test]
fn what_a_program_read_or_listed_pins_its_delete_and_its_retries() {
    in_every_proxy(SHORT, |mut scene| {
        for read in ["configmaps/c", "configmaps"] {
            scene.program.get(&scene.namespace.path(read)).expect(200);
            let b = scene.replace();
            (0..3).for_each(|_| scene.assert_spared(&scene.deleter()));
            scene.a = b;
        }
    });
}

#[test]
fn a_watch_pins_the_program_under_any_token_or_user_agent_and_despite_a_blind_patch() {
    in_every_proxy(LONG, |scene| {
        scene.watch(WATCH).skip_past(&scene.replace());
        scene.assert_spared(&scene.program);
        scene.assert_spared(&scene.program.token(&scene.new_token()));
        scene.assert_spared(&scene.deleter());
        scene.deleter().merge(&scene.url, &json!({"data": {"a": "b"}}));
        scene.assert_spared(&scene.deleter());
    });
}

#[test]
fn a_watch_over_websocket_teaches_in_every_encoding() {
    in_every_proxy(LONG, |mut scene| {
        for accept in ["application/json", "application/vnd.kubernetes.protobuf", "application/cbor"] {
            let mut wait_for = scene.watch_websocket(accept);
            wait_for(&scene.a);
            let b = scene.replace();
            wait_for(&b);
            scene.assert_spared(&scene.deleter());
            scene.program.get(&scene.url).expect(200);
            scene.a = b;
        }
    });
}

#[test]
fn a_broken_watch_still_pins_and_the_list_after_it_needs_settle() {
    in_every_proxy(LONG, |scene| {
        assert!(scene.watch(&format!("{WATCH}&timeoutSeconds=1")).ends_cleanly());
        scene.replace();
        scene.assert_spared(&scene.deleter());
        scene.program.get(&scene.namespace.path("configmaps")).expect(200);
        scene.assert_spared(&scene.deleter());
    });
}

#[test]
fn a_replacement_outside_the_selector_is_spared_after_settle_even_from_a_second_delete() {
    in_every_proxy("rules: {uidPrecondition: {settle: 0s, remember: 2h}}", |mut scene| {
        for deletes_it_itself in [false, true] {
            cluster().direct.merge(&scene.url, &json!({"metadata": {"labels": {"mine": "yes"}}}));
            let mut watch = scene.watch(&format!("{WATCH}&labelSelector=mine"));
            if deletes_it_itself {
                scene.deleter().delete(&scene.url).expect(200);
            }
            let b = scene.replace();
            watch.skip_past("DELETED");
            watch.skip_past(&scene.a);
            scene.assert_spared(&scene.deleter());
            scene.a = b;
        }
    });
}

#[test]
fn with_no_watch_a_delete_spends_the_pin_and_a_lookup_is_not_remembered() {
    in_every_proxy(LONG, |scene| {
        for reads in [false, false, true, false, true, true, false] {
            if reads {
                scene.program.get(&scene.url).expect(200);
            }
            scene.program.delete(&scene.url).expect(200);
            scene.replace();
        }
        scene.program.get(&scene.url).expect(200);
        scene.program.delete(&scene.namespace.path("configmaps")).expect(200);
        scene.replace();
        scene.program.delete(&scene.url).expect(200);
    });
}

#[test]
fn a_404_or_a_list_that_lacks_the_object_clears_its_pin() {
    in_every_proxy(LONG, |scene| {
        for (method, url) in [("DELETE", &scene.url), ("GET", &scene.namespace.path("configmaps"))] {
            scene.replace();
            scene.program.get(&scene.namespace.path("configmaps")).expect(200);
            cluster().direct.delete(&scene.url).expect(200);
            scene.program.call(method, url).send();
            scene.replace();
            scene.program.delete(&scene.url).expect(200);
        }
    });
}

#[test]
fn a_janitor_deletes_each_replacement_as_soon_as_it_is_shown() {
    in_every_proxy(LONG, |scene| {
        let mut watch = scene.watch(WATCH);
        for _ in 0..3 {
            scene.deleter().delete(&scene.url).expect(200);
            watch.skip_past(&scene.replace());
        }
    });
}

#[test]
fn a_watch_of_either_kind_corrects_what_another_part_of_the_program_read() {
    in_every_proxy(SHORT, |scene| {
        let passes = || until("it has settled", || scene.deleter().delete(&scene.url).code == 200);
        scene.deleter().get(&scene.url).expect(200);
        scene.watch(WATCH).skip_past(&scene.replace());
        passes();

        let a = scene.replace();
        scene.deleter().get(&scene.namespace.path("configmaps")).expect(200);
        let mut wait_for = scene.watch_websocket("application/json");
        wait_for(&a);
        wait_for(&scene.replace());
        passes();
    });
}

#[test]
fn another_identity_is_never_pinned_but_a_watch_on_the_same_connection_corrects_a_service_account() {
    let proxy = cluster().passthrough(SHORT);
    let (scene, root) = (Scene::new(&proxy.client), &proxy.client);
    root.get(&scene.url).expect(200);
    scene.replace();
    scene.program.delete(&scene.url).expect(200);

    let scene = Scene::new(&proxy.client);
    scene.program.get(&scene.url).expect(200);
    let b = scene.replace();
    let mut watch = root.call("GET", &scene.namespace.path(WATCH)).stream();
    watch.skip_past(&b);
    scene.assert_spared(&scene.deleter());
    until("it passes on the watch's own connection", || scene.program.delete(&scene.url).code == 200);
}

#[test]
fn what_a_kubectl_subprocess_replaces_under_run_is_the_programs_own_doing() {
    for (command, code) in [("run", 200), ("sidecar", 200), ("serve", 409)] {
        let (_running, client, _files) = start(command, LONG);
        let scene = Scene::new(&client);
        scene.program.get(&scene.namespace.path("configmaps")).expect(200);
        let kubectl = scene.program.with("kubectl-session", "1");
        kubectl.delete(&scene.url).expect(200);
        kubectl.create(&scene.namespace.path("configmaps"), &json!({"metadata": {"name": "c"}}));
        assert_eq!(scene.program.delete(&scene.url).code, code, "{command}");
    }
}

#[test]
fn a_409_says_what_was_seen_when_and_what_to_do_in_every_encoding_and_is_counted() {
    let proxy = cluster().passthrough("warnings: false");
    let scene = Scene::new(&proxy.client);
    for accept in
        ["json", "yaml", "cbor", "vnd.kubernetes.protobuf"].map(|name| format!("application/{name}"))
    {
        let a = scene.program.get(&scene.url).json()["metadata"]["uid"].take();
        scene.replace();
        let reply = scene.program.with("accept", &accept).delete(&scene.url).expect(409);
        assert_eq!(reply.header("content-type"), accept);
        let meant = format!("was meant for {}, which this program last read or wrote ", a.as_str().unwrap());
        for part in
            [&*meant, "s ago. To delete the new object, get it by name", "does not match the UID", "Conflict"]
        {
            assert_has(&reply.text(), part);
        }
    }
    scene.program.with("kubectl-session", "1").delete(&scene.url).expect(200);
    let counts = ["pins_total{source=\"answer\"}", "pin_conflicts_total", "pins_total{source=\"lookup\"}"];
    assert_eq!(counts.map(|name| proxy.metric(name)), [4.0, 4.0, 1.0]);
    assert_has(&proxy.admin("status").ok().stdout, "answer 4 (4 conflicts), watch 0, delete 0, lookup 1");
}

/// A stand-in whose watch shows what the test sends it, and whose other answers wait for the test's word.
struct Scripted {
    upstream: StandIn,
    events: tokio::sync::mpsc::UnboundedSender<String>,
    answers: std::sync::mpsc::Sender<(u16, Value)>,
}

fn object(uid: &str) -> Value {
    json!({"metadata": {"name": "c", "uid": uid}})
}

impl Scripted {
    /// Requests with `?wait` get the answers that are sent. Other GETs show B, and other deletes echo their body.
    fn start() -> Self {
        let ((events, shown), (answers, held)) =
            (tokio::sync::mpsc::unbounded_channel(), std::sync::mpsc::channel());
        let (shown, held) = (Mutex::new(Some(shown)), Arc::new(Mutex::new(held)));
        let upstream = StandIn::start(move |request| match request.uri().query() {
            Some("wait") => held
                .lock()
                .recv()
                .map_or(full(500, ""), |(code, body): (u16, Value)| full(code, body.to_string())),
            Some(_) => {
                let shown = tokio_stream::wrappers::UnboundedReceiverStream::<String>::new(
                    shown.lock().take().unwrap(),
                );
                streamed(stream::iter([" ".to_owned()]).chain(shown).map(|event| Ok(event.into())))
            }
            None if request.method() == "GET" => full(200, object("B").to_string()),
            None => full(200, request.body().clone()),
        });
        Self { upstream, events, answers }
    }

    fn show(&self, watch: &mut Stream, kind: &str, uid: &str) {
        self.events.send(format!("{}\n", json!({"type": kind, "object": object(uid)}))).unwrap();
        watch.skip_past("\n");
    }
}

fn pin_sent(client: &Client) -> Value {
    client.delete("/api/v1/nodes/c").json()["preconditions"]["uid"].take()
}

#[test]
fn a_watch_list_teaches_and_a_programs_own_create_is_no_surprise_even_before_its_answer() {
    let scripted = Scripted::start();
    let proxy = scripted.upstream.proxy(LONG);
    let url = "/api/v1/nodes?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
    let mut watch = proxy.client.call("GET", url).stream();
    scripted.show(&mut watch, "ADDED", "A");
    scripted.show(&mut watch, "BOOKMARK", "");
    scripted.show(&mut watch, "DELETED", "A");
    std::thread::scope(|scope| {
        scope.spawn(|| proxy.client.call("POST", "/api/v1/nodes?wait").json(&object("")).send());
        until("the create is in flight", || scripted.upstream.seen("/nodes").len() == 2);
        scripted.show(&mut watch, "ADDED", "own");
        assert_eq!(pin_sent(&proxy.client), "own");
        scripted.answers.send((201, object("own"))).unwrap();
    });
    scripted.show(&mut watch, "ADDED", "second");
    scripted.show(&mut watch, "ADDED", "third");
    assert_eq!(pin_sent(&proxy.client), "second");
}

#[test]
fn a_pin_that_expires_while_its_delete_is_in_flight_stays_expired() {
    let scripted = Scripted::start();
    let proxy = scripted.upstream.proxy(LONG);
    scripted.answers.send((200, object("A"))).unwrap();
    proxy.client.get("/api/v1/nodes/c?wait").expect(200);
    std::thread::scope(|scope| {
        let delete = scope.spawn(|| proxy.client.delete("/api/v1/nodes/c?wait"));
        until("the delete is in flight", || scripted.upstream.seen("/c").len() == 2);
        // A list that cannot be read ends the pin, as time would.
        scripted.events.send("not a list".into()).unwrap();
        proxy.client.call("GET", "/api/v1/nodes?limit=1").stream().skip_past("list");
        scripted.answers.send((409, json!({"message": "UID in precondition: A"}))).unwrap();
        assert_has(&delete.join().unwrap().expect(409).header("warning"), "was meant for A");
    });
    assert_eq!(pin_sent(&proxy.client), "B");
}
