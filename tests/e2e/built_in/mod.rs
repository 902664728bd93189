//! What `run` does with no policy file, on a control plane with all of its controllers.

mod asking;
mod data;
mod everyday;
mod whole;

use crate::support::*;

/// A user with nothing set up, who works in a namespace of the context `staging`.
pub struct Laptop {
    home: Scratch,
    namespace: Namespace<'static>,
}

impl Laptop {
    fn new() -> Self {
        let (home, namespace) = (Scratch::new(), fully_controlled().namespace());
        let real = std::fs::read_to_string(fully_controlled().file("root.kubeconfig")).unwrap();
        let renamed = real
            .replace("current-context: lab", "current-context: staging")
            .replace("contexts: [{name: lab", "contexts: [{name: staging")
            .replace("namespace: default", &format!("namespace: {}", namespace.name));
        home.write(".kube/config", renamed);
        Self { home, namespace }
    }

    fn tool(&self, words: &str) -> Cmd {
        tool(words).env("HOME", self.home.path(""))
    }

    /// A line of bash, with no terminal.
    fn shell(&self, line: &str) -> Cmd {
        self.tool("bash -ec").arg(format!("cd; {line}"))
    }

    fn behind(&self, words: &str) -> Cmd {
        self.tool(&format!("kubepawl run -- {words}"))
    }

    /// Types into an interactive bash. Each step is some keys, and the text to wait for after them.
    fn types(&self, steps: &[(&str, &str)]) -> String {
        let terminal = self.tool("env --default-signal python").arg(repository("tests/clients/terminal.py"));
        terminal.stdin(json!(steps)).ok().stderr.replace('\r', "")
    }

    /// Whether it is there, and is not being deleted.
    fn has(&self, object: &str) -> bool {
        let reply = fully_controlled().direct.get(&self.namespace.path(object));
        reply.code == 200 && reply.json()["metadata"]["deletionTimestamp"].is_null()
    }

    fn config_maps(&self, names: &[&str], guarded: &str) {
        names.iter().for_each(|name| _ = self.namespace.config_map(name));
        self.tool(&format!("kubectl label configmap {guarded} kubepawl/protect=true")).ok();
    }

    /// Makes a volume that waits for a claim of this name, and returns the volume's name.
    fn volume_for(&self, claim: &str, policy: &str) -> String {
        let name = format!("{}-{claim}", self.namespace.name);
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "20Gi"}, "persistentVolumeReclaimPolicy": policy,
            "csi": {"driver": "disk.example.com", "volumeHandle": name},
            "claimRef": {"namespace": self.namespace.name, "name": claim},
        });
        fully_controlled()
            .direct
            .create("/api/v1/persistentvolumes", &json!({"metadata": {"name": name}, "spec": spec}));
        name
    }

    fn bound_claim(&self, name: &str, policy: &str) -> String {
        let volume = self.volume_for(name, policy);
        fully_controlled().direct.create(&self.namespace.path("persistentvolumeclaims"), &claim(name));
        self.wait_until_bound(name);
        volume
    }

    fn wait_until_bound(&self, claim: &str) {
        let path = self.namespace.path(&format!("persistentvolumeclaims/{claim}"));
        until("it is bound", || fully_controlled().direct.get(&path).json()["status"]["phase"] == "Bound");
    }

    /// Writes a chart, and returns its directory.
    fn chart(&self, name: &str, objects: &[Value]) -> String {
        self.home.write(
            &format!("{name}/Chart.yaml"),
            format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
        );
        for (index, object) in objects.iter().enumerate() {
            self.home.write(&format!("{name}/templates/{index}.yaml"), object.to_string());
        }
        self.home.path(name)
    }

    fn release_status(&self, name: &str) -> Value {
        self.tool(&format!("helm status {name} -o json")).json()["info"]["status"].take()
    }
}

fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "20Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

fn plain(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

fn deployment(name: &str) -> Value {
    let labels = json!({"app": name});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "none"}]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

fn service(name: &str) -> Value {
    let mut service = plain("Service", name);
    service["spec"] = json!({"clusterIP": "None", "ports": [{"port": 80}]});
    service
}

/// The command that a refusal prints.
fn way_ahead(refusal: &str) -> &str {
    refusal.split("To go ahead: ").nth(1).unwrap_or_else(|| panic!("{refusal}")).lines().next().unwrap()
}
