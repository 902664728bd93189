//! Runs a kubeconfig's credential plugin. No error quotes what it printed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use super::kuberc;
use super::login::{Interaction, Plugin};
use super::paths::find_program;
use super::target::{ClientCertificate, Credential, Target};
use crate::cluster::crypto::sha256;
use crate::k8s::fields::text;
use crate::k8s::kubeconfig::extension;
use crate::k8s::{time, yaml};

/// Long enough for a login in a browser.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// After this long, the log says that requests are waiting for the plugin.
const SLOW: Duration = Duration::from_secs(5);
const MAX_OUTPUT: usize = 1 << 20;
const API_VERSIONS: [&str; 2] = ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

/// Shells change these from one command to the next, and no login depends on them.
const INCIDENTAL_VARIABLES: [&str; 6] = ["_", "COLUMNS", "LINES", "OLDPWD", "PWD", "SHLVL"];

/// A plugin, with all that it would see if this process ran it. So another process can run it in our place.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    pub context: String,
    server: String,
    plugin: Plugin,
    program: PathBuf,
    info: String,
    variables: BTreeSet<(OsString, OsString)>,
    dir: PathBuf,
}

impl Launch {
    /// Fails if the plugin is missing, or may not run.
    pub(super) fn of(plugin: &Plugin, target: &Target) -> anyhow::Result<Self> {
        plugin.check_allowed()?;
        Ok(Self {
            context: target.context.clone(),
            server: target.server.to_string(),
            plugin: plugin.clone(),
            program: plugin.program()?,
            info: plugin.info(target, false),
            variables: std::env::vars_os().collect(),
            dir: std::env::current_dir()?,
        })
    }

    /// Equal for two launches only if the plugin cannot tell them apart. Any variable may choose the identity, as
    /// `AWS_PROFILE` does, and so may the directory, under a version manager.
    pub fn key(&self) -> anyhow::Result<String> {
        let mut steady = self.clone();
        steady.variables.retain(|(name, _)| !INCIDENTAL_VARIABLES.iter().any(|other| name == other));
        Ok(sha256(&serde_json::to_vec(&steady)?))
    }

    pub fn needs_terminal(&self) -> bool {
        self.plugin.interaction == Interaction::Always
    }

    /// Runs it with no terminal.
    pub async fn run(&self) -> anyhow::Result<Credential> {
        let start = || {
            let mut command = Command::new(&self.program);
            command.env_clear().envs(self.variables.iter().cloned()).current_dir(&self.dir);
            self.plugin.start(command, &self.info, false)
        };
        self.plugin.finish(start(), false).await
    }
}

/// A running plugin. If it is dropped before it ends it is killed, with its process group if it has one.
struct Process {
    child: Child,
    leads_group: bool,
}

impl Plugin {
    pub fn check_api_version(&self) -> anyhow::Result<()> {
        ensure!(
            API_VERSIONS.contains(&self.api_version.as_str()),
            "the apiVersion {:?} is not {}",
            self.api_version,
            API_VERSIONS.join(" or ")
        );
        Ok(())
    }

    /// Fails if the user's kuberc forbids it.
    pub fn check_allowed(&self) -> anyhow::Result<()> {
        kuberc::check_plugin(&self.command)
    }

    /// The value of `KUBERNETES_EXEC_INFO`.
    pub fn info(&self, target: &Target, interactive: bool) -> String {
        let mut spec = json!({});
        if self.wants_cluster {
            let fields = [
                ("server", json!(target.server.to_string())),
                ("tls-server-name", json!(target.tls_server_name)),
                ("insecure-skip-tls-verify", json!(target.insecure)),
                ("certificate-authority-data", json!(target.ca.as_ref().map(|pem| STANDARD.encode(pem)))),
                ("proxy-url", json!(target.proxy_url)),
                ("disable-compression", json!(target.disable_compression)),
            ];
            spec["cluster"] =
                fields.into_iter().filter(|(_, value)| !value.is_null() && *value != false).collect();
            spec["cluster"]["config"] =
                json!(extension(&target.extensions, "client.authentication.k8s.io/exec"));
        }
        spec["interactive"] = interactive.into();
        json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec}).to_string()
    }

    pub async fn run(&self, target: &Target) -> anyhow::Result<Credential> {
        self.check_allowed()?;
        let name = &self.command;
        // A plugin that read the terminal from the background, as under `run -- bash`, would stop the proxy with it.
        let interactive = self.interaction != Interaction::Never && is_foreground_of(std::io::stdin());
        ensure!(
            interactive || self.interaction != Interaction::Always,
            "the credential plugin {name:?} needs a terminal, and the proxy has none"
        );
        let info = self.info(target, interactive);
        let started =
            self.program().and_then(|program| self.start(Command::new(program), &info, interactive));
        self.finish(started, interactive).await
    }

    async fn finish(
        &self,
        started: anyhow::Result<Process>,
        interactive: bool,
    ) -> anyhow::Result<Credential> {
        let name = &self.command;
        let mut process = started.with_context(|| {
            let hint: Vec<_> =
                self.install_hint.split(char::is_control).filter(|part| !part.is_empty()).collect();
            let hint = if hint.is_empty() { String::new() } else { format!(" ({})", hint.join(" ")) };
            format!("cannot run the credential plugin {name:?}{hint}")
        })?;
        let output = tokio::select! {
            output = process.output() => output,
            overrun = self.overrun(interactive) => Err(overrun),
        };
        output
            .and_then(|output| self.read_answer(&output))
            .map_err(|error| anyhow::anyhow!("the credential plugin {name:?} {error:#}"))
    }

    /// Found before the start, because the plugin's own `env` may set PATH, and kubectl does not look there.
    fn program(&self) -> anyhow::Result<PathBuf> {
        find_program(&self.command).context("there is no such program")
    }

    fn start(&self, mut command: Command, info: &str, interactive: bool) -> anyhow::Result<Process> {
        command
            .arg0(&self.command)
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .env("KUBERNETES_EXEC_INFO", info)
            .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        // Only the terminal's foreground group can prompt, and some plugins open /dev/tty to do so.
        let leads_group = !interactive && !std::fs::File::open("/dev/tty").is_ok_and(is_foreground_of);
        if leads_group {
            command.process_group(0);
        }
        Ok(Process { child: command.spawn()?, leads_group })
    }

    /// Ends when the plugin's time is up, which for one that may be prompting is never.
    async fn overrun(&self, interactive: bool) -> anyhow::Error {
        sleep(SLOW).await;
        if interactive {
            // Not a warning, which `run` would print in the middle of the prompt.
            tracing::info!(
                plugin = self.command,
                "requests are waiting for the credential plugin, which has the terminal"
            );
            return std::future::pending().await;
        }
        tracing::warn!(plugin = self.command, "requests are waiting for the credential plugin");
        sleep(TIME_LIMIT - SLOW).await;
        anyhow::anyhow!("did not finish within {TIME_LIMIT:?}, and was stopped; log in with kubectl first")
    }

    /// An ExecCredential, in JSON or YAML.
    fn read_answer(&self, output: &[u8]) -> anyhow::Result<Credential> {
        let as_yaml = || yaml::parse_first(output).ok();
        let answer: Value = serde_json::from_slice(output).ok().or_else(as_yaml).unwrap_or_default();
        let status = &answer["status"];
        ensure!(
            status.is_object() && matches!(text(&answer["kind"]), "" | "ExecCredential"),
            "printed no ExecCredential with a status"
        );
        ensure!(
            answer["apiVersion"] == self.api_version,
            "did not answer with the apiVersion {}",
            self.api_version
        );
        let field = |key: &str| match &status[key] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => bail!("gave a {key} that is not text"),
        };
        let certificate = match (field("clientCertificateData")?, field("clientKeyData")?) {
            (Some(chain), Some(key)) => Some(ClientCertificate { chain: chain.into(), key: key.into() }),
            (None, None) => None,
            _ => bail!("gave a client certificate or a key, but not both"),
        };
        let token = field("token")?.map(String::from);
        ensure!(
            token.is_some() || certificate.is_some(),
            "printed no ExecCredential with a token or a certificate"
        );
        let read_time = |text| time::parse(text).context("gave an invalid expirationTimestamp");
        let expires = field("expirationTimestamp")?.map(read_time).transpose()?;
        // Go's zero time, in the year 1, means that there is no expiry.
        let expires = expires.filter(|time| time.as_second() != -62_135_596_800);
        Ok(Credential { token, certificate, expires })
    }
}

impl Process {
    async fn output(&mut self) -> anyhow::Result<Vec<u8>> {
        let mut output = Vec::new();
        let stdout = self.child.stdout.as_mut().context("has no output")?;
        stdout.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut output).await?;
        ensure!(output.len() <= MAX_OUTPUT, "printed more than 1 MiB, and was stopped");
        let status = self.child.wait().await?;
        ensure!(status.success(), "failed ({status})");
        Ok(output)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It has an id only until it is reaped, so the id cannot be another's.
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?))
            && self.leads_group
        {
            _ = kill_process_group(pid, Signal::KILL);
        }
    }
}

/// Whether this is a terminal, and our process group has it.
pub fn is_foreground_of(terminal: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::upstream::target::Server;

    async fn failure_of(script: &str) -> String {
        let plugin = Plugin {
            command: "sh".into(),
            args: vec!["-c".into(), script.into()],
            env: Vec::new(),
            api_version: API_VERSIONS[0].into(),
            interaction: Interaction::Never,
            wants_cluster: false,
            install_hint: String::new(),
        };
        let target = Target::new(Server::parse("https://127.0.0.1").unwrap(), "c".into());
        plugin.run(&target).await.err().unwrap().to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn a_plugin_that_hangs_is_stopped() {
        assert!(failure_of("exec sleep 1000").await.contains("did not finish within 60s"));
    }

    #[tokio::test]
    async fn a_plugin_that_prints_without_end_is_stopped() {
        assert!(failure_of("exec yes").await.contains("more than 1 MiB"));
    }
}
