//! Wiring, start-up and drain.

pub mod budget_location;
mod kubeconfig;
pub mod state_dir;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::budget_location::{BudgetLocation, LastProxy};
pub use self::kubeconfig::can_be_written;
use self::state_dir::StateDir;
use crate::admin::endpoint::Endpoint;
use crate::admin::server::{self as admin, Admin};
use crate::budget::Budget;
use crate::policy::store::PolicyStore;
use crate::proxy::{self, Cluster, ProxyState};
use crate::rules::decision::Mode;
use crate::server::identity::Identity;
use crate::server::{listener, probes};
use crate::telemetry::tracer::Tracer;
use crate::telemetry::{Telemetry, activity::Activity, metrics::Metrics};
use crate::upstream::{Credentials, Upstream};

/// The longest that shutdown waits for requests and tunnels.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// mimalloc returns freed memory only while it is being used, which an idle proxy does not do.
const RETURN_MEMORY: Duration = Duration::from_secs(3);
const SWEEP: Duration = Duration::from_secs(30);

/// How long the proxy is meant to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// As long as one command: nothing of its identity is stored.
    Command,
    Service,
    /// A service for the containers of one pod.
    Pod,
}

/// What the command line has chosen for a proxy.
pub struct Settings {
    pub lifetime: Lifetime,
    /// Without it, loopback, on the last port or else any.
    pub listen: Option<String>,
    /// `--state-dir`, even if another proxy holds it. Without it, the store is the user's own.
    pub store_dir: Option<PathBuf>,
    pub sidecar: bool,
    pub policy: Option<PathBuf>,
    pub mode: Option<Mode>,
    pub admin: admin::Settings,
    pub metrics_listen: Option<String>,
    pub max_remembered: usize,
}

/// A running proxy.
pub struct App {
    pub shared: Arc<ProxyState>,
    pub state_dir: StateDir,
    pub address: SocketAddr,
    pub url: String,
    pub identity: Identity,
    admin_endpoint: Endpoint,
    background: JoinSet<()>,
}

impl App {
    /// When it returns, clients can connect.
    pub async fn start(settings: Settings, upstream: Upstream, state_dir: StateDir) -> anyhow::Result<Self> {
        let (dir, is_service) = (state_dir.path(), settings.lifetime != Lifetime::Command);
        let policies = Arc::new(PolicyStore::open(settings.policy.as_deref(), settings.mode, dir)?);
        let budget = open_budget(&settings, &upstream, &state_dir, &policies).await?;
        let (stored, damaged) = if is_service { Identity::load(dir)? } else { (Identity::generate()?, None) };
        let damaged = [damaged, policies.health().damaged].into_iter().flatten().collect();

        let socket = listen(settings.listen.as_deref(), stored.port, &upstream, settings.lifetime).await?;
        let address = socket.local_addr()?;
        let server = &upstream.target.server;
        let is_own_host = server.host() == address.ip().to_string()
            || server.is_loopback() && (address.ip().is_unspecified() || server.host() == "localhost");
        ensure!(
            !(is_own_host && server.port() == address.port()),
            "the upstream {server} is this proxy itself; give it the cluster's kubeconfig"
        );
        upstream.listening_on(address);
        let admin = admin::bind(&settings.admin).await?;
        let metrics = match &settings.metrics_listen {
            Some(at) => Some(bind(at).await.with_context(|| format!("cannot listen for metrics on {at}"))?),
            None => None,
        };
        let mut identity = stored;
        identity.port = Some(address.port());
        if is_service {
            identity.store(dir)?;
        }
        let reached_at = if address.ip().is_unspecified() {
            SocketAddr::from(([127, 0, 0, 1], address.port()))
        } else {
            address
        };
        let (url, tls) = (format!("https://{reached_at}"), identity.acceptor(reached_at.ip())?);

        let tracer = Tracer::from_env(server, !is_service);
        let upstream = Arc::new(upstream);
        let shared = Arc::new(ProxyState {
            policies,
            cluster: Cluster::new(upstream.clone(), budget, settings.max_remembered).into(),
            telemetry: Telemetry {
                activity: Activity::default(),
                metrics: metrics.as_ref().map(|_| Metrics::default()),
                tracer,
            },
            token: (upstream.credentials == Credentials::Proxy).then(|| identity.token.clone()),
            serves_one_program: settings.lifetime != Lifetime::Service,
            draining: Default::default(),
            tasks: Default::default(),
        });
        let metrics_at =
            metrics.as_ref().and_then(|socket| socket.local_addr().ok()).map(|at| at.to_string());
        let admin_endpoint = admin.endpoint.clone();
        let mut background = JoinSet::new();
        background.spawn(listener::serve(socket, tls, proxy::stack(shared.clone()).into()));
        background.spawn(shared.policies.clone().run());
        background.spawn(shared.cluster.types.clone().check_policies(shared.policies.clone()));
        background.spawn(release_memory(shared.clone()));
        background.spawn(remember_limits(shared.clone()));
        metrics.into_iter().for_each(|socket| _ = background.spawn(probes::serve(socket, shared.clone())));
        if is_service && shared.token.is_some() {
            background.spawn(shared.cluster.cache.clone().follow_changes());
        }
        let service =
            Admin { shared: shared.clone(), url: url.clone(), started: jiff::Timestamp::now(), damaged };
        background.spawn(async {
            if let Err(error) = admin.serve(service).await {
                tracing::error!(error = format!("{error:#}"), "the admin API has stopped");
            }
        });
        let upstream = shared.cluster.upstream.target.server.to_string();
        tracing::info!(url, upstream, admin = admin_endpoint.to_string(), metrics = metrics_at, "listening");
        Ok(Self { shared, state_dir, address, url, identity, admin_endpoint, background })
    }

    /// Finishes the requests in flight, ends watches and flushes spans, all within a bound.
    pub async fn drain(mut self) {
        self.shared.draining.cancel();
        self.shared.tasks.close();
        if tokio::time::timeout(DRAIN_TIMEOUT, self.shared.tasks.wait()).await.is_err() {
            tracing::warn!(
                connections = self.shared.tasks.len(),
                "closing connections that did not finish in time"
            );
        }
        if let Some(tracer) = &self.shared.telemetry.tracer {
            tracer.queue().flush().await;
        }
        self.background.shutdown().await;
        if let Endpoint::Unix(path) = &self.admin_endpoint {
            _ = std::fs::remove_file(path);
        }
    }
}

async fn open_budget(
    settings: &Settings,
    upstream: &Upstream,
    state_dir: &StateDir,
    policies: &PolicyStore,
) -> anyhow::Result<Budget> {
    let location = BudgetLocation::new(settings.store_dir.as_deref(), &upstream.target);
    let budget = location.budget();
    if !state_dir.is_temporary() {
        let own_store = settings.store_dir.is_some();
        LastProxy { cluster: location.cluster, own_store, sidecar: settings.sidecar }
            .write(state_dir.path())?;
    }
    match budget.remember(&policies.current().policy.rules.delete_budget.settings.limits).await {
        Err(error) if error.needs_upgrade => Err(error.into()),
        // Any other failure has been logged, may pass, and until then stops only the deletes that count.
        _ => Ok(budget),
    }
}

/// `:PORT` is every interface, as it is in Go.
async fn bind(at: &str) -> std::io::Result<TcpListener> {
    TcpListener::bind(if at.starts_with(':') { format!("0.0.0.0{at}") } else { at.into() }).await
}

async fn listen(
    flag: Option<&str>,
    last_port: Option<u16>,
    upstream: &Upstream,
    lifetime: Lifetime,
) -> anyhow::Result<TcpListener> {
    if let Some(at) = flag {
        return bind(at).await.with_context(|| format!("cannot listen on {at}"));
    }
    if let Some(port) = last_port {
        let advice = || {
            format!(
                "cannot listen on 127.0.0.1:{port}, where running clients expect this proxy; pass --listen to move it"
            )
        };
        return TcpListener::bind(("127.0.0.1", port)).await.with_context(advice);
    }
    // kubectl names its cache after the port, so each cluster gets a port of its own, below the ephemeral ones.
    let hash =
        u16::from_str_radix(&crate::crypto::sha256(upstream.target.server.to_string().as_bytes())[..4], 16)?;
    let first =
        if lifetime == Lifetime::Command { 10_000 + hash % 6000 } else { 20_000 + fastrand::u16(..12_000) };
    for port in first..first + 64 {
        if let Ok(socket) = TcpListener::bind(("127.0.0.1", port)).await {
            return Ok(socket);
        }
    }
    TcpListener::bind(("127.0.0.1", 0)).await.context("cannot listen on loopback")
}

/// Tells the store of each new policy's limits. The budget logs a failure.
async fn remember_limits(shared: Arc<ProxyState>) {
    let mut policies = shared.policies.subscribe();
    while policies.changed().await.is_ok() {
        _ = shared
            .cluster
            .budget
            .remember(&shared.policies.current().policy.rules.delete_budget.settings.limits)
            .await;
    }
}

/// Gives back the memory that time, or a new policy, has made spare.
async fn release_memory(shared: Arc<ProxyState>) {
    let mut policies = shared.policies.subscribe();
    let mut sweeps = tokio::time::interval(SWEEP);
    let mut returns = tokio::time::interval(RETURN_MEMORY);
    loop {
        tokio::select! {
            _ = returns.tick() => mimalloc::collect(true),
            _ = policies.changed() => shared.cluster.cache.apply(&shared.policies.current().policy.cache.discovery),
            _ = sweeps.tick() => shared.cluster.seen.sweep(&shared.policies.current().policy.rules.uid_precondition.settings),
        }
    }
}
