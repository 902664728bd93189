//! Real clients work through the proxy, and meet no conflict that they would not meet directly.

use crate::support::*;

fn assert_no_conflict(namespace: &Namespace<'_>) {
    let deletes = namespace.deletes_by("");
    assert!(deletes.iter().any(|event| event["requestObject"]["preconditions"]["uid"].is_string()));
    assert!(deletes.iter().all(|event| event["responseStatus"]["code"] != 409), "{deletes:?}");
}

#[test]
fn kubectl_applies_replaces_drains_and_deletes() {
    let proxy = cluster().proxy("");
    for kubectl in ["kubectl", "kubectl-1.29.4"] {
        let (namespace, home) = (cluster().namespace(), Scratch::new());
        let name = &namespace.name;
        let run =
            |words: &str| proxy.tool(&format!("{kubectl} -n {name} {words}")).env("HOME", home.path(""));
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}});
        for words in [
            "apply -f -",
            "replace --force -f -",
            "replace --force -f -",
            "get -f - -o yaml",
            "delete -f -",
            "create -f -",
            "delete -f -",
        ] {
            assert!(!run(words).stdin(&map).ok().stderr.contains("kubepawl"));
        }
        cluster().direct.create("/api/v1/nodes", &json!({"metadata": {"name": name}}));
        for flags in ["", "--disable-eviction"] {
            let mut pod = pod("p");
            pod["spec"]["nodeName"] = name.as_str().into();
            cluster().direct.create(&namespace.path("pods"), &pod);
            let mut drain = run(&format!("drain {name} --force --grace-period=0 {flags}")).spawn();
            until("it is clamped", || {
                cluster().direct.get(&namespace.path("pods/p")).json()["metadata"]["deletionGracePeriodSeconds"]
                    == 1
            });
            cluster().direct.delete(&namespace.path("pods/p?gracePeriodSeconds=0")).expect(200);
            assert_eq!(drain.wait().code, 0);
        }
        assert_no_conflict(&namespace);
    }
}

#[test]
fn helm_installs_upgrades_with_hooks_rolls_back_and_uninstalls() {
    let (namespace, proxy, chart) = (cluster().namespace(), cluster().proxy(""), Scratch::new());
    chart.write("Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    chart.write(
        "templates/map.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: map-{{ .Values.v }}\n",
    );
    let hook = "helm.sh/hook: pre-install,post-install,pre-upgrade,post-upgrade,pre-rollback,pre-delete";
    chart.write(
        "templates/hook.yaml",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: hook\n  annotations:\n    {hook}\n"),
    );
    let dir = chart.path("");
    for (words, map) in [
        (format!("install r {dir} --set v=1"), 1),
        (format!("upgrade r {dir} --set v=2"), 2),
        ("rollback r 1".into(), 1),
        ("uninstall r".into(), 0),
    ] {
        proxy.tool(&format!("helm -n {} {words}", namespace.name)).ok();
        assert_eq!(
            [1, 2].map(|n| cluster().direct.exists(&namespace.path(&format!("configmaps/map-{n}")))),
            [map == 1, map == 2]
        );
    }
    assert_no_conflict(&namespace);
}

#[test]
fn the_python_clients_dry_run_stays_one_and_its_force_is_clamped() {
    let namespace = cluster().namespace();
    let ran = cluster()
        .tool("kubepawl run -- python")
        .arg(repository("tests/clients/sdk.py"))
        .arg(&namespace.name)
        .ok();
    assert_eq!(ran.stdout, "watched p\nafter a dry run None\nafter a force 1\n");
}

#[test]
fn a_kopf_operator_creates_and_cleans_up() {
    let (namespace, proxy, direct) = (cluster().namespace(), cluster().proxy(""), &cluster().direct);
    let _operator = proxy
        .tool(&format!("kopf run --standalone -n {}", namespace.name))
        .arg(repository("tests/clients/kopf_operator.py"))
        .env("USER", "test")
        .spawn();
    direct.create(
        &namespace.path("configmaps"),
        &json!({"metadata": {"name": "c", "labels": {"operated": "yes"}}}),
    );
    until("the Secret is made", || direct.exists(&namespace.path("secrets/c")));
    direct.delete(&namespace.path("configmaps/c"));
    until("both are gone", || {
        !direct.exists(&namespace.path("secrets/c")) && !direct.exists(&namespace.path("configmaps/c"))
    });
    assert_no_conflict(&namespace);
}
