//! Arguments, with one file per command.

mod inject;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A transparent proxy for the Kubernetes apiserver that makes deletes safe
#[derive(Parser)]
#[command(name = "kubepawl", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Add the sidecar to manifests
    Inject(inject::Args),
}

/// Runs the command that the process's arguments name, and returns its exit code.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Inject(args) => inject::run(args),
    };
    result.map_or_else(
        |error| {
            eprintln!("kubepawl: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
