//! A question of yes or no, on the terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::thread::sleep;
use std::time::Duration;

use rustix::io::ioctl_fionread;
use rustix::process::{Pid, getpgrp};
use rustix::termios::{LocalModes, QueueSelector, tcflush, tcgetattr, tcgetpgrp};

use crate::text::escape::{Syntax, escape};

/// A paste arrives in pieces, so the keyboard must be still for this long before a question is put.
const STILL: Duration = Duration::from_millis(50);
const MAX_WAITS: usize = 40;

/// The terminal of a person who can answer.
pub struct Terminal(File);

impl Terminal {
    /// `None` if nobody is there. Some CI systems give a job a terminal, and all of them set `CI`.
    pub fn open() -> Option<Self> {
        let is_ci =
            std::env::var_os("CI").is_some_and(|value| !["", "0", "false"].iter().any(|no| value == *no));
        let is_attached = io::stdin().is_terminal() || io::stderr().is_terminal();
        if is_ci || !is_attached {
            return None;
        }
        File::options().read(true).write(true).open("/dev/tty").ok().map(Self)
    }

    /// The process group that may read from it. `None` while a full-screen program or a shell's prompt takes each key.
    pub fn line_reader(&self) -> Option<Pid> {
        let reads_lines =
            tcgetattr(&self.0).ok()?.local_modes.contains(LocalModes::ICANON | LocalModes::ECHO);
        tcgetpgrp(&self.0).ok().filter(|_| reads_lines)
    }

    /// Whether all that was typed ahead could be thrown away.
    fn falls_still(&self) -> io::Result<bool> {
        for _ in 0..MAX_WAITS {
            tcflush(&self.0, QueueSelector::IFlush)?;
            sleep(STILL);
            if ioctl_fionread(&self.0)? == 0 {
                // Half a line is not counted above.
                tcflush(&self.0, QueueSelector::IFlush)?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Prints the question with `[y/N]`, and blocks until it is answered. `None` if it cannot be asked.
pub fn confirm(question: &str) -> Option<bool> {
    let terminal = Terminal::open().filter(|terminal| terminal.line_reader() == Some(getpgrp()))?;
    if !terminal.falls_still().ok()? {
        return None;
    }
    write!(&terminal.0, "{} [y/N] ", escape(question, Syntax::Line)).ok()?;
    let mut answer = Vec::new();
    BufReader::new(&terminal.0).read_until(b'\n', &mut answer).ok()?;
    if !answer.ends_with(b"\n") {
        _ = writeln!(&terminal.0);
        return Some(false);
    }
    Some(matches!(&answer.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes"))
}
