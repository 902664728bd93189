//! The commands that `why` prints, and the requests that they would send.

use std::sync::Arc;

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::text::escape::shell_word;

pub const READS: &str = "none; it only reads";

/// A command that would remove a cause, and what it risks.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fix {
    pub command: String,
    pub risk: String,
    /// `None` for a command that only reads.
    pub dry_run: Option<Trial>,
    #[serde(skip)]
    pub changes: Vec<Change>,
    /// The verb and flags that do the same to several objects at once.
    #[serde(skip)]
    pub for_many: Option<Vec<String>>,
}

/// What the apiserver said to a dry run.
#[derive(Clone, Serialize)]
pub struct Trial {
    pub outcome: Outcome,
    /// Why it fails, or was not tried.
    pub message: String,
}

/// Whether a command would work.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Passes,
    Fails,
    NotTried,
}

/// A write. `why` sends it only as a dry run.
pub struct Change {
    pub kind: Arc<Kind>,
    pub method: Method,
    pub url: String,
    pub body: Value,
}

impl Change {
    pub fn new(item: &Item, method: Method, body: Value) -> Self {
        Self { kind: item.kind.clone(), method, url: item.url(), body }
    }

    pub fn delete(item: &Item) -> Self {
        Self::new(item, Method::DELETE, json!({"propagationPolicy": "Background"}))
    }
}

/// The words that each command starts with.
pub struct Kubectl(pub Vec<String>);

impl Kubectl {
    pub fn command(&self, namespace: &str, words: &[&str]) -> String {
        let scope = ["-n", namespace].into_iter().filter(|_| !namespace.is_empty());
        let all = self.0.iter().map(String::as_str).chain(scope).chain(words.iter().copied());
        all.map(shell_word).collect::<Vec<_>>().join(" ")
    }

    pub fn fix(&self, namespace: &str, words: &[&str], risk: &str) -> Fix {
        let command = self.command(namespace, words);
        Fix { command, risk: risk.into(), dry_run: None, changes: Vec::new(), for_many: None }
    }

    fn on(&self, item: &Item, verb: &str, flags: &[&str], risk: &str) -> Fix {
        let fix = self.fix(&item.metadata.namespace, &[&[verb, &item.to_string()], flags].concat(), risk);
        Fix { for_many: Some([verb].iter().chain(flags).map(|word| (*word).into()).collect()), ..fix }
    }

    pub fn describe(&self, item: &Item, hint: &str) -> Fix {
        self.on(item, "describe", &[], &format!("{READS}. {hint}"))
    }

    pub fn delete(&self, item: &Item, risk: &str) -> Fix {
        Fix { changes: vec![Change::delete(item)], ..self.on(item, "delete", &["--wait=false"], risk) }
    }

    pub fn force(&self, pod: &Item, risk: &str) -> Fix {
        let mut change = Change::delete(pod);
        change.body["gracePeriodSeconds"] = 0.into();
        Fix { changes: vec![change], ..self.on(pod, "delete", &["--force", "--grace-period=0"], risk) }
    }

    pub fn patch(&self, item: &Item, patch: Value, risk: &str) -> Fix {
        let fix = self.on(item, "patch", &["--type=json", "-p", &patch.to_string()], risk);
        Fix { changes: vec![Change::new(item, Method::PATCH, patch)], for_many: None, ..fix }
    }

    pub fn retain(&self, volumes: &[&Item], risk: &str) -> Fix {
        let patch =
            json!([{"op": "replace", "path": "/spec/persistentVolumeReclaimPolicy", "value": "Retain"}]);
        let (names, text) = (volumes.iter().map(ToString::to_string).collect::<Vec<_>>(), patch.to_string());
        let mut words = vec!["patch", "--type=json", "-p", &text];
        words.splice(1..1, names.iter().map(String::as_str));
        let changes =
            volumes.iter().map(|volume| Change::new(volume, Method::PATCH, patch.clone())).collect();
        Fix { changes, ..self.fix("", &words, risk) }
    }

    /// The patch fails if the object has been replaced or its finalizers have moved.
    pub fn remove_finalizer(&self, item: &Item, index: usize, name: &str, risk: &str) -> Fix {
        let path = format!("/metadata/finalizers/{index}");
        let after = |check: Value| json!([check, {"op": "test", "path": path, "value": name}, {"op": "remove", "path": path}]);
        let same = json!({"op": "test", "path": "/metadata/uid", "value": item.metadata.uid});
        // One patch cannot test several UIDs. Moving a field onto itself fails where it is absent, and so spares
        // a replacement that is not being deleted.
        let since = "/metadata/deletionTimestamp";
        let shared = after(json!({"op": "move", "from": since, "path": since})).to_string();
        let for_many = ["patch", "--type=json", "-p", &shared].map(String::from).into();
        Fix { for_many: Some(for_many), ..self.patch(item, after(same), risk) }
    }
}
