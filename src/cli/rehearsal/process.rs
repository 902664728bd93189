//! Finds a kubectl that a script or a shell has started, by its connection. Only Linux has `/proc` to tell.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tokio::process::Command;

use super::input::{YES, piped};
use super::words::Several;
use crate::cli::confine::{Invocation, Sandbox, limits_of};
use crate::proxy::peer::{self, Peer};

/// Its command line, and a command with all else that it was started with. `sandbox` is that of a confined `run`.
pub fn behind(client: SocketAddr, sandbox: Option<&Sandbox>) -> Option<(Several, Invocation)> {
    let Peer { dir: process, words: mut own } = peer::behind(client)?;
    let several = Several::of(&own).or_else(|| {
        // It may have been started by a link with another name, such as `k`.
        *own.first_mut()? = fs::read_link(process.join("exe")).ok()?.into();
        Several::of(&own)
    })?;
    let dir = process.join("cwd");
    // To run a sandboxed program outside its sandbox would let it out.
    let is_like_ours = match sandbox {
        Some(sandbox) => sandbox.holds(&process),
        None => limits_of(&process)? == limits_of(Path::new("/proc/self"))?,
    };
    if !is_like_ours || several.reads_a_pipe(&dir) {
        return None;
    }
    let pairs = peer::words(&process.join("environ"))?;
    let variables = pairs.iter().filter_map(|pair| {
        let mut parts = pair.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        parts.next().filter(|name| !name.is_empty()).zip(parts.next())
    });
    let mut again = match sandbox {
        Some(sandbox) => {
            let mut options: Vec<OsString> =
                vec!["--chdir".into(), fs::read_link(dir).ok()?.into(), "--clearenv".into()];
            options
                .extend(variables.flat_map(|(name, value)| ["--setenv".into(), name.into(), value.into()]));
            confined(sandbox, options, fs::read_link(process.join("exe")).ok()?.as_ref())?
        }
        None => {
            let mut command = Command::new(process.join("exe"));
            command.arg0(&several.0[0]).current_dir(dir).env_clear().envs(variables);
            Invocation { command, files: Vec::new() }
        }
    };
    let input = process.join("fd/0");
    if !several.reads_stdin() {
        again.command.stdin(piped(YES.into()).ok()?);
    } else if input.is_file() {
        again.command.stdin(File::open(input).ok()?);
    } else {
        return None;
    }
    Some((several, again))
}

/// The program, in a sandbox like the child's. It ends with bubblewrap, which is all that we can kill.
pub fn confined(sandbox: &Sandbox, mut options: Vec<OsString>, program: &OsStr) -> Option<Invocation> {
    options.push("--die-with-parent".into());
    let mut invocation = sandbox.with(options).ok()?;
    invocation.command.arg(program);
    Some(invocation)
}
