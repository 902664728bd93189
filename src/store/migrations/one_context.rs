//! Release 0.1 served one context, and noted its name only in the kubeconfig that it generated. The
//! context's cluster and user were both named `kubepawl` there.

use std::path::Path;

use serde_json::{Value, json};

use crate::k8s::kubeconfig::{Config, OWN_EXTENSION, entries};
use crate::k8s::yaml;

/// The context to which a state directory's token, port and latches belong, if that release has left them.
pub fn name(state_dir: &Path) -> Option<String> {
    let document = yaml::parse_first(&std::fs::read(state_dir.join("kubeconfig")).ok()?).ok()?;
    let mut contexts = Config::from_json(&document).ok()?.contexts.into_iter();
    contexts.find(|item| item.context.cluster == OWN_EXTENSION).map(|item| item.name)
}

/// That kubeconfig before any edit of the user's, of which the release kept no copy. `new` is what we generate now.
pub fn as_written(old: &Value, new: &Value) -> Value {
    let only = |kind, wanted: fn(&str, &Value) -> bool| -> Value {
        let kept = entries(old, kind).filter(|(name, fields)| wanted(name, fields));
        kept.map(|(name, fields)| json!({"name": name, kind: fields})).collect()
    };
    let mut contexts = only("context", |_, fields| fields["cluster"] == OWN_EXTENSION);
    let Some(context) = contexts.get_mut(0) else { return old.clone() };
    let name = context["name"].clone();
    let now = entries(new, "context").find(|(own, _)| name == *own);
    context["context"]["namespace"] = now.map_or(Value::Null, |(_, fields)| fields["namespace"].clone());
    let [clusters, users] = ["cluster", "user"].map(|kind| only(kind, |name, _| name == OWN_EXTENSION));
    json!({"current-context": name, "contexts": contexts, "clusters": clusters, "users": users})
}
