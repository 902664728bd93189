//! The users of the generated kubeconfig that have credentials of their own.

use std::path::Path;

use serde_json::Value;

use crate::state::write_atomically;
use crate::upstream::ANONYMOUS_TOKEN;
use crate::upstream::kubeconfig::document::is_json_unset;
use crate::upstream::target::{Login, Target, User};

/// Runs a plugin with `$1` as its `KUBERNETES_EXEC_INFO` if the client gave it the terminal, and else with `$2`.
const WITH_REAL_CLUSTER: &str = r#"case $KUBERNETES_EXEC_INFO in *true*) info=$1;; *) info=$2;; esac; shift 2; export KUBERNETES_EXEC_INFO="$info"; exec "$@""#;

/// For clients that bring their credentials themselves.
pub fn own(target: &Target, dir: &Path) -> anyhow::Result<Value> {
    if target.server.is_tls() || target.user.basic.is_some() {
        return Ok(passed_through(target));
    }
    for_plain_server(target, dir)
}

/// Go's clients send an `http://` server no token, and others do. Only Go's prefer `tokenFile` to `token`, so
/// a placeholder in that file lets each do through the proxy what it does directly.
fn for_plain_server(target: &Target, dir: &Path) -> anyhow::Result<Value> {
    let file = dir.join("anonymous-token");
    write_atomically(&file, ANONYMOUS_TOKEN.as_bytes(), 0o600)?;
    let token = target.user.entry.get("token").and_then(Value::as_str);
    let is_kept = |key: &str| key == "extensions" || User::IMPERSONATION_KEYS.contains(&key);
    let entry = target.user.entry.clone().into_iter();
    let mut user: Value = entry.filter(|(key, value)| is_kept(key) && !is_json_unset(value)).collect();
    user["token"] = token.unwrap_or(ANONYMOUS_TOKEN).into();
    user["tokenFile"] = std::path::absolute(file)?.to_string_lossy().into();
    Ok(user)
}

/// The upstream's own user.
fn passed_through(target: &Target) -> Value {
    let entry = target.user.entry.clone().into_iter();
    let mut user: Value = entry.filter(|(key, _)| !key.starts_with("client-")).collect();
    // The client would describe the proxy to the plugin, and a kubeconfig's `env` cannot override that.
    if let Some(Login::Plugin(plugin)) = &target.user.login
        && plugin.wants_cluster
    {
        let (prompting, silent) = (plugin.info(target, true), plugin.info(target, false));
        let wrapper = ["-c", WITH_REAL_CLUSTER, "kubepawl", &prompting, &silent, &plugin.command];
        let exec = &mut user["exec"];
        exec["command"] = "/bin/sh".into();
        exec["args"] = wrapper.into_iter().chain(plugin.args.iter().map(String::as_str)).collect();
        exec["provideClusterInfo"] = false.into();
    }
    user
}
