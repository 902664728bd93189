//! `jobDeadline`.

use crate::support::*;

const ENFORCE: &str = "rules: {jobDeadline: {mode: enforce, seconds: 60}}";

fn job(kind: &str, name: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "none"}]});
    let mut spec = json!({"ttlSecondsAfterFinished": 0, "template": {"spec": pod}});
    if kind == "CronJob" {
        spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}});
    }
    json!({"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn deadline(object: &Value) -> Option<i64> {
    object.pointer("/spec/jobTemplate").unwrap_or(object)["spec"]["activeDeadlineSeconds"].as_i64()
}

#[test]
fn each_encoding_is_warned_of_by_default_and_given_a_deadline_under_enforce() {
    let (namespace, warning, enforcing) =
        (cluster().namespace(), cluster().proxy(""), cluster().proxy(ENFORCE));
    for (kind, resource) in [("Job", "jobs"), ("CronJob", "cronjobs")] {
        let url = namespace.group_path("batch/v1", resource);
        let mut object = job(kind, "j");
        // So that the answer can be sent again, with no UID in its labels.
        if kind == "Job" {
            (object["spec"]["manualSelector"], object["spec"]["selector"]) =
                (true.into(), json!({"matchLabels": {"a": "b"}}));
            object["spec"]["template"]["metadata"] = json!({"labels": {"a": "b"}});
        }
        for encoding in ["json", "yaml", "cbor", "vnd.kubernetes.protobuf"] {
            let media_type = format!("application/{encoding}");
            let body = cluster()
                .direct
                .with("accept", &media_type)
                .call("POST", &format!("{url}?dryRun=All"))
                .json(&object)
                .send()
                .expect(201)
                .body;
            for (proxy, expected) in [(&warning, None), (&enforcing, Some(60))] {
                let reply = proxy
                    .client
                    .with("content-type", &media_type)
                    .call("POST", &format!("{url}?dryRun=All"))
                    .body(body.clone())
                    .send()
                    .expect(201);
                assert!(
                    reply.header("warning").contains("never cleaned up")
                        && deadline(&reply.json()) == expected,
                    "{kind} {encoding}"
                );
            }
        }
        let mut cbor = Vec::new();
        ciborium::into_writer(&object, &mut cbor).unwrap();
        for (encoding, body) in [("yaml", object.to_string().into()), ("cbor", cbor)] {
            for (proxy, expected) in [(&warning, None), (&enforcing, Some(60))] {
                let apply = proxy
                    .client
                    .call("PATCH", &format!("{url}/j?dryRun=All&fieldManager=m&fieldValidation=Strict"));
                let reply = apply
                    .header("content-type", &format!("application/apply-patch+{encoding}"))
                    .body(body.clone())
                    .send()
                    .expect(201);
                assert!(
                    reply.header("warning").contains("never cleaned up")
                        && deadline(&reply.json()) == expected,
                    "apply {kind} {encoding}"
                );
            }
        }
    }
}

#[test]
fn applying_again_neither_conflicts_nor_changes_anything() {
    let (namespace, proxy, home) = (cluster().namespace(), cluster().proxy(ENFORCE), Scratch::new());
    let ways = [
        ["apply", "apply"],
        ["apply --server-side"; 2],
        ["create", "apply --server-side"],
        ["apply", "apply --server-side"],
    ];
    for (index, [first, later]) in ways.into_iter().enumerate() {
        for kind in ["Job", "CronJob"] {
            let kubectl = |words| {
                proxy
                    .tool(&format!("kubectl -n {} {words} -o json -f -", namespace.name))
                    .env("HOME", home.path(""))
                    .stdin(job(kind, &format!("j{index}")))
                    .json()
            };
            let [one, two, three] = [first, later, later].map(kubectl);
            assert!(
                [&one, &two, &three]
                    .iter()
                    .all(|object| deadline(object) == Some(60) && object["metadata"]["generation"] == 1),
                "{kind} {first} {later}"
            );
            assert_eq!(two["metadata"]["resourceVersion"], three["metadata"]["resourceVersion"]);
        }
    }
}

#[test]
fn a_job_that_already_runs_is_never_cut_short() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(ENFORCE));
    let apply = |client: &Client, name: &str| {
        let call =
            client.call("PATCH", &namespace.group_path("batch/v1", &format!("jobs/{name}?fieldManager=m")));
        deadline(
            &call
                .header("content-type", "application/apply-patch+yaml")
                .body(job("Job", name).to_string())
                .send()
                .json(),
        )
    };
    assert_eq!(
        [apply(&cluster().direct, "old"), apply(&proxy.client, "old"), apply(&proxy.client, "new")],
        [None, None, Some(60)]
    );
    proxy.admin("policy apply -f -").stdin(ENFORCE.replace("60", "1")).ok();
    assert_eq!(apply(&proxy.client, "new"), Some(60));
}
