//! Makes the confined command our own child.
//!
//! bubblewrap stays behind as its parent, passes no signal on, dies of a Ctrl-C that the command would have handled, and
//! reports a death by signal as an exit code. So once the sandbox is built, the first process in it ends that monitor,
//! and we adopt the orphan.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::sync::Arc;

use rustix::process::{Pid, Signal, getppid, kill_process};
use serde::Deserialize;
use tokio::process::{Child, Command};

use super::bubblewrap::{Invocation, descriptor, inherited};
use super::sandbox::Sandbox;
use crate::cli::signals::{Ending, Signals};

/// What bubblewrap writes to `--info-fd`.
#[derive(Deserialize)]
struct Info {
    #[serde(rename = "child-pid")]
    pid: i32,
}

/// A confined command that is about to start.
pub struct Handover {
    sandbox: Arc<Sandbox>,
    info: File,
    open: Vec<File>,
}

impl Handover {
    /// The command that starts `child` in the sandbox, by way of `kubepawl confined`.
    pub fn prepare(sandbox: Arc<Sandbox>, child: &Command) -> io::Result<(Command, Self)> {
        let (child, info) = (child.as_std(), inherited(b"")?);
        let Invocation { mut command, files } = sandbox.with(vec!["--info-fd".into(), descriptor(&info)])?;
        command.arg(std::env::current_exe()?).args(["confined", "--"]);
        command.arg(child.get_program()).args(child.get_args());
        for (name, value) in child.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        adopt_orphans(true)?;
        Ok((command, Self { sandbox, info, open: files }))
    }

    /// Passes signals on until the command ends.
    pub async fn follow(self, mut monitor: Child, signals: &mut Signals) -> io::Result<Ending> {
        let Self { sandbox, mut info, open } = self;
        drop(open);
        let ending = Ending::from(monitor.wait().await?);
        adopt_orphans(false)?;
        // Otherwise the sandbox was not built, and bubblewrap has said why.
        if ending != Ending::Signal(Signal::KILL.as_raw()) {
            return Ok(ending);
        }
        info.rewind()?;
        let Info { pid } = serde_json::from_reader(info)?;
        sandbox.note_inmate(pid);
        let pid = Pid::from_raw(pid).ok_or(io::ErrorKind::NotFound)?;
        tokio::select! {
            ending = signals.relay_to_adopted(pid) => ending,
            never = sandbox.warn_of_what_is_uncovered() => match never {},
        }
    }
}

/// For the first process in the sandbox.
pub fn end_monitor() {
    let name = |pid: &Pid| fs::read(format!("/proc/{}/comm", pid.as_raw_pid()));
    // If it lives on, it still reports the command's end.
    if let Some(monitor) = getppid().filter(|parent| name(parent).is_ok_and(|name| name == b"bwrap\n")) {
        _ = kill_process(monitor, Signal::KILL);
    }
}

#[cfg(target_os = "linux")]
fn adopt_orphans(does: bool) -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(does.then(rustix::process::getpid))?)
}

#[cfg(not(target_os = "linux"))]
fn adopt_orphans(_: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
