//! The history is whole, or says what it has lost.

use bytes::Bytes;
use futures_util::stream;

use crate::support::*;
use crate::undo::{ON, User};

const STORE: &str = ".local/state/kubepawl/state.db";

fn last_entry(proxy: &Proxy) -> Value {
    proxy.admin("history -o json").json()["entries"][0].take()
}

fn config_map(name: &str, bytes: usize) -> Value {
    json!({"metadata": {"name": name}, "data": {"a": "x".repeat(bytes)}})
}

#[test]
fn large_objects_after_small_ones_are_all_saved_in_bounded_memory() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ON));
    for n in 0..150 {
        let object = config_map(&format!("m{n:03}"), if n < 50 { 1 } else { 700_000 });
        cluster().direct.create(&namespace.path("configmaps"), &object);
    }
    namespace.config_map("first");
    proxy.client.apart(true).delete(&namespace.path("configmaps/first")).expect(200);
    let before = proxy.process.mib("VmHWM");
    let reply = proxy.client.delete(&namespace.path("")).expect(200);
    let grown = proxy.process.mib("VmHWM") - before;
    // No controller empties the namespace here, and other tests list every ConfigMap.
    cluster().direct.delete(&namespace.path("configmaps")).expect(200);
    assert_eq!(reply.header("warning"), "");
    let entry = last_entry(&proxy);
    assert_has(entry["summary"].as_str().unwrap(), "150 ConfigMaps");
    assert_eq!(entry["whole"], true);
    assert!(grown < 40.0, "saving 70 MB took {grown} MiB");
}

/// A server with the ConfigMaps `m0` to `m99`, whose `page` sees each limit and the list that it asks for.
fn with_config_maps(
    annotation_bytes: usize,
    page: impl Fn(usize, String) -> Answer + Send + Sync + 'static,
) -> StandIn {
    StandIn::start(move |seen| {
        let option = |key: &str| -> Option<usize> {
            seen.uri().query()?.split('&').find_map(|pair| pair.strip_prefix(key))?.parse().ok()
        };
        let maps = json!({"resource": "configmaps", "scope": "Namespaced", "verbs": ["list", "delete"], "responseKind": {"kind": "ConfigMap"}});
        match (seen.method().as_str(), seen.uri().path()) {
            (_, "/api") => full(
                200,
                json!({"items": [{"versions": [{"version": "v1", "resources": [maps]}]}]}).to_string(),
            ),
            ("GET", "/api/v1/namespaces/n/configmaps") => {
                let (first, limit) = (option("continue=").unwrap_or(0), option("limit=").unwrap());
                let padding = "x".repeat(annotation_bytes);
                let item = |n| {
                    format!(
                        r#"{{"metadata":{{"name":"m{n}","namespace":"n","uid":"u{n}","annotations":{{"a":"{padding}"}}}}}}"#
                    )
                };
                let items: Vec<_> = (first..100).take(limit).map(item).collect();
                let next = if first + limit < 100 { (first + limit).to_string() } else { String::new() };
                page(
                    limit,
                    format!(r#"{{"items":[{}],"metadata":{{"continue":"{next}"}}}}"#, items.join(",")),
                )
            }
            ("DELETE", _) => {
                let items: Vec<_> = (0..100)
                    .map(|n| json!({"metadata": {"name": format!("m{n}"), "uid": format!("u{n}")}}))
                    .collect();
                full(200, json!({"kind": "ConfigMapList", "items": items}).to_string())
            }
            _ => full(200, "{}"),
        }
    })
}

#[test]
fn a_page_that_is_too_large_or_breaks_off_is_asked_for_again_smaller() {
    let too_large = with_config_maps(180_000, |_, list| full(200, list));
    let breaks_off = with_config_maps(3000, |limit, list| {
        // That is the first page of whole objects.
        if limit != 50 {
            return full(200, list);
        }
        let most = Bytes::from(list).slice(..140_000);
        let failure = async {
            // The answer must have begun.
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            Err(std::io::Error::other("cut"))
        };
        streamed(futures_util::StreamExt::chain(stream::iter([Ok(most)]), stream::once(failure)))
    });
    for (upstream, smaller) in [(too_large, "limit=63"), (breaks_off, "limit=7")] {
        let proxy = upstream.proxy(ON);
        let reply = proxy.client.delete("/api/v1/namespaces/n/configmaps").expect(200);
        let entry = last_entry(&proxy);
        assert_eq!(
            (&entry["objectCount"], &entry["whole"]),
            (&json!(100), &json!(true)),
            "{}",
            reply.header("warning")
        );
        assert!(upstream.seen("/configmaps").iter().any(|seen| seen.uri().query() == Some(smaller)));
    }
}

#[test]
fn an_object_as_deep_as_the_apiserver_takes_is_guarded_saved_shown_and_restored() {
    let user = User::new(
        "rules: {undo: {mode: enforce}, protect: {mode: enforce, guards: [{name: kept, match: [{labels: [keep=true]}]}]}}",
    );
    let group = format!("{}.example.com", user.namespace.name);
    controlled().define(&group, "Well", "Namespaced");
    let wells = user.namespace.group_path(&format!("{group}/v1"), "wells");
    // The deepest is of lists, since the apiserver's field manager takes minutes over so many maps.
    for (open, close, depth) in [(r#"{"a":"#, "}", 130), (r#"{"a":"#, "}", 500), ("[", "]", 9_990)] {
        let (name, spec) =
            (format!("w{depth}"), format!(r#"{}"bottom"{}"#, open.repeat(depth), close.repeat(depth)));
        let head = format!(
            r#""apiVersion":"{group}/v1","kind":"Well","metadata":{{"name":"{name}","labels":{{"keep":"true"}}}}"#
        );
        let (direct, url) = (&controlled().direct, format!("{wells}/{name}"));
        let create = direct.call("POST", &wells).header("content-type", "application/json");
        create.body(format!(r#"{{{head},"spec":{spec}}}"#)).send().expect(201);

        assert_has(&user.proxied(&format!("get --raw {wells}")).ok().stdout, &spec);
        assert_has(&user.proxied(&format!("delete --raw {url}")).fails(), "kept");
        user.tool(&format!("kubepawl why wells.{group}/{name} -n NS")).ok();
        let unlabel = direct.call("PATCH", &url).header("content-type", "application/merge-patch+json");
        unlabel.body(r#"{"metadata":{"labels":null}}"#).send().expect(200);
        assert_eq!(user.proxied(&format!("delete --raw {url}")).ok().stderr, "");
        assert_eq!(user.entries()[0]["whole"], true);

        let manifest = user.undo("-o yaml");
        let read_back = user
            .direct("create --dry-run=client --validate=false -o jsonpath={.spec} -f -")
            .stdin(manifest)
            .ok();
        assert!(read_back.stdout == spec, "{depth}");
        user.undo("");
        assert!(direct.get(&url).expect(200).text().contains(&spec), "{depth}");
        direct.delete(&url).expect(200);
    }
}

#[test]
fn a_damaged_store_keeps_what_can_be_read_and_every_command_says_so() {
    fn page_of(file: &mut [u8], text: &[u8]) -> std::ops::Range<usize> {
        let start = memchr::memmem::find(file, text).unwrap() / 4096 * 4096;
        start..start + 4096
    }
    type Harm = fn(&mut Vec<u8>, &[u8]);
    let harms: [(Harm, bool); 3] = [
        (|file, _| file[..100].fill(b'x'), true),
        (
            |file, last| {
                let page = page_of(file, last);
                file[page].fill(0)
            },
            false,
        ),
        (
            |file, last| {
                let page = page_of(file, last);
                file.truncate(page.start)
            },
            false,
        ),
    ];
    let user = User::new(
        "rules: {undo: {mode: enforce}, deleteBudget: {limits: [{name: l, max: 9, per: 1h, latch: true, match: [{resources: [configmaps]}]}]}}",
    );
    user.tool("kubepawl allow --guard some-guard").ok();
    for (name, text) in [("first", "a".to_owned()), ("last", "last".repeat(5000))] {
        let object =
            json!({"metadata": {"name": name}, "data": {"a": format!("{}{text}", " ".repeat(5000))}});
        controlled().direct.create(&user.namespace.path("configmaps"), &object);
        user.proxied(&format!("delete cm {name}")).ok();
    }
    let (last, _) = user.stored().pop().unwrap();
    // The last connection to close empties the log into the database.
    let db = rusqlite::Connection::open(user.home.path(STORE)).unwrap();
    db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    drop(db);
    let whole = std::fs::read(user.home.path(STORE)).unwrap();

    for (harm, spares_the_last) in harms {
        let (state, mut file) = (Scratch::new(), whole.clone());
        harm(&mut file, &last[last.len() - 10_000..][..16]);
        state.write("state.db", file);
        state.write("history.key", user.home.read(crate::undo::KEY));
        let run = |words: &str| user.tool(&format!("kubepawl {words} --state-dir {}", state.path(""))).run();
        let history: Value = serde_json::from_str(&run("history -o json").stdout).unwrap();
        let are_whole: Vec<_> =
            history["entries"].as_array().unwrap().iter().map(|it| &it["whole"]).collect();
        assert_eq!(are_whole, [spares_the_last, true]);
        assert_has(&history["problems"].to_string(), "state.db.damaged-1");
        for (words, expected) in [
            ("history", "configmap/first"),
            ("history 1", "configmaps/first"),
            ("undo 1 -o yaml", "name: first"),
            ("allow --list", "some-guard"),
            ("status", "l: 2 of 9 per 1h, LATCHED"),
        ] {
            let ran = run(words);
            assert_has(&ran.stdout, expected);
            assert_has(&(ran.stdout + &ran.stderr), "state.db.damaged-1; salvaged");
        }
        run("budget reset l");
        assert_has(&run("status").stderr, "is damaged");
        std::fs::remove_file(state.path("state.db.damaged-1")).unwrap();
        assert_eq!(run("history").stderr, "");
    }
}

#[test]
fn the_caller_and_the_history_are_told_when_entries_make_room() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy("rules: {undo: {mode: enforce, maxBytes: 25k}}"));
    let delete = |name: &str| {
        cluster().direct.create(&namespace.path("configmaps"), &config_map(name, 10_000));
        proxy
            .client
            .apart(true)
            .delete(&namespace.path(&format!("configmaps/{name}")))
            .expect(200)
            .header("warning")
    };
    assert_eq!([delete("a"), delete("b")], ["", ""]);
    let said = "entry 1 was erased to keep the history within undo.maxBytes";
    assert_has(&delete("c"), said);
    assert_has(&proxy.admin("history").ok().stderr, said);
    assert_has(&proxy.admin("undo 1").fails(), said);
}

#[test]
fn the_caller_and_the_history_are_told_when_the_disk_takes_nothing() {
    let namespace = cluster().namespace();
    // A write beyond the limit then fails, as on a full disk, and does not kill.
    let ignoring_the_signal = r#"sh -c 'trap "" XFSZ; exec "$@"' sh"#;
    let proxy = Proxy::start_under(ignoring_the_signal, &cluster().file("admin.kubeconfig"), ON, "", &[]);
    let delete = |name: &str| {
        namespace.config_map(name);
        proxy
            .client
            .apart(true)
            .delete(&namespace.path(&format!("configmaps/{name}")))
            .expect(200)
            .header("warning")
    };
    assert_eq!(delete("saved"), "");
    tool(&format!("prlimit --pid {} --fsize=16384:", proxy.process.id())).ok();
    let warning = delete("lost");
    assert_has(&warning, "configmaps/lost was not saved");
    assert_has(&warning, "check that its disk has room");
    assert_has(
        &proxy.admin("history").ok().stderr,
        "has no entry: the disk was full or could not be written",
    );

    // This stops root too, as a mode would not.
    std::fs::remove_file(proxy.file("state.db-lock")).unwrap();
    std::fs::create_dir(proxy.file("state.db-lock")).unwrap();
    let history = proxy.admin("history").ok();
    assert_has(&history.stdout, "configmap/saved");
    assert_has(&history.stderr, "nothing can be saved now");
    assert_has(&proxy.admin("undo 1 -o yaml").ok().stdout, "name: saved");
}

#[test]
fn an_aggregated_api_that_is_down_marks_only_the_entry_of_a_namespace_that_may_have_held_its_objects() {
    // Of its own, since no namespace can finish terminating meanwhile.
    let own = Cluster::start(&[], "");
    for (group, could_hold_objects) in [("metrics.k8s.io", false), ("things.example.com", true)] {
        let service = json!({"namespace": "default", "name": "absent"});
        let spec = json!({"group": group, "version": "v1", "service": service, "insecureSkipTLSVerify": true, "groupPriorityMinimum": 1, "versionPriority": 1});
        let api = json!({"metadata": {"name": format!("v1.{group}")}, "spec": spec});
        own.direct.create("/apis/apiregistration.k8s.io/v1/apiservices", &api);
        until("discovery knows that it is down", || {
            let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
            own.direct.call("GET", "/apis").header("accept", aggregated).send().text().contains(group)
        });
        let (namespace, proxy) = (own.namespace(), own.proxy(ON));
        namespace.config_map("m");
        assert_eq!(
            proxy.client.apart(true).delete(&namespace.path("configmaps/m")).expect(200).header("warning"),
            ""
        );
        let entry = last_entry(&proxy);
        assert_eq!(
            (&entry["whole"], entry["notes"].to_string().contains(group)),
            (&json!(true), could_hold_objects)
        );

        proxy.client.apart(true).delete(&namespace.path("")).expect(200);
        let entry = last_entry(&proxy);
        assert_eq!(entry["whole"], !could_hold_objects);
        assert_eq!(entry["notSaved"].to_string().contains(group), could_hold_objects);
    }
}
