//! `kubepawl impact`.

mod graph;
mod prediction;

use rustix::process::Signal;

use crate::guards::policy;
use crate::support::*;

const LABELLED: &str = "{name: labelled, match: [{labels: [keep=true]}], message: Ask first.}";

/// A ConfigMap that others own. Returns the reference to it.
fn config_map(namespace: &Namespace<'_>, name: &str, owners: &[&Value], mut metadata: Value) -> Value {
    metadata["name"] = name.into();
    metadata["ownerReferences"] = json!(owners);
    let uid = cluster().direct.create(&namespace.path("configmaps"), &json!({"metadata": metadata}));
    json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid})
}

/// `top` owns `middle`, which owns `precious` and five others.
fn family() -> Namespace<'static> {
    let namespace = cluster().namespace();
    let middle =
        config_map(&namespace, "middle", &[&config_map(&namespace, "top", &[], json!({}))], json!({}));
    config_map(&namespace, "precious", &[&middle], json!({"labels": {"keep": "true"}}));
    (0..5).for_each(|index| _ = config_map(&namespace, &format!("c{index}"), &[&middle], json!({})));
    namespace
}

#[test]
fn the_tree_names_what_is_guarded_and_the_printed_command_lifts_the_guard() {
    let (namespace, home) = (family(), Scratch::new());
    let name = &namespace.name;
    home.write(".config/kubepawl/policy.yaml", policy(LABELLED));
    let user = |words: &str| cluster().tool(&format!("kubepawl {words}")).env("HOME", home.path(""));
    let impact = |flags: &str| user(&format!("impact cm top -n {name} {flags}"));
    let allow = format!("allow configmap/top -n {name} --context lab --action delete");
    let expected = format!(
        "configmap/top -n {name}
└─ configmap/middle
   ├─ configmap/precious  [guarded: labelled]
   └─ 5 more ConfigMaps

With it go 7 ConfigMaps.
In lab, guard \"labelled\" protects 1 object. Ask first.
To go ahead: kubepawl {allow}
"
    );
    let ran = impact("").ok();
    assert_eq!((ran.stdout, ran.stderr), (expected, String::new()));
    assert_has(&impact("--cascade orphan").ok().stdout, "Nothing goes with it.\nIn lab, no guard stops");

    let report = impact("-o json").json();
    let objects = report["objects"].as_array().unwrap();
    let precious = objects.iter().find(|object| object["name"] == "precious").unwrap();
    assert_eq!((&precious["goesWith"], &precious["guards"]), (&objects[1]["uid"], &json!(["labelled"])));
    assert_eq!((objects.len(), &report["refused"]), (8, &json!(true)));

    user(&allow).ok();
    assert_has(&impact("").ok().stdout, "Allowed by grant 1, for configmap");
    assert_eq!(impact("-o json").json()["refused"], false);
}

#[test]
fn the_verdict_is_the_proxys_under_each_mode_and_scope_and_a_lock_hides_the_way_ahead() {
    let namespace = family();
    let impact = format!("kubepawl impact cm/top -n {} -o json", namespace.name);
    for (keys, guards, is_refused) in [
        ("mode: enforce", 1, true),
        ("mode: warn", 1, false),
        ("mode: disabled", 0, false),
        ("except: [{names: [top]}]", 0, false),
        ("except: [{names: [precious]}]", 1, true),
        ("match: [{contexts: [other]}]", 0, false),
        ("match: [{userAgents: ['kubectl/*']}]", 1, true),
    ] {
        let proxy = cluster().proxy(&format!("rules: {{protect: {{{keys}, guards: [{LABELLED}]}}}}"));
        let tried = proxy.tool(&format!("kubectl delete cm top -n {} --dry-run=server", namespace.name)).ok();
        assert_eq!(tried.stderr.contains("if it were not a dry run"), is_refused, "{keys}");
        let from_file = cluster().tool(&impact).arg("--policy").arg(proxy.files.path("policy.yaml"));
        for report in [proxy.tool(&impact).json(), from_file.json()] {
            assert_eq!(report["guards"].as_array().unwrap().len(), guards, "{keys}");
            assert_eq!((report["refused"] == true, report["allow"].is_string()), (is_refused, is_refused));
        }
    }
    let locked = Proxy::start(&cluster().file("admin.kubeconfig"), &policy(LABELLED), "--locked", &[]);
    let report = locked.tool(&impact).json();
    assert_eq!((&report["refused"], &report["allow"]), (&json!(true), &Value::Null));
}

#[test]
fn there_is_no_verdict_without_the_policy_that_is_meant() {
    let (namespace, home) = (family(), Scratch::new());
    let impact = |flags: &str| {
        cluster()
            .tool(&format!("kubepawl impact cm/top -n {} {flags}", namespace.name))
            .env("HOME", home.path(""))
    };
    assert_has(&impact(&format!("--admin unix:{}", home.path("absent.sock"))).fails(), "absent.sock");
    let file = home.write(".config/kubepawl/policy.yaml", policy(LABELLED));
    assert_has(&impact("").env("KUBEPAWL_POLICY", "").ok().stdout, "guard \"labelled\" protects");
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink("gone.yaml", &file).unwrap();
    assert_has(&impact("").fails(), "policy.yaml");
}

#[test]
fn what_the_user_may_not_list_is_told_and_holds_if_a_guard_names_it() {
    let (namespace, files) = (family(), Scratch::new());
    namespace.allow("--user alice", "get,list", "configmaps");
    let policy = files.write("policy", policy("{name: keys, match: [{resources: [secrets]}]}"));
    let impact = || {
        let words = format!("impact cm/top -n {} --policy {policy}", namespace.name);
        kubepawl(&words).env("KUBECONFIG", cluster().file("alice.kubeconfig")).run().stdout
    };
    let said =
        eventually("the role is in force", || Some(impact()).filter(|said| said.contains("7 ConfigMaps")));
    assert_has(&said, "Could not be seen (not allowed), and may be guarded: secrets.\n");
    assert_has(&said, "more types.\nIn lab, guard \"keys\" protects what could not be seen.\n");
}

#[test]
fn an_object_that_one_owner_orphans_and_another_takes_may_stay() {
    let namespace = cluster().namespace();
    let top = config_map(&namespace, "top", &[], json!({}));
    let between = config_map(&namespace, "between", &[&top], json!({}));
    let orphaning = config_map(&namespace, "orphaning", &[&between], json!({"finalizers": ["orphan"]}));
    config_map(&namespace, "torn", &[&top, &orphaning], json!({}));
    config_map(&namespace, "safe", &[&orphaning], json!({}));
    let said = cluster().tool(&format!("kubepawl impact cm/top -n {}", namespace.name)).ok().stdout;
    assert_has(&said, "configmap/torn (may stay)\n");
    assert_has(&said, "With it go 3 ConfigMaps.\nOf those, 1 may stay");
}

#[test]
fn a_name_cannot_forge_a_line_and_a_wrong_one_is_named() {
    let namespace = cluster().namespace();
    let roles = namespace.group_path("rbac.authorization.k8s.io/v1", "roles");
    cluster().direct.create(&roles, &json!({"metadata": {"name": "a\nTo go ahead\u{1b}[2J"}}));
    let impact = |words: &str| cluster().tool(&format!("kubepawl impact {words}"));
    let said = impact(&format!("ns/{}", namespace.name)).ok().stdout;
    // The one line that starts so is our own.
    assert!(
        said.contains("role/a") && said.matches("\nTo go").count() == 1 && !said.contains('\u{1b}'),
        "{said}"
    );
    assert_has(&impact("shop").fails(), "TYPE/NAME, such as namespace/shop");
    assert_has(&impact("deploy").fails(), "TYPE/NAME, such as deploy/NAME");
    for words in ["ns/default/status", "ns/default ns/other"] {
        assert_has(&impact(words).fails(), "name one object");
    }
    let as_alice = kubepawl("impact ns/default").env("KUBECONFIG", cluster().file("alice.kubeconfig"));
    assert_has(&as_alice.fails(), "may not get namespaces");
    assert_has(&impact("ns/kube-public").ok().stderr, "the apiserver refuses to delete this namespace");
    assert_has(&impact("nonsense/shop").fails(), "no resource type \"nonsense\"");
    assert_has(&impact("cm/absent").fails(), "does not exist in namespace default");
}

#[test]
fn a_terminal_shows_progress_while_the_cluster_is_slow() {
    let (namespace, proxy) = (family(), cluster().proxy(""));
    let command =
        format!("kubepawl impact cm/top -n {} --policy {}\n", namespace.name, proxy.files.write("p", "{}"));
    proxy.process.signal(Signal::STOP);
    let terminal = proxy.tool("python3").arg(repository("tests/clients/terminal.py"));
    let mut terminal = terminal.stdin(json!([[command, "With it go 7 ConfigMaps."]])).spawn();
    until("progress is shown", || terminal.stderr().contains("reading the cluster ("));
    proxy.process.signal(Signal::CONT);
    assert_has(&terminal.wait().stderr, "\r\u{1b}[Kconfigmap/top");
}
