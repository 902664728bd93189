//! `undo` of any change, with all controllers running.

mod choosing;
mod helm;
mod managers;
mod not_its_own;
mod obstacles;
mod plan;
mod random;

use crate::support::*;
use crate::undo::{User, WITH_SECRETS};

/// With the built-in policy.
fn user() -> User {
    User::on(fully_controlled(), "{}")
}

fn deployment(image: &str, replicas: u32) -> Value {
    let labels = json!({"app": "web"});
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": image}]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}})
}

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn list(objects: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

impl User {
    /// Whether it is there, and is not being deleted.
    fn has(&self, object: &str) -> bool {
        let found = self.direct(&format!("get {object} --ignore-not-found -o json")).ok().stdout;
        !found.is_empty() && !found.contains("deletionTimestamp")
    }

    fn data(&self, config_map: &str) -> Value {
        self.cluster.direct.get(&self.namespace.path(&format!("configmaps/{config_map}"))).json()["data"]
            .take()
    }

    /// As someone else.
    fn set(&self, config_map: &str, data: Value) {
        let url = self.namespace.path(&format!("configmaps/{config_map}?fieldManager=other"));
        self.cluster.direct.merge(&url, &json!({"data": data}));
    }

    /// Types into an interactive bash. Each step is some keys, and the text to wait for after them.
    fn types(&self, steps: &[(&str, &str)]) -> String {
        let terminal = self.tool("env --default-signal python").arg(repository("tests/clients/terminal.py"));
        terminal.stdin(json!(steps)).ok().stderr.replace('\r', "").replace("\x1b[K", "")
    }
}
