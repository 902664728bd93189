use serde_json::json;

use super::*;

fn options() -> Options {
    Options { default_image: "image", ..Options::default() }
}

fn run(input: &str, options: &Options) -> String {
    edit(input.as_bytes(), options).unwrap().0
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
    let (before, after) = (split(STREAM).unwrap(), split(&output).unwrap());
    assert_eq!((after[0].0, after[2].0), (before[0].0, before[2].0));
    assert!(after[1].0.starts_with("---\n# Source: x\n") && after[1].0.contains("kubepawl-published"));
    assert_eq!(
        (&after[1].1["metadata"], &after[1].1["unknown"]),
        (&before[1].1["metadata"], &json!([493, false, "---"]))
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
        ..options()
    };
    for first in [options(), full] {
        let once = run(STREAM, &first);
        assert_eq!(run(&once, &first), once);
        assert_eq!(run(&once, &options()), once);
        let removed = run(&once, &Options { remove: true, ..options() });
        assert_eq!(split(&removed).unwrap()[1].1, split(STREAM).unwrap()[1].1);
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
