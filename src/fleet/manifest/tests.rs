use serde_json::json;

use super::*;

fn options() -> Options {
    Options { default_image: "image", ..Options::default() }
}

fn run(input: &str, options: &Options) -> String {
    edit(input.as_bytes(), options).unwrap().0
}

fn read(text: &str) -> Vec<Value> {
    Documents::read(text).unwrap().contents
}

fn pod(spec: Value) -> String {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}).to_string()
}

fn spec_after(spec: Value, options: &Options) -> Value {
    serde_json::from_str::<Value>(&run(&pod(spec), options)).unwrap()["spec"].take()
}

const STREAM: &str = "# head\napiVersion: v1\nkind: ConfigMap\ndata: {a: 'no'} # kept\n---\n# Source: x\napiVersion: batch/v1\nkind: CronJob
metadata: {name: c, labels: {a: 'no', b: '0755', c: '1e3', d: 2025-01-01}}\nunknown: [0755, no, '---']
spec: {jobTemplate: {spec: {template: {spec: {initContainers: [{name: i}], containers: [{name: a}, {name: b}]}}}}}
---\napiVersion: example.com/v1\nkind: Deployment\nspec: {template: {spec: {containers: [{name: a}]}}}\n";

#[test]
fn other_documents_and_the_meaning_of_scalars_are_kept() {
    let output = run(STREAM, &options());
    let (before, after): (Vec<_>, Vec<_>) =
        (STREAM.split("\n---\n").collect(), output.split("\n---\n").collect());
    assert_eq!((after[0], after[2]), (before[0], before[2]));
    assert!(after[1].starts_with("# Source: x\n") && after[1].contains("kubepawl-published"));
    let changed = &read(&output)[1];
    assert_eq!(
        (&changed["metadata"], &changed["unknown"]),
        (&read(STREAM)[1]["metadata"], &json!([493, false, "---"]))
    );
}

#[test]
fn injecting_again_changes_nothing_and_removing_restores() {
    let env = vec![
        ("OTEL_SERVICE_NAME".into(), "$(a)".into()),
        ("OTEL_RESOURCE_ATTRIBUTES".into(), "team=a".into()),
    ];
    let full = Options {
        image: Some("i".into()),
        policy_configmap: Some("p".into()),
        containers: vec!["b".into()],
        port: Some(2000),
        env,
        resources: "limits.memory=1Gi".parse().ok(),
        role: true,
        ..options()
    };
    for first in [options(), full] {
        let once = run(STREAM, &first);
        assert_eq!(run(&once, &first), once);
        assert_eq!(run(&once, &options()), once);
        let removed = run(&once, &Options { remove: true, ..options() });
        assert_eq!(read(&removed), read(STREAM));
    }
}

#[test]
fn a_pods_own_token_is_moved_and_no_other_is_granted() {
    let own = json!([{"name": "mine", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}]);
    let original = json!({"automountServiceAccountToken": false, "containers": [{"name": "a", "volumeMounts": own}, {"name": "b"}]});
    let spec = spec_after(original.clone(), &options());
    assert_eq!(
        spec["containers"][0]["volumeMounts"][0],
        json!({"name": "mine", "mountPath": "/var/run/secrets/upstream"})
    );
    assert_eq!(spec["containers"][1], json!({"name": "b"}));
    assert!(!spec.to_string().contains("\"serviceAccountToken\""));
    assert_eq!(spec_after(spec, &Options { remove: true, ..options() }), original);
}

#[test]
fn an_account_without_a_token_is_respected() {
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}, "automountServiceAccountToken": false});
    let list = format!(
        r#"{{"kind": "List", "items": [{}, {account}]}}"#,
        pod(json!({"containers": [{"name": "a"}]}))
    );
    let (output, notes) = edit(list.as_bytes(), &options()).unwrap();
    assert!(!output.contains("kubepawl") && notes[0].contains("automountServiceAccountToken"));
}

#[test]
fn a_float_in_json_keeps_its_value() {
    assert!(run(r#"{"a": 1.111111111111111e+44}"#, &options()).contains("1.111111111111111e+44"));
}

#[test]
fn a_declared_port_is_avoided() {
    let spec =
        spec_after(json!({"containers": [{"name": "a", "ports": [{"containerPort": 16443}]}]}), &options());
    assert_eq!(
        (&spec["containers"][0]["env"][1]["value"], &spec["initContainers"][0]["env"][4]["value"]),
        (&json!("16444"), &json!("127.0.0.1:16444"))
    );
}

#[test]
fn what_cannot_be_injected_says_why() {
    let subpath = json!([{"name": "t", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount/token"}]);
    for (input, expected) in [
        (pod(json!({"containers": [{"name": "kubepawl"}]})), "Pod p: it has a container of its own"),
        (
            pod(json!({"containers": [{"name": "a", "env": [{"name": "KUBERNETES_SERVICE_HOST"}]}]})),
            "sets \"KUBERNETES_SERVICE_HOST\"",
        ),
        (pod(json!({"containers": [{"name": "a", "volumeMounts": subpath}]})), "has a mount at"),
        (pod(json!({"containers": ["a"]})), "not lists of objects"),
        (pod(json!({"containers": [{"name": "a"}, {"image": "b"}]})), "a name of its own"),
        (pod(json!(null)), "no pod spec"),
        ("a: 1\n---\nb: 1\n c: 2".into(), "line 4"),
    ] {
        let message = format!("{:#}", edit(input.as_bytes(), &options()).unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
    let misnamed = Options { containers: vec!["z".into()], ..options() };
    assert!(edit(STREAM.as_bytes(), &misnamed).unwrap_err().to_string().contains("named \"z\""));
}

fn notes(input: &str, options: &Options) -> String {
    edit(input.as_bytes(), options).unwrap().1.join("\n")
}

#[test]
fn chosen_sizes_fit_the_pod_and_a_change_of_class_is_noted() {
    let sized = |sizes: &str| Options { resources: Some(sizes.parse().unwrap()), ..options() };
    let guaranteed =
        json!({"containers": [{"name": "a", "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}}]});
    let spec = spec_after(guaranteed.clone(), &sized("limits.memory=1Gi"));
    let both = json!({"cpu": "200m", "memory": "1Gi"});
    assert_eq!(spec["initContainers"][0]["resources"], json!({"requests": both, "limits": both}));
    let noted = notes(&pod(guaranteed), &sized("requests.cpu=1m,limits.cpu=1"));
    assert!(noted.contains("Burstable, where it was Guaranteed"), "{noted}");
    for bad in [
        "",
        "cpu=1",
        "limits.cpu",
        "limits.cpu=0",
        "limits.memory=1GB",
        "limits.cpu=inf",
        "requests.cpu=2,limits.cpu=1",
    ] {
        assert!(bad.parse::<Resources>().is_err(), "{bad}");
    }
}

#[test]
fn what_a_user_added_to_the_sidecar_survives() {
    let mut spec = spec_after(json!({"containers": [{"name": "a"}]}), &options());
    fields::change(&mut spec, "volumes", |volumes| {
        volumes[2]["emptyDir"]["sizeLimit"] = "64Mi".into();
        volumes.push(json!({"name": "tls", "secret": {"secretName": "tls"}}));
    });
    let sidecar = &mut spec["initContainers"][0];
    sidecar["resources"] = json!({"limits": {"memory": "1Gi"}});
    sidecar["ports"] = json!([{"containerPort": 9090}]);
    sidecar["args"] = json!(["sidecar", "--mode=observe"]);
    sidecar["livenessProbe"]["periodSeconds"] = 60.into();
    sidecar["securityContext"]["runAsUser"] = 7.into();
    fields::change(sidecar, "volumeMounts", |mounts| {
        mounts.push(json!({"name": "tls", "mountPath": "/tls"}))
    });
    fields::change(sidecar, "env", |env| {
        env.push(json!({"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}));
        env.push(json!({"name": "HEADER", "value": "key=$(KEY)"}));
    });
    let again = spec_after(spec.clone(), &Options { image: Some("new".into()), ..options() });
    spec["initContainers"][0]["image"] = "new".into();
    assert_eq!(again, spec);
}

#[test]
fn an_account_without_a_token_counts_in_any_namespace_that_it_may_share() {
    for (of_account, of_pod, has_token) in
        [("a", "", false), ("", "a", false), ("a", "a", false), ("a", "b", true)]
    {
        let input = format!(
            "kind: ServiceAccount\nmetadata: {{name: s, namespace: '{of_account}'}}\nautomountServiceAccountToken: false\n---
apiVersion: v1\nkind: Pod\nmetadata: {{namespace: '{of_pod}'}}\nspec: {{serviceAccount: s, containers: [{{name: a}}]}}"
        );
        assert_eq!(run(&input, &options()).contains("serviceAccountToken"), has_token, "{input}");
    }
}

#[test]
fn whatever_has_containers_is_injected_or_named() {
    for (version, kind, is_known) in [
        ("argoproj.io/v1alpha1", "Rollout", true),
        ("apps.openshift.io/v1", "DeploymentConfig", true),
        ("serving.knative.dev/v1", "Service", false),
    ] {
        let spec = json!({"template": {"spec": {"containers": [{"name": "a"}]}}});
        let input =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": "w"}, "spec": spec}).to_string();
        assert_eq!(run(&input, &options()).contains("kubepawl"), is_known);
        assert_eq!(notes(&input, &options()).contains(&format!("{kind} w: skipped")), !is_known);
    }
}

#[test]
fn an_admitted_pod_keeps_its_token_volume_and_annotations_and_may_be_injected_twice() {
    let sources = json!([
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]);
    let mount =
        json!({"name": "kube-api-access-x", "mountPath": crate::k8s::SERVICE_ACCOUNT, "readOnly": true});
    let evict = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
    let original = json!({"metadata": {"annotations": {evict: "cache"}}, "spec": {
        "containers": [{"name": "a", "volumeMounts": [mount]}, {"name": "b"}],
        "volumes": [{"name": "kube-api-access-x", "projected": {"sources": sources}}],
    }});
    let (mut pod, with_policy) = (original.clone(), Options { policy_text: Some("{}".into()), ..options() });
    assert!(inject_pod(&mut pod, &with_policy).unwrap().join("").contains("--delete-emptydir-data"));
    let annotations = json!({evict: "cache,kubepawl-published,kubepawl-state", "kubepawl/policy": "{}"});
    assert_eq!(pod["metadata"]["annotations"], annotations);
    assert_eq!(pod["spec"]["initContainers"][0]["volumeMounts"][0], mount);
    assert_eq!(pod["spec"]["containers"][1], json!({"name": "b"}));
    assert!(!pod.to_string().contains("kubepawl-account") && pod.to_string().contains("['kubepawl/policy']"));
    let once = pod.to_string();
    inject_pod(&mut pod, &with_policy).unwrap();
    assert_eq!(pod.to_string(), once);
    inject_pod(&mut pod, &Options { remove: true, ..options() }).unwrap();
    assert_eq!(pod, original);
}

#[test]
fn a_manifest_of_the_first_release_is_brought_up_to_date_or_restored() {
    let released = include_str!("../../../tests/released/0.1.0/manifests/pod.yaml");
    let new_image = run(released, &Options { image: Some("new".into()), ..options() });
    let sidecar = &read(&new_image)[0]["spec"]["initContainers"][0];
    assert!(sidecar["livenessProbe"].is_object() && sidecar["resources"]["requests"]["cpu"] == "200m");
    assert_eq!(list(sidecar, "env").iter().filter(|variable| variable["name"] == "POD_UID").count(), 1);
    let original =
        pod(json!({"containers": [{"name": "a", "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}}]}));
    for injected in [released, &new_image] {
        assert_eq!(read(&run(injected, &Options { remove: true, ..options() })), read(&original));
    }
}

#[test]
fn the_sidecar_sees_the_config_maps_that_could_move_its_apps_apiserver() {
    let sources = json!([
        {"configMapRef": {"name": "endpoint"}}, {"configMapRef": {"name": "other"}, "prefix": "P_"}, {"secretRef": {"name": "s"}},
    ]);
    let once = spec_after(json!({"containers": [{"name": "a", "envFrom": sources}]}), &options());
    let seen =
        json!([{"prefix": "KUBEPAWL_APP_ENV_", "configMapRef": {"name": "endpoint", "optional": true}}]);
    assert_eq!(once["initContainers"][0]["envFrom"], seen);
    assert_eq!(spec_after(once.clone(), &options()), once);
}

#[test]
fn a_windows_1252_letter_is_read_as_kubectl_reads_it_and_noted() {
    let manifest = pod(json!({"containers": [{"name": "a"}]}));
    let saved = [b"# first\n# caf\xe9\n", manifest.as_bytes()].concat();
    let (output, notes) = edit(&saved, &options()).unwrap();
    assert_eq!(output, run(&format!("# first\n# caf\u{fffd}\n{manifest}"), &options()));
    assert!(notes[0].starts_with("line 2: the text is not UTF-8"), "{notes:?}");
    assert!(edit(&["\u{feff}".as_bytes(), &saved].concat(), &options()).is_err());
}
