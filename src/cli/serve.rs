//! `kubepawl serve`.

use std::path::Path;

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::flags::{Proxy, Serving};
use super::output;
use crate::app::state_dir::{self, StateDir};
use crate::app::{App, Lifetime};
use crate::upstream::Upstream;

pub async fn run(flags: Proxy) -> anyhow::Result<()> {
    let upstream = flags.upstream()?;
    let behind = upstream.target.proxy_state_dir();
    let dir = flags
        .serving
        .state_dir
        .clone()
        .or(behind.clone())
        .map_or_else(|| state_dir::default_for(&upstream.target), Ok)?;
    ensure!(
        behind.is_none_or(|behind| behind != dir.canonicalize().unwrap_or(dir.clone())),
        "the kubeconfig points at this proxy itself; unset KUBECONFIG, or pass the cluster's own with --kubeconfig"
    );
    let service = Service::start(flags.serving, Lifetime::Service, upstream, &dir).await?;
    let kubeconfig = service.app.write_kubeconfig()?;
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
        upstream: Upstream,
        dir: &Path,
    ) -> anyhow::Result<Self> {
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        // As Go programs do. The soft limit is often 1,024, for the sake of `select`.
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
        let state_dir = StateDir::lock(dir)?.with_context(|| {
            format!("another proxy is using {}; stop it, or pass another --state-dir", dir.display())
        })?;
        let settings = flags.into_settings(lifetime, state_dir.path());
        Ok(Self { app: App::start(settings, upstream, state_dir).await?, signals })
    }

    /// A second signal cuts the drain short.
    pub async fn until_stopped(self) {
        let Self { app, signals: [mut terminate, mut interrupt] } = self;
        let mut told = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        told().await;
        tracing::info!("shutting down");
        tokio::select! { () = app.drain() => {}, () = told() => {} }
    }
}
