//! `inject` and `deploy/`, held against the real apiserver; and the sidecar as a process.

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
        let input = files.write("workload.yaml", workload(kind).to_string());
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
