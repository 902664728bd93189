//! Runs a kubeconfig's credential plugin.

use std::os::fd::AsFd;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::process::Command;

use super::target::{ClientCertificate, Target};

pub struct Credential {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub expires: Option<Timestamp>,
}

pub async fn run(exec: &Value, target: &Target) -> anyhow::Result<Credential> {
    let name = exec["command"].as_str().unwrap_or("");
    let mode = exec["interactiveMode"].as_str().unwrap_or("IfAvailable");
    // A plugin that read the terminal from the background, as under `run -- bash`, would stop the proxy with it.
    let interactive = mode != "Never" && is_foreground_of(std::io::stdin());
    ensure!(
        interactive || mode != "Always",
        "the credential plugin {name:?} needs a terminal, and the proxy has none"
    );
    let mut info = json!({"apiVersion": exec["apiVersion"], "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if exec["provideClusterInfo"] == true {
        info["spec"]["cluster"] = json!({
            "server": target.server.to_string(),
            "tls-server-name": target.tls_server_name,
            "insecure-skip-tls-verify": target.insecure,
            "certificate-authority-data": target.ca.as_ref().map(|pem| STANDARD.encode(pem)),
            "proxy-url": target.proxy_url,
            "config": target.extension("client.authentication.k8s.io/exec"),
        });
    }
    let list = |key: &str| exec[key].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let child = Command::new(name)
        .args(list("args").map(text))
        .envs(list("env").map(|pair| (text(&pair["name"]), text(&pair["value"]))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let hint = exec["installHint"].as_str().map_or(String::new(), |hint| format!(" ({})", hint.trim()));
    let output = child
        .with_context(|| format!("cannot run the credential plugin {name:?}{hint}"))?
        .wait_with_output()
        .await?;
    ensure!(output.status.success(), "the credential plugin {name:?} failed ({})", output.status);

    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let field = |key: &str| answer["status"][key].as_str().filter(|text| !text.is_empty());
    let pair = field("clientCertificateData").zip(field("clientKeyData"));
    let certificate = pair.map(|(chain, key)| ClientCertificate { chain: chain.into(), key: key.into() });
    if field("token").is_none() && certificate.is_none() {
        bail!("the credential plugin {name:?} printed no ExecCredential with a token or a certificate");
    }
    let expires = field("expirationTimestamp").map(str::parse).transpose().ok();
    let expires = expires
        .with_context(|| format!("the credential plugin {name:?} gave an invalid expirationTimestamp"))?;
    Ok(Credential { token: field("token").map(Into::into), certificate, expires })
}

/// Whether this is a terminal, and our process group has it.
pub fn is_foreground_of(terminal: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
}
