//! `inject` and `deploy/`, held against the real apiserver; and the sidecar as a process.

use rustix::process::Signal;

use crate::support::*;

/// The pod specs that the apiserver accepts from these manifests, under the `restricted` profile.
fn admitted(manifests: &str) -> Vec<Value> {
    let namespace = cluster().namespace();
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"});
    cluster().direct.merge(&namespace.path(""), &json!({"metadata": {"labels": labels}}));
    let apply =
        format!("kubectl -n {} create --dry-run=server --warnings-as-errors -o json -f -", namespace.name);
    let printed = cluster().tool(&apply).stdin(manifests).ok().stdout;
    let objects = serde_json::Deserializer::from_str(&printed).into_iter::<Value>().map(Result::unwrap);
    let spec = |object: Value| {
        let places = ["/spec/jobTemplate/spec/template/spec", "/spec/template/spec", "/spec"];
        places.iter().find_map(|place| object.pointer(place).cloned())
    };
    objects.filter_map(spec).collect()
}

fn workload(kind: &str) -> Value {
    let security = json!({"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}});
    let mut pod = json!({"serviceAccountName": "app", "containers": [{"name": "app", "image": "app", "securityContext": security}]});
    if kind.ends_with("Job") {
        pod["restartPolicy"] = "Never".into();
    }
    let template = json!({"metadata": {"labels": {"a": "no"}}, "spec": pod});
    let (version, spec) = match kind {
        "Pod" => ("v1", pod),
        "Job" => ("batch/v1", json!({"template": template})),
        "CronJob" => {
            ("batch/v1", json!({"schedule": "* * * * *", "jobTemplate": {"spec": {"template": template}}}))
        }
        _ => ("apps/v1", json!({"selector": {"matchLabels": {"a": "no"}}, "template": template})),
    };
    let labels =
        json!({"kubepawl/inject": "true", "octal": "0755", "float": "1e3", "date": "2025-01-01", "on": "y"});
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "w", "labels": labels}, "spec": spec})
}

#[test]
fn every_kind_of_workload_is_admitted_as_restricted_and_can_be_restored() {
    let all = ["Pod", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob"].map(workload);
    let stream: String = all.iter().map(|object| format!("---\n{object}\n")).collect();
    for input in [stream, json!({"apiVersion": "v1", "kind": "List", "items": all}).to_string()] {
        let injected =
            kubepawl("inject -f - --policy-configmap p --env OTEL_SERVICE_NAME=x").stdin(&input).ok().stdout;
        let specs = admitted(&injected);
        assert!(specs.len() == 7 && specs.iter().all(|spec| spec["initContainers"][0]["name"] == "kubepawl"));
        assert_eq!(admitted(&kubepawl("inject --remove -f -").stdin(injected).ok().stdout), admitted(&input));
    }
}

#[test]
fn the_example_is_admitted_and_its_policy_is_valid() {
    let injected = kubepawl("inject --policy-configmap kubepawl-policy -f")
        .arg(repository("deploy/example/controller.yaml"))
        .ok()
        .stdout;
    assert_eq!(admitted(&injected)[0]["volumes"][3]["configMap"]["name"], "kubepawl-policy");
    let policy = cluster()
        .tool(r"kubectl create --dry-run=client -f - -o 'jsonpath={.data.policy\.yaml}'")
        .stdin(injected)
        .ok()
        .stdout;
    assert_has(&kubepawl("policy check -o json -f -").stdin(policy).ok().stdout, "\"minSeconds\": 5");
}

#[test]
fn the_kustomize_component_adds_what_inject_adds() {
    let files = Scratch::new();
    tool("cp -r").arg(repository("deploy/component")).arg(files.path("component")).ok();
    files.write("kustomization.yaml", "resources: [workload.yaml]\ncomponents: [component]");
    for kind in ["Deployment", "StatefulSet", "Job"] {
        let mut workload = workload(kind);
        workload["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2", "memory": "1Gi"}});
        let input = files.write("workload.yaml", workload.to_string());
        let built = tool("kustomize build").arg(files.path("")).ok().stdout;
        assert_eq!(admitted(&built), admitted(&kubepawl("inject -f").arg(input).ok().stdout), "{kind}");
    }
}

#[test]
fn the_sidecar_is_ready_without_an_apiserver_and_follows_its_ca() {
    let (upstream, pod) = (StandIn::agreeable(), Scratch::new());
    let stale_ca = Pki::new(&[]).ca;
    pod.write("account/ca.crt", &stale_ca);
    std::fs::create_dir(pod.path("published")).unwrap();
    let flags = format!(
        "--state-dir {} --publish-dir {} --service-account-dir {}",
        pod.path("state"),
        pod.path("published"),
        pod.path("account")
    );
    let sidecar = |listen: &str| {
        kubepawl(&format!("sidecar --listen {listen} {flags}"))
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", upstream.port.to_string())
    };
    assert_has(&sidecar("0.0.0.0:0").fails(), "loopback only");
    let _running = sidecar("127.0.0.1:0").spawn();
    let ask = || {
        Some(kubepawl(&format!("status -o json --state-dir {}", pod.path("state"))).run())
            .filter(|ran| ran.code == 0)
    };
    let status: Value = serde_json::from_str(&eventually("it is ready", ask).stdout).unwrap();
    assert!(status["upstream"]["healthy"] == false && pod.read("published/ca.crt").ends_with(&stale_ca));

    let app =
        Client::new(status["url"].as_str().unwrap(), &pod.read("published/ca.crt")).token("the-apps-own");
    app.get("/api/v1/pods").expect(503);
    let new_ca = upstream.files.read("ca.crt");
    pod.write("account/ca.crt", &new_ca);
    until("the new CA is used and published", || {
        app.get("/api/v1/pods").code == 200 && pod.read("published/ca.crt").ends_with(&new_ca)
    });
    assert_eq!(upstream.seen("/pods")[0].headers()["authorization"], "Bearer the-apps-own");
}

#[test]
fn a_pod_keeps_its_qos_class_and_a_quota_still_admits_it() {
    let (namespace, both) = (cluster().namespace(), json!({"cpu": "1", "memory": "1Gi"}));
    let created = |manifest: &str| {
        let create = format!("kubectl -n {} create --dry-run=server -o json -f -", namespace.name);
        cluster().tool(&create).stdin(manifest).run()
    };
    let check = |resources: Value, class: &str| {
        let mut pod = workload("Pod");
        pod["spec"]["containers"][0]["resources"] = resources;
        for manifest in [pod.to_string(), kubepawl("inject -f -").stdin(&pod).ok().stdout] {
            let ran = created(&manifest);
            assert!(
                ran.stdout.contains(&format!(r#""qosClass": "{class}""#)),
                "{}{}",
                ran.stderr,
                ran.stdout
            );
        }
    };
    check(json!({}), "BestEffort");
    check(json!({"requests": {"cpu": "0"}}), "BestEffort");
    check(json!({"requests": both}), "Burstable");
    check(json!({"limits": {"memory": "1Gi"}}), "Burstable");

    let hard = json!({"limits.cpu": "9", "limits.memory": "9Gi"});
    let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": hard}});
    cluster().direct.create(&namespace.path("resourcequotas"), &quota);
    let status = json!({"status": {"hard": hard, "used": {"limits.cpu": "0", "limits.memory": "0"}}});
    cluster().direct.merge(&namespace.path("resourcequotas/q/status"), &status);
    until("the quota holds", || created(&workload("Pod").to_string()).stderr.contains("must specify limits"));
    check(json!({"limits": both}), "Guaranteed");
    check(json!({"limits": both, "requests": {"cpu": "1000m", "memory": "1024Mi"}}), "Guaranteed");
    check(json!({"limits": both, "requests": {"cpu": "1m"}}), "Burstable");
}

#[test]
fn a_manifest_means_to_kubectl_what_it_meant_before() {
    let head = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec: {containers: [{name: a}]}\n";
    let tails = [
        "x: \"é\"# note\nz: 'b'# note\n",
        "x: [a,# note\n b]# note\nz: {a: b}#\n",
        "x: >-# note\n  \"a\"# text\n",
        "x: [\n\ta,\n\t{\n\t\t\"b\": 1}]\n",
        "x: [!!binary aGk=, !mine 12, ! 12, !!timestamp 2001-01-01, {!!merge <<: {a: 1}}]\n",
        "x: [cat, -, done:, ._5, -]\nz: {a:, b: c}\n",
        "x: \"a\\\\'b\\'c\"\n",
        "x: \"a\u{85}b\"\n",
        "x: &a b\nz:\n  *a: 1\n",
        "x: a\n...\nz: 1\n",
        "x: 1\n---# note\nHEADx: 2\n",
        "x: 1\n---\n\u{feff}HEADx: 2\n",
        "x: |+\n  a\n  ",
    ];
    let read =
        |text: &str| tool("kubectl label --local -f - a=b -o 'jsonpath={.x}{.z};'").stdin(text).ok().stdout;
    for tail in tails {
        let input = head.to_owned() + &tail.replace("HEAD", head);
        let (injected, meant) = (kubepawl("inject -f -").stdin(&input).ok().stdout, read(&input));
        assert_eq!(read(&injected), meant, "{tail}");
        assert_eq!(injected.matches("KUBEPAWL_LISTEN").count(), input.matches("kind: Pod").count(), "{tail}");
    }
}

#[test]
fn the_role_lets_the_workload_keep_leases_and_create_events() {
    let namespace = cluster().namespace();
    let kubectl = |words: &str| cluster().tool(&format!("kubectl -n {} {words}", namespace.name));
    let account = format!("system:serviceaccount:{}:app", namespace.name);
    let may = |right: &str| kubectl(&format!("auth can-i {right} --as {account}")).run().code == 0;
    assert!(!may("get leases"));
    kubectl("apply -f -").stdin(kubepawl("inject --role -f -").stdin(workload("Job")).ok().stdout).ok();
    until("it has the rights", || {
        ["get leases", "create leases", "update leases", "create events"].map(may) == [true; 4]
    });
    assert!(!may("delete leases"));
}

#[test]
fn helm_injects_through_the_plugin() {
    let files = Scratch::new();
    files.write("chart/Chart.yaml", "apiVersion: v2\nname: app\nversion: 1.0.0");
    files.write("chart/templates/app.yaml", workload("Deployment").to_string());
    let own = std::path::Path::new(env!("CARGO_BIN_EXE_kubepawl")).parent().unwrap();
    let path = std::env::join_paths([own, &repository(".tools/bin")]).unwrap();
    let helm = |words: &str| tool(words).env("HELM_DATA_HOME", files.path("helm")).env("PATH", &path);
    helm("helm plugin install").arg(repository("deploy/helm-plugin")).ok();
    let render = "helm template --post-renderer kubepawl --post-renderer-args --image=mine --post-renderer-args --role";
    let rendered = helm(render).arg(files.path("chart")).ok().stdout;
    assert_eq!(admitted(&rendered)[0]["initContainers"][0]["image"], "mine");
    assert_has(&rendered, "RoleBinding");
}

/// A sidecar whose volumes are in `pod`, and whose apiserver is away.
fn sidecar_in(pod: &Scratch, port: u16, flags: &str) -> Cmd {
    if std::fs::create_dir(pod.path("published")).is_ok() {
        pod.write("account/ca.crt", Pki::new(&[]).ca);
    }
    kubepawl(&format!("sidecar --listen 127.0.0.1:{port} {flags}"))
        .env("KUBEPAWL_STATE_DIR", pod.path("state"))
        .env("KUBEPAWL_PUBLISH_DIR", pod.path("published"))
        .env("KUBEPAWL_SERVICE_ACCOUNT_DIR", pod.path("account"))
        .env("KUBEPAWL_APP_ACCOUNTS_DIR", pod.path("accounts"))
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", free_port().to_string())
}

#[test]
fn the_probe_waits_for_a_sidecar_that_is_starting_and_fails_while_it_is_frozen() {
    let (pod, port) = (Scratch::new(), free_port());
    let probe = || sidecar_in(&pod, port, "--probe");
    let mut hook = probe().spawn();
    // A port for metrics that is taken must not keep it, and so its app, from starting.
    let running = sidecar_in(&pod, port, &format!("--metrics-listen 127.0.0.1:{port}")).spawn();
    assert_eq!((hook.wait().code, pod.read("published/ca.crt").is_empty()), (0, false));
    running.signal(Signal::STOP);
    assert_has(&probe().fails(), "no sidecar answers");
    running.signal(Signal::CONT);
    until("it answers again", || probe().run().code == 0);
}

#[test]
fn a_restarted_sidecar_has_its_last_good_policy_and_the_app_all_its_files() {
    let (pod, port) = (Scratch::new(), free_port());
    for file in ["account/service-ca.crt", "account/..data/token", "accounts/0/extra"] {
        pod.write(file, "");
    }
    for policy in ["rules: {gracePeriod: {minSeconds: 7}}", "rulez: {}"] {
        let flags = format!("--policy {}", pod.write("policy.yaml", policy));
        let mut running = sidecar_in(&pod, port, &flags).spawn();
        until("it answers", || sidecar_in(&pod, port, "--probe").run().code == 0);
        let get = format!("policy get -o json --state-dir {}", pod.path("state"));
        assert_has(&kubepawl(&get).ok().stdout, "\"minSeconds\": 7");
        running.signal(Signal::KILL);
        until("it has ended", || running.has_ended());
    }
    let link = |name: &str| std::fs::read_link(pod.path(&format!("published/{name}"))).ok();
    for name in ["token", "namespace", "service-ca.crt", "extra"] {
        assert_eq!(link(name), Some(format!("/var/run/secrets/upstream/{name}").into()));
    }
    assert_eq!((link("..data"), link("ca.crt")), (None, None));
}
