//! A real control plane. Most tests share one, and each takes a namespace of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};

use super::{Client, Cmd, Proxy, Reply, Value, eventually, json, repository, tool, until};

/// It stops when its holder's stdin closes, so also when the tests are killed.
pub struct Cluster {
    holder: Child,
    dir: String,
    /// As `root`, who may do anything.
    pub direct: Client,
}

/// With no controllers, so a pod on any node deletes gracefully and then stays, as on a dead node.
pub fn cluster() -> &'static Cluster {
    static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&[], cbor_flag()));
    &SHARED
}

/// A second one, with the garbage collector and the other controllers.
pub fn controlled() -> &'static Cluster {
    static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&["--controllers"], ""));
    &SHARED
}

/// A third, with every controller and the default admission, for whatever follows a cascade or restores one.
pub fn fully_controlled() -> &'static Cluster {
    static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(&["--all-controllers"], ""));
    &SHARED
}

/// Whether `make test-oldest` has chosen the apiserver.
pub fn is_oldest_version() -> bool {
    std::env::var_os("KUBE_APISERVER").is_some()
}

pub fn cbor_flag() -> &'static str {
    if is_oldest_version() { "" } else { "--feature-gates=CBORServingAndStorage=true" }
}

pub struct Namespace<'a> {
    cluster: &'a Cluster,
    pub name: String,
}

pub fn pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {"nodeName": "gone", "containers": [{"name": "app", "image": "none"}]},
    })
}

impl Cluster {
    pub fn start(flags: &[&str], apiserver_flags: &str) -> Self {
        let dir =
            tempfile::Builder::new().prefix("kubepawl-lab-").tempdir().unwrap().keep().display().to_string();
        let path = format!("{}:{}", repository(".tools/bin").display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(repository("tests/lab/cluster"));
        command
            .args(["hold", &dir])
            .args(flags)
            .env("PATH", path)
            .env("APISERVER_FLAGS", apiserver_flags)
            // Memory is cheaper here than the time that Go takes to collect it.
            .env("GOGC", "400")
            .env("ETCD_UNSAFE_NO_FSYNC", "true");
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(ready.is_some(), "the cluster did not start; `make test` fetches its programs");
        let read = |name| std::fs::read_to_string(format!("{dir}/{name}")).unwrap();
        let direct = Client::new(read("root.kubeconfig").split('"').nth(1).unwrap(), &read("ca.crt"))
            .token("root-token");
        Self { holder, dir, direct }
    }

    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.dir)
    }

    /// A program, straight to the apiserver.
    pub fn tool(&self, words: &str) -> Cmd {
        tool(words).env("KUBECONFIG", self.file("admin.kubeconfig"))
    }

    pub fn proxy(&self, policy: &str) -> Proxy {
        Proxy::start(&self.file("admin.kubeconfig"), policy, "", &[])
    }

    /// With `--credentials client`. Its own client is `root`.
    pub fn passthrough(&self, policy: &str) -> Proxy {
        Proxy::start(&self.file("root.kubeconfig"), policy, "--credentials client", &[])
    }

    pub fn namespace(&self) -> Namespace<'_> {
        let name = format!("test-{}", fastrand::u32(..));
        self.direct.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        // In these, a pod is refused until its account is there.
        if ["kubelet.yaml", "all-controllers"]
            .iter()
            .any(|mark| std::path::Path::new(&self.file(mark)).exists())
        {
            let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
            eventually("it has its account", || self.direct.exists(&account).then_some(()));
        }
        Namespace { cluster: self, name }
    }

    /// Creates a CRD at version `v1` that takes any fields, and waits until it is served.
    pub fn define(&self, group: &str, kind: &str, scope: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
        let spec = json!({"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": [version]});
        let (crds, name) =
            ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", format!("{plural}.{group}"));
        self.direct.create(crds, &json!({"metadata": {"name": name}, "spec": spec}));
        // Not `kubectl wait`, which fails if it comes while the conditions are still null.
        eventually("it is established", || {
            let crd = self.direct.get(&format!("{crds}/{name}")).json();
            let mut conditions = crd["status"]["conditions"].as_array()?.iter();
            conditions.any(|it| it["type"] == "Established" && it["status"] == "True").then_some(())
        });
        eventually("it is served", || {
            (self.direct.get(&format!("/apis/{group}/v1/{plural}")).code == 200).then_some(())
        });
    }

    pub fn signal(&self, program: &str, signal: Signal) {
        let pid = std::fs::read_to_string(self.file(&format!("{program}.pid"))).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), signal).unwrap();
    }

    pub fn start_again(&self, program: &str) {
        tool(&format!("{} again {} {program}", repository("tests/lab/cluster").display(), self.dir)).ok();
    }

    /// The audit log's events that hold this text.
    pub fn audit(&self, text: &str) -> Vec<Value> {
        let log = std::fs::read(self.file("audit.log")).unwrap();
        let finder = memchr::memmem::Finder::new(text);
        let line = |at| {
            &log[memchr::memrchr(b'\n', &log[..at]).map_or(0, |n| n + 1)
                ..memchr::memchr(b'\n', &log[at..]).map_or(log.len(), |n| at + n)]
        };
        let mut lines: Vec<_> = finder.find_iter(&log).map(line).collect();
        lines.dedup_by_key(|line| line.as_ptr());
        lines.into_iter().filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    /// What the apiserver received as the body of the request that got this answer.
    #[track_caller]
    pub fn received(&self, reply: &Reply) -> Value {
        eventually("the request is in the audit log", || self.audit(&reply.header("audit-id")).pop())["requestObject"].take()
    }

    /// Runs kube-controller-manager, with leader election, through a proxy.
    pub fn controllers_through(&self, proxy: &Proxy, controllers: &str) -> super::Running {
        let rates = "--kube-api-qps 500 --kube-api-burst 500 --secure-port 0";
        tool(&format!(
            "kube-controller-manager --kubeconfig {} {rates} --controllers {controllers}",
            proxy.file("kubeconfig")
        ))
        .spawn()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        _ = self.holder.wait();
    }
}

impl Namespace<'_> {
    /// The URL of a core resource in it, such as `pods/web`.
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.name).trim_end_matches('/').into()
    }

    pub fn group_path(&self, group_version: &str, rest: &str) -> String {
        format!("/apis/{group_version}/namespaces/{}/{rest}", self.name)
    }

    /// Creates a pod, and returns its UID.
    pub fn pod(&self, name: &str) -> String {
        let mut pod = pod(name);
        // The pod collector leaves a missing node alone for 40 s from when it first sees it, and not from each pod's start.
        if std::path::Path::new(&self.cluster.file("controllers.pid")).exists()
            && !self.cluster.direct.exists("/api/v1/nodes/gone")
        {
            pod["spec"]["nodeName"] = format!("gone-{}", self.name).into();
        }
        self.cluster.direct.create(&self.path("pods"), &pod)
    }

    /// Creates a ConfigMap, in place of any with the name, and returns its UID.
    pub fn config_map(&self, name: &str) -> String {
        self.cluster.direct.delete(&self.path(&format!("configmaps/{name}")));
        self.cluster.direct.create(&self.path("configmaps"), &json!({"metadata": {"name": name}}))
    }

    /// `who` is as kubectl takes it, such as `--user alice`.
    pub fn allow(&self, who: &str, verbs: &str, resources: &str) {
        let (name, role) = (&self.name, fastrand::u32(..).to_string());
        let create =
            format!("kubectl -n {name} create role {role} --verb {verbs} --resource {resources} -o json");
        let rule = self.cluster.tool(&create).json()["rules"][0].take();
        let user = who.replace("--user ", "").replace("--serviceaccount ", "system:serviceaccount:");
        let binding = json!({
            "metadata": {"name": role}, "subjects": [{"kind": "User", "name": user}],
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
        });
        self.cluster
            .direct
            .create(&self.group_path("rbac.authorization.k8s.io/v1", "rolebindings"), &binding);

        // The authorizer learns of it a moment later. It is one Role, so one of its rights tells.
        let resource = rule["resources"][0].as_str().unwrap();
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let right = json!({
            "namespace": name, "verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": resource, "subresource": subresource,
        });
        let review = json!({"spec": {"user": user, "resourceAttributes": right}});
        until("the right is in force", || {
            let reviews =
                self.cluster.direct.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews");
            reviews.json(&review).send().json()["status"]["allowed"] == true
        });
    }

    /// The audit log's deletes in it, by callers whose User-Agent starts so.
    pub fn deletes_by(&self, agent: &str) -> Vec<Value> {
        let is_theirs = |event: &Value| event["userAgent"].as_str().unwrap_or("").starts_with(agent);
        self.cluster
            .audit(&self.name)
            .into_iter()
            .filter(|event| event["verb"] == "delete" && is_theirs(event))
            .collect()
    }
}
