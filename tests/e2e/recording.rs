//! Every write is recorded with the version that it replaced, and is sent as it would have been.

use rustix::process::Signal;

use crate::support::*;
use crate::undo::{ON, User};

const STORE: &str = ".local/state/kubepawl";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn entries(proxy: &Proxy) -> Vec<Value> {
    proxy.admin("history --limit 999 -o json").json()["entries"].as_array().unwrap().clone()
}

/// The lines that a diff removes and adds.
fn changed_lines(diff: &str) -> Vec<String> {
    let lines = diff
        .lines()
        .filter(|line| line.starts_with(['-', '+']) && !["---", "+++"].contains(&&line[..line.len().min(3)]));
    lines.map(|line| format!("{}{}", &line[..1], line[1..].trim())).collect()
}

/// Of the last entry.
fn last_change(proxy: &Proxy) -> Vec<String> {
    changed_lines(&proxy.admin(&format!("history {} --diff", entries(proxy)[0]["id"])).ok().stdout)
}

fn config_map(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": {"a": value}})
}

/// The path of a new ConfigMap.
fn made(namespace: &Namespace<'_>, value: &str) -> String {
    cluster().direct.create(&namespace.path("configmaps"), &config_map(value));
    namespace.path("configmaps/m")
}

fn set(value: &str) -> Value {
    json!({"data": {"a": value}})
}

#[test]
fn every_way_to_write_is_recorded_in_every_encoding() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ON));
    let (all, url) = (namespace.path("configmaps"), namespace.path("configmaps/m"));
    let created =
        proxy.client.apart(true).call("POST", &all).header("accept", PROTOBUF).json(&config_map("v0")).send();
    assert_eq!(created.expect(201).header("content-type"), PROTOBUF);
    assert!(last_change(&proxy).contains(&"+a: v0".into()));

    // With a version that has only what was read in protobuf.
    let mut protobuf = cluster().direct.call("GET", &url).header("accept", PROTOBUF).send().body.to_vec();
    let value = memchr::memmem::find(&protobuf, b"\x12\x02v0").unwrap();
    protobuf[value + 3] = b'1';
    let mut cbor = Vec::new();
    ciborium::into_writer(&config_map("v8"), &mut cbor).unwrap();
    let text = |body: Value| body.to_string().into_bytes();
    let table = "application/json;as=Table;g=meta.k8s.io;v=v1";
    let mut writes = vec![
        ("PUT", PROTOBUF, PROTOBUF, protobuf),
        ("PUT", "application/json", "application/json", text(config_map("v2"))),
        ("PUT", "application/yaml", "application/yaml", b"metadata: {name: m}\ndata: {a: v3}".into()),
        ("PATCH", "application/merge-patch+json", table, text(set("v4"))),
        ("PATCH", "application/strategic-merge-patch+json", PROTOBUF, text(set("v5"))),
        (
            "PATCH",
            "application/json-patch+json",
            "*/*",
            text(json!([{"op": "replace", "path": "/data/a", "value": "v6"}])),
        ),
        ("PATCH", "application/apply-patch+yaml", "application/json", text(config_map("v7"))),
    ];
    writes.extend((!is_oldest_version()).then_some((
        "PATCH",
        "application/apply-patch+cbor",
        "application/cbor",
        cbor,
    )));
    for (n, (method, content_type, accept, body)) in writes.into_iter().enumerate() {
        let query = if content_type.contains("apply") { "?fieldManager=t&force=true" } else { "" };
        let call = proxy.client.apart(true).call(method, &format!("{url}{query}")).header("accept", accept);
        let reply = call.header("content-type", content_type).body(body).send().expect(200);
        assert_eq!(reply.header("warning"), "");
        assert_eq!(last_change(&proxy), [format!("-a: v{n}"), format!("+a: v{}", n + 1)], "{content_type}");
    }
}

#[test]
fn a_scale_is_recorded_as_a_change_of_the_whole_object_of_any_type() {
    let user = User::on(cluster(), ON);
    user.apply(
        "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: pools.NS.example.com},
          spec: {group: NS.example.com, scope: Namespaced, names: {plural: pools, kind: Pool}, versions: [{name: v1, served: true,
          storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
          subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}}]}}",
    );
    user.direct("wait crd/pools.NS.example.com --for condition=Established").ok();
    user.apply("{apiVersion: NS.example.com/v1, kind: Pool, metadata: {name: p}, spec: {size: 3}}");
    user.direct("create deployment d --image i --replicas 3").ok();
    for (id, object, field) in [(1, "deployment/d", "replicas"), (2, "pools.NS.example.com/p", "size")] {
        user.proxied(&format!("scale {object} --replicas 0")).ok();
        let diff = user.tool(&format!("kubepawl history {id} --diff")).ok().stdout;
        assert_eq!(changed_lines(&diff), [format!("-{field}: 3"), format!("+{field}: 0")]);
    }
    user.direct("delete crd pools.NS.example.com --wait=false").ok();
}

#[test]
fn what_changes_nothing_or_nobody_regrets_is_not_recorded() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ON));
    let url = made(&namespace, "v");
    namespace.pod("p");
    let (pod, client) = (namespace.path("pods/p"), &proxy.client);
    client.merge(&url, &set("v"));
    client.merge(&format!("{url}?dryRun=All"), &set("other"));
    client.merge(&format!("{pod}/status"), &json!({"status": {"message": "m"}}));
    client.try_merge(&url, &json!({"data": {"not a key": ""}})).expect(422);
    client.try_merge(&namespace.path("configmaps/none"), &set("v")).expect(404);
    client.call("POST", &namespace.path("configmaps")).json(&config_map("v")).send().expect(409);
    client.create(
        &namespace.group_path("coordination.k8s.io/v1", "leases"),
        &json!({"metadata": {"name": "l"}}),
    );
    let event = json!({"metadata": {"name": "e"}, "involvedObject": {"namespace": namespace.name}});
    client.create(&namespace.path("events"), &event);
    proxy.tool("kubectl auth can-i get pods").ok();
    // It changes nothing, and is answered with what someone else has written since it was read.
    client.get(&url).expect(200);
    cluster().direct.merge(&format!("{url}?fieldManager=other"), &json!({"data": {"b": "theirs"}}));
    client.merge(&format!("{url}?fieldManager=me"), &set("v"));
    assert_eq!(entries(&proxy), [Value::Null; 0]);
    client.merge(&url, &set("other"));
    assert_eq!(entries(&proxy).len(), 1);
}

#[test]
fn the_version_before_is_the_one_that_was_replaced_though_another_came_after_the_read() {
    let namespace = cluster().namespace();
    let url = made(&namespace, "read");
    // The same field, so that the write's answer has no trace of it.
    let proxy = cluster().proxy(ON);
    proxy.client.get(&url).expect(200);
    cluster().direct.merge(&url, &set("between"));
    proxy.client.merge(&url, &set("mine"));
    assert_eq!(last_change(&proxy), ["-a: between", "+a: mine"]);

    // After the proxy's own read.
    let theirs = format!("{url}?fieldManager=other");
    let (proxy, relay) = overtaken(cluster(), ON, move || {
        _ = cluster().direct.merge(&theirs, &json!({"data": {"b": "theirs"}}))
    });
    proxy.client.merge(&url, &set("again"));
    assert_eq!(last_change(&proxy), ["-a: mine", "+a: again"]);
    let sent = relay.seen("/configmaps/m");
    let patches: Vec<_> =
        sent.iter().filter(|seen| seen.method() == "PATCH").map(|seen| seen.body()).collect();
    assert_eq!(patches, [set("again").to_string().as_bytes()]);
}

#[test]
fn a_write_waits_for_no_read_if_its_client_has_just_read_and_else_for_one() {
    let (namespace, relay) = (cluster().namespace(), relay(cluster(), |_| None));
    let proxy = Proxy::start(&relay.plain_kubeconfig(), "", "--defaults personal", &[]);
    let url = made(&namespace, "v");
    let writes = [
        ("application/merge-patch+json", "", set as fn(&str) -> Value),
        ("application/apply-patch+yaml", "?fieldManager=t&force=true", config_map),
    ];
    for (n, (has_read, (content_type, query, body))) in
        [true, false].into_iter().flat_map(|it| writes.map(|write| (it, write))).enumerate()
    {
        let (client, before) =
            (proxy.client.with("kubectl-session", &n.to_string()), relay.seen("/configmaps/m").len());
        if has_read {
            client.get(&url).expect(200);
        }
        let call = client.call("PATCH", &format!("{url}{query}")).header("content-type", content_type);
        call.body(body(&format!("v{n}")).to_string()).send().expect(200);
        let methods: Vec<_> =
            relay.seen("/configmaps/m")[before..].iter().map(|it| it.method().to_string()).collect();
        assert_eq!(methods, ["GET", "PATCH"], "{has_read} {content_type}");
        assert_eq!(last_change(&proxy)[1], format!("+a: v{n}"));
    }
}

#[test]
fn a_write_that_cannot_be_recorded_passes_with_a_warning_or_is_refused() {
    let namespace = cluster().namespace();
    let url = made(&namespace, &"x".repeat(5000));
    let value = || cluster().direct.get(&url).json()["data"]["b"].take();
    for (keys, cause) in [("maxBytes: 4Ki,", "over undo.maxBytes"), ("", "cannot use")] {
        let [strict, lenient] = ["deny", "forward"].map(|action| {
            let proxy =
                cluster().proxy(&format!("rules: {{undo: {{mode: enforce, {keys} onFailure: {action}}}}}"));
            if keys.is_empty() {
                std::fs::create_dir(proxy.file("state.db-lock")).unwrap();
            }
            proxy
        });
        let patch = json!({"data": {"b": cause}});
        assert_has(&strict.client.try_merge(&url, &patch).status(403), cause);
        assert_ne!(value(), cause);
        assert_has(&lenient.client.merge(&url, &patch).header("warning"), cause);
        assert_eq!(value(), cause);
    }
    // Someone who may not read is not warned each time, and the history says what it lacks.
    namespace.allow("--user alice", "patch", "configmaps");
    let proxy = cluster().passthrough(ON);
    assert_eq!(proxy.client.token("alice-token").merge(&url, &set("hers")).header("warning"), "");
    assert_has(&proxy.admin("history 1").ok().stdout, "(not saved: you may not read it)");
}

#[test]
fn a_write_that_changes_nothing_is_not_credited_with_the_very_next_revision() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ON));
    let url = made(&namespace, "v");
    let revision =
        |object: Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let write = || {
        let patch = json!({"data": {"b": fastrand::u64(..).to_string()}});
        revision(cluster().direct.merge(&format!("{url}?fieldManager={}", fastrand::u64(..)), &patch).json())
    };
    until("no other test has written in between", || {
        let read = write();
        proxy.client.get(&url).expect(200);
        let theirs = write();
        proxy.client.merge(&format!("{url}?fieldManager=me"), &set("v"));
        theirs == read + 1
    });
    assert_eq!(entries(&proxy), [Value::Null; 0]);
}

#[test]
fn a_busy_store_holds_up_only_the_first_of_many_writes() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ON));
    let (url, client) = (made(&namespace, "v"), proxy.client.with("kubectl-session", "one"));
    client.merge(&url, &set("first"));
    let db = rusqlite::Connection::open(proxy.file("state.db")).unwrap();
    db.execute_batch("BEGIN IMMEDIATE").unwrap();
    for n in 0..6 {
        assert_has(&client.merge(&url, &set(&format!("v{n}"))).header("warning"), "the store is busy");
    }
    db.execute_batch("COMMIT").unwrap();
    // Had each waited, the store would have given up on the first by now.
    until("all are recorded", || entries(&proxy)[0]["objectCount"] == 7);
}

#[test]
fn a_write_whose_answer_never_comes_is_uncertain() {
    let namespace = cluster().namespace();
    let url = made(&namespace, "v");
    let relay = relay(cluster(), |seen| match seen.method().as_str() {
        "POST" => Some(full(504, "")),
        "PATCH" => Some(streamed(futures_util::stream::pending())),
        _ => None,
    });
    let mut proxy = relay.proxy(ON);
    proxy
        .client
        .apart(true)
        .call("POST", &namespace.path("configmaps"))
        .json(&json!({"metadata": {"name": "n"}}))
        .send()
        .expect(504);
    std::thread::scope(|scope| {
        let call = proxy.client.call("PATCH", &url).header("content-type", "application/merge-patch+json");
        scope.spawn(|| call.body(set("w").to_string()).try_send().is_ok());
        until("it is noted", || entries(&proxy).len() == 2);
        proxy.process.signal(Signal::KILL);
    });
    proxy.restart(|_| {});
    for (id, line) in [(1, "created configmaps/n"), (2, "changed configmaps/m")] {
        let expected = format!("{line} in {} (uncertain", namespace.name);
        assert_has(&proxy.admin(&format!("history {id}")).ok().stdout, &expected);
    }
}

#[test]
fn each_command_of_a_run_is_one_entry_with_its_words_and_without_its_secrets() {
    const VALUE: &str = "typed-on-the-command-line";
    let user = User::on(cluster(), ON);
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: NAME}}\n";
    user.home.write("two.yaml", ["a", "b"].map(|name| manifest.replace("NAME", name)).join("---\n"));
    user.home.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    user.home.write(
        "chart/templates/m.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: h}\nstringData: {a: {{ .Values.a }} }",
    );
    let sdk = "import sys\nfrom kubernetes import client, config\nconfig.load_kube_config()\nfor name in 'ab':\n    \
        api = client.CoreV1Api(client.ApiClient())\n    api.patch_namespaced_config_map(name, sys.argv[1], {'data': {'a': sys.argv[2]}})";
    user.home.write("sdk.py", sdk);
    let script = format!(
        "set -e; cd; kubectl -n NS apply -f two.yaml
         kubectl -n NS create secret generic s --from-literal a={VALUE}
         python3 sdk.py NS {VALUE}; python3 sdk.py NS other
         helm -n NS install web ./chart --set a=first; helm -n NS upgrade web ./chart --set a={VALUE}
         echo $KUBEPAWL_SESSION"
    );
    let ran = user.tool("kubepawl run -- sh -c").arg(script.replace("NS", &user.namespace.name)).ok();
    user.proxied("delete cm a").ok();
    let (entries, session) = (user.entries(), ran.stdout.lines().last().unwrap());
    let told: Vec<_> = entries
        .iter()
        .rev()
        .map(|it| format!("{}: {}", it["command"].as_str().unwrap(), it["summary"].as_str().unwrap()))
        .map(|line| line.replace(&user.namespace.name, "NS").replace(", in NS", ""))
        .collect();
    let expected = [
        "kubectl -n NS apply -f two.yaml: created 2 ConfigMaps",
        "kubectl -n NS create secret generic s --from-literal a=***: created secret/s",
        "python3 sdk.py ***: changed 2 ConfigMaps",
        "python3 sdk.py ***: changed 2 ConfigMaps",
        "helm -n NS install web ./chart --set a=***: created secret/h, with 1 Secret",
        "helm -n NS upgrade web ./chart --set a=***: changed secret/h, with 1 Secret; created 1 Secret",
        "kubectl -n NS delete cm a: deleted configmap/a",
    ];
    assert_eq!(told, expected);
    let is_of_the_run: Vec<_> = entries.iter().map(|entry| entry["session"] == session).collect();
    assert_eq!(is_of_the_run, [false, true, true, true, true, true, true]);
    assert_eq!(files_with(&user.home.path(STORE), VALUE), "");

    let encoded = user.get("secret s")["data"]["a"].as_str().unwrap().to_owned();
    for id in [&entries[1]["id"], &entries[5]["id"]] {
        let masked = user.tool(&format!("kubepawl history {id} --diff")).ok().stdout;
        assert!(
            masked.contains("***") && !masked.contains(&encoded) && !masked.contains("SDRzSU"),
            "{masked}"
        );
        let shown = user.tool(&format!("kubepawl history {id} --diff --show-secrets -o json")).json();
        assert_has(&shown["objects"].to_string(), &encoded);
    }
}

#[test]
fn a_secret_that_was_applied_is_masked_in_its_annotation_too() {
    let user = User::on(cluster(), ON);
    for value in ["old-value", "new-value"] {
        let secret = format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{a: {value}, b: same}}}}"
        );
        user.proxied("apply -f -").stdin(secret).ok();
    }
    let diff = user.tool("kubepawl history 2 --diff").ok().stdout;
    assert!(diff.contains("*** (after)") && !diff.contains("-value") && !diff.contains("same"), "{diff}");
}

#[test]
fn a_controller_stays_within_max_bytes_and_pushes_no_entry_of_a_person_out() {
    let (namespace, proxy) =
        (cluster().namespace(), cluster().proxy("rules: {undo: {mode: enforce, maxBytes: 100k}}"));
    let large = json!({"metadata": {"name": "large"}, "data": {"a": "x".repeat(30_000)}});
    cluster().direct.create(&namespace.path("configmaps"), &large);
    proxy.tool(&format!("kubectl -n {} label cm large a=b", namespace.name)).ok();
    let url = made(&namespace, "");
    let controller = proxy.client.with("user-agent", "manager/1");
    for n in 0..100 {
        assert_eq!(controller.merge(&url, &set(&format!("v{n}-{}", "x".repeat(500)))).header("warning"), "");
    }
    let db = rusqlite::Connection::open(proxy.file("state.db")).unwrap();
    let bytes: i64 = db.query_row("SELECT sum(length(body)) FROM bodies", [], |row| row.get(0)).unwrap();
    assert!(bytes <= 100_000, "{bytes}");
    assert_eq!(entries(&proxy).last().unwrap()["client"], "kubectl label");
    assert!(last_change(&proxy).last().unwrap().starts_with("+a: v99-"));
}

#[test]
fn what_the_policy_leaves_out_is_not_stored() {
    let user =
        User::on(cluster(), "rules: {undo: {mode: enforce, secrets: false, except: [{names: ['tmp-*']}]}}");
    for metadata in ["name: tmp-a", "generateName: tmp-"] {
        user.proxied("create -f -")
            .stdin(format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{{metadata}}}}}"))
            .ok();
    }
    user.proxied("label cm --all a=b").ok();
    assert_eq!(user.entries(), [Value::Null; 0]);
    user.proxied("create secret generic s --from-literal a=b").ok();
    user.proxied("label secret s a=b").ok();
    assert!(user.entries().iter().all(|entry| entry["whole"] == false));
    assert_eq!(user.stored().into_iter().map(|(_, clear)| clear).collect::<Vec<_>>(), ["", ""]);
}

#[test]
fn a_helm_upgrade_waits_for_one_read_of_ours_and_no_dry_run() {
    let user = User::on(cluster(), ON);
    user.home.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    user.home.write(
        "chart/templates/m.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: m}\ndata: {a: {{ .Values.a }} }",
    );
    let chart = user.home.path("chart");
    user.tool(&format!("helm -n NS install web {chart} --set a=one")).ok();
    user.tool(&format!("kubepawl run -- helm -n NS upgrade web {chart} --set a=two")).ok();
    // The install has made one of the updates.
    let records = eventually("the log has it all", || {
        let events = cluster().audit(&user.namespace.path("secrets/sh.helm"));
        (events.iter().filter(|event| event["verb"] == "update").count() >= 3).then_some(events)
    });
    let verbs: Vec<_> = records.iter().map(|event| &event["verb"]).collect();
    assert_eq!(verbs, ["update", "get", "update", "update"]);
}
