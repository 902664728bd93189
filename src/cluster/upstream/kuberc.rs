//! Which credential plugins the user's kuberc allows. Nothing else in that file concerns a proxy.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::paths::{clean, find_program};
use crate::k8s::{typed, yaml};

const VERSION: &str = "kubectl.config.k8s.io/v1beta1";
/// It has no policy, so it allows every plugin.
const OLD_VERSION: &str = "kubectl.config.k8s.io/v1alpha1";

/// `--kuberc`. Like `$KUBERC`, it holds for the whole process.
static FLAG: OnceLock<PathBuf> = OnceLock::new();

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    credential_plugin_policy: String,
    credential_plugin_allowlist: Option<Vec<Allowed>>,
}

/// `name` is the older spelling of `command`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Allowed {
    name: String,
    command: String,
}

pub fn set_flag(file: &Path) {
    FLAG.get_or_init(|| file.into());
}

/// The `--kuberc` of a kubectl command. The proxy runs the plugin in kubectl's place, so it must obey that file.
pub fn flag_in(command: &[OsString]) -> Option<PathBuf> {
    let mut words = command.iter().take_while(|word| *word != "--");
    while let Some(word) = words.next() {
        if word == "--kuberc" {
            return words.next().filter(|file| !file.is_empty()).map(Into::into);
        }
        if let Some(file) = word.to_str().and_then(|word| word.strip_prefix("--kuberc=")) {
            return Some(file).filter(|file| !file.is_empty()).map(Into::into);
        }
    }
    None
}

/// Fails if kubectl would refuse to run this plugin.
pub fn check_plugin(command: &str) -> anyhow::Result<()> {
    if env::var("KUBECTL_KUBERC").is_ok_and(|switch| switch.eq_ignore_ascii_case("false")) {
        return Ok(());
    }
    let variable = env::var_os("KUBERC").filter(|file| !file.is_empty());
    if variable.as_ref().is_some_and(|value| value == "off") {
        ensure!(FLAG.get().is_none(), "KUBERC=off and --kuberc cannot be used together");
        return Ok(());
    }
    let named = FLAG.get().cloned().or(variable.map(PathBuf::from));
    let is_named = named.is_some();
    let usual = || env::home_dir().map(|home| home.join(".kube/kuberc")).filter(|file| file.exists());
    let Some(file) = named.or_else(usual) else { return Ok(()) };
    // A file that cannot be read may be the one that forbids the plugin.
    let check = || read(&std::fs::read(&file)?, is_named)?.permits(command);
    check().with_context(|| format!("the credential plugin {command:?} is not allowed by {}", file.display()))
}

/// The first Preference that kubectl could decode. A file that was asked for by name must have one, or be empty.
fn read(bytes: &[u8], is_named: bool) -> anyhow::Result<Preference> {
    let documents = yaml::parse(&yaml::decode(bytes)?)?;
    let documents: Vec<_> = documents.iter().map(yaml::Node::to_json).filter(|it| !it.is_null()).collect();
    let mut flaw = None;
    for document in documents.iter().filter(|document| document["kind"] == "Preference") {
        match document["apiVersion"].as_str() {
            Some(OLD_VERSION) => return Ok(Preference::default()),
            Some(VERSION) => match Preference::decode(document) {
                Ok(preference) => return Ok(preference),
                Err(error) => flaw = Some(error),
            },
            _ => {}
        }
    }
    flaw.map_or(Ok(()), Err)?;
    ensure!(!is_named || documents.is_empty(), "it holds no Preference of {VERSION}");
    Ok(Preference::default())
}

impl Preference {
    fn decode(document: &Value) -> anyhow::Result<Self> {
        let mut preference: Self = typed::read(document)?;
        for Allowed { name, command } in preference.credential_plugin_allowlist.iter_mut().flatten() {
            if command.is_empty() {
                command.clone_from(name);
            }
            ensure!(
                name.is_empty() || name == command,
                "credentialPluginAllowlist has an entry whose name and command differ"
            );
        }
        Ok(preference)
    }

    fn permits(&self, command: &str) -> anyhow::Result<()> {
        let allowlist = match (self.credential_plugin_policy.as_str(), &self.credential_plugin_allowlist) {
            ("" | "AllowAll", None) => return Ok(()),
            ("" | "AllowAll", Some(_)) => {
                bail!("credentialPluginAllowlist needs credentialPluginPolicy: Allowlist")
            }
            ("DenyAll", _) => bail!("credentialPluginPolicy is DenyAll"),
            ("Allowlist", allowlist) => allowlist.as_deref().unwrap_or_default(),
            (other, _) => {
                bail!("credentialPluginPolicy is {other:?}, and not AllowAll, DenyAll or Allowlist")
            }
        };
        for Allowed { command, .. } in allowlist {
            ensure!(!command.is_empty(), "credentialPluginAllowlist has an entry without a command");
            ensure!(
                clean(command.as_ref()).as_os_str() == command.as_str(),
                "{command:?} in credentialPluginAllowlist is not a clean path"
            );
        }
        let program = find_program(command);
        let names_it = |entry: &Allowed| {
            entry.command == command || program.is_some() && find_program(&entry.command) == program
        };
        ensure!(allowlist.iter().any(names_it), "it is not in credentialPluginAllowlist");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn allows_sh(file: &str, is_named: bool) -> bool {
        read(file.as_bytes(), is_named).and_then(|preference| preference.permits("sh")).is_ok()
    }

    fn preference(policy: &str, allowlist: Value) -> String {
        let preference = json!({
            "apiVersion": VERSION, "kind": "Preference",
            "credentialPluginPolicy": policy, "credentialPluginAllowlist": allowlist,
        });
        format!("---\n{preference}\n")
    }

    #[test]
    fn only_what_the_policy_names_may_run() {
        let shell = find_program("sh").unwrap();
        for (policy, allowlist, allowed) in [
            ("", json!(null), true),
            ("AllowAll", json!(null), true),
            ("AllowAll", json!([{"command": "sh"}]), false),
            ("DenyAll", json!(null), false),
            ("denyall", json!(null), false),
            ("Allowlist", json!(null), false),
            ("Allowlist", json!([{"command": "env"}]), false),
            ("Allowlist", json!([{"command": "env"}, {"name": "sh"}]), true),
            ("Allowlist", json!([{"command": "sh", "name": "sh"}]), true),
            ("Allowlist", json!([{"command": "sh", "name": "env"}]), false),
            ("Allowlist", json!([{"command": shell}]), true),
            ("Allowlist", json!([{"command": "/elsewhere/sh"}]), false),
            ("Allowlist", json!([{"command": "sh"}, {}]), false),
            ("Allowlist", json!([{"command": "sh"}, {"command": "/a/../b"}]), false),
        ] {
            let file = preference(policy, allowlist);
            assert_eq!(allows_sh(&file, false), allowed, "{file}");
        }
    }

    #[test]
    fn the_first_preference_that_kubectl_decodes_counts() {
        let (deny, allow) = (preference("DenyAll", json!(null)), preference("AllowAll", json!(null)));
        let (old, flawed) = (deny.replace(VERSION, OLD_VERSION), preference("Allowlist", json!("sh")));
        for (file, by_default, by_name) in [
            (String::new(), true, true),
            ("kind: Config".into(), true, false),
            (format!("kind: Config\n{deny}{allow}"), false, false),
            (format!("{old}{deny}"), true, true),
            (format!("{flawed}{allow}"), true, true),
            (flawed, false, false),
        ] {
            assert_eq!([allows_sh(&file, false), allows_sh(&file, true)], [by_default, by_name], "{file}");
        }
    }

    #[test]
    fn the_flag_is_found_where_kubectl_finds_it() {
        for (command, file) in [
            ("kubectl --kuberc a get --kuberc b", Some("a")),
            ("timeout 5 kubectl get --kuberc=a", Some("a")),
            ("kubectl exec pod -- kubectl --kuberc a", None),
            ("kubectl --kuberc", None),
        ] {
            let words: Vec<_> = command.split(' ').map(Into::into).collect();
            assert_eq!(flag_in(&words), file.map(Into::into), "{command}");
        }
    }
}
