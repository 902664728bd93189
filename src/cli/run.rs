//! `kubepawl run`.

use std::env;
use std::ffi::OsString;
use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::process::Rlimit;
use tokio::process::Command;

use super::ask::AtTerminal;
use super::child::{self, Session};
use super::confine::{self, Handover, Own, Sandbox};
use super::flags::Proxy;
use super::refusals::Refusals;
use super::rehearsal::Kubectl;
use super::signals::{Ending, Signals};
use super::{huge_pages, kubectl_cache, open_files, output};
use crate::admin::endpoint::Endpoint;
use crate::app::served::{Reach, ServedContexts};
use crate::app::state_dir::{StateDir, for_a_links_files, for_temporary_files};
use crate::app::{App, Lifetime};
use crate::policy::rules::decision::Mode;
use crate::policy::rules::decision::Outcome;
use crate::proxy::state::commands::{self, Run};
use crate::telemetry::activity::Counts;
use crate::undo::history::SESSION_VARIABLE;

const ADMIN: &str = "KUBEPAWL_ADMIN";

// The arguments of `run`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    proxy: Proxy,
    #[command(flatten)]
    confine: confine::Flags,
    /// The command and its arguments [default: $SHELL]
    #[arg(trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    report: super::report::AtEnd,
    #[arg(skip)]
    pub link: Option<Link>,
}

/// What a link of `shellenv` adds to the command that it runs.
#[derive(Clone)]
pub struct Link {
    /// The context to open first.
    pub context: Option<String>,
    pub expects_writes: bool,
    pub variable: (&'static str, String),
}

pub async fn run(Args { mut proxy, confine, mut command, report, link }: Args) -> anyhow::Result<Ending> {
    proxy.take_kuberc_from(&command);
    proxy.first_context = link.as_ref().and_then(|link| link.context.clone());
    let served = proxy.served(if proxy.names_a_context() { Reach::One } else { Reach::All })?;
    if command.is_empty() {
        command.push(env::var_os("SHELL").unwrap_or("/bin/sh".into()));
    }
    // Before signals are caught, so that Ctrl-C still ends a login. A link's command may need none.
    if link.is_none() {
        log_in(&served, &command).await?;
    }
    let mut kubectl = Kubectl::of(&command)?;
    let inherited_limit = open_files::raise();
    let mut signals = Signals::catch()?;
    let state_dir = match &proxy.serving.state_dir {
        // Runs may share a --state-dir. One that finds it taken makes a temporary one inside it.
        Some(dir) => StateDir::lock(dir)?.map_or_else(|| StateDir::temporary(dir), Ok)?,
        None if link.is_some() => StateDir::temporary(&for_a_links_files())?,
        None => StateDir::temporary(&for_temporary_files())?,
    };
    // Inside another `run`, KUBEPAWL_ADMIN names the outer proxy's endpoint, which is taken.
    let outer_admin = env::var(ADMIN).ok().filter(|_| env::var_os("KUBEPAWL_RUN").is_some());
    let outer_admin = outer_admin.and_then(|text| text.parse::<Endpoint>().ok());
    let drops_outer_admin =
        proxy.serving.admin.take_if(|admin| Some(&*admin) == outer_admin.as_ref()).is_some();
    let confinement = confine.wanted(proxy.serving.is_strict(), served.credentials);
    let mut settings = proxy.serving.into_settings(Lifetime::Command, state_dir.path());
    // Or the child could change the policy, and allow itself anything, through the admin API.
    settings.is_locked |= confinement.is_some();
    let (source, policy) = (served.kubeconfig.source.clone(), settings.policy.clone());
    let admin_key = settings.admin.tls.as_ref().map(|(_, key)| key);
    let secret_files = settings.admin.token_file.iter().chain(admin_key).cloned().collect();
    let observing = settings.mode == Some(Mode::Observe);
    let app = App::start(settings, served, state_dir).await?;

    let (program, kubeconfig, cache) = (Path::new(&command[0]), app.kubeconfig(), kubectl_cache::link(&app));
    let (is_kubectl, refusals) =
        (program.file_name().is_some_and(|name| name == "kubectl"), Refusals::default());
    let mut ending = match signals.take_interrupt() {
        // It came while the proxy was starting, so a child would never hear of it.
        Some(signal) => Ending::Signal(signal),
        None => {
            let bubblewrap = match confinement {
                Some(wanted) => wanted.possible().await?,
                None => None,
            };
            let mut child =
                child::command(&command, &session(&app, &kubeconfig, cache, bubblewrap.is_some()))?;
            if let Some(Link { variable: (name, value), expects_writes, .. }) = link {
                child.env(name, value);
                if expects_writes {
                    app.shared.contexts.store().open_ahead();
                }
            }
            let id = format!("{:016x}", fastrand::u64(..));
            child.env(SESSION_VARIABLE, &id);
            _ = app.shared.commands.session.set(commands::Session { id, words: command.clone() });
            if drops_outer_admin {
                child.env_remove(ADMIN);
            }
            let mut handover = None;
            if let Some(bubblewrap) = bubblewrap {
                let (state_dir, store) = (app.state_dir.path(), app.shared.contexts.store());
                let own = Own { source, generated: &kubeconfig, state_dir, store, policy, secret_files };
                let sandbox = Arc::new(Sandbox::new(bubblewrap, &own)?);
                let (confined, prepared) = Handover::prepare(sandbox.clone(), &child)?;
                (child, handover, kubectl.sandbox) = (confined, Some(prepared), Some(sandbox));
            }
            kubectl.attach(&mut child)?;
            let person = AtTerminal::open(takes_the_terminal(&command)).filter(|_| !app.shared.is_locked);
            let run = Run { person: person.map(|it| Box::new(it) as _), rehearser: Box::new(kubectl) };
            _ = app.shared.commands.run.set(run);
            // Connect to the apiserver while the child starts, so that its first request need not wait for that.
            if let Some(cluster) = app.shared.contexts.opened().pop() {
                tokio::spawn(async move { cluster.upstream.dial_ahead().await });
            }
            if (app.shared.is_strict() || app.shared.hides_secrets) && !is_kubectl {
                refusals.tell_at_once(&app.shared.telemetry.activity);
            }
            run_to_end(child, handover, inherited_limit, &mut signals).await
        }
    };
    // If a `kubectl config` edit is lost, the command must fail, or the user's next one goes to the old cluster.
    let is_edit = is_kubectl && command.iter().any(|word| word == "config");
    if !app.finish_kubeconfig(is_edit) && ending == Ending::Code(0) {
        ending = Ending::Code(1);
    }
    let shared = app.shared.clone();
    if let Some(tracer) = &shared.telemetry.tracer {
        tracer.command_finished(
            program.file_name().unwrap_or_default().to_string_lossy().into(),
            ending.code(),
        );
    }
    tokio::select! {
        () = app.drain() => {}
        signal = signals.interrupt() => ending = Ending::Signal(signal),
    }
    // kubectl has just printed its own.
    if !is_kubectl {
        let may_be_drawn_over = std::io::stderr().is_terminal() && !takes_the_terminal(&command);
        refusals.repeat(&shared.telemetry.activity.counts(), may_be_drawn_over);
    }
    if observing {
        output::note_lines(summary(&shared.telemetry.activity.counts()).lines());
    }
    let ending = report.conclude(&shared, ending);
    Ok(signals.take_interrupt().map_or(ending, Ending::Signal))
}

/// Among several contexts, the command may want another one, so each logs in when it is first used. But a shell
/// takes the terminal, after which no plugin can prompt.
async fn log_in(served: &ServedContexts, command: &[OsString]) -> anyhow::Result<()> {
    let Some(first) = &served.first else { return Ok(()) };
    if !served.serves_several() {
        return first.log_in().await;
    }
    if std::io::stdin().is_terminal()
        && takes_the_terminal(command)
        && let Err(error) = first.log_in().await
    {
        output::note(&format!("not logged in to {}: {error:#}", first.target.context));
    }
    Ok(())
}

/// Whether it is a shell with no command or script to run.
fn takes_the_terminal(command: &[OsString]) -> bool {
    let name = Path::new(&command[0]).file_name().unwrap_or_default().as_encoded_bytes();
    let is_shell = name.ends_with(b"sh") && name != b"ssh" && !name.ends_with(b".sh") || name == b"nu";
    is_shell && command[1..].iter().all(|word| word.as_encoded_bytes().starts_with(b"-"))
}

async fn run_to_end(
    mut command: Command,
    handover: Option<Handover>,
    limit: Rlimit,
    signals: &mut Signals,
) -> Ending {
    match open_files::with_limit(limit, || huge_pages::allowed_in(|| command.spawn())) {
        Ok(child) => match handover {
            Some(handover) => handover.follow(child, signals).await,
            None => signals.relay_to(child).await,
        }
        .unwrap_or(Ending::Code(1)),
        Err(error) => cannot_start(command.as_std().get_program(), &error),
    }
}

/// Says why, and ends with the code that a shell would give.
pub fn cannot_start(program: &std::ffi::OsStr, error: &std::io::Error) -> Ending {
    output::note(&format!("cannot run {}: {error}", program.display()));
    Ending::Code(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

fn session<'a>(
    app: &'a App,
    kubeconfig: &'a Path,
    kubectl_cache: Option<PathBuf>,
    is_confined: bool,
) -> Session<'a> {
    Session {
        kubeconfig,
        dir: app.state_dir.path(),
        address: app.host,
        kubectl_cache,
        traceparent: app.shared.telemetry.tracer.as_ref().and_then(|tracer| tracer.command_traceparent()),
        is_strict: app.shared.is_strict(),
        is_confined,
    }
}

fn summary(counts: &Counts) -> String {
    let lines = counts.decisions.iter().filter_map(|((rule, outcome), count)| {
        let verb = match outcome {
            Outcome::WouldChange => "would have changed",
            Outcome::WouldRefuse => "would have refused",
            Outcome::Noted => "would have warned of",
            _ => return None,
        };
        Some(format!("\n{rule} {verb} {count}"))
    });
    let observed =
        format!("observed {} request{}", counts.requests, if counts.requests == 1 { "" } else { "s" });
    match lines.collect::<String>() {
        lines if lines.is_empty() => format!("{observed}, and would have changed none"),
        lines => format!("{observed} (--log-level info shows each decision):{lines}"),
    }
}
