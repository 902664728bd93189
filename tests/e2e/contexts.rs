//! Several contexts behind one proxy, on two real control planes. Their audit logs say where each request went.

use crate::support::*;

/// A user with contexts on both clusters, and one namespace of the same name in each.
struct User {
    home: Scratch,
    namespace: String,
}

const CLUSTERS: [fn() -> &'static Cluster; 2] = [cluster, controlled];
const PROD: [bool; 2] = [true, false];
const STAGING: [bool; 2] = [false, true];

impl User {
    fn new() -> Self {
        let (home, namespace) = (Scratch::new(), cluster().namespace().name);
        controlled().direct.create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
        let [prod, staging] = CLUSTERS.map(|of| {
            format!("server: '{}', certificate-authority: {}", of().direct.url, of().file("ca.crt"))
        });
        let hanging = format!("[-c, 'touch {}; sleep 1000']", home.path("plugin-ran"));
        let kubeconfig = format!(
            "# Mine.
current-context: prod # for now
clusters:
- {{name: prod-cluster, cluster: {{{prod}, extensions: [{{name: tool, extension: {{readOnly: true}}}}]}}}}
- {{name: staging-cluster, cluster: {{{staging}}}}}
- {{name: dead-cluster, cluster: {{server: 'https://127.0.0.1:1'}}}}
users:
- {{name: root, user: {{token: root-token}}}}
- {{name: alice, user: {{token: alice-token}}}}
- {{name: broken, user: {{tokenFile: missing}}}}
- name: hanging
  user: {{exec: {{apiVersion: client.authentication.k8s.io/v1beta1, command: sh, args: {hanging}}}}}
contexts:
- name: prod
  context:
    cluster: prod-cluster
    user: root
    namespace: {namespace}
- {{name: staging, context: {{cluster: staging-cluster, user: root, namespace: {namespace}}}}}
- {{name: viewer, context: {{cluster: prod-cluster, user: alice, extensions: [{{name: note, extension: {{a: 1}}}}]}}}}
- {{name: dead, context: {{cluster: dead-cluster, user: root}}}}
- {{name: broken, context: {{cluster: staging-cluster, user: broken}}}}
- {{name: hanging, context: {{cluster: staging-cluster, user: hanging}}}}
"
        );
        home.write(".kube/config", kubeconfig);
        Self { home, namespace }
    }

    fn tool(&self, words: &str) -> Cmd {
        tool(words).env("HOME", self.home.path(""))
    }

    fn run(&self, flags: &str, script: &str) -> Cmd {
        self.tool(&format!("kubepawl run {flags} -- sh -ec")).arg(script)
    }

    fn serve(&self, flags: &str) -> Proxy {
        Proxy::start(&self.home.path(".kube/config"), "", flags, &[])
    }

    fn kubeconfig(&self) -> String {
        self.home.read(".kube/config")
    }

    /// Makes the ConfigMap `name` in both clusters, and says in which the audit log then has a delete of it.
    fn deleted_in(&self, name: &str, delete: impl FnOnce()) -> [bool; 2] {
        let maps = format!("/api/v1/namespaces/{}/configmaps", self.namespace);
        let url = format!("{maps}/{name}");
        CLUSTERS.iter().for_each(|of| _ = of().direct.create(&maps, &json!({"metadata": {"name": name}})));
        delete();
        CLUSTERS.map(|of| {
            let is_gone = !of().direct.exists(&url);
            let is_delete =
                |event: &Value| event["verb"] == "delete" && event["requestObject"]["dryRun"].is_null();
            until("the audit log agrees", || of().audit(&url).iter().any(is_delete) == is_gone);
            is_gone
        })
    }
}

fn view(command: Cmd) -> Value {
    command.arg("config").arg("view").arg("--raw").arg("-ojson").json()
}

fn entry<'a>(config: &'a Value, kind: &str, name: &str) -> &'a Value {
    &config[format!("{kind}s")].as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()[kind]
}

fn client_for(proxy: &Proxy, cluster: &str, context: &str) -> Client {
    let config = view(proxy.tool("kubectl"));
    let user = entry(&config, "context", context)["user"].as_str().unwrap();
    Client::new(
        entry(&config, "cluster", cluster)["server"].as_str().unwrap(),
        &proxy.files.read("state/ca.crt"),
    )
    .token(entry(&config, "user", user)["token"].as_str().unwrap())
}

#[test]
fn each_way_to_choose_a_context_reaches_its_cluster() {
    let user = User::new();
    let (ns, sdk) = (&user.namespace, repository("tests/clients/contexts.py"));
    let ways = [
        ("kubectl delete cm NAME".into(), PROD),
        ("kubectl --context staging delete cm NAME".into(), STAGING),
        (format!("kubectl --context staging delete --raw /api/v1/namespaces/{ns}/configmaps/NAME"), STAGING),
        (format!("python {} staging {ns} NAME", sdk.display()), STAGING),
        ("kubepawl run -- kubectl --context staging delete cm NAME".into(), STAGING),
        (
            "kubectl config use-context staging; kubectl delete cm NAME; kubectl config use-context prod"
                .into(),
            STAGING,
        ),
    ];
    for flags in ["--credentials proxy", "--credentials client"] {
        for (script, expected) in &ways {
            let name = format!("m{}", fastrand::u32(..));
            let delete = || _ = user.run(flags, &script.replace("NAME", &name)).ok();
            assert_eq!(user.deleted_in(&name, delete), *expected, "{flags} {script}");
        }
    }
    user.home.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    user.run("", "helm --kube-context staging install r ~/chart").ok();
    let release = format!("/api/v1/namespaces/{ns}/secrets/sh.helm.release.v1.r.v1");
    assert_eq!(CLUSTERS.map(|of| of().direct.exists(&release)), STAGING);
    assert!(!std::fs::exists(user.home.path("plugin-ran")).unwrap());
}

#[test]
fn names_namespaces_and_extensions_stay_and_no_two_clusters_share_a_url() {
    let user = User::new();
    let real = view(user.tool("kubectl"));
    for flags in ["", "--context staging"] {
        let generated = view(user.tool(&format!("kubepawl run {flags} -- kubectl")));
        for context in real["contexts"].as_array().unwrap() {
            let ours = entry(&generated, "context", context["name"].as_str().unwrap());
            assert!(
                ["cluster", "namespace", "extensions"].iter().all(|key| ours[key] == context["context"][key])
            );
        }
        let [prod, staging, dead] =
            ["prod", "staging", "dead"].map(|name| entry(&generated, "cluster", &format!("{name}-cluster")));
        assert!(
            prod["server"] != staging["server"]
                && prod["server"] != dead["server"]
                && staging["server"] != dead["server"]
        );
        assert!(
            prod["extensions"]
                .as_array()
                .unwrap()
                .contains(&entry(&real, "cluster", "prod-cluster")["extensions"][0])
        );
        assert!(!generated.to_string().contains("root-token"));
    }
}

#[test]
fn a_context_that_is_not_served_refuses_and_no_command_falls_back_to_the_old_cluster() {
    for (index, flags) in ["--context prod", "--context prod --credentials client"].into_iter().enumerate() {
        let user = User::new();
        for (n, script) in [
            "kubectl --context viewer delete cm NAME -n NS",
            "kubectl --cluster staging-cluster delete --raw /api/v1/namespaces/NS/configmaps/NAME",
            "kubectl config use-context staging; kubectl delete cm NAME",
        ]
        .into_iter()
        .enumerate()
        {
            let name = format!("m{index}{n}");
            let script = script.replace("NAME", &name).replace("NS", &user.namespace);
            let refused = || assert_has(&user.run(flags, &script).fails(), "kubepawl: this proxy ");
            assert_eq!(user.deleted_in(&name, refused), [false; 2], "{script}");
        }
    }
}

#[test]
fn a_token_gains_no_other_context_even_after_a_restart_with_more() {
    let user = User::new();
    let mut one = user.serve("--context viewer");
    let old = client_for(&one, "prod-cluster", "viewer");
    one.process.signal(rustix::process::Signal::TERM);
    one.process.wait();
    let all = user.tool(&format!("kubepawl serve --all-contexts --state-dir {}", one.file(""))).spawn();
    until("it listens", || !all.stdout().is_empty());
    assert_has(&old.get("/api/v1/secrets").status(403), "alice");
    client_for(&one, "prod-cluster", "prod").get("/api/v1/namespaces").expect(200);
    for context in ["viewer", "prod"] {
        client_for(&one, "staging-cluster", context).get("/version").status(401);
    }
}

#[test]
fn a_choice_under_run_changes_that_value_in_the_users_kubeconfig_and_nothing_else() {
    let user = User::new();
    let before = user.kubeconfig();
    assert_eq!(user.run("--context staging", "kubectl get namespace default").ok().stderr, "");
    assert_eq!(user.kubeconfig(), before);
    let ran = user
        .run(
            "",
            "kubectl config set-context --current --namespace scratch; kubectl config use-context staging",
        )
        .ok();
    let expected = before
        .replace("current-context: prod", "current-context: staging")
        .replace(&format!("    namespace: {}", user.namespace), "    namespace: scratch");
    assert_eq!((user.kubeconfig(), ran.stderr), (expected, String::new()));
    assert_eq!(user.deleted_in("m", || _ = user.run("", "kubectl delete cm m").ok()), STAGING);
}

#[test]
fn with_several_files_each_choice_goes_to_the_file_that_kubectl_would_change() {
    let script = "kubectl config use-context staging; kubectl config set-context viewer --namespace web";
    let [direct, proxied] = ["sh -ec", "kubepawl run -- sh -ec"].map(|shell| {
        let user = User::new();
        let files =
            [user.home.write("first", "kind: Config\napiVersion: v1\n"), user.home.path(".kube/config")];
        user.tool(shell).arg(script).env("KUBECONFIG", files.join(":")).ok();
        files.map(|file| {
            let config = view(user.tool(&format!("kubectl --kubeconfig {file}")));
            (config["current-context"].clone(), config.to_string().contains(r#""namespace":"web""#))
        })
    });
    assert_eq!(proxied, direct);
}

#[test]
fn a_switch_that_cannot_last_fails_the_command() {
    let user = User::new();
    user.home.write(".kube/config.lock", "");
    assert_has(&user.run("", "kubectl config use-context staging").fails(), "keeps its old context");
    let edit = user.tool("kubepawl run -- kubectl config set-context prod --cluster staging-cluster");
    assert_has(&edit.fails(), "context 'prod' was changed");
}

#[test]
fn other_edits_are_reported_and_kept_and_an_added_context_goes_around_the_proxy() {
    let user = User::new();
    let before = user.kubeconfig();
    let script = "kubectl config set-cluster new --server https://127.0.0.1:2; kubectl config set-credentials new --token s3cret
        kubectl config set-context new --cluster new --user new; kubectl config use-context new; kubectl config delete-context dead
        until kubepawl status | grep -q 'new goes around the proxy'; do sleep 0.1; done";
    let told = user.run("", script).ok().stderr;
    for part in [
        "goes around the proxy",
        "user 'new' was added",
        "context 'dead' was removed",
        "current context became 'new'",
    ] {
        assert_has(&told, part);
    }
    let copy = told.rsplit("copy=\"").next().unwrap().split('"').next().unwrap();
    assert_eq!(
        entry(&view(user.tool(&format!("kubectl --kubeconfig {copy}"))), "user", "new")["token"],
        "s3cret"
    );
    assert!(!told.contains("s3cret") && user.kubeconfig() == before);
    assert_has(&user.run("", "echo '{' >$KUBECONFIG").ok().stderr, "it cannot be read");
    assert_has(&user.run("", ": >$KUBECONFIG").ok().stderr, "it is empty");
    assert_eq!(user.kubeconfig(), before);
}

#[test]
fn serve_keeps_choices_ports_and_tokens_across_restarts() {
    let user = User::new();
    let (before, mut proxy) = (user.kubeconfig(), user.serve("--all-contexts"));
    let running = client_for(&proxy, "staging-cluster", "staging");
    proxy.tool("kubectl config use-context staging").ok();
    proxy.tool("kubectl config set-context --current --namespace scratch").ok();
    proxy.tool("kubectl config set-credentials added --token t").ok();
    proxy.restart(|_| {});
    proxy.logged("user 'added' was added");
    proxy.restart(|_| {});
    let config = view(proxy.tool("kubectl"));
    assert_eq!(
        [&config["current-context"], &entry(&config, "context", "staging")["namespace"]],
        ["staging", "scratch"]
    );
    running.get("/version").expect(200);
    assert_eq!(proxy.status()["upstream"]["server"], controlled().direct.url);
    assert_eq!(user.kubeconfig(), before);
}

#[test]
fn a_choice_in_serve_outlasts_the_users_own_switches_and_a_run_but_not_a_new_flag() {
    let user = User::new();
    let (state, port) =
        (user.home.path("state"), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let served = |flags: &str, script: &str| {
        let serve = user
            .tool(&format!("kubepawl serve --all-contexts --state-dir {state} --listen {port} {flags}"))
            .spawn();
        until("it listens", || !serve.stdout().is_empty());
        let generated = |words| user.tool(words).env("KUBECONFIG", format!("{state}/kubeconfig"));
        generated("sh -ec").arg(script).ok();
        let config = view(generated("kubectl"));
        assert_eq!(entry(&config, "cluster", "prod-cluster")["server"], format!("https://{port}"));
        config["current-context"].clone()
    };
    served("", "kubectl config use-context staging");
    for own in ["staging", "prod"] {
        user.tool(&format!("kubectl config use-context {own}")).ok();
        assert_eq!(served("", ""), "staging");
    }
    user.run(&format!("--state-dir {state}"), "").ok();
    assert_eq!(served("", ""), "staging");
    assert_eq!(served("--context prod", ""), "prod");
}

#[test]
fn run_tells_of_a_switch_from_outside_and_of_a_flag_that_goes_around_it() {
    let user = User::new();
    let outside = "sleep 0.1; KUBECONFIG= kubectl config use-context staging";
    assert_has(&user.run("", outside).ok().stderr, "was switched meanwhile");
    let flag = format!("kubepawl run -- kubectl --kubeconfig {} get cm", user.home.path(".kube/config"));
    assert_has(&user.tool(&flag).ok().stderr, "goes around the proxy");
    for strict in ["run --read-only", "run --locked", "run --read-only -- kubepawl run"] {
        assert_has(&user.tool(&flag.replacen("run", strict, 1)).fails(), "this is not run");
    }
}

#[test]
fn a_state_directory_of_release_0_1_keeps_its_token_port_and_namespace() {
    let user = User::new();
    let mut proxy = user.serve("");
    let old = client_for(&proxy, "prod-cluster", "prod");
    proxy.restart(|files| {
        let mut identity: Value = serde_json::from_str(&files.read("state/identity.json")).unwrap();
        identity.as_object_mut().unwrap().retain(|key, _| key != "context" && key != "ports");
        files.write("state/identity.json", identity.to_string());
        std::fs::remove_file(files.path("state/kubeconfig.json")).unwrap();
        let entries = "clusters: [{name: kubepawl, cluster: {server: 'https://127.0.0.1:1'}}]\nusers: [{name: kubepawl, user: {token: t}}]";
        let context = "{name: prod, context: {cluster: kubepawl, user: kubepawl, namespace: scratch}}";
        files.write("state/kubeconfig", format!("current-context: prod\ncontexts: [{context}]\n{entries}"));
    });
    old.get("/api/v1/namespaces").expect(200);
    assert_eq!(entry(&view(proxy.tool("kubectl")), "context", "prod")["namespace"], "scratch");
    assert!(!proxy.process.stderr().contains("WARN"));
}

#[test]
fn a_broken_dead_or_hanging_context_costs_the_others_nothing() {
    let user = User::new();
    assert_has(&user.run("", "kubectl --context broken get pods").fails(), "tokenFile");
    assert_has(&user.run("", "kubectl --context dead get --raw /version").fails(), "cannot be reached");
    for current in ["broken", "dead", "hanging"] {
        user.run("", &format!("kubectl config use-context {current}")).ok();
        user.run("", "kubectl --context prod get namespace default").ok();
    }
    assert!(!std::fs::exists(user.home.path("plugin-ran")).unwrap());
    let proxy = user.serve("--all-contexts");
    let _waiting = proxy.tool("kubectl get pods").spawn();
    until("the plugin runs", || std::fs::exists(user.home.path("plugin-ran")).unwrap());
    proxy.tool("kubectl --context staging get namespace default").ok();
    user.home.write(".kube/missing", "root-token");
    proxy.tool("kubectl --context broken get namespace default").ok();
    // A mended kubeconfig stops the plugin.
    user.home.write(".kube/config", user.kubeconfig().replace("user: hanging}", "user: root}"));
    proxy.tool("kubectl get pods").ok();
}

#[test]
fn selectors_take_contexts_and_all_that_is_told_names_the_context() {
    let user = User::new();
    let limits = "[{name: none, max: 0, match: [{contexts: ['pro*']}]}, {name: one, max: 1, per: 1h, latch: true, match: [{contexts: [staging]}]},
        {name: typo, max: 1, match: [{contexts: [stagging]}]}]";
    let policy = format!("rules: {{deleteBudget: {{mode: enforce, limits: {limits}}}}}");
    let proxy = Proxy::start(
        &user.home.path(".kube/config"),
        &policy,
        "--all-contexts",
        &[("OTEL_TRACES_EXPORTER", "console")],
    );
    let tail = proxy.admin("tail -o json --context staging").spawn();
    until("it listens", || tail.stderr().contains("waiting"));
    let delete = || {
        assert_has(&proxy.tool("kubectl delete cm m").fails(), "max 0");
        proxy.tool("kubectl --context staging delete cm m").ok();
    };
    assert_eq!(user.deleted_in("m", delete), STAGING);
    let latched = || {
        assert_has(
            &proxy.tool("kubectl --context staging delete cm n").fails(),
            "budget reset one --context staging",
        )
    };
    assert_eq!(user.deleted_in("n", latched), [false; 2]);

    until("tail tells", || tail.stdout().contains("refused"));
    assert!(tail.stdout().lines().all(|line| line.contains(r#""context":"staging""#)));
    proxy.logged(r#"kubepawl.context="staging""#);
    assert_has(&proxy.logged("max 0"), r#"context="prod""#);
    assert_eq!(
        ["prod", "staging"]
            .map(|name| proxy.metric(&format!(r#"budget_latched{{limit="one",context="{name}"}}"#))),
        [0.0, 1.0]
    );
    let status = proxy.admin("status -o json --context staging").json();
    assert_eq!(
        (&status["upstream"]["context"], &status["limits"][1]["latched"]),
        (&json!("staging"), &json!(true))
    );
    assert_has(&status["policyWarnings"].to_string(), "stagging");
    assert_has(&proxy.admin("status --context nowhere").fails(), "does not serve");
    let explain = |context| {
        proxy.admin(&format!("explain DELETE /api/v1/nodes/n --uid 1 --context {context}")).ok().stdout
    };
    assert!(explain("prod").contains("max 0") && !explain("viewer").contains("max 0"));
    assert_has(&proxy.admin("budget reset one --context staging").ok().stdout, "was latched");
}

#[test]
fn contexts_of_one_cluster_share_what_is_known_of_it_but_no_answer() {
    let user = User::new();
    user.home.write(".kube/config", user.kubeconfig().replace("user: alice,", "user: root,"));
    let proxy = user.serve("--all-contexts");
    let [first, second] = ["prod", "viewer"].map(|context| client_for(&proxy, "prod-cluster", context));
    let maps = format!("/api/v1/namespaces/{}/configmaps", user.namespace);
    first.create(&maps, &json!({"metadata": {"name": "m"}}));
    second.delete(&format!("{maps}/m")).expect(200);
    second.create(&maps, &json!({"metadata": {"name": "m"}}));
    first.delete(&format!("{maps}/m")).expect(200);

    let user = User::new();
    user.home.write(".kube/config", user.kubeconfig().replace("alice-token", "wrong"));
    let proxy = user.serve("--all-contexts");
    client_for(&proxy, "prod-cluster", "prod").get("/apis").expect(200);
    client_for(&proxy, "prod-cluster", "viewer").get("/apis").status(401);
}

#[test]
fn each_cluster_keeps_one_kubectl_cache_of_its_own() {
    let user = User::new();
    let linked = "until [ $(ls $KUBECACHEDIR/discovery | wc -l) = 3 ]; do sleep 0.01; done";
    concurrently(3, |_| {
        user.run("", &format!("{linked}; kubectl get cm; kubectl --context staging get cm")).ok()
    });
    let caches = user.tool("sh -c 'cd ~/.kube/cache/discovery; ls */servergroups.json'").ok().stdout;
    let mut expected = CLUSTERS.map(|of| {
        format!("{}/servergroups.json\n", of().direct.url.replace("https://", "").replace(':', "_"))
    });
    expected.sort();
    assert_eq!(caches, expected.concat());
}

/// With the contexts `c0` to `c299` too, each of a cluster that is dead.
fn user_of_many_clusters() -> User {
    let user = User::new();
    let clusters: String = (0..300)
        .map(|n| format!("- {{name: c{n}, cluster: {{server: 'https://127.0.0.1:1/cluster-{n}'}}}}\n"))
        .collect();
    let contexts: String =
        (0..300).map(|n| format!("- {{name: c{n}, context: {{cluster: c{n}, user: root}}}}\n")).collect();
    user.home.write(
        ".kube/config",
        user.kubeconfig().replace("users:\n", &format!("{clusters}users:\n")) + &contexts,
    );
    user
}

#[test]
fn more_clusters_than_the_limit_on_open_files_leave_the_child_its_own_limit() {
    let script = "ulimit -Sn 256; kubepawl run -- sh -ec 'kubectl get cm >&2; ulimit -Sn'";
    assert_eq!(user_of_many_clusters().tool("sh -c").arg(script).ok().stdout, "256\n");
}

#[test]
fn among_many_clusters_each_port_leads_to_its_own() {
    let script = "kubectl --context staging get cm >&2
        for n in 0 150 299; do ! kubectl --context c$n get --raw /api/v1/pods 2>&1; done";
    let said = user_of_many_clusters().run("", script).ok().stdout;
    assert_eq!(said.lines().count(), 3, "{said}");
    for (line, n) in said.lines().zip([0, 150, 299]) {
        assert_has(line, &format!("/cluster-{n}"));
    }
}

#[test]
fn too_few_open_files_for_the_clusters_are_named_and_nothing_is_left_behind() {
    let script = "cd; mkdir runs; export XDG_RUNTIME_DIR=$PWD/runs
        for limit in 64 320; do (ulimit -n $limit; ! kubepawl run -- true 2>&1); done
        for n in 1 2 3; do (ulimit -n 359; kubepawl run -- true); done
        rmdir runs";
    let said = user_of_many_clusters().tool("sh -ec").arg(script).ok().stdout;
    for limit in [64, 320] {
        assert_has(&said, &format!("303 clusters need 359 open files, and the limit is {limit}"));
    }
}

#[test]
fn a_damaged_identity_is_logged_by_the_start_that_replaces_it() {
    let user = User::new();
    user.home.write("state/identity.json", "junk");
    user.home.write("bad.yaml", "rules: {nope: 1}");
    user.tool("sh -ec 'cd; ! kubepawl serve --state-dir state --policy bad.yaml'").ok();
    let serve = user.tool("sh -c 'cd; exec kubepawl serve --state-dir state'").spawn();
    until("it is logged", || serve.stderr().contains("identity.json is damaged"));
}

#[test]
fn each_cluster_has_its_own_address_on_a_host_of_any_length() {
    let user = User::new();
    let config = view(user.tool("kubepawl run --context prod --listen 127.0.100.100:0 -- kubectl"));
    let server = |name| entry(&config, "cluster", name)["server"].as_str().unwrap();
    let port = |url: &str| url.strip_prefix("https://127.0.100.100:").unwrap().parse::<u16>().unwrap();
    let refusing = server("staging-cluster").strip_suffix("/not-served/staging-cluster").unwrap();
    assert_ne!(port(server("prod-cluster")), port(refusing));
}

#[test]
fn a_start_that_fails_on_a_port_leaves_no_admin_socket() {
    let (user, taken) = (User::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    for flag in ["--listen", "--metrics-listen"] {
        let (dir, at) = (user.home.path("state"), taken.local_addr().unwrap());
        assert_has(
            &user.tool(&format!("kubepawl serve --state-dir {dir} {flag} {at}")).fails(),
            "cannot listen",
        );
        assert!(!std::fs::exists(format!("{dir}/admin.sock")).unwrap(), "{flag}");
    }
}
