//! Runs a `kubectl delete` a second time, so that the proxy learns all of its objects before it deletes the first.

mod input;
mod process;
mod words;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::process::Command;

use self::input::{YES, piped};
use self::words::Several;
use super::confine::{Invocation, Sandbox};
use crate::proxy::state::commands::Rehearser;

const MAX_INPUT: u64 = 256 << 20;

/// The kubectl of one `run`: its child, or any that the child starts.
#[derive(Default)]
pub struct Kubectl {
    /// The child, if that is a `kubectl delete` of several objects.
    several: Option<Several>,
    is_the_child: bool,
    /// All of standard input, if the child reads its manifests there.
    input: Option<Bytes>,
    /// What `run` has changed in the child's environment.
    environment: Vec<(OsString, Option<OsString>)>,
    /// The child's, if it is confined. Then so is each rehearsal.
    pub sandbox: Option<Arc<Sandbox>>,
}

impl Kubectl {
    /// Blocks while it reads standard input, so call it before signals are caught.
    pub fn of(words: &[OsString]) -> anyhow::Result<Self> {
        let (several, mut input) = (Several::of(words), None);
        if several.as_ref().is_some_and(Several::reads_stdin) && !io::stdin().is_terminal() {
            let mut bytes = Vec::new();
            io::stdin().take(MAX_INPUT + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
            ensure!(
                bytes.len() as u64 <= MAX_INPUT,
                "the manifests on standard input are over 256 MiB; give them in a file"
            );
            input = Some(bytes.into());
        }
        let is_the_child = several.is_some()
            || Path::new(&words[0]).ends_with("kubectl") && words.iter().any(|it| it == "delete");
        Ok(Self { several, is_the_child, input, ..Self::default() })
    }

    /// Gives the child the input that was read in its place.
    pub fn attach(&mut self, child: &mut Command) -> io::Result<()> {
        let changed = child.as_std().get_envs();
        self.environment = changed.map(|(name, value)| (name.into(), value.map(Into::into))).collect();
        if let Some(input) = &self.input {
            child.stdin(piped(input.clone())?);
        }
        Ok(())
    }

    fn like_the_child(&self) -> Option<(Several, Invocation)> {
        let several = self.several.as_ref().filter(|several| !several.reads_a_pipe(Path::new(".")))?;
        let Invocation { mut command, files } = match &self.sandbox {
            Some(sandbox) => process::confined(sandbox, Vec::new(), &several.0[0])?,
            None => Invocation { command: Command::new(&several.0[0]), files: Vec::new() },
        };
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.stdin(piped(self.input.clone().unwrap_or(YES.into())).ok()?);
        Some((several.clone(), Invocation { command, files }))
    }
}

impl Rehearser for Kubectl {
    fn rehearse(&self, client: SocketAddr, flags: Vec<String>) -> BoxFuture<'static, ()> {
        let known = self.is_the_child.then(|| self.like_the_child());
        let sandbox = self.sandbox.clone();
        Box::pin(async move {
            let found = match known {
                Some(child) => child,
                None => tokio::task::spawn_blocking(move || process::behind(client, sandbox.as_deref()))
                    .await
                    .ok()
                    .flatten(),
            };
            let Some((several, Invocation { mut command, files: _open })) = found else { return };
            command.args(several.arguments_with(flags)).stdout(Stdio::null()).stderr(Stdio::null());
            // Its errors are the real command's too, which reports them.
            _ = command.kill_on_drop(true).status().await;
        })
    }
}
