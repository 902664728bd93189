//! The users of the generated kubeconfig that have credentials of their own.

use std::path::Path;

use crate::cluster::upstream::ANONYMOUS_TOKEN;
use crate::cluster::upstream::target::{Login, Target};
use crate::k8s::kubeconfig::AuthInfo;
use crate::store::files::write_atomically;

/// Runs a plugin with `$1` as its `KUBERNETES_EXEC_INFO` if the client gave it the terminal, and else with `$2`.
const WITH_REAL_CLUSTER: &str = r#"case $KUBERNETES_EXEC_INFO in *true*) info=$1;; *) info=$2;; esac; shift 2; export KUBERNETES_EXEC_INFO="$info"; exec "$@""#;

/// The kubeconfig user under `--credentials client`, where clients send their own credentials through the proxy.
pub fn own(target: &Target, dir: &Path) -> anyhow::Result<AuthInfo> {
    if target.server.is_tls() || target.user.basic.is_some() {
        return Ok(passed_through(target));
    }
    for_plain_server(target, dir)
}

/// Go's clients send an `http://` server no token, and others do. Only Go's prefer `tokenFile` to `token`, so
/// a placeholder in that file lets each do through the proxy what it does directly.
fn for_plain_server(target: &Target, dir: &Path) -> anyhow::Result<AuthInfo> {
    let file = dir.join("anonymous-token");
    write_atomically(&file, ANONYMOUS_TOKEN.as_bytes(), 0o600)?;
    let real = &target.user.entry;
    Ok(AuthInfo {
        token: if real.token.is_empty() { ANONYMOUS_TOKEN.into() } else { real.token.clone() },
        token_file: std::path::absolute(file)?.to_string_lossy().into(),
        ..real.without_credentials()
    })
}

/// The upstream's own user, less the client certificate, which cannot pass through a proxy.
fn passed_through(target: &Target) -> AuthInfo {
    let mut user = AuthInfo {
        client_certificate: String::new(),
        client_certificate_data: String::new(),
        client_key: String::new(),
        client_key_data: String::new(),
        ..target.user.entry.clone()
    };
    // The client would describe the proxy to the plugin, and a kubeconfig's `env` cannot override that.
    if let Some(Login::Plugin(plugin)) = &target.user.login
        && plugin.wants_cluster
        && let Some(exec) = &mut user.exec
    {
        let (prompting, silent) = (plugin.info(target, true), plugin.info(target, false));
        let wrapper = ["-c", WITH_REAL_CLUSTER, "kubepawl", &prompting, &silent, &plugin.command];
        exec.command = "/bin/sh".into();
        exec.args = wrapper.into_iter().map(String::from).chain(plugin.args.iter().cloned()).collect();
        exec.provide_cluster_info = false;
    }
    user
}
