//! The kubeconfig that sends clients through the proxy, in the one form that every client accepts.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::App;
use crate::k8s::yaml;
use crate::state::write_atomically;
use crate::upstream::target::{Login, Target, User};
use crate::upstream::{ANONYMOUS_TOKEN, Credentials, Upstream};

/// Runs a plugin with `$1` as its `KUBERNETES_EXEC_INFO` if the client gave it the terminal, and else with `$2`.
const WITH_REAL_CLUSTER: &str = r#"case $KUBERNETES_EXEC_INFO in *true*) info=$1;; *) info=$2;; esac; shift 2; export KUBERNETES_EXEC_INFO="$info"; exec "$@""#;

/// Checked before anything starts.
pub fn can_be_written(upstream: &Upstream) -> anyhow::Result<()> {
    if upstream.credentials == Credentials::Proxy {
        return Ok(());
    }
    let User { token, basic, login, certificate, .. } = &upstream.target.user;
    ensure!(
        certificate.is_none() || token.is_some() || basic.is_some() || login.is_some(),
        "the user of context {:?} has only a client certificate, and that cannot pass through a proxy, which ends TLS; \
         use --credentials proxy, or a user with a token or an exec plugin",
        upstream.target.context
    );
    match login {
        Some(Login::Plugin(plugin)) => plugin.check_allowed(),
        _ => Ok(()),
    }
}

/// The proxy's token, and the impersonation that kubectl's `--as` flags are merged with.
fn user_with_token(target: &Target, token: &str) -> Value {
    let entry = target.user.entry.clone().into_iter();
    let mut user: Value = entry.filter(|(key, _)| User::IMPERSONATION_KEYS.contains(&key.as_str())).collect();
    user["token"] = token.into();
    user
}

/// Go's clients send an `http://` server no token, and others do. Only Go's prefer `tokenFile` to `token`, so
/// a placeholder in that file lets each do through the proxy what it does directly.
fn user_for_plain_server(target: &Target, dir: &Path) -> anyhow::Result<Value> {
    let file = dir.join("anonymous-token");
    write_atomically(&file, ANONYMOUS_TOKEN.as_bytes(), 0o600)?;
    let token = target.user.entry.get("token").and_then(Value::as_str);
    let mut user = user_with_token(target, token.unwrap_or(ANONYMOUS_TOKEN));
    user["tokenFile"] = std::path::absolute(file)?.to_string_lossy().into();
    Ok(user)
}

/// The upstream's own user, for clients that bring their credentials themselves.
fn user_passed_through(target: &Target) -> Value {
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

impl App {
    /// Writes `ca.crt` and `kubeconfig` to the state directory, and returns the latter's path.
    pub fn write_kubeconfig(&self) -> anyhow::Result<PathBuf> {
        let (target, dir) = (&self.shared.cluster.upstream.target, self.state_dir.path());
        let user = match &self.shared.token {
            Some(token) => user_with_token(target, token),
            None if target.server.is_tls() || target.user.basic.is_some() => user_passed_through(target),
            None => user_for_plain_server(target, dir)?,
        };
        let mut cluster = json!({
            "server": self.url,
            "certificate-authority-data": STANDARD.encode(&self.identity.ca_certificate),
            // How the admin commands find this proxy, and how it recognises itself.
            "extensions": [{"name": "kubepawl", "extension": {"stateDir": dir.to_string_lossy()}}],
        });
        if target.disable_compression {
            cluster["disable-compression"] = true.into();
        }
        let mut context = json!({"cluster": "kubepawl", "user": "kubepawl"});
        target.namespace.as_deref().inspect(|namespace| context["namespace"] = (*namespace).into());
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": target.context,
            "contexts": [{"name": target.context, "context": context}],
            "clusters": [{"name": "kubepawl", "cluster": cluster}],
            "users": [{"name": "kubepawl", "user": user}],
        });
        write_atomically(&dir.join("ca.crt"), self.identity.ca_certificate.as_bytes(), 0o644)?;
        let file = dir.join("kubeconfig");
        write_atomically(&file, yaml::to_string(&document).as_bytes(), 0o600).map(|()| file)
    }
}
