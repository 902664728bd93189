//! `kubepawl confined`, which `run` starts inside the sandbox and which then becomes the command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use super::signals::Ending;
use super::{confine, huge_pages, run};

// The arguments of `confined`.
#[derive(clap::Args)]
pub struct Args {
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// It returns only if the command cannot be started.
pub fn run(Args { command }: &Args) -> Ending {
    confine::end_monitor();
    let error = huge_pages::allowed_in(|| std::process::Command::new(&command[0]).args(&command[1..]).exec());
    run::cannot_start(&command[0], &error)
}
