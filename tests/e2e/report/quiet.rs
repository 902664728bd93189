//! Clients that do nothing wrong get no finding, and no warning.

use super::{findings, report_of};
use crate::support::*;

#[track_caller]
fn assert_quiet(proxy: &Proxy, least_requests: u64) {
    let report = report_of(proxy);
    assert_eq!(findings(&report), [""; 0], "{report:#}");
    assert!(report["requests"].as_u64().unwrap() >= least_requests, "{report}");
    assert_eq!(proxy.metric("decisions_total{rule=\"writeLoop\""), 0.0);
}

#[test]
fn the_controller_manager_and_the_scheduler_roll_out_100_pods_with_an_election_and_resyncs() {
    let own = Cluster::start(&[], "");
    let (proxy, direct, namespace) = (own.proxy(""), &own.direct, own.namespace());
    let room = json!({"cpu": "100", "memory": "100Gi", "pods": "500"});
    direct.create("/api/v1/nodes", &json!({"metadata": {"name": "n"}, "status": {"capacity": room}}));
    let start = |words: &str| {
        let common =
            "--secure-port 0 --kube-api-qps 200 --kube-api-burst 200 --leader-elect-retry-period 100ms";
        tool(&format!("{words} {common} --kubeconfig {}", proxy.file("kubeconfig"))).spawn()
    };
    // The second scheduler loses the election, and keeps asking.
    let mut programs =
        ["kube-controller-manager --min-resync-period 1s", "kube-scheduler", "kube-scheduler"].map(start);

    let template = |image: &str| {
        let spec =
            json!({"containers": [{"name": "app", "image": image}], "tolerations": [{"operator": "Exists"}]});
        json!({"metadata": {"labels": {"app": "web"}}, "spec": spec})
    };
    // There is no kubelet, so the test starts and ends the pods.
    let runs = |image: &str| {
        let pods = direct.get(&namespace.path("pods")).json()["items"].take();
        let pods = pods.as_array().unwrap();
        for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"] == "n") {
            let url = namespace.path(&format!("pods/{}", pod["metadata"]["name"].as_str().unwrap()));
            if pod["metadata"]["deletionTimestamp"].is_string() {
                direct.delete(&format!("{url}?gracePeriodSeconds=0"));
            } else if pod["status"]["phase"] != "Running" {
                let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                direct.try_merge(&format!("{url}/status"), &json!({"status": ready}));
            }
        }
        let is_done = |pod: &Value| {
            pod["spec"]["containers"][0]["image"] == image && pod["status"]["phase"] == "Running"
        };
        pods.len() == 100 && pods.iter().all(is_done)
    };
    let service = json!({"selector": {"app": "web"}, "clusterIP": "None"});
    direct.create(&namespace.path("services"), &json!({"metadata": {"name": "web"}, "spec": service}));
    let spec =
        json!({"replicas": 100, "selector": {"matchLabels": {"app": "web"}}, "template": template("0")});
    let deployments = namespace.group_path("apps/v1", "deployments");
    direct.create(&deployments, &json!({"metadata": {"name": "web"}, "spec": spec}));
    until("100 pods run", || runs("0"));
    direct.merge(&format!("{deployments}/web"), &json!({"spec": {"template": template("1")}}));
    until("they are replaced", || runs("1"));
    // The garbage collector gets the owner afresh for each pod.
    direct.delete(&format!("{deployments}/web?propagationPolicy=Foreground")).expect(200);
    until("they are collected", || !runs("1") && !direct.exists(&format!("{deployments}/web")));
    assert!(proxy.metric("requests_total{verb=\"get\",resource=\"replicasets.apps\"") > 60.0);
    let asked = "requests_total{verb=\"get\",resource=\"leases.coordination.k8s.io\"";
    until("the loser has asked more often than polling takes", || proxy.metric(asked) > 60.0);
    assert!(programs.iter_mut().all(|program| !program.has_ended()));
    assert_quiet(&proxy, 700);
}

#[test]
fn helm_and_kubectl_wait_and_apply_as_they_like() {
    let (namespace, files) = (cluster().namespace(), Scratch::new());
    let proxy = Proxy::start(&cluster().file("admin.kubeconfig"), "", "--defaults personal", &[]);
    let run =
        |words: &str| proxy.tool(&format!("{words} -n {}", namespace.name)).env("HOME", files.path("home"));
    let quietly = |words: &str| assert!(!run(words).ok().stderr.contains("kubepawl"), "{words}");
    files.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    files.write("chart/templates/pod.yaml", pod("p").to_string());
    let (chart, gets) = (files.path("chart"), |resource: &str| {
        proxy.metric(&format!("requests_total{{verb=\"get\",resource=\"{resource}\""))
    });

    let mut waits = [
        run(&format!("helm install r {chart} --wait")).spawn(),
        run("kubectl wait --for create --timeout 80s pod/p").spawn(),
    ];
    until("the pod is there", || cluster().direct.exists(&namespace.path("pods/p")));
    // Each polls twice a second.
    let mut pollers = [(); 4].map(|()| run("kubectl wait --for create --timeout 80s pod/late").spawn());
    until("they have asked more often than polling takes", || gets("pods") > 60.0);
    namespace.pod("late");
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    cluster().direct.merge(&namespace.path("pods/p/status"), &ready);
    waits.iter_mut().chain(&mut pollers).for_each(|wait| assert_eq!(wait.wait().code, 0));

    let map = |n| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("c{n}")}}).to_string()
    };
    let (one, many) =
        (files.write("one.json", map(0)), files.write("many.json", (0..250).map(map).collect::<String>()));
    quietly(&format!("kubectl apply --validate=false -f {many}"));
    for round in 0..22 {
        quietly(&format!("kubectl apply --validate=false --server-side -f {one}"));
        quietly("kubectl get pods");
        if round < 11 {
            quietly("kubectl wait --for condition=Ready pod/p");
        }
    }
    quietly(&format!("helm upgrade r {chart} --wait"));
    assert_quiet(&proxy, 800);
}

#[test]
fn a_candidate_may_keep_reading_a_config_map_that_is_a_lock_and_no_other() {
    let (namespace, proxy) = (cluster().namespace(), cluster().proxy(""));
    for (name, key) in [("lock", "control-plane.alpha.kubernetes.io/leader"), ("plain", "other")] {
        let object = json!({"metadata": {"name": name, "annotations": {key: "{}"}}});
        cluster().direct.create(&namespace.path("configmaps"), &object);
        (0..30)
            .for_each(|_| _ = proxy.client.get(&namespace.path(&format!("configmaps/{name}"))).expect(200));
    }
    assert_eq!(findings(&report_of(&proxy)), ["polling configmap/plain 30"]);
}
