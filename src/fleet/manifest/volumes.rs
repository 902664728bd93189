//! The volumes of an injected pod, and where the sidecar mounts them.

use serde_json::{Value, json};

use super::fields::{list, mount_path, named};
use super::layout::{
    self, APP_ACCOUNTS, FLOOR_FILE, POLICY_ANNOTATION, POLICY_DIR, POLICY_FILE, STATE_VOLUME,
};
use super::options::Options;
use crate::k8s::SERVICE_ACCOUNT;

pub const ACCOUNT: &str = "kubepawl-account";
pub const PUBLISHED: &str = "kubepawl-published";
pub const STATE: &str = "kubepawl-state";
pub const POLICY: &str = "kubepawl-policy";
pub const NAMES: [&str; 4] = [ACCOUNT, PUBLISHED, STATE, POLICY];

pub fn is_ours(item: &Value) -> bool {
    NAMES.iter().any(|name| item["name"] == *name)
}

/// Where the containers that go through the sidecar get their tokens.
#[derive(Default)]
pub struct Accounts {
    /// Whether the cluster would mount a token by itself.
    pub is_automatic: bool,
    /// Whether some container mounts no token of its own, and so needs our volume.
    pub needs_ours: bool,
    /// The mounts that the other containers had at the service account's path.
    pub mounts: Vec<Value>,
}

/// Whether a volume is like the one that the cluster adds, so that the sidecar can use it as its own.
fn is_whole_account(volume: &Value) -> bool {
    let (sources, mode) = (list(&volume["projected"], "sources"), &volume["projected"]["defaultMode"]);
    let is_token = |token: &Value| token["path"] == "token" && token["audience"].is_null();
    sources.iter().any(|source| is_token(&source["serviceAccountToken"]))
        && sources.iter().any(|source| source["configMap"] == cluster_ca())
        // The sidecar may run as another user, so the files must be readable by all.
        && mode.as_u64().is_none_or(|mode| mode & 0o004 != 0)
}

fn cluster_ca() -> Value {
    json!({"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]})
}

/// A copy of the cluster's token volume. We cannot refer to that one: it is added later, under a random name.
fn account(with_token: bool) -> Value {
    let service_ca = json!([{"key": "service-ca.crt", "path": "service-ca.crt"}]);
    let mut sources = vec![
        json!({"configMap": cluster_ca()}),
        json!({"configMap": {"name": "openshift-service-ca.crt", "optional": true, "items": service_ca}}),
        json!({"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}}),
    ];
    // With this lifetime the apiserver extends the token for clients that never reload it, as it does for its own.
    sources.extend(
        with_token.then(|| json!({"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}})),
    );
    json!({"name": ACCOUNT, "projected": {"sources": sources}})
}

/// Where a pod's sidecar gets its policy.
pub struct PolicyVolume {
    pub reads_annotation: bool,
    pub config_map: Option<String>,
}

impl PolicyVolume {
    pub fn of(spec: &Value) -> Self {
        Self::among(list(spec, "volumes"))
    }

    pub fn among(volumes: &[Value]) -> Self {
        let volume = named(volumes, POLICY).unwrap_or(&Value::Null);
        let sources = || [volume].into_iter().chain(list(&volume["projected"], "sources"));
        Self {
            reads_annotation: sources().any(|source| source["downwardAPI"].is_object()),
            config_map: sources().find_map(|source| source["configMap"]["name"].as_str()).map(String::from),
        }
    }
}

fn annotation_as(file: &str) -> Value {
    let field = json!({"fieldPath": format!("metadata.annotations['{POLICY_ANNOTATION}']")});
    json!({"items": [{"path": file, "fieldRef": field}]})
}

fn policy(earlier: Option<&Value>, options: &Options) -> Option<Value> {
    let (wanted, identity) = match (&options.policy_text, &options.policy_configmap) {
        (Some(_), Some(name)) => {
            let own = json!({"name": name, "items": [{"key": POLICY_FILE, "path": POLICY_FILE}]});
            let sources = json!([{"configMap": own}, {"downwardAPI": annotation_as(FLOOR_FILE)}]);
            (
                json!({"name": POLICY, "projected": {"sources": sources}}),
                "/projected/sources/0/configMap/name",
            )
        }
        (Some(_), None) => (
            json!({"name": POLICY, "downwardAPI": annotation_as(POLICY_FILE)}),
            "/downwardAPI/items/0/fieldRef/fieldPath",
        ),
        (None, Some(name)) => (json!({"name": POLICY, "configMap": {"name": name}}), "/configMap/name"),
        (None, None) => return earlier.cloned(),
    };
    earlier.filter(|earlier| earlier.pointer(identity) == wanted.pointer(identity)).cloned().or(Some(wanted))
}

/// The volumes to add to `spec`, and the sidecar's mounts. `sidecar` and `earlier` are of an earlier injection.
pub fn plan(
    spec: &Value,
    accounts: &Accounts,
    sidecar: &Value,
    earlier: &[Value],
    options: &Options,
) -> (Vec<Value>, Vec<Value>) {
    let volume_of = |mount: &Value| named(list(spec, "volumes"), mount["name"].as_str()?);
    let whole = accounts.mounts.iter().find(|mount| {
        !accounts.needs_ours && mount["subPath"].is_null() && volume_of(mount).is_some_and(is_whole_account)
    });
    let mut volumes = Vec::from_iter(whole.is_none().then(|| account(accounts.is_automatic)));
    volumes.extend([PUBLISHED, STATE].map(|name| {
        named(earlier, name)
            .cloned()
            .unwrap_or_else(|| json!({"name": name, "emptyDir": {"medium": "Memory"}}))
    }));
    let own = whole.map_or(ACCOUNT.into(), |mount| mount["name"].clone());
    let mut mounts = vec![
        json!({"name": own, "mountPath": SERVICE_ACCOUNT, "readOnly": true}),
        json!({"name": PUBLISHED, "mountPath": layout::PUBLISHED}),
        json!({"name": STATE, "mountPath": STATE_VOLUME}),
    ];
    if let Some(policy) = policy(named(earlier, POLICY), options) {
        volumes.push(policy);
        mounts.push(json!({"name": POLICY, "mountPath": POLICY_DIR, "readOnly": true}));
    }
    // The sidecar reads only the names of their files, to link them.
    for (number, mount) in accounts.mounts.iter().filter(|mount| mount["name"] != own).enumerate() {
        let mut seen =
            json!({"name": mount["name"], "mountPath": format!("{APP_ACCOUNTS}/{number}"), "readOnly": true});
        if let Some(path) = mount.get("subPath") {
            seen["subPath"] = path.clone();
        }
        mounts.push(seen);
    }
    for added in list(sidecar, "volumeMounts") {
        let path = mount_path(added);
        let is_stale = path == SERVICE_ACCOUNT && volume_of(added).is_none();
        match mounts.iter_mut().find(|mount| mount_path(mount) == path) {
            _ if is_stale || path.starts_with(APP_ACCOUNTS) => {}
            // A flag that names the policy wins over a mount that is in its way.
            Some(mount) if mount["name"] == POLICY && added["name"] != POLICY => {}
            Some(mount) => *mount = added.clone(),
            None if is_ours(added) && !volumes.iter().any(|volume| volume["name"] == added["name"]) => {}
            None => mounts.push(added.clone()),
        }
    }
    (volumes, mounts)
}
