//! Which credential plugins the user's kuberc allows. Nothing else in that file concerns a proxy.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::paths::{clean, find_program};
use crate::k8s::fields::{items, text};
use crate::k8s::yaml;

/// Fails if kubectl would refuse to run this plugin.
pub fn check_plugin(command: &str) -> anyhow::Result<()> {
    let named = env::var_os("KUBERC").filter(|file| !file.is_empty()).map(PathBuf::from);
    let is_off = named.as_deref() == Some("off".as_ref())
        || env::var("KUBECTL_KUBERC").is_ok_and(|switch| switch.eq_ignore_ascii_case("false"));
    let usual = || env::home_dir().map(|home| home.join(".kube/kuberc")).filter(|file| file.exists());
    let Some(file) = named.or_else(usual).filter(|_| !is_off) else { return Ok(()) };
    // A file that cannot be read may be the one that forbids the plugin.
    read(&file)
        .and_then(|preferences| permits(&preferences, command))
        .with_context(|| format!("the credential plugin {command:?} is not allowed by {}", file.display()))
}

fn read(file: &Path) -> anyhow::Result<Value> {
    let documents = yaml::parse(&yaml::decode(&std::fs::read(file)?)?)?;
    let is_preference = |document: &Value| {
        document["kind"] == "Preference" && document["apiVersion"] == "kubectl.config.k8s.io/v1beta1"
    };
    Ok(documents.iter().map(yaml::Node::to_json).find(is_preference).unwrap_or_default())
}

fn permits(preferences: &Value, command: &str) -> anyhow::Result<()> {
    let allowlist = &preferences["credentialPluginAllowlist"];
    match text(&preferences["credentialPluginPolicy"]) {
        "" | "AllowAll" => {
            ensure!(allowlist.is_null(), "credentialPluginAllowlist needs credentialPluginPolicy: Allowlist");
        }
        "DenyAll" => bail!("credentialPluginPolicy is DenyAll"),
        "Allowlist" => {
            let allowed = items(allowlist).iter().map(allowed_command).collect::<anyhow::Result<Vec<_>>>()?;
            let program = find_program(command);
            let names_it =
                |entry: &&str| *entry == command || program.is_some() && find_program(entry) == program;
            ensure!(allowed.iter().any(names_it), "it is not in credentialPluginAllowlist");
        }
        other => bail!("credentialPluginPolicy is {other:?}, and not AllowAll, DenyAll or Allowlist"),
    }
    Ok(())
}

/// `name` is the older spelling of `command`.
fn allowed_command(entry: &Value) -> anyhow::Result<&str> {
    let command = match (text(&entry["command"]), text(&entry["name"])) {
        ("", "") => bail!("credentialPluginAllowlist has an entry without a command"),
        (command, "") | ("", command) => command,
        _ => bail!("credentialPluginAllowlist has an entry with both a name and a command"),
    };
    ensure!(
        clean(command.as_ref()).as_os_str() == command,
        "{command:?} in credentialPluginAllowlist is not a clean path"
    );
    Ok(command)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
            ("Allowlist", json!([{"command": shell}]), true),
            ("Allowlist", json!([{"command": "/elsewhere/sh"}]), false),
            ("Allowlist", json!([{"command": "sh"}, {}]), false),
            ("Allowlist", json!([{"command": "sh"}, {"command": "/a/../b"}]), false),
        ] {
            let preferences =
                json!({"credentialPluginPolicy": policy, "credentialPluginAllowlist": allowlist});
            assert_eq!(permits(&preferences, "sh").is_ok(), allowed, "{preferences}");
        }
    }
}
