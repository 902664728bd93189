//! Arguments, with one file per command.

mod admin;
mod ask;
mod background;
mod child;
mod confine;
mod confined;
mod flags;
mod history;
mod huge_pages;
mod ignored_signals;
mod impact;
mod init;
mod inject;
mod injector;
mod kubectl_cache;
mod link;
mod links_dir;
mod open_files;
mod output;
mod plugin;
mod policy_file;
mod refusals;
mod rehearsal;
mod report;
mod run;
mod serve;
mod shellenv;
mod sidecar;
mod signals;
mod terminal;
mod undo;
mod why;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::signals::Ending;
use crate::k8s::json::STACK_BYTES;
use crate::telemetry::logs;

/// A proxy for the Kubernetes apiserver: what a command does can be taken back, or is asked about first
#[derive(Parser)]
#[command(
    name = "kubepawl",
    version,
    after_help = "Try it: kubepawl run -- kubectl delete pod web-0 --force"
)]
// The whole command line.
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// The commands. Each variant's comment is its help.
#[derive(Subcommand)]
enum Command {
    /// Write the built-in policy to a file of yours, to be edited
    Init(init::Args),
    /// Print the lines that put kubectl, helm and the like behind the proxy, for every command of a shell
    Shellenv(shellenv::Args),
    /// End the background process that keeps connections and logins warm for shellenv's links
    Stop,
    #[command(hide = true)]
    Background,
    /// Run a command, or a shell, with KUBECONFIG pointed at a proxy that lives as long as it does
    Run(run::Args),
    /// Start a long-lived proxy, and print the line that points KUBECONFIG at it
    Serve(serve::Args),
    /// Run as a pod's sidecar, and proxy for its other containers
    Sidecar(sidecar::Args),
    /// Add the sidecar to manifests
    Inject(inject::Args),
    /// Add the sidecar to pods as they are created; the Helm chart runs this
    Injector(injector::Args),
    /// Read, change or check a policy
    Policy(admin::policy::Args),
    /// Show whether traffic is passing, and what the rules have done
    Status(admin::status::Args),
    /// Print decisions as they are made
    Tail(admin::tail::Args),
    /// Show what clients do wrong, or the Role that they need
    Report(report::Args),
    /// Show what would become of a request, without sending it
    Explain(admin::explain::Args),
    /// Show what deleting an object would remove, and which guards protect it
    Impact(impact::Args),
    /// Lift the guards for some objects, or one guard for all, for a few minutes
    Allow(admin::allow::Args),
    /// Show what commands have changed, and what was saved
    History(history::Args),
    /// Take back what the last command did, or an entry of the history
    Undo(undo::Args),
    /// Manage the delete budget
    Budget(admin::budget::Args),
    /// Manage the discovery cache
    Cache(admin::cache::Args),
    /// Offer a sidecar's gRPC admin API at a local socket
    Tunnel(admin::tunnel::Args),
    /// Explain why a namespace, or any object, is stuck in Terminating
    Why(why::Args),
    /// Put a question of `run` on the terminal
    #[command(hide = true)]
    Ask(ask::Args),
    /// Become the command of `run`, inside its sandbox
    #[command(hide = true)]
    Confined(confined::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// What the process was started for.
enum Task {
    Command(Box<Command>),
    /// To stand in for the client of this name.
    Link(String),
}

/// Runs the command that the process's arguments name, and returns its exit code.
///
/// It does not return if `run`'s child died of a signal: the process then dies of the same one.
pub fn main() -> ExitCode {
    // The first thread's stack is whatever the system gave it, and too small for the deepest objects.
    match std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run_command) {
        Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => {
            output::note(&format!("cannot start a thread: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn run_command() -> ExitCode {
    if plugin::is_completer() {
        let words: Vec<_> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
        return output::raw(&plugin::complete(Cli::command(), &words))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let task = link::called_as().map_or_else(|| Task::Command(parse().command.into()), Task::Link);
    // One thread: a second costs half as much CPU again for each request, and a proxy is seldom short of one core.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(8)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = match task {
            Task::Command(command) => runtime.block_on(dispatch(*command)),
            Task::Link(name) => runtime.block_on(link::run(&name)),
        };
        // Dropping the runtime would wait for any blocking task that still runs.
        runtime.shutdown_background();
        result
    });
    crate::store::seal::wait_for_keyring();
    logs::flush();
    let ending = result.unwrap_or_else(|error| {
        if !output::is_closed(&error) {
            output::error(&error);
        }
        Ending::Code(1)
    });
    ending.end_process()
}

fn parse() -> Cli {
    let mut command = if plugin::is_plugin() { plugin::renamed(Cli::command()) } else { Cli::command() };
    Cli::from_arg_matches_mut(&mut command.get_matches_mut())
        .unwrap_or_else(|error| error.format(&mut command).exit())
}

async fn dispatch(command: Command) -> anyhow::Result<Ending> {
    match command {
        Command::Run(args) => return run::run(args).await,
        Command::Ask(args) => return Ok(ask::run(&args)),
        Command::Confined(args) => return Ok(confined::run(&args)),
        Command::Init(args) => init::run(&args),
        Command::Shellenv(args) => shellenv::run(&args),
        Command::Stop => background::stop().await,
        Command::Background => background::run().await,
        Command::Serve(args) => serve::run(args).await,
        Command::Sidecar(args) => sidecar::run(args).await,
        Command::Inject(args) => inject::run(args),
        Command::Injector(args) => injector::run(args).await,
        Command::Policy(args) => admin::policy::run(args).await,
        Command::Status(args) => admin::status::run(args).await,
        Command::Tail(args) => admin::tail::run(args).await,
        Command::Report(args) => report::run(args).await,
        Command::Tunnel(args) => admin::tunnel::run(args).await,
        Command::Explain(args) => admin::explain::run(args).await,
        Command::Impact(args) => impact::run(args).await,
        Command::Allow(args) => admin::allow::run(args).await,
        Command::History(args) => history::run(args).await,
        Command::Undo(args) => return undo::run(args).await,
        Command::Budget(args) => admin::budget::run(args).await,
        Command::Cache(args) => admin::cache::run(args).await,
        Command::Why(args) => why::run(args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kubepawl", &mut script);
            output::raw(&String::from_utf8_lossy(&script))
        }
    }
    .map(|()| Ending::Code(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arguments_are_consistent_and_each_flag_is_documented() {
        fn check(command: &clap::Command) {
            for flag in command.get_arguments().filter_map(|argument| argument.get_long()) {
                let page = match command.get_name() {
                    "inject" | "injector" => include_str!("../../docs/fleet.md"),
                    _ => include_str!("../../docs/command-line.md"),
                };
                assert!(page.contains(&format!("`--{flag}")), "--{flag}");
            }
            command.get_subcommands().for_each(check);
        }
        Cli::command().debug_assert();
        check(&Cli::command());
    }
}
