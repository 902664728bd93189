//! A kubeconfig's format, with the names that client-go gives its types. As in Go, an empty field is one that is not
//! set, and is not written. Nothing here is `Debug`, so that no credential is printed by accident.

use std::collections::{BTreeMap, HashSet};

use anyhow::ensure;
use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fields::{items, text};
use super::typed;

/// The name of the extension that holds a [`ProxyMark`].
pub const OWN_EXTENSION: &str = "kubepawl";

/// One file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Config {
    #[serde(rename = "apiVersion")]
    pub api_version: String,
    pub kind: String,
    pub current_context: String,
    pub contexts: Vec<NamedContext>,
    pub clusters: Vec<NamedCluster>,
    pub users: Vec<NamedAuthInfo>,
    #[serde(skip_serializing_if = "is_empty")]
    pub preferences: Preferences,
    #[serde(skip_serializing_if = "is_empty")]
    pub extensions: Vec<NamedExtension>,
}

/// kubectl's own settings.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preferences {
    #[serde(skip_serializing_if = "is_empty")]
    pub colors: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub extensions: Vec<NamedExtension>,
}

/// An item of `contexts`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedContext {
    pub name: String,
    pub context: Context,
}

/// An item of `clusters`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedCluster {
    pub name: String,
    pub cluster: Cluster,
}

/// An item of `users`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedAuthInfo {
    pub name: String,
    pub user: AuthInfo,
}

/// An item of `extensions`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamedExtension {
    pub name: String,
    pub extension: Value,
}

/// The names of a cluster and a user that go together.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    #[serde(skip_serializing_if = "is_empty")]
    pub cluster: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub extensions: Vec<NamedExtension>,
}

/// An apiserver, and the way to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    #[serde(skip_serializing_if = "is_empty")]
    pub server: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub tls_server_name: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub insecure_skip_tls_verify: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub certificate_authority: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub certificate_authority_data: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub proxy_url: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub disable_compression: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub extensions: Vec<NamedExtension>,
}

/// A user.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct AuthInfo {
    #[serde(skip_serializing_if = "is_empty")]
    pub client_certificate: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub client_certificate_data: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub client_key: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub client_key_data: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub token: String,
    #[serde(rename = "tokenFile", skip_serializing_if = "is_empty")]
    pub token_file: String,
    #[serde(rename = "as", skip_serializing_if = "is_empty")]
    pub as_user: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub as_uid: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub as_groups: Vec<String>,
    #[serde(skip_serializing_if = "is_empty")]
    pub as_user_extra: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "is_empty")]
    pub username: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub password: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub auth_provider: Option<AuthProvider>,
    #[serde(skip_serializing_if = "is_empty")]
    pub exec: Option<Exec>,
    #[serde(skip_serializing_if = "is_empty")]
    pub extensions: Vec<NamedExtension>,
    /// Kept for the clients that read them.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// A login that is built into kubectl.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: String,
    pub config: BTreeMap<String, String>,
}

/// A credential plugin.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    #[serde(skip_serializing_if = "is_empty")]
    pub api_version: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub command: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "is_empty")]
    pub env: Vec<Variable>,
    #[serde(skip_serializing_if = "is_empty")]
    pub install_hint: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub provide_cluster_info: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub interactive_mode: String,
    /// Kept for the clients that read them.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// One of a plugin's environment variables.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

/// What a proxy says of itself, in each cluster of the kubeconfig that it generates.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProxyMark {
    #[serde(skip_serializing_if = "is_empty")]
    pub state_dir: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub store_dir: String,
    #[serde(skip_serializing_if = "is_empty")]
    pub locked: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "is_empty")]
    pub hides_secrets: bool,
    /// The apiserver behind it. Not `server`: scripts take the proxy's address from the only line with that key.
    #[serde(skip_serializing_if = "is_empty")]
    pub upstream: String,
}

fn is_empty<T: Default + PartialEq>(field: &T) -> bool {
    *field == T::default()
}

impl Config {
    /// kubectl refuses a file for a flaw in any entry, used or not, and so does this. No error quotes a value.
    pub fn from_json(document: &Value) -> anyhow::Result<Self> {
        let config: Self = typed::read(document)?;
        ensure!(matches!(config.kind.as_str(), "" | "Config"), "its kind is not Config");
        ensure!(matches!(config.api_version.as_str(), "" | "v1"), "its apiVersion is not v1");
        check_names("contexts", config.contexts.iter().map(|item| &item.name))?;
        check_names("clusters", config.clusters.iter().map(|item| &item.name))?;
        check_names("users", config.users.iter().map(|item| &item.name))?;
        check_extensions("the top level", &config.extensions)?;
        check_extensions("preferences", &config.preferences.extensions)?;
        for NamedContext { name, context } in &config.contexts {
            check_extensions(&format!("context {name:?}"), &context.extensions)?;
        }
        for NamedCluster { name, cluster } in &config.clusters {
            let owner = format!("cluster {name:?}");
            check_extensions(&owner, &cluster.extensions)?;
            check_base64(&owner, "certificate-authority-data", &cluster.certificate_authority_data)?;
        }
        for NamedAuthInfo { name, user } in &config.users {
            let owner = format!("user {name:?}");
            check_extensions(&owner, &user.extensions)?;
            check_base64(&owner, "client-certificate-data", &user.client_certificate_data)?;
            check_base64(&owner, "client-key-data", &user.client_key_data)?;
        }
        Ok(config)
    }
}

fn check_names<'a>(list: &str, names: impl Iterator<Item = &'a String>) -> anyhow::Result<()> {
    let mut seen = HashSet::new();
    for name in names {
        ensure!(seen.insert(name), "{list} has the name {name:?} twice; rename or remove one");
    }
    Ok(())
}

fn check_extensions(owner: &str, extensions: &[NamedExtension]) -> anyhow::Result<()> {
    check_names(&format!("extensions of {owner}"), extensions.iter().map(|item| &item.name))
}

fn check_base64(owner: &str, key: &str, data: &str) -> anyhow::Result<()> {
    ensure!(decode_base64(data).is_some(), "{key} of {owner} is not base64");
    Ok(())
}

/// Base64 as Go reads it: line breaks and stray bits at the end are ignored, and spaces are not.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    let config = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config).decode(text.replace(['\r', '\n'], "")).ok()
}

pub fn extension<'a>(extensions: &'a [NamedExtension], name: &str) -> Option<&'a Value> {
    extensions.iter().find(|item| item.name == name).map(|item| &item.extension)
}

impl AuthInfo {
    /// Whom it impersonates, and its extensions.
    pub fn without_credentials(&self) -> Self {
        let Self { as_user, as_uid, as_groups, as_user_extra, extensions, .. } = self.clone();
        Self { as_user, as_uid, as_groups, as_user_extra, extensions, ..Self::default() }
    }
}

impl ProxyMark {
    /// From a cluster's extensions. `None` if its server is not a kubepawl.
    pub fn among(extensions: &[NamedExtension]) -> Option<Self> {
        typed::read(extension(extensions, OWN_EXTENSION)?).ok()
    }
}

/// Each name of a kind, with its fields, in a kubeconfig that is left untyped.
pub fn entries<'a>(document: &'a Value, kind: &'static str) -> impl Iterator<Item = (&'a str, &'a Value)> {
    items(&document[format!("{kind}s")]).iter().map(move |item| (text(&item["name"]), &item[kind]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn null_is_an_empty_field_and_unknown_fields_of_a_user_are_kept() {
        let user = json!({"token": null, "exec": {"args": ["a", null], "env": null, "own": [1]}, "other": 2});
        let config = Config::from_json(&json!({"clusters": null, "users": [{"user": user}]})).unwrap();
        assert_eq!(json!(config.users[0].user), json!({"exec": {"args": ["a", ""], "own": [1]}, "other": 2}));
    }

    #[test]
    fn an_error_names_the_place_and_never_the_value() {
        let user = |user| json!({"users": [{"name": "a"}, {"name": "b", "user": user}]});
        for (document, expected) in [
            (json!("secret"), "it must hold keys and values"),
            (user(json!(["secret"])), "users[1].user must hold keys and values"),
            (user(json!({"token": 1234})), "users[1].user.token must be text; put it in quotes"),
            (user(json!({"exec": {"args": "secret"}})), "users[1].user.exec.args must be a list"),
            (user(json!({"client-key-data": "secret!"})), "client-key-data of user \"b\" is not base64"),
        ] {
            assert_eq!(Config::from_json(&document).err().unwrap().to_string(), expected);
        }
    }
}
