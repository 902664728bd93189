//! The admin API, and the policy's life.

use rustix::process::Signal;

use crate::support::*;

fn min_seconds(proxy: &Proxy) -> Value {
    proxy.admin("policy get -o json").json()["rules"]["gracePeriod"]["minSeconds"].take()
}

fn grace(seconds: u32) -> String {
    format!("rules: {{gracePeriod: {{minSeconds: {seconds}}}}}")
}

#[test]
fn grpcurl_changes_min_seconds_and_the_next_delete_shows_it() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy("warnings: false"));
    let watch = proxy.grpcurl("WatchPolicy", &json!({})).spawn();
    until("the first policy is sent", || watch.stdout().contains("SOURCE_FILE"));
    let update = json!({"policy": {"rules": {"gracePeriod": {"minSeconds": 5}}}, "updateMask": {"paths": ["rules.grace_period.min_seconds"]}});
    let effective = proxy.grpcurl("UpdatePolicy", &update).json()["effective"].take();
    assert_eq!(
        (&effective["source"], &effective["policy"]["warnings"]),
        (&json!("SOURCE_API"), &json!(false))
    );
    namespace.pod("p");
    assert_eq!(
        cluster().received(&proxy.client.delete(&namespace.path("pods/p?gracePeriodSeconds=0")))["gracePeriodSeconds"],
        5
    );
    proxy.logged("rules.gracePeriod.minSeconds: 1 -> 5");
    until("the change is sent", || watch.stdout().contains("\"minSeconds\": 5"));
    assert_eq!(proxy.grpcurl("ResetPolicy", &json!({})).json()["effective"]["source"], "SOURCE_FILE");
    assert_eq!(proxy.status()["rules"][1]["changed"], 1);
    let services = tool(&format!("grpcurl -plaintext unix://{} list", proxy.file("admin.sock"))).ok().stdout;
    assert_has(&services, "grpc.health.v1.Health");
    assert_has(&services, "grpc.reflection.v1");
}

#[test]
fn health_and_both_versions_of_reflection_answer() {
    let proxy = StandIn::agreeable().proxy("");
    let socket = proxy.file("admin.sock");
    assert_eq!(
        tool(&format!("grpcurl -plaintext unix://{socket} grpc.health.v1.Health/Check")).json()["status"],
        "SERVING"
    );
    for version in ["v1", "v1alpha"] {
        let url = format!("http://localhost/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let call = format!(
            "curl -s --http2-prior-knowledge --unix-socket {socket} -H content-type:application/grpc --data-binary @- {url}"
        );
        // One frame that asks for the list of services.
        assert_has(&tool(&call).stdin("\0\0\0\0\x02\x3a\0").ok().stdout, "kubepawl.admin.v1.AdminService");
    }
}

#[test]
fn an_invalid_policy_gets_a_violation_per_field_and_the_old_one_stays() {
    let proxy = StandIn::agreeable().proxy(&grace(3));
    let rules = json!({"gracePeriod": {"minSeconds": 0, "stuckAfter": "-1s"}, "jobDeadline": {"mode": "MODE_ENFORCE"}});
    let error = proxy.grpcurl("UpdatePolicy", &json!({"policy": {"rules": rules}})).fails();
    for expected in [
        "InvalidArgument",
        "BadRequest",
        "rules.gracePeriod.minSeconds",
        "rules.gracePeriod.stuckAfter",
        "rules.jobDeadline.seconds",
    ] {
        assert_has(&error, expected);
    }
    for request in [
        json!({}),
        json!({"policy": {}, "updateMask": {"paths": ["rules.nothing"]}}),
        json!({"policy": {}, "ttl": "0s"}),
    ] {
        assert_has(&proxy.grpcurl("UpdatePolicy", &request).fails(), "InvalidArgument");
    }
    assert_has(
        &proxy.admin("policy apply --dry-run -f -").stdin(grace(9)).ok().stdout,
        "rules.gracePeriod.minSeconds: 3 -> 9\nnot applied",
    );
    assert_eq!(min_seconds(&proxy), 3);
}

#[test]
fn of_writers_with_one_etag_exactly_one_wins() {
    let proxy = StandIn::agreeable().proxy("");
    let update = json!({"policy": {"events": true}, "etag": proxy.status()["policy"]["etag"]});
    let errors = concurrently(4, |_| proxy.grpcurl("UpdatePolicy", &update).run().stderr);
    assert_eq!(errors.iter().filter(|error| error.contains("Aborted")).count(), 3, "{errors:?}");
    assert!(errors.contains(&String::new()));
}

#[test]
fn hundreds_of_updates_under_load_fail_no_request_and_mix_no_two_policies() {
    let policies = [
        "rules: {gracePeriod: {minSeconds: 2}}",
        "{warnings: false, rules: {gracePeriod: {minSeconds: 3}, uidPrecondition: {mode: disabled}}}",
    ];
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(policies[0]));
    namespace.pod("p");
    let files = [0, 1].map(|n| proxy.files.write(&format!("{n}.yaml"), policies[n]));
    let apply = |n: usize| _ = proxy.admin(&format!("policy apply -f {}", files[n % 2])).ok();
    let delete =
        || proxy.client.delete(&namespace.path("pods/p?gracePeriodSeconds=0&dryRun=All")).expect(200);
    let replies = std::thread::scope(|threads| {
        let updates = threads.spawn(|| (1..=200).for_each(apply));
        concurrently(2, |_| std::iter::from_fn(|| (!updates.is_finished()).then(delete)).collect::<Vec<_>>())
    });
    assert_eq!(proxy.metric("policy_reloads_total{result=\"ok\"}"), 200.0);
    let warned: std::collections::HashMap<_, _> = replies
        .iter()
        .flatten()
        .map(|reply| (reply.header("audit-id"), !reply.header("warning").is_empty()))
        .collect();
    let seen =
        cluster().audit(&namespace.name).into_iter().filter(|event| event["verb"] == "delete").map(|event| {
            let sent = &event["requestObject"];
            (
                sent["gracePeriodSeconds"].as_i64().unwrap(),
                sent["preconditions"].is_object(),
                warned[event["auditID"].as_str().unwrap()],
            )
        });
    assert_eq!(seen.collect::<std::collections::BTreeSet<_>>(), [(2, true, true), (3, false, false)].into());
}

#[test]
fn the_file_reloads_through_a_symlink_swap_and_a_bad_one_keeps_the_last_good() {
    let (upstream, files) = (StandIn::agreeable(), Scratch::new());
    let swap = |name: &str, content: &str| {
        files.write(&format!("{name}/policy.yaml"), content);
        std::os::unix::fs::symlink(name, files.path("next")).unwrap();
        std::fs::rename(files.path("next"), files.path("..data")).unwrap();
    };
    swap("one", &grace(2));
    std::os::unix::fs::symlink("..data/policy.yaml", files.path("policy.yaml")).unwrap();
    let proxy = Proxy::start(
        &upstream.plain_kubeconfig(),
        "",
        &format!("--policy {}", files.path("policy.yaml")),
        &[],
    );
    proxy.admin("policy apply -f -").stdin(grace(8)).ok();
    for (name, content, problem) in
        [("half", "rules: {gracePer", "line 1"), ("empty", "", "the file is empty")]
    {
        swap(name, content);
        until("it is reported", || proxy.admin("status").ok().stdout.contains(problem));
        assert_eq!(min_seconds(&proxy), 8);
    }
    proxy.logged("the last good policy stays");
    swap("two", &grace(4));
    until("the file wins", || min_seconds(&proxy) == 4);
    assert_eq!(proxy.status()["policyFileError"], "");
}

#[test]
fn an_applied_policy_and_its_ttl_survive_sigkill() {
    let upstream = StandIn::agreeable();
    let mut proxy = upstream.proxy("");
    proxy.admin("policy apply -f -").stdin(grace(2)).ok();
    proxy.admin("policy apply --for 6s -f -").stdin(grace(3)).ok();
    proxy.restart(|_| {});
    let printed = proxy.admin("policy get").ok().stdout;
    assert!(printed.contains(", until ") && printed.contains("minSeconds: 3"), "{printed}");
    until("the previous one returns", || min_seconds(&proxy) == 2);
    assert_has(&proxy.admin("policy apply -f -").stdin(printed).ok().stdout, "minSeconds: 2 -> 3\napplied");

    proxy.restart(|files| _ = files.write("state/policy.json", "{\"version\": 1, \"appl"));
    assert_has(&proxy.admin("status").ok().stdout, "policy.json is damaged");
    assert_eq!(proxy.files.read("state/policy.json.damaged-1"), "{\"version\": 1, \"appl");
}

#[test]
fn explain_shows_what_live_traffic_gets_and_sends_nothing() {
    let upstream = StandIn::start(|_| full(200, r#"{"metadata":{"uid":"u-1"}}"#));
    let proxy = upstream
        .proxy("rules: {deleteBudget: {limits: [{name: nodes, max: 0, match: [{resources: [nodes]}]}]}}");
    let url = "/api/v1/namespaces/n/pods/p?gracePeriodSeconds=0&dryRun=All";
    let explained = proxy.admin(&format!("explain DELETE '{url}' --uid u-1 -o json")).json();
    assert_has(
        &proxy.admin(&format!("explain DELETE '{url}' --pod-overdue 1m")).ok().stdout,
        "gracePeriod passed",
    );
    assert_has(&proxy.admin("explain delete /api/v1/nodes/n").ok().stdout, "refused with 403");
    assert_has(&proxy.admin("explain DELETE pods").fails(), "expected a path");
    assert_eq!(upstream.seen("").len(), 0);
    proxy.client.delete(url).expect(200);
    let live = upstream.seen("").pop().unwrap();
    assert_eq!(explained["request"]["url"], live.uri().path_and_query().unwrap().as_str());
    assert_eq!(explained["request"]["body"], str::from_utf8(live.body()).unwrap());
}

#[test]
fn explain_lets_a_finalize_pass_that_keeps_the_contents_finalizer() {
    let proxy = StandIn::agreeable().proxy("rules: {namespaceDeletion: {mode: enforce}}");
    for (kept, refused) in [(json!([]), true), (json!(["kubernetes"]), false)] {
        let body = base64::Engine::encode(
            &base64::engine::general_purpose::STANDARD,
            json!({"spec": {"finalizers": kept}}).to_string(),
        );
        let request = json!({"method": "PUT", "url": "/api/v1/namespaces/n/finalize", "body": body});
        let answer = proxy
            .grpcurl("Explain", &json!({"request": request, "facts": {"namespaceHeldBy": ["content"]}}))
            .json();
        assert_eq!(answer["refusal"].is_object(), refused);
    }
}

#[test]
fn a_slow_tail_loses_decisions_and_is_told_how_many() {
    let upstream = StandIn::agreeable();
    let proxy = upstream.proxy("rules: {uidPrecondition: {mode: disabled}}");
    let [all, filtered] =
        ["tail -o json", "tail --rule gracePeriod -n 'b*'"].map(|words| proxy.admin(words).spawn());
    until("both listen", || all.stderr().contains("waiting") && filtered.stderr().contains("waiting"));
    all.signal(Signal::STOP);
    let padded = proxy.client.with("audit-id", "x").with("user-agent", &"x".repeat(2000));
    concurrently(8, |_| {
        (0..400).for_each(|_| {
            _ = padded.delete(&format!("/api/v1/namespaces/a/pods/{}", "p".repeat(250))).expect(200)
        })
    });
    all.signal(Signal::CONT);
    let count = |line: &str| {
        serde_json::from_str::<Value>(line).map_or(0, |event| event["lost"].as_u64().unwrap_or(1))
    };
    until("all are accounted for", || all.stdout().lines().map(count).sum::<u64>() == 3200);
    assert_has(&all.stdout(), "{\"lost\":");
    for namespace in ["a", "b"] {
        proxy.client.delete(&format!("/api/v1/namespaces/{namespace}/pods/p%0Aforged?gracePeriodSeconds=0"));
    }
    until("one is printed", || filtered.stdout().ends_with("forced\n"));
    let printed = filtered.stdout();
    let [line] = printed.lines().filter(|line| !line.contains("were lost")).collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    assert_has(line, "delete pods/p\\nforged in b (200) gracePeriod changed");
}

#[test]
fn tcp_needs_a_token_and_beyond_loopback_tls() {
    let (upstream, pki) = (StandIn::agreeable(), Pki::new(&["127.0.0.1"]));
    let (kubeconfig, files) = (upstream.plain_kubeconfig(), &upstream.files);
    let token = format!("--admin-token-file {}", files.write("token", "sesame\n"));
    let serve = |flags: &str| kubepawl(&format!("serve --kubeconfig {kubeconfig} {flags}")).fails();
    assert_has(&serve("--admin 127.0.0.1:0"), "needs a token");
    assert_has(&serve(&format!("--admin 0.0.0.0:0 {token}")), "needs TLS");
    let tls = format!(
        "--admin-tls-cert-file {} --admin-tls-key-file {}",
        files.write("crt", pki.certificate),
        files.write("key", pki.key)
    );
    for (server, client) in [
        (String::new(), String::new()),
        (tls, format!("--admin-ca-file {}", files.write("admin-ca", pki.ca))),
    ] {
        let proxy = Proxy::start(&kubeconfig, "", &format!("--admin 127.0.0.1:0 {token} {server}"), &[]);
        let status =
            |flags: &str| kubepawl(&format!("status --admin {} {client} {flags}", proxy.address_of("admin")));
        status(&token).ok();
        assert_has(&status("").fails(), "admin token");
        assert_has(
            &status(&format!("--admin-token-file {}", files.write("wrong", "other"))).fails(),
            "admin token",
        );
    }
}
