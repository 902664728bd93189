//! What a delete costs under the built-in policy, and what it does for users with few rights.

mod few_rights;
mod remembered;
mod requests;

use crate::support::*;

/// A service account with a home directory, so that the audit log tells its requests from all others.
struct User<'a> {
    cluster: &'a Cluster,
    namespace: Namespace<'a>,
    name: String,
    home: Scratch,
}

impl<'a> User<'a> {
    fn without_rights(cluster: &'a Cluster) -> Self {
        let (namespace, home) = (cluster.namespace(), Scratch::new());
        cluster.direct.create(&namespace.path("serviceaccounts"), &json!({"metadata": {"name": "user"}}));
        let token = cluster.tool(&format!("kubectl -n {} create token user", namespace.name)).ok().stdout;
        let config = std::fs::read_to_string(cluster.file("root.kubeconfig")).unwrap();
        let config = config.replace("namespace: default", &format!("namespace: {}", namespace.name));
        home.write(".kube/config", config.replace("root-token", token.trim()));
        Self { cluster, name: format!("system:serviceaccount:{}:user", namespace.name), namespace, home }
    }

    fn admin(cluster: &'a Cluster) -> Self {
        let user = Self::without_rights(cluster);
        user.bind("clusterrolebinding", "cluster-admin", "delete configmaps");
        user
    }

    /// Waits until the user can do `what`.
    fn bind(&self, binding: &str, role: &str, what: &str) {
        let name = format!("{}-{role}", self.namespace.name);
        self.as_root(&format!("create {binding} {name} --clusterrole {role} --user {}", self.name));
        until("the right is in force", || self.tool(&format!("kubectl auth can-i {what}")).run().code == 0);
    }

    fn as_root(&self, words: &str) {
        self.cluster.tool(&format!("kubectl -n {} {words}", self.namespace.name)).ok();
    }

    fn tool(&self, words: &str) -> Cmd {
        tool(words).env("HOME", self.home.path(""))
    }

    fn behind(&self, words: &str) -> Cmd {
        self.tool(&format!("kubepawl run -- {words}"))
    }

    /// The audit events of a command, which must pass without a word on stderr.
    #[track_caller]
    fn requests(&self, command: Cmd) -> Vec<Value> {
        let events = || {
            let mark = format!("mark-{}", fastrand::u64(..));
            self.cluster.direct.get(&self.namespace.path(&format!("configmaps/{mark}")));
            until("the log has it all", || !self.cluster.audit(&mark).is_empty());
            let mut events = self.cluster.audit(&self.name);
            events.retain(|event| {
                event["user"]["username"] == self.name && event["stage"] == "ResponseComplete"
            });
            events
        };
        let before = events().len();
        assert_eq!(command.ok().stderr, "");
        events().split_off(before)
    }

    /// Makes a ConfigMap around the proxy, and deletes it through it.
    #[track_caller]
    fn deletes_a_config_map(&self) -> Vec<Value> {
        self.namespace.config_map("gone");
        self.requests(self.behind("kubectl delete configmap gone"))
    }

    /// All that `history` tells of the last entry.
    fn last_entry(&self) -> Value {
        let listed = self.tool("kubepawl history -o json").json();
        let ids = listed["entries"].as_array().unwrap().iter().map(|entry| entry["id"].as_i64().unwrap());
        self.tool(&format!("kubepawl history {} -o json", ids.max().unwrap())).json()
    }

    /// Returns once its pods are there, if the cluster has controllers.
    fn install(&self, release: &str, components: usize) {
        let chart = repository("tests/data/web");
        self.tool(&format!("helm install {release} --set components={components}")).arg(chart).ok();
        let pods = format!("{}?labelSelector=release%3D{release}", self.namespace.path("pods"));
        let has_controllers = std::path::Path::new(&self.cluster.file("all-controllers")).exists();
        until("it has its pods", || {
            !has_controllers
                || self.cluster.direct.get(&pods).json()["items"].as_array().unwrap().len() == 2 * components
        });
    }
}

/// Other tests add CRDs to a shared cluster, and each new one is listed once.
fn is_built_in(event: &Value) -> bool {
    event["objectRef"]["apiGroup"]
        .as_str()
        .is_none_or(|group| !group.contains('.') || group.ends_with(".k8s.io"))
}

fn urls(events: &[Value]) -> String {
    events.iter().map(|event| format!("{} {}\n", event["verb"], event["requestURI"])).collect()
}

/// The `metadata` of an object that belongs to a ConfigMap, and has the built-in guard's label.
fn guarded_under(owner: &str, uid: &str) -> Value {
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": owner, "uid": uid}]);
    json!({"name": format!("of-{owner}"), "ownerReferences": owners, "labels": {"kubepawl/protect": "true"}})
}

fn claim(metadata: Value, class: &str) -> Value {
    let resources = json!({"requests": {"storage": "1Gi"}});
    json!({"metadata": metadata, "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": resources}})
}
