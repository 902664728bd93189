//! What is saved, and that nothing is lost or leaked.

use rustix::process::Signal;

use crate::support::*;
use crate::undo::{ON, User, WITH_SECRETS};

const STORE: &str = ".local/state/kubepawl";
/// How each saved object begins.
const SEALED: &str = "age-encryption.org";

fn is_on_disk(dir: &str, text: &str) -> bool {
    tool("grep -rqaF").arg(text).arg(dir).run().code == 0
}

fn entries(proxy: &Proxy) -> Vec<Value> {
    proxy.admin("history -o json").json()["entries"].as_array().unwrap().clone()
}

fn objects(proxy: &Proxy, id: &Value) -> Vec<String> {
    let entry = proxy.admin(&format!("history {id} -o json")).json();
    entry["objects"].as_array().unwrap().iter().map(|it| it["object"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_entry_is_one_command_and_has_only_what_was_deleted() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ON));
    let kubectl = |words: &str| proxy.tool(&format!("kubectl -n {} {words} --wait=false", namespace.name));
    (0..6).for_each(|n| _ = namespace.config_map(&format!("m{n}")));
    namespace.pod("p");
    kubectl("delete cm m0 --dry-run=server").ok();
    kubectl("delete cm none").fails();
    kubectl("delete cm m0 --as alice").fails();
    proxy
        .client
        .call("DELETE", &namespace.path("configmaps/m0"))
        .json(&json!({"preconditions": {"uid": "other"}}))
        .send()
        .expect(409);
    assert_eq!(entries(&proxy), [Value::Null; 0]);

    kubectl("delete cm --field-selector metadata.name!=m5").ok();
    proxy.client.with("user-agent", "script/1").delete(&namespace.path("configmaps")).expect(200);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}});
    proxy.client.call("POST", &namespace.path("pods/p/eviction")).json(&eviction).send().expect(201);
    kubectl("delete pod p").ok();
    let all = entries(&proxy);
    assert_eq!(
        all.iter().map(|entry| &entry["client"]).collect::<Vec<_>>(),
        ["unknown", "script", "kubectl delete"]
    );
    assert_eq!(all.iter().map(|entry| objects(&proxy, &entry["id"]).len()).collect::<Vec<_>>(), [1, 1, 5]);
    assert_has(
        &proxy.admin("history").ok().stdout,
        &format!("  deleted 5 ConfigMaps, in {}\n", namespace.name),
    );
    assert_eq!(
        proxy.admin(&format!("undo {} -o yaml", all[2]["id"])).ok().stdout.matches("kind: ConfigMap").count(),
        5
    );
}

#[test]
fn a_save_costs_one_read_of_an_object_that_the_caller_has_seen() {
    for (policy, reads) in [("", 1), (ON, 2)] {
        let (namespace, proxy) = (cluster().namespace(), cluster().proxy(policy));
        let path = namespace.path("configmaps/m");
        namespace.config_map("m");
        proxy.client.get(&path).expect(200);
        proxy.client.delete(&path).expect(200);
        let count = |verb: &str| cluster().audit(&path).iter().filter(|event| event["verb"] == verb).count();
        // Making the ConfigMap sent a delete too.
        until("the log has it all", || count("delete") == 2 && count("get") >= reads);
        assert_eq!(count("get"), reads);
    }
}

#[test]
fn the_save_is_on_disk_before_the_delete_is_sent_and_is_never_of_a_namesake() {
    let upstream = StandIn::start(|seen| match (seen.method().as_str(), seen.uri().path()) {
        ("DELETE", "/api/v1/nodes/hangs") => streamed(futures_util::stream::pending()),
        ("DELETE", _) => full(200, r#"{"metadata": {"uid": "namesake"}}"#),
        (_, path) => {
            full(200, json!({"metadata": {"name": path.rsplit('/').next(), "uid": "1"}}).to_string())
        }
    });
    let mut proxy = upstream.proxy("rules: {undo: {mode: enforce}, uidPrecondition: {mode: disabled}}");
    assert_has(&proxy.client.apart(true).delete("/api/v1/nodes/replaced").header("warning"), "went unsaved");
    let first = entries(&proxy).remove(0);
    assert_eq!((&first["objectCount"], &first["whole"]), (&json!(0), &json!(false)));

    let _waiting = proxy.tool("kubectl delete --raw /api/v1/nodes/hangs").spawn();
    until("it is sent", || upstream.seen("/hangs").iter().any(|seen| seen.method() == "DELETE"));
    proxy.restart(|_| {});
    let entry = entries(&proxy).remove(0);
    assert_eq!(
        (objects(&proxy, &entry["id"]), &entry["confirmed"]),
        (vec!["nodes/hangs".into()], &json!(false))
    );
}

#[test]
fn a_kill_at_any_moment_leaves_a_store_that_opens_and_has_all_that_went() {
    let (namespace, mut proxy) = (cluster().namespace(), cluster().proxy(ON));
    let names: Vec<_> = (0..40).map(|n| format!("m{n}")).collect();
    names.iter().for_each(|name| _ = namespace.config_map(name));
    let url = |name: &String| namespace.path(&format!("configmaps/{name}"));
    for batch in names.chunks(10) {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                batch.iter().all(|name| proxy.client.call("DELETE", &url(name)).try_send().is_ok())
            });
            until("it has begun", || !cluster().direct.exists(&url(&batch[fastrand::usize(..4)])));
            proxy.process.signal(Signal::KILL);
        });
        proxy.restart(|_| {});
    }
    let saved: Vec<_> = entries(&proxy).iter().flat_map(|entry| objects(&proxy, &entry["id"])).collect();
    for name in names.iter().filter(|name| !cluster().direct.exists(&url(name))) {
        assert!(saved.contains(&format!("configmaps/{name}")), "{name}");
    }
    assert_eq!(proxy.status()["damagedFiles"], json!([]));
}

#[test]
fn secret_values_reach_the_disk_only_if_allowed_and_leave_it_when_purged_or_expired() {
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: db-password}, stringData: {a: hunter2hunter2}}";
    let user = User::new(&WITH_SECRETS.replace("true", "false"));
    user.apply(secret);
    user.apply(&secret.replace("db-password", "other"));
    user.proxied("delete secret other").ok();
    user.proxied("delete namespace NS --wait=false").ok();
    assert!(
        ["hunter2hunter2", "aHVudGVyMmh1bnRlcjI"]
            .iter()
            .all(|text| user.stored().iter().all(|(_, clear)| !clear.contains(text)))
    );
    assert_has(&user.undo("--dry-run"), "not restored: 1 Secret (undo.secrets is off): db-password");

    for (policy, erase) in [
        (WITH_SECRETS, "history --purge"),
        (WITH_SECRETS, "history 1 --purge"),
        (&*WITH_SECRETS.replace("true", "true, keep: 1s"), "history"),
    ] {
        let user = User::new(policy);
        user.apply(secret);
        user.proxied("delete secret db-password --wait=false").ok();
        assert!(is_on_disk(&user.home.path(STORE), SEALED) || erase == "history");
        until("it is gone", || {
            user.tool(&format!("kubepawl {erase}")).ok();
            user.entries().is_empty()
        });
        user.tool("kubepawl history").ok();
        assert!(!is_on_disk(&user.home.path(STORE), SEALED), "{erase}");
    }
}

#[test]
fn a_save_that_fails_warns_or_refuses_and_never_looks_whole() {
    let namespace = cluster().namespace();
    namespace.allow("--user alice", "delete", "configmaps");
    let (url, large) =
        (namespace.path("configmaps/m"), json!({"metadata": {"name": "m"}, "data": {"a": "x".repeat(5000)}}));
    for (token, keys, cause) in
        [("alice-token", "", "cannot be read"), ("root-token", "maxBytes: 4Ki,", "over undo.maxBytes")]
    {
        cluster().direct.create(&namespace.path("configmaps"), &large);
        let policy = |action| {
            format!(
                "rules: {{undo: {{mode: enforce, {keys} onFailure: {action}}}, deleteBudget: {{limits: [{{name: l, max: 9}}]}}}}"
            )
        };
        let strict = cluster().passthrough(&policy("deny"));
        assert_has(&strict.client.token(token).delete(&url).status(403), cause);
        assert!(entries(&strict).is_empty() && strict.status()["limits"][0]["used"] == 0);
        let lenient = cluster().passthrough(&policy("forward"));
        // Whoever may not read would be warned at every delete, so only the history tells of that.
        let warning = lenient.client.token(token).delete(&url).expect(200).header("warning");
        assert_eq!(warning.contains(cause), token == "root-token", "{warning}");
        assert_has(&lenient.admin("history").ok().stdout, "NOT ALL SAVED");
    }
    // A store that cannot be opened, as on a full disk.
    namespace.config_map("m");
    let proxy = cluster().proxy("rules: {undo: {mode: enforce, onFailure: deny}}");
    std::fs::create_dir(proxy.file("state.db-lock")).unwrap();
    assert_has(&proxy.client.delete(&url).status(403), "cannot use");
}

#[test]
fn the_oldest_entries_make_room_and_scopes_apply() {
    let namespace = cluster().namespace();
    let proxy =
        cluster().proxy("rules: {undo: {mode: enforce, maxBytes: 25k, except: [{names: [skipped]}]}}");
    for name in ["a", "b", "c", "skipped"] {
        cluster().direct.create(
            &namespace.path("configmaps"),
            &json!({"metadata": {"name": name}, "data": {"a": "x".repeat(10_000)}}),
        );
        proxy.client.apart(true).delete(&namespace.path(&format!("configmaps/{name}"))).expect(200);
    }
    assert_eq!(
        entries(&proxy).iter().flat_map(|entry| objects(&proxy, &entry["id"])).collect::<Vec<_>>(),
        ["configmaps/c", "configmaps/b"]
    );
    namespace.config_map("skipped");
    proxy.client.apart(true).delete(&namespace.path("")).expect(200);
    assert_has(&proxy.admin("history 4").ok().stdout, "(not saved: undo.except leaves them out)");
}

#[test]
fn a_store_of_the_first_format_keeps_its_latches_and_gains_a_history() {
    let user = User::new(
        "rules: {undo: {mode: enforce}, deleteBudget: {limits: [{name: l, max: 1, latch: true, match: [{resources: [pods]}]}]}}",
    );
    user.home.write(&format!("{STORE}/made"), "");
    let db = rusqlite::Connection::open(user.home.path(&format!("{STORE}/state.db"))).unwrap();
    db.execute_batch(&std::fs::read_to_string(repository("src/store/migrations/1.sql")).unwrap()).unwrap();
    db.execute("INSERT INTO limits (cluster, name, latched) VALUES (?, 'l', 1)", [&controlled().direct.url])
        .unwrap();
    db.execute_batch("PRAGMA user_version = 1; PRAGMA journal_mode = WAL").unwrap();
    drop(db);
    user.namespace.config_map("m");
    user.proxied("delete cm m").ok();
    assert_eq!(user.undo(""), "restored configmap/m in lab\n");
    assert_has(&user.tool("kubepawl status").run().stdout, "LATCHED");
}

#[test]
fn what_is_excepted_by_a_name_that_takes_discovery_never_reaches_the_disk() {
    let user =
        User::new("rules: {undo: {mode: enforce, except: [{resources: [Keyring]}]}, protect: {guards: []}}");
    controlled().define(&format!("{}.example.com", user.namespace.name), "Keyring", "Namespaced");
    user.apply("{apiVersion: NS.example.com/v1, kind: Keyring, metadata: {name: k}, key: not-for-the-disk}");
    user.direct("create cm m --from-literal v=for-the-history").ok();
    // Looked at while the proxy runs, since the last one to close the store empties its log.
    let script =
        "kubectl delete namespace NS --wait=false >&2; cat ~/.local/state/kubepawl/state.db* | tr -cd a-z-";
    let stored =
        user.tool("kubepawl run -- sh -c").arg(script.replace("NS", &user.namespace.name)).ok().stdout;
    assert!(!stored.contains("not-for-the-disk"));
    let opened: String = user.stored().into_iter().map(|(_, clear)| clear).collect();
    assert_eq!((opened.contains("for-the-history"), opened.contains("not-for-the-disk")), (true, false));
    assert_has(&user.undo("--dry-run"), "1 Keyring (undo.except leaves them out)");
}
