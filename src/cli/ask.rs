//! `kubepawl ask`, by which `run` puts a guard's question.
//!
//! Only the terminal's foreground job may read from it, and under `run`'s shell that is not the proxy's. So each
//! question is a process that joins that job. Ctrl-C and Ctrl-Z then act on it as on the command that waits.

use std::fs::File;
use std::io;
use std::process::Stdio;

use futures_util::future::BoxFuture;
use rustix::process::{Pid, getpgrp};
use rustix::termios::ttyname;
use tokio::process::Command;

use super::signals::Ending;
use super::terminal::{self, Terminal};
use crate::proxy::state::commands::Person;

const YES: u8 = 0;
const NO: u8 = 10;
const NOT_ASKED: u8 = 11;

// The arguments of `ask`.
#[derive(clap::Args)]
pub struct Args {
    question: String,
}

pub fn run(Args { question }: &Args) -> Ending {
    let _turn = wait_for_turn();
    Ending::Code(match terminal::confirm(&format!("kubepawl: {question}")) {
        Some(true) => YES,
        Some(false) => NO,
        None => NOT_ASKED,
    })
}

/// Commands that run side by side, as under `xargs -P`, must not take each other's answers.
fn wait_for_turn() -> Option<File> {
    let name = ttyname(io::stderr(), Vec::new()).or_else(|_| ttyname(io::stdin(), Vec::new())).ok()?;
    File::open(name.to_str().ok()?).ok().filter(|device| device.lock().is_ok())
}

/// Whoever sits at the terminal of `run`.
pub struct AtTerminal {
    terminal: Terminal,
    /// Whether the child is a shell, whose jobs take the terminal in turn.
    has_jobs: bool,
}

impl AtTerminal {
    pub fn open(has_jobs: bool) -> Option<Self> {
        Some(Self { terminal: Terminal::open()?, has_jobs })
    }

    /// `None` if `run` is in the background, where the terminal is another command's.
    fn job(&self) -> Option<Pid> {
        self.terminal.line_reader().filter(|job| self.has_jobs || *job == getpgrp())
    }
}

impl Person for AtTerminal {
    fn ask(&self, question: &str) -> BoxFuture<'static, Option<bool>> {
        let asking = self.job().and_then(|job| {
            let mut command = Command::new(std::env::current_exe().ok()?);
            command.arg0("kubepawl").args(["ask", "--", question]).stdout(Stdio::null());
            command.process_group(job.as_raw_pid()).kill_on_drop(true).spawn().ok()
        });
        Box::pin(async move {
            match asking?.wait().await.ok()?.into() {
                Ending::Code(YES) => Some(true),
                // Ctrl-C is a no.
                Ending::Code(NO) | Ending::Signal(_) => Some(false),
                Ending::Code(_) => None,
            }
        })
    }
}
