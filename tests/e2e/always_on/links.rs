//! A link runs the real program, behind a proxy if it needs one.

use super::*;

#[test]
fn scripts_xargs_timeout_and_a_kubeconfig_flag_are_all_protected() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    protected(&namespace, "kept");
    laptop.script("bin/tidy", "kubectl delete configmap kept");
    for command in [
        "tidy",
        "echo kept | xargs kubectl delete configmap",
        "timeout 80 kubectl delete configmap kept",
        "KUBECONFIG=/none kubectl --kubeconfig ~/config delete configmap kept",
        "KUBECONFIG=/none kubectl delete configmap kept --kubeconfig=<(cat ~/config)",
        "KUBECONFIG=/none:<(cat ~/config) kubectl delete configmap kept",
        "TMPDIR=/gone XDG_RUNTIME_DIR=/gone kubectl delete configmap kept",
        "mkdir -p ~/.kube; cp config ~/.kube; env -u KUBECONFIG kubectl delete configmap kept",
    ] {
        assert_has(&laptop.sh(command).fails(), REFUSAL);
    }
    assert!(cluster().direct.exists(&namespace.path("configmaps/kept")));
}

#[test]
fn each_command_has_its_own_entry_and_the_policy_and_kubeconfig_as_they_are_now() {
    let (first, second) = (cluster().namespace(), cluster().namespace());
    let laptop = Laptop::in_namespace(&first);
    for (namespace, name) in [(&first, "a"), (&second, "a"), (&second, "b")] {
        namespace.config_map(name);
    }
    let switch = format!("kubectl config set-context --current --namespace {}", second.name);
    laptop.sh(&format!("kubectl delete configmap a; {switch}; kubectl delete configmap a")).ok();
    let history = laptop.sh("kubepawl history").ok().stdout;
    assert_eq!(history.lines().filter(|line| line.contains("configmap")).count(), 2, "{history}");
    laptop.sh("kubepawl undo").ok();
    let has_it = |namespace: &Namespace<'_>| cluster().direct.exists(&namespace.path("configmaps/a"));
    assert!(!has_it(&first) && has_it(&second));

    let guard = "rules: {protect: {guards: [{name: mine, match: [{names: [b]}]}]}}";
    laptop.home.write(".config/kubepawl/policy.yaml", guard);
    assert_has(&laptop.sh("kubectl delete configmap b").fails(), "guard \"mine\"");
    laptop.home.write(".config/kubepawl/policy.yaml", "rules: [");
    assert_has(&laptop.sh("kubectl delete configmap b").fails(), "policy.yaml");
    assert!(cluster().direct.exists(&second.path("configmaps/b")));
}

#[test]
fn a_program_prints_and_ends_as_it_does_directly() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    namespace.config_map("there");
    laptop.sh("kubectl config set-context other --cluster $(kubectl config get-clusters | tail -1) --user $(kubectl config get-users | tail -1) --namespace kube-public").ok();
    for command in [
        "kubectl get configmap there -o yaml",
        "kubectl get configmap absent",
        "kubectl get --no-such-flag",
        "kubectl --context other get configmap absent -o name",
        "kubectl --context absent get configmap",
        "kubectl --kubeconfig absent get configmap",
        "echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: piped}}' | kubectl create -o name --dry-run=server -f -",
        "kubectl __complete get configmap th",
        "kubectl config view --raw",
        "kubectl cluster-info",
        "kubectl auth whoami",
        "helm list",
    ] {
        let ran = [laptop.tool("bash -c").arg(command), laptop.sh(command)].map(Cmd::run);
        let [direct, linked] = ran.map(|ran| (ran.code, ran.stdout, ran.stderr));
        assert_eq!(direct, linked, "{command}");
    }
}

#[test]
fn a_command_that_needs_no_cluster_starts_no_proxy_and_reads_no_policy() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    laptop.home.write(".config/kubepawl/policy.yaml", "rules: [");
    let commands = "kubectl version --client; kubectl config view; kubectl completion bash; kubectl get --help; \
                    kubectl __complete ge; helm version; helm create chart; helm template chart";
    laptop.sh(commands).ok();
    assert_eq!(laptop.background(), Value::Null);
}

#[test]
fn a_flag_with_credentials_of_its_own_works_and_says_in_one_line_that_it_is_not_covered() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    let said =
        laptop.sh(&format!("KUBECONFIG=<(kubectl config view --flatten) {READ} --token mine")).ok().stderr;
    assert_has(&said, "with --token, kubectl goes around the proxy");
    assert_eq!(said.lines().count(), 1);
    assert_eq!(upstream.seen("/pods")[0].headers()["authorization"], "Bearer mine");
    let passed_on = format!("kubepawl run --credentials client -- {READ} --token mine");
    assert_eq!(laptop.sh(&passed_on).ok().stderr, "");
}

#[test]
fn a_switch_of_context_meanwhile_neither_moves_a_command_nor_is_undone_by_it() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    let switch = format!("kubectl --kubeconfig {} config", laptop.kubeconfig);
    laptop.script(
        "bin/kubectl-long",
        &format!("{switch} set-context other && {switch} use-context other && {READ}"),
    );
    let ran = laptop.sh("kubectl long; kubectl config current-context").ok();
    assert!(ran.stdout.ends_with("{}other\n") && ran.stderr.is_empty(), "{ran:?}");
}

#[test]
fn with_no_terminal_the_allow_command_that_a_refusal_prints_lets_the_next_through() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    protected(&namespace, "kept");
    let refusal = laptop.sh("setsid --wait kubectl delete configmap kept").fails();
    let allow = refusal[refusal.find("kubepawl allow").unwrap()..].lines().next().unwrap();
    laptop.sh(&format!("{allow}; kubectl delete configmap kept")).ok();
}

#[test]
fn a_plugins_kubectl_and_one_in_a_run_get_no_second_proxy() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    laptop.script("bin/kubectl-outer", "echo $KUBECONFIG; kubectl inner");
    laptop.script("bin/kubectl-inner", &format!("echo $KUBECONFIG; {READ} >/dev/null"));
    for command in ["kubectl outer", "kubepawl run -- kubectl outer"] {
        let printed = laptop.sh(command).ok().stdout;
        let [outer, inner] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
        assert!(outer == inner && outer != laptop.kubeconfig, "{printed}");
    }
}

#[test]
fn a_link_never_calls_itself_whichever_side_of_it_a_shim_is_on() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    protected(&namespace, "kept");
    // As asdf's does for the version `system`. It stays on PATH for what it starts, as mise's does.
    let next = r#"next=$(PATH=$(echo "$PATH" | sed "s|$HOME/shims:||g") command -v kubectl)"#;
    laptop.script("shims/kubectl", &format!("echo shim >&2; {next}; exec \"$next\" \"$@\""));
    for path in ["$HOME/shims:$PATH", "${PATH/:/:$HOME/shims:}"] {
        let said = laptop.sh(&format!("PATH={path}; kubectl delete configmap kept")).fails();
        assert_has(&said, REFUSAL);
        assert_eq!(said.matches("shim\n").count(), 1, "{said}");
    }
    laptop.script("bin/kubectl", "exec kubectl again \"$@\"");
    assert_has(&laptop.sh("kubectl config").fails(), "kubectl keeps calling itself");
}

#[test]
fn only_installed_programs_are_linked_and_any_can_be_added() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    laptop.script("bin/mine", r#"test "$KUBECONFIG" = "$KUBEPAWL_RUN" && exit 7"#);
    let add = r#"eval "$(kubepawl shellenv --link mine --link absent)""#;
    assert_eq!(laptop.sh(&format!("{add}; command -v absent || mine")).run().code, 7);
    let removed = laptop.sh(&format!("{add}; rm bin/mine; mine")).run();
    assert!(removed.code == 127 && removed.stderr.contains("mine is not installed"), "{removed:?}");
    assert_has(&laptop.tool("kubepawl shellenv --link ../a").fails(), "with no directory");
}

#[test]
fn status_shows_the_links_and_what_is_held_and_stop_ends_it() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    assert_has(&laptop.sh("kubepawl status").ok().stdout, "the next command starts one");
    let pid = laptop.warm_up();
    let status = laptop.sh("kubepawl status").ok().stdout;
    for expected in
        ["kubectl", &format!("{pid}, in the background"), &format!(":{} (context c), 1 open", upstream.port)]
    {
        assert_has(&status, expected);
    }
    laptop.script("first/kubectl", "");
    assert_has(
        &laptop.sh("PATH=~/first:$PATH kubepawl status").ok().stdout,
        "first/kubectl and not its link",
    );
    let modes = laptop.sh("cd .local/state/kubepawl; stat -c %a background background/socket").ok().stdout;
    assert_eq!(modes, "700\n600\n");

    assert_has(&laptop.sh("kubepawl stop").ok().stdout, "has ended");
    until("it has ended", || has_ended(pid));
    assert_has(&laptop.sh("kubepawl stop").ok().stdout, "No background process");
    laptop.tool("kubepawl status").fails();
}

#[test]
fn the_background_process_keeps_no_pipe_or_variable_of_the_command_that_started_it() {
    let upstream = StandIn::agreeable();
    let laptop = Laptop::with(upstream.plain_kubeconfig());
    // `cat` ends only when every copy of the pipe is closed.
    laptop.sh(&format!("SECRET=hush {READ} 2>&1 7>&1 42>&1 | cat")).ok();
    let pid = eventually("it runs", || laptop.background()["pid"].as_i64());
    let variables = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    assert!(!String::from_utf8_lossy(&variables).contains("hush"));
}

#[test]
fn a_crd_that_one_command_creates_is_seen_by_the_next() {
    let namespace = cluster().namespace();
    let laptop = Laptop::in_namespace(&namespace);
    laptop.home.write(".config/kubepawl/policy.yaml", "cache: {discovery: {ttl: 1h}}");
    let group = format!("{}.test", namespace.name);
    let groups = || laptop.sh("kubectl get --raw /apis").ok().stdout;
    until("discovery is cached", || {
        groups();
        laptop.background()["cacheEntries"].as_u64() > Some(0)
    });
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("things.{group}")},
        "spec": {"group": group, "scope": "Cluster", "names": {"plural": "things", "kind": "Thing"}, "versions": [version]},
    });
    laptop.sh("kubectl create --validate=false -f -").stdin(crd).ok();
    until("the apiserver lists it", || cluster().direct.get("/apis").json().to_string().contains(&group));
    assert_has(&groups(), &group);
}
