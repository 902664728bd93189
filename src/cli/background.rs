//! `kubepawl stop`, and the start of the background process.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;

use super::{open_files, output, signals};
use crate::app::background;
use crate::cluster::upstream::background::Place;

pub async fn stop() -> anyhow::Result<()> {
    let was_running = match background::place() {
        Some(place) => place.stop().await.context("cannot stop the background process")?,
        None => false,
    };
    let said = if was_running {
        "The background process has ended, and its logins are forgotten. The next command starts another."
    } else {
        "No background process is running."
    };
    output::print_lines(&[said.into()])
}

pub async fn run() -> anyhow::Result<()> {
    let place =
        Place::of_this_process().context("the links of `kubepawl shellenv` start this when they need it")?;
    // This leaves the command's terminal, and works only once. So the program that is started next goes on below.
    if rustix::process::setsid().is_ok() {
        // A pipe or a lock that the command inherited must not stay open for as long as we run. Safe code cannot
        // close those, but it can have `exec` do so.
        close_fds::set_fds_cloexec(3, &[]);
        return Err(Command::new(std::env::current_exe()?).arg0("kubepawl").arg("background").exec().into());
    }
    signals::forbid_core_file();
    open_files::raise();
    background::serve(place).await
}
