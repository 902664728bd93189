//! `kubepawl serve`.

use std::path::Path;

use anyhow::{Context, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::flags::{Proxy, Serving};
use super::{open_files, output};
use crate::app::served::{Reach, ServedContexts};
use crate::app::state_dir::{self, StateDir};
use crate::app::{App, Lifetime};
use crate::cluster::upstream::target::Target;

// The arguments of `serve`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    proxy: Proxy,
    /// Serve every context of the kubeconfig, and not only one
    #[arg(long, env = "KUBEPAWL_ALL_CONTEXTS", value_parser = clap::builder::BoolishValueParser::new())]
    all_contexts: bool,
}

pub async fn run(Args { proxy, all_contexts }: Args) -> anyhow::Result<()> {
    let served = proxy.served(if all_contexts { Reach::All } else { Reach::One })?;
    let first = served.first.as_ref().map(|upstream| &upstream.target);
    let behind = first.and_then(Target::proxy_state_dir);
    let default = || match first.filter(|_| !all_contexts) {
        Some(target) => state_dir::default_for(target),
        None => state_dir::default_for_all(&served.kubeconfig.source),
    };
    let dir = proxy.serving.state_dir.clone().or(behind.clone()).map_or_else(default, Ok)?;
    ensure!(
        behind.is_none_or(|behind| behind != dir.canonicalize().unwrap_or(dir.clone())),
        "the kubeconfig points at this proxy itself; unset KUBECONFIG, or pass the cluster's own with --kubeconfig"
    );
    let service = Service::start(proxy.serving, Lifetime::Service, served, &dir).await?;
    let kubeconfig = service.app.kubeconfig();
    output::raw(&format!("export KUBECONFIG={}\n", shlex::try_quote(&kubeconfig.to_string_lossy())?))?;
    service.until_stopped().await;
    Ok(())
}

/// A proxy that runs until it is told to stop.
pub struct Service {
    pub app: App,
    signals: [Signal; 2],
}

impl Service {
    pub async fn start(
        flags: Serving,
        lifetime: Lifetime,
        served: ServedContexts,
        dir: &Path,
    ) -> anyhow::Result<Self> {
        // Caught first, so that a signal during start-up still ends in a clean shutdown.
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        open_files::raise();
        let state_dir = StateDir::lock(dir)?.with_context(|| {
            format!("another proxy is using {}; stop it, or pass another --state-dir", dir.display())
        })?;
        let settings = flags.into_settings(lifetime, state_dir.path());
        Ok(Self { app: App::start(settings, served, state_dir).await?, signals })
    }

    /// A second signal cuts the drain short.
    pub async fn until_stopped(self) {
        let Self { app, signals: [mut terminate, mut interrupt] } = self;
        let mut signalled =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        signalled().await;
        tracing::info!("shutting down");
        tokio::select! { () = app.drain() => {}, () = signalled() => {} }
    }
}
