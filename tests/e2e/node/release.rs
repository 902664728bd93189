//! A release of the chart on the node, and a namespace that it covers.

use std::path::Path;

use super::{BUSYBOX, Node, mount_kubectl};
use crate::support::*;

pub struct Release<'a> {
    cluster: &'a Cluster,
    pub home: Namespace<'a>,
    pub operators: Namespace<'a>,
}

impl<'a> Release<'a> {
    pub fn new(node: &'a Node) -> Self {
        let cluster = &node.cluster;
        let (home, operators) = (cluster.namespace(), cluster.namespace());
        let label = |namespace: &Namespace<'_>, key: &str, value: &str| {
            cluster.direct.merge(&namespace.path(""), &json!({"metadata": {"labels": {key: value}}}));
        };
        label(&home, "pod-security.kubernetes.io/enforce", "restricted");
        label(&operators, "kubepawl/inject", "true");
        operators.allow(
            &format!("--serviceaccount {}:default", operators.name),
            "get,list,delete",
            "pods,configmaps",
        );
        Self { cluster, home, operators }
    }

    pub fn helm(&self, words: &str, chart: &Path) -> Cmd {
        self.cluster.tool(&format!("helm -n {0} {words} {0}", self.home.name)).arg(chart)
    }

    pub fn values(&self, policy: Value) -> Value {
        let name = &self.operators.name;
        json!({"policy": policy, "grants": [{"namespace": name}], "namespaces": {"only": [name]}})
    }

    /// A program, with `-n` and the covered namespace after its first word.
    pub fn kubectl(&self, words: &str) -> Cmd {
        self.cluster.tool(&format!("kubectl -n {} {words}", self.operators.name))
    }

    pub fn kubepawl(&self, words: &str) -> Cmd {
        self.cluster.tool(&format!("kubepawl {words} -n {}", self.operators.name))
    }

    pub fn injector(&self, words: &str) -> Cmd {
        self.cluster.tool(&format!("kubectl -n {0} {words} deployment/{0}-injector", self.home.name))
    }

    /// In place of kube-proxy, once the injectors are ready.
    pub fn route(&self) -> Running {
        self.injector("rollout status").ok();
        let [pod, _] = self.ready(self.home.path("pods"));
        let service =
            self.cluster.direct.get(&self.home.path(&format!("services/{}-injector", self.home.name))).json();
        let [from, to] =
            [&service["spec"]["clusterIP"], &pod["status"]["podIP"]].map(|it| it.as_str().unwrap());
        let route = tool(&format!("socat TCP-LISTEN:443,bind={from},reuseaddr,fork TCP:{to}:8443")).spawn();
        until("the apiserver calls the injector", || {
            self.kubectl("run probe --image none --dry-run=server -o json")
                .ok()
                .stdout
                .contains("kubepawl/injector")
        });
        route
    }

    pub fn ready<const N: usize>(&self, path: String) -> [Value; N] {
        eventually("the replicas are ready, and no others are left", || {
            let is_ready = |pod: &Value| {
                pod["status"]["containerStatuses"][0]["ready"] == true
                    && pod["metadata"]["deletionTimestamp"].is_null()
            };
            let pods = self.cluster.direct.get(&path).json()["items"].as_array().unwrap().clone();
            <[Value; N]>::try_from(pods).ok().filter(|pods| pods.iter().all(is_ready))
        })
    }

    pub fn replicas<const N: usize>(&self, workload: &str) -> [String; N] {
        let pods = self.ready(self.operators.path(&format!("pods?labelSelector=app%3D{workload}")));
        pods.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
    }

    /// Its pods know nothing of kubepawl, and do only what they are told.
    pub fn deploy<const N: usize>(&self, workload: &str) -> [String; N] {
        let script = "trap exit TERM; sleep 86400 & wait";
        let mut pod =
            json!({"containers": [{"name": "app", "image": BUSYBOX, "command": ["sh", "-c", script]}]});
        mount_kubectl(&mut pod);
        let labels = json!({"app": workload});
        let spec = json!({
            "replicas": N, "selector": {"matchLabels": labels}, "strategy": {"rollingUpdate": {"maxSurge": N}},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        });
        let deployments = self.operators.group_path("apps/v1", "deployments");
        self.cluster.direct.create(&deployments, &json!({"metadata": {"name": workload}, "spec": spec}));
        self.replicas(workload)
    }

    pub fn roll<const N: usize>(&self, workload: &str) -> [String; N] {
        self.kubectl(&format!("rollout restart deployment {workload}")).ok();
        self.kubectl(&format!("rollout status deployment {workload}")).ok();
        self.replicas(workload)
    }

    /// Has a replica's app delete a new ConfigMap.
    pub fn deletes(&self, replica: &str) -> Cmd {
        let name = format!("map-{}", fastrand::u32(..));
        self.operators.config_map(&name);
        let url = self.operators.path(&format!("configmaps/{name}"));
        self.kubectl(&format!("exec {replica} -c app -- kubectl delete --raw {url}"))
    }

    /// The grace period that the apiserver gets when a replica's app forces a pod.
    pub fn forced_to(&self, replica: &str) -> u64 {
        let name = format!("victim-{}", fastrand::u32(..));
        let mut victim = pod(&name);
        victim["metadata"]["labels"] = json!({"kubepawl/inject": "false"});
        self.cluster.direct.create(&self.operators.path("pods"), &victim);
        self.kubectl(&format!("exec {replica} -c app -- kubectl delete pod {name} --force --wait=false"))
            .ok();
        let event = eventually("its delete is audited", || {
            self.operators.deletes_by("kubectl").into_iter().find(|event| event["objectRef"]["name"] == *name)
        });
        event["requestObject"]["gracePeriodSeconds"].as_u64().unwrap()
    }

    /// Waits until `status --fleet` has these rows, each given by its start after the namespace.
    #[track_caller]
    pub fn shows(&self, rows: &[&str]) {
        until("the table has those rows", || {
            let printed = self.kubepawl("status --fleet").run().stdout;
            eprintln!("{printed}");
            let table = printed.split_whitespace().collect::<Vec<_>>().join(" ");
            rows.iter().all(|row| table.contains(&format!("{} {row}", self.operators.name)))
        });
    }
}

/// With a limit of two ConfigMaps, whose latch is kept as `kept` says.
pub fn policy(min_seconds: u32, kept: (&str, Value)) -> Value {
    let limit = json!({"name": "maps", "match": [{"resources": ["configmaps"]}], "max": 2, "per": "1h", "latch": true, kept.0: kept.1});
    json!({"events": true, "rules": {"gracePeriod": {"minSeconds": min_seconds}, "deleteBudget": {"limits": [limit]}}})
}
