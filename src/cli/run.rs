//! `kubepawl run`.

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use futures_util::{StreamExt, stream};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

use super::flags::Proxy;
use super::{kubectl_cache, output};
use crate::app::state_dir::StateDir;
use crate::app::{App, Lifetime};
use crate::rules::decision::Outcome;
use crate::rules::settings::{Mode, Spelled};
use crate::telemetry::activity::Counts;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    proxy: Proxy,
    /// The command and its arguments [default: $SHELL]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub async fn run(Args { proxy, mut command }: Args) -> anyhow::Result<ExitCode> {
    let upstream = proxy.upstream()?;
    // Before the signals are ours, so that Ctrl-C still ends a login.
    upstream.log_in().await?;
    let mut signals = signals()?;
    let state_dir = match &proxy.serving.state_dir {
        Some(dir) => StateDir::lock(dir)?.map_or_else(|| StateDir::temporary(dir), Ok)?,
        None => StateDir::temporary(
            &env::var_os("XDG_RUNTIME_DIR")
                .map(PathBuf::from)
                .filter(|dir| dir.is_dir())
                .unwrap_or_else(env::temp_dir),
        )?,
    };
    let settings = proxy.serving.into_settings(Lifetime::Command, state_dir.path());
    let observing = settings.mode == Some(Mode::Observe);
    let app = App::start(settings, upstream, state_dir).await?;
    let kubeconfig = app.write_kubeconfig()?;

    if command.is_empty() {
        command.push(env::var_os("SHELL").unwrap_or("/bin/sh".into()));
    }
    let program = Path::new(&command[0]);
    let code = match child(&app, &kubeconfig, &command).spawn() {
        Ok(child) => wait(child, &mut signals)
            .await
            .map_or(1, |status| status.code().or(status.signal().map(|n| 128 + n)).unwrap_or(1) as u8),
        Err(error) => {
            output::note(&format!("cannot run {}: {error}", program.display()));
            if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
        }
    };
    _ = std::fs::remove_file(kubeconfig);
    let shared = app.shared.clone();
    if let Some(tracer) = &shared.telemetry.tracer {
        tracer.command_finished(program.file_name().unwrap_or_default().to_string_lossy().into(), code);
    }
    app.drain().await;
    if observing {
        output::note(&summary(&shared.telemetry.activity.counts()));
    }
    Ok(code.into())
}

fn child(app: &App, kubeconfig: &Path, command: &[OsString]) -> Command {
    let mut child = Command::new(&command[0]);
    child.args(&command[1..]).env("KUBECONFIG", kubeconfig);
    // These would send the admin commands, and a nested run, somewhere other than this proxy.
    child.env_remove("KUBEPAWL_KUBECONFIG").env_remove("KUBEPAWL_STATE_DIR");
    child.envs(kubectl_cache::link(app).map(|dir| ("KUBECACHEDIR", dir)));
    child.envs(
        app.shared
            .telemetry
            .tracer
            .as_ref()
            .and_then(|tracer| Some(("TRACEPARENT", tracer.command_traceparent()?))),
    );
    // Go never sends loopback through an HTTP proxy, but Python and curl do.
    if ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].iter().any(|name| env::var_os(name).is_some())
    {
        let list = ["no_proxy", "NO_PROXY"].into_iter().flat_map(env::var).find(|list| !list.is_empty());
        if list.as_deref() != Some("*") {
            let list = list.into_iter().chain([app.address.ip().to_string()]).collect::<Vec<_>>().join(",");
            child.env("NO_PROXY", &list).env("no_proxy", list);
        }
    }
    child
}

fn signals() -> std::io::Result<impl stream::Stream<Item = Signal> + Unpin> {
    let each =
        [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2].map(|kind| {
            let mut received = signal(SignalKind::from_raw(kind.as_raw()))?;
            Ok(stream::poll_fn(move |cx| received.poll_recv(cx).map(|got| got.map(|()| kind))))
        });
    Ok(stream::select_all(each.into_iter().collect::<std::io::Result<Vec<_>>>()?))
}

async fn wait(
    mut child: Child,
    signals: &mut (impl stream::Stream<Item = Signal> + Unpin),
) -> std::io::Result<ExitStatus> {
    loop {
        tokio::select! {
            status = child.wait() => return status,
            Some(signal) = signals.next() => {
                // The terminal sends these to the child as well, and to many programs a second Ctrl-C means "abort".
                let already_has_it = [Signal::INT, Signal::QUIT].contains(&signal) && is_in_the_foreground();
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).filter(|_| !already_has_it) {
                    _ = kill_process(pid, signal);
                }
            }
        }
    }
}

fn is_in_the_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(crate::upstream::is_foreground_of)
}

fn summary(counts: &Counts) -> String {
    let lines = counts.decisions.iter().filter_map(|((rule, outcome), count)| {
        let verb = match outcome {
            Outcome::WouldChange => "would have changed",
            Outcome::WouldRefuse => "would have refused",
            Outcome::Noted => "would have warned of",
            _ => return None,
        };
        Some(format!("\n{} {verb} {count}", rule.as_str()))
    });
    match lines.collect::<String>() {
        lines if lines.is_empty() => {
            format!("observed {} requests, and would have changed none", counts.requests)
        }
        lines => {
            format!("observed {} requests (--log-level info shows each decision):{lines}", counts.requests)
        }
    }
}
