//! Makes `run` stand in for its child: signals go down to the child, and the child's end comes back up.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};
use signal_hook::low_level::{emulate_default_handler, raise};
use tokio::net::UnixStream;
use tokio::process::Child;

use super::ignored_signals;

/// The signals that ask a program to end.
const INTERRUPTS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];
/// These mean whatever the child takes them to mean.
const OTHER_RELAYED: [i32; 3] = [SIGUSR1, SIGUSR2, SIGALRM];

/// How a process ends. A shell tells the two apart: it leaves a loop only if Ctrl-C killed the command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Code(u8),
    Signal(i32),
}

impl From<ExitStatus> for Ending {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Signal(signal),
            None => Self::Code(status.code().unwrap_or(1) as u8),
        }
    }
}

impl Ending {
    /// What a shell would put in `$?`.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => (128 + signal) as u8,
        }
    }

    /// Dies of the signal, or returns the code to exit with.
    pub fn end_process(self) -> ExitCode {
        // The kernel does not let a container's first process kill itself.
        if let Self::Signal(signal) = self
            && !process::getpid().is_init()
        {
            forbid_core_file();
            _ = emulate_default_handler(signal);
            // `emulate_default_handler` knows only the portable signals. The others have no handler to remove.
            _ = raise(signal);
        }
        self.code().into()
    }
}

/// Our core file would hold credentials, and could overwrite the child's.
pub fn forbid_core_file() {
    _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // The limit does not apply when cores are piped to a program.
    #[cfg(target_os = "linux")]
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
}

/// The signals that `run` catches. Unlike tokio's, they say who sent them, and can be checked without waiting.
pub struct Signals(SignalDelivery<UnixStream, WithOrigin>);

impl Signals {
    /// Leaves alone those that are ignored, as under `nohup`, so that the child inherits that.
    pub fn catch() -> io::Result<Self> {
        let caught = ignored_signals::without(&[&INTERRUPTS[..], &OTHER_RELAYED].concat()).into_iter();
        let (read, write) = UnixStream::pair()?;
        // SIGCHLD in any case: while it is ignored, the kernel throws the child's status away.
        SignalDelivery::with_pipe(read, write.into_std()?, WithOrigin::default(), caught.chain([SIGCHLD]))
            .map(Self)
    }

    /// Takes all that have arrived, and returns one that asks for an end, if any does.
    pub fn take_interrupt(&mut self) -> Option<i32> {
        self.0.pending().map(|origin| origin.signal).filter(|signal| INTERRUPTS.contains(signal)).last()
    }

    /// Waits for a signal that asks for an end.
    pub async fn interrupt(&mut self) -> i32 {
        loop {
            let signal = self.next().await.signal;
            if INTERRUPTS.contains(&signal) {
                return signal;
            }
        }
    }

    /// Passes signals on until the child ends.
    pub async fn relay_to(&mut self, mut child: Child) -> io::Result<Ending> {
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                origin = self.next() => relay(&origin, pid),
            }
        };
        // Discard an unread Ctrl-C: the child got it too, and its exit status says what came of it.
        self.take_interrupt();
        Ok(status.into())
    }

    /// The same for a child that we did not start.
    pub async fn relay_to_adopted(&mut self, pid: Pid) -> io::Result<Ending> {
        loop {
            if let Some((_, status)) = process::waitpid(Some(pid), WaitOptions::NOHANG)? {
                self.take_interrupt();
                return Ok(ExitStatus::from_raw(status.as_raw()).into());
            }
            relay(&self.next().await, pid);
        }
    }

    async fn next(&mut self) -> Origin {
        loop {
            if let Some(origin) = self.0.pending().next() {
                return origin;
            }
            // Each signal writes a byte. Trying to read is what makes tokio wait for the next.
            let pipe = self.0.get_read();
            _ = pipe.readable().await;
            _ = pipe.try_read(&mut [0; 64]);
        }
    }
}

fn relay(origin: &Origin, child: Pid) {
    if origin.signal == SIGCHLD {
        _ = suspend_with(child);
    } else if !is_from_the_keyboard(origin)
        && let Some(signal) = Signal::from_named_raw(origin.signal)
    {
        _ = process::kill_process(child, signal);
    }
}

/// The terminal sends these to the child as well, and to many programs a second Ctrl-C means "abort".
fn is_from_the_keyboard(origin: &Origin) -> bool {
    if ![SIGINT, SIGQUIT].contains(&origin.signal) {
        return false;
    }
    if cfg!(target_os = "linux") {
        return origin.cause == Cause::Kernel;
    }
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(process::getpgrp()))
}

/// Ctrl-Z stops us both. But a child that holds the terminal can also stop alone, as a shell does on `suspend`,
/// and the user's shell takes the terminal back only once we have stopped too.
fn suspend_with(child: Pid) -> io::Result<()> {
    if process::waitid(WaitId::Pid(child), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG)?.is_none() {
        return Ok(());
    }
    let terminal = File::open("/dev/tty")?;
    let group = process::getpgid(Some(child))?;
    if tcgetpgrp(&terminal)? != group {
        return Ok(());
    }
    // This returns on `fg` or `bg`, or at once if there is no shell to give either.
    raise(SIGTSTP)?;
    if tcgetpgrp(&terminal)? == process::getpgrp() {
        tcsetpgrp(&terminal, group)?;
    }
    Ok(process::kill_process_group(group, Signal::CONT)?)
}
