//! From `helm install` to a stopped injector, with a controller that knows nothing of kubepawl.

use super::{BUSYBOX, mount_kubectl, node};
use crate::support::*;

/// Each replica force-deletes what is labelled with its own name, so that the test knows which one did.
fn controller() -> Value {
    let script = "trap exit TERM; while :; do \
        kubectl delete pods,configmaps -l expired=$HOSTNAME --force --wait=false; sleep 1; done";
    let mut pod = json!({"containers": [{"name": "app", "image": BUSYBOX, "command": ["sh", "-c", script]}]});
    mount_kubectl(&mut pod);
    let labels = json!({"app": "reaper"});
    let spec = json!({
        "replicas": 2, "selector": {"matchLabels": labels}, "strategy": {"rollingUpdate": {"maxSurge": 2}},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    json!({"metadata": {"name": "reaper"}, "spec": spec})
}

fn policy(min_seconds: u32) -> Value {
    let limit = json!({
        "name": "maps", "match": [{"resources": ["configmaps"]}], "max": 2, "per": "1h", "latch": true, "shared": true,
    });
    json!({"events": true, "rules": {"gracePeriod": {"minSeconds": min_seconds}, "deleteBudget": {"limits": [limit]}}})
}

#[test]
#[ignore = "needs root: make test-node"]
fn one_install_covers_a_controller_through_upgrades_rollouts_and_an_outage() {
    let node = node();
    let (cluster, direct) = (&node.cluster, &node.cluster.direct);
    let (home, operators) = (cluster.namespace(), cluster.namespace());
    let kubectl = |words: &str| cluster.tool(&format!("kubectl -n {} {words}", operators.name));
    let helm = |words: &str, policy: Value| {
        let values = json!({"policy": policy, "grants": [{"namespace": operators.name}], "namespaces": {"only": [operators.name]}});
        cluster
            .tool(&format!("helm -n {} -f - {words} fleet", home.name))
            .arg(repository("deploy/chart"))
            .stdin(values)
    };
    let pods = |path: String| direct.get(&path).json()["items"].as_array().unwrap().clone();
    let ready = |path: String| {
        eventually("two replicas are ready, and no others are left", || {
            let is_ready = |pod: &Value| {
                pod["status"]["containerStatuses"][0]["ready"] == true
                    && pod["metadata"]["deletionTimestamp"].is_null()
            };
            <[Value; 2]>::try_from(pods(path.clone())).ok().filter(|pods| pods.iter().all(is_ready))
        })
    };
    let reapers = || ready(operators.path("pods?labelSelector=app%3Dreaper"));
    let names = || reapers().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned());
    let roll = || {
        kubectl("rollout restart deployment reaper").ok();
        kubectl("rollout status deployment reaper").ok();
        names()
    };
    let forced_to = |replica: &str| {
        let name = format!("victim-{}", fastrand::u32(..));
        let mut victim = pod(&name);
        victim["metadata"]["labels"] = json!({"expired": replica, "kubepawl/inject": "false"});
        direct.create(&operators.path("pods"), &victim);
        let event = eventually("its delete is audited", || {
            operators.deletes_by("kubectl").into_iter().find(|event| event["objectRef"]["name"] == *name)
        });
        event["requestObject"]["gracePeriodSeconds"].as_u64().unwrap()
    };
    let expire = |replica: &str| {
        let name = format!("map-{}", fastrand::u32(..));
        let map = json!({"metadata": {"name": name, "labels": {"expired": replica}}});
        direct.create(&operators.path("configmaps"), &map);
        operators.path(&format!("configmaps/{name}"))
    };
    let is_refused = |replica: &str| {
        let map = expire(replica);
        until("it is refused", || {
            kubectl(&format!("logs {replica} -c app")).ok().stdout.contains("budget reset")
        });
        assert!(direct.exists(&map));
        map
    };

    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    direct.merge(&home.path(""), &restricted);
    assert_has(&helm("install", json!({"rulez": {}})).fails(), "rulez");
    helm("install --replace", policy(2)).ok();
    let injectors = ready(home.path("pods"));
    // In place of kube-proxy.
    let _service = tool(&format!(
        "socat TCP-LISTEN:443,bind={},reuseaddr,fork TCP:{}:8443",
        direct.get(&home.path("services/fleet-injector")).json()["spec"]["clusterIP"].as_str().unwrap(),
        injectors[1]["status"]["podIP"].as_str().unwrap(),
    ))
    .spawn();
    kubectl(&format!("label namespace {} kubepawl/inject=true", operators.name)).ok();
    until("the apiserver calls the injector", || {
        kubectl("run probe --image none --dry-run=server -o json").ok().stdout.contains("kubepawl/injector")
    });
    operators.allow(
        &format!("--serviceaccount {}:default", operators.name),
        "get,list,delete",
        "pods,configmaps",
    );
    direct.create(&operators.group_path("apps/v1", "deployments"), &controller());
    let first = names();
    assert_eq!(first.each_ref().map(|replica| forced_to(replica)), [2, 2]);

    assert_has(&helm("upgrade", json!({"rulez": {}})).fails(), "the policy is invalid");
    helm("upgrade", policy(3)).ok();
    for replica in &first {
        until("the new policy has arrived", || {
            let get = format!("exec {replica} -c kubepawl -- /kubepawl policy get");
            kubectl(&get).ok().stdout.contains("minSeconds: 3")
        });
        assert_eq!(forced_to(replica), 3);
    }
    assert_eq!(
        reapers().map(|pod| pod["status"]["initContainerStatuses"][0]["restartCount"].clone()),
        [0, 0]
    );

    for replica in &first {
        let map = expire(replica);
        until("a delete within the budget passes", || !direct.exists(&map));
    }
    is_refused(&first[0]);
    until("the latch is an Event", || direct.get(&operators.path("events")).text().contains("BudgetLatched"));
    let held = roll().map(|replica| is_refused(&replica));
    cluster.tool(&format!("kubepawl budget reset maps -n {}", operators.name)).ok();
    until("both replicas delete again", || held.iter().all(|map| !direct.exists(map)));

    cluster.tool(&format!("kubectl -n {} scale deployment fleet-injector --replicas 0", home.name)).ok();
    until("the injector has stopped", || pods(home.path("pods")).is_empty());
    assert_eq!(forced_to(&names()[0]), 3);
    assert_eq!(forced_to(&roll()[0]), 0);
}
