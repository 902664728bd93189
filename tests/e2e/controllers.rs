//! kube-controller-manager through the proxy: client-go, protobuf, informers and leader election.

use crate::support::*;

fn names(client: &Client, url: &str) -> Vec<Value> {
    client.get(url).json()["items"].as_array().unwrap().clone()
}

#[test]
fn rollouts_garbage_collection_and_namespace_deletion_complete_with_no_lasting_conflict() {
    let own = Cluster::start(&[], "");
    let (proxy, direct, namespace) = (own.proxy(""), &own.direct, own.namespace());
    let _controllers =
        own.controllers_through(&proxy, "deployment,replicaset,statefulset,garbagecollector,namespace");
    let apps = |rest| namespace.group_path("apps/v1", rest);
    let template = |app: &str, image: &str| json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "app", "image": image}]}});
    let workload = |app: &str| json!({"metadata": {"name": app}, "spec": {"replicas": 2, "selector": {"matchLabels": {"app": app}}, "template": template(app, "0")}});
    // There is no kubelet, so the test says that pods are ready.
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
        .to_string();
    let settled = |app: &str, image: &str| {
        eventually(&format!("{app} runs {image}"), || {
            let pods = names(direct, &namespace.path(&format!("pods?labelSelector=app%3D{app}")));
            for pod in pods.iter().filter(|pod| pod["status"]["phase"] != "Running") {
                let url =
                    namespace.path(&format!("pods/{}/status", pod["metadata"]["name"].as_str().unwrap()));
                direct
                    .call("PATCH", &url)
                    .header("content-type", "application/merge-patch+json")
                    .body(ready.clone())
                    .send();
            }
            let is_current = |pod: &Value| {
                pod["spec"]["containers"][0]["image"] == image && pod["status"]["phase"] == "Running"
            };
            (pods.len() == 2 && pods.iter().all(is_current)).then_some(())
        });
    };

    direct.create(&apps("deployments"), &workload("web"));
    settled("web", "0");
    direct.merge(&apps("deployments/web"), &json!({"spec": {"template": template("web", "1")}}));
    settled("web", "1");
    direct.delete(&apps("deployments/web"));
    until("its pods are collected", || names(direct, &namespace.path("pods")).is_empty());

    direct.create(&apps("statefulsets"), &workload("db"));
    for round in 1..=50 {
        let image = round.to_string();
        direct.merge(&apps("statefulsets/db"), &json!({"spec": {"template": template("db", &image)}}));
        settled("db", &image);
        for name in ["pods/db-0", "pods/db-1"] {
            direct.delete(&namespace.path(name)).expect(200);
            settled("db", &image);
        }
    }
    let deletes: Vec<_> = namespace
        .deletes_by("kube-controller-manager")
        .into_iter()
        .filter(|event| event["objectRef"]["name"].as_str().unwrap().starts_with("db-"))
        .collect();
    assert!(
        deletes.iter().filter(|event| event["requestObject"]["preconditions"]["uid"].is_string()).count()
            >= 98
    );
    let time = |event: &Value| event["stageTimestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    for conflict in deletes.iter().filter(|event| event["responseStatus"]["code"] == 409) {
        let with_that_pin = deletes.iter().filter(|event| {
            event["requestObject"]["preconditions"] == conflict["requestObject"]["preconditions"]
        });
        let first =
            with_that_pin.filter(|event| event["responseStatus"]["code"] == 409).map(time).min().unwrap();
        assert!(
            time(conflict).duration_since(first).as_secs() < 2,
            "blocked for longer than settle: {conflict}"
        );
    }

    direct.delete(&namespace.path(""));
    until("the namespace goes", || !direct.exists(&namespace.path("")));
    assert!(
        direct.exists("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager")
    );
    assert_eq!(proxy.status()["unreadableAnswers"], 0);
}
