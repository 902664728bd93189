//! Finds a kubectl that a script or a shell has started, by its connection. Only Linux has `/proc` to tell.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tokio::process::Command;

use super::words::Several;
use super::{YES, piped};
use crate::proxy::peer::{self, Peer};

/// Its command line, and a command with all else that it was started with.
pub fn behind(client: SocketAddr) -> Option<(Several, Command)> {
    let Peer { dir: process, words: mut own } = peer::behind(client)?;
    let several = Several::of(&own).or_else(|| {
        // It may have been started by a link with another name, such as `k`.
        *own.first_mut()? = fs::read_link(process.join("exe")).ok()?.into();
        Several::of(&own)
    })?;
    let dir = process.join("cwd");
    // To run a sandboxed program outside its sandbox would let it out.
    if confinement(&process)? != confinement(Path::new("/proc/self"))? || several.reads_a_pipe(&dir) {
        return None;
    }
    let mut command = Command::new(process.join("exe"));
    command.arg0(&several.0[0]).current_dir(dir).env_clear();
    for pair in peer::words(&process.join("environ"))? {
        let mut parts = pair.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        command.envs(parts.next().zip(parts.next()));
    }
    let input = process.join("fd/0");
    if !several.reads_stdin() {
        command.stdin(piped(YES.into()).ok()?);
    } else if input.is_file() {
        command.stdin(File::open(input).ok()?);
    } else {
        return None;
    }
    Some((several, command))
}

/// All by which Linux limits what a process may do.
fn confinement(process: &Path) -> Option<Vec<OsString>> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let keys = ["Uid:", "Gid:", "Groups:", "CapEff:", "NoNewPrivs:", "Seccomp"];
    let lines = status.lines().filter(|line| keys.iter().any(|key| line.starts_with(key)));
    let mut all: Vec<OsString> = lines.map(Into::into).collect();
    for link in ["root", "ns/mnt", "ns/net", "ns/pid", "ns/user"] {
        all.push(fs::read_link(process.join(link)).ok()?.into());
    }
    all.push(fs::read_to_string(process.join("attr/current")).unwrap_or_default().into());
    Some(all)
}
