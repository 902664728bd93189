//! The kubeconfig that sends clients through the proxy, in the one form that every client accepts.

use std::path::PathBuf;

use anyhow::ensure;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::App;
use crate::k8s::yaml;
use crate::state::write_atomically;
use crate::upstream::target::User;
use crate::upstream::{Credentials, Upstream};

/// Checked before anything starts.
pub fn can_be_written(upstream: &Upstream) -> anyhow::Result<()> {
    let User { token, basic, exec, certificate, .. } = &upstream.target.user;
    ensure!(
        upstream.credentials == Credentials::Proxy
            || certificate.is_none()
            || token.is_some()
            || basic.is_some()
            || exec.is_some(),
        "the user of context {:?} has only a client certificate, and that cannot pass through a proxy, which ends TLS; \
         use --credentials proxy, or a user with a token or an exec plugin",
        upstream.target.context
    );
    Ok(())
}

impl App {
    /// Writes `ca.crt` and `kubeconfig` to the state directory, and returns the latter's path.
    pub fn write_kubeconfig(&self) -> anyhow::Result<PathBuf> {
        let (target, dir) = (&self.shared.upstream.target, self.state_dir.path());
        let user: Value = match &self.shared.token {
            Some(token) => json!({"token": token}),
            None => {
                target.user.entry.clone().into_iter().filter(|(key, _)| !key.starts_with("client-")).collect()
            }
        };
        let cluster = json!({
            "server": self.url,
            "certificate-authority-data": STANDARD.encode(&self.identity.ca_certificate),
            // How the admin commands find this proxy, and how it recognises itself.
            "extensions": [{"name": "kubepawl", "extension": {"stateDir": dir.to_string_lossy()}}],
        });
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
