//! Wiring, start-up and drain.

pub mod background;
pub mod budget_location;
mod kubeconfig;
pub mod memory;
mod ports;
pub mod served;
mod sockets;
pub mod state_dir;
mod upkeep;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use self::budget_location::{BudgetLocation, LastProxy};
use self::kubeconfig::{Choices, Generated};
use self::ports::{Ports, Tokens};
use self::served::ServedContexts;
use self::sockets::{Sockets, bind};
use self::state_dir::StateDir;
use crate::admin::endpoint::Endpoint;
use crate::admin::server::{self as admin, Admin};
use crate::cluster::upstream::kubeconfig::Kubeconfig;
use crate::cluster::upstream::target::Target;
use crate::cluster::upstream::{Credentials, Upstream};
use crate::fleet::pod_name::PodName;
use crate::k8s::kubeconfig::ProxyMark;
use crate::k8s::owner;
use crate::policy::Defaults;
use crate::policy::ceilings::Ceilings;
use crate::policy::rules::decision::Mode;
use crate::proxy::home::OwnPod;
use crate::proxy::listen::identity::Identity;
use crate::proxy::listen::listener;
use crate::proxy::listen::probes;
use crate::proxy::state::policies::{Overrides, PolicyStore, Sources};
use crate::proxy::{self, Contexts, Opener, ProxyState};
use crate::store::migrations::one_context;
use crate::telemetry::Telemetry;
use crate::telemetry::activity::Activity;
use crate::telemetry::metrics::Metrics;
use crate::telemetry::tracer::Tracer;

/// The longest that shutdown waits for requests and tunnels.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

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
    /// `--listen`. Without it, loopback: on the port of the last start, or else on a free one.
    pub listen: Option<String>,
    /// `--state-dir`, even if another proxy holds it. Without it, the store is the user's own.
    pub store_dir: Option<PathBuf>,
    /// `--defaults`.
    pub defaults: Option<Defaults>,
    /// `--history-key`.
    pub history_key: Option<PathBuf>,
    pub policy: Option<PathBuf>,
    pub mode: Option<Mode>,
    pub is_read_only: bool,
    pub hides_secrets: bool,
    pub is_locked: bool,
    pub admin: admin::Settings,
    pub metrics_listen: Option<String>,
    pub max_remembered: usize,
    pub sidecar: Sidecar,
}

/// What only a sidecar has.
#[derive(Clone, Default)]
pub struct Sidecar {
    pub pod: Option<OwnPod>,
    pub policy_floor: Option<PathBuf>,
    pub ceilings: Ceilings,
}

impl Settings {
    pub fn is_strict(&self) -> bool {
        self.is_read_only || self.is_locked
    }
}

/// A running proxy.
pub struct App {
    pub shared: Arc<ProxyState>,
    /// Fields drop in order. The socket must be removed while `state_dir` is locked, or it could be the next proxy's.
    _admin_socket: AdminSocket,
    pub state_dir: StateDir,
    /// The address by which clients reach it.
    pub host: IpAddr,
    pub identity: Identity,
    /// The name of each cluster, with its real server.
    pub servers: Arc<[(String, String)]>,
    /// A sidecar writes none.
    kubeconfig: Option<Arc<Mutex<Generated>>>,
    background: JoinSet<()>,
}

impl App {
    /// When it returns, clients can connect, and their kubeconfig is written.
    pub async fn start(
        mut settings: Settings,
        mut served: ServedContexts,
        state_dir: StateDir,
    ) -> anyhow::Result<Self> {
        // A proxy started behind a locked one is locked too, or its grants would reach the store that they share.
        for outer in Kubeconfig::proxies_around(Some(&served.kubeconfig)) {
            settings.is_locked |= outer.locked;
            settings.is_read_only |= outer.read_only;
            settings.hides_secrets |= outer.hides_secrets;
        }
        if settings.is_strict() {
            served.give_no_advice();
        }
        let (dir, is_long_lived) = (state_dir.path(), settings.lifetime != Lifetime::Command);
        let open = if settings.lifetime == Lifetime::Pod {
            PolicyStore::open_or_last_good
        } else {
            PolicyStore::open
        };
        let has_own_credentials =
            served.credentials == Credentials::Proxy && settings.lifetime != Lifetime::Pod;
        let usual = if has_own_credentials { Defaults::Personal } else { Defaults::Sidecar };
        let (defaults, file) = (settings.defaults.unwrap_or(usual), settings.policy.as_deref());
        let overrides = Overrides { mode: settings.mode, ceilings: settings.sidecar.ceilings };
        let sources = Sources { defaults, file, floor: settings.sidecar.policy_floor.as_deref(), overrides };
        let policies = Arc::new(open(sources, dir)?);
        let (mut identity, damaged) =
            if is_long_lived { stored_identity(&served, dir)? } else { (Identity::generate()?, None) };
        let sockets = Sockets::bind(
            ports::served_clusters(&served),
            settings.listen.as_deref(),
            &identity,
            is_long_lived,
        )?;
        let damaged = [damaged, policies.health().damaged].into_iter().flatten().collect();
        // A sidecar publishes its CA in the app's service account volume instead.
        if settings.lifetime != Lifetime::Pod {
            state_dir.write("ca.crt", identity.ca_certificate.as_bytes(), 0o644)?;
        }
        let found_by = found_by(&settings, served.first.as_ref());
        let (first, tokens) = (served.first.take(), ports::tokens(&served, &identity));
        let servers = served.kubeconfig.clusters().filter(|entry| !entry.fields.server.is_empty());
        let servers = servers.map(|entry| (entry.name.into(), entry.fields.server.clone())).collect();
        let admin = admin::bind(&settings.admin).await?;
        let admin_socket = AdminSocket(admin.endpoint.clone());
        if is_long_lived {
            sockets.save_ports_in(&mut identity);
        }
        let ports = Ports::new(&served, sockets, &tokens)?;
        let contexts = open_contexts(&settings, &served, first, &ports, &state_dir, &policies).await?;
        let metrics = bind_metrics(&settings)?;
        if is_long_lived {
            identity.store(dir)?;
        }
        // A pod's containers use their in-cluster configuration, so a sidecar writes no kubeconfig.
        let generated = (settings.lifetime != Lifetime::Pod)
            .then(|| write_kubeconfig(&settings, &served, &ports, &tokens, &identity, &state_dir))
            .transpose()?;
        if let Some(generated) = &generated {
            contexts.set_current(&generated.current_context);
        }
        let kubeconfig = generated.map(|generated| Arc::new(Mutex::new(generated)));

        let shared = Arc::new(ProxyState {
            policies,
            contexts,
            around: Mutex::default(),
            telemetry: Telemetry {
                activity: Activity::default(),
                metrics: metrics.as_ref().map(|_| Metrics::new(served.serves_several())),
                report: Default::default(),
                tracer: Tracer::from_env(!is_long_lived, &service_name(&settings)),
            },
            serves_one_program: settings.lifetime != Lifetime::Service,
            is_read_only: settings.is_read_only,
            hides_secrets: settings.hides_secrets,
            is_locked: settings.is_locked,
            found_by,
            started: jiff::Timestamp::now(),
            commands: Default::default(),
            held: Default::default(),
            draining: Default::default(),
            tasks: Default::default(),
        });
        let metrics_at =
            metrics.as_ref().and_then(|socket| socket.local_addr().ok()).map(|at| at.to_string());
        let mut background = JoinSet::new();
        let serve_port =
            |(socket, port)| Ok((listener::register(socket)?, proxy::stack(shared.clone(), port).into()));
        let stacks = ports.listeners.into_iter().map(serve_port).collect::<std::io::Result<_>>()?;
        shared.tasks.spawn(listener::serve(shared.clone(), stacks, identity.acceptor(ports.host)?));
        // `run --locked` does not reload its policy, since the command may be able to write that file.
        if is_long_lived || !settings.is_locked {
            background.spawn(shared.policies.clone().run());
        }
        background.spawn(upkeep::of_contexts(shared.clone(), is_long_lived));
        background.spawn(upkeep::check_contexts(shared.clone()));
        background.spawn(upkeep::expire_history(shared.clone()));
        background.spawn(upkeep::release_memory(shared.clone()));
        if let Some(file) = &kubeconfig {
            background.spawn(upkeep::follow_edits(shared.clone(), file.clone()));
        }
        if let Some(socket) = metrics {
            background.spawn(probes::serve(socket, shared.clone()));
        }
        let service = Admin { shared: shared.clone(), damaged };
        background.spawn(async {
            if let Err(error) = admin.serve(service).await {
                tracing::error!(error = format!("{error:#}"), "the admin API has stopped");
            }
        });
        let first = shared.contexts.served.first();
        tracing::info!(
            url = first.map(|context| &context.url),
            upstream = first.and_then(|context| context.if_open()).map(|cluster| &cluster.destination.url),
            admin = admin_socket.0.to_string(),
            metrics = metrics_at,
            contexts =
                served.serves_several().then(|| served.contexts.iter().filter(|it| it.is_served()).count()),
            "listening"
        );
        Ok(Self {
            shared,
            state_dir,
            host: ports.host,
            identity,
            servers,
            kubeconfig,
            _admin_socket: admin_socket,
            background,
        })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.as_ref().map(|generated| generated.lock().path.clone()).unwrap_or_default()
    }

    /// Handles the last edits of the generated kubeconfig. False if a switch of context or namespace is lost, or with
    /// `every_edit` if any other edit is.
    pub fn finish_kubeconfig(&self, every_edit: bool) -> bool {
        self.kubeconfig.as_ref().is_none_or(|generated| {
            let mut generated = generated.lock();
            generated.finish();
            let is_discarded = every_edit && generated.has_discarded_switch;
            if is_discarded {
                tracing::warn!(
                    "under --read-only or --locked, a switch of context or namespace ends with the command"
                );
            }
            !(generated.has_unsaved_switch || is_discarded || every_edit && generated.has_other_edits())
        })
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
    }
}

/// Removes the admin API's socket file, whether the proxy ends or fails to start.
struct AdminSocket(Endpoint);

impl Drop for AdminSocket {
    fn drop(&mut self) {
        if let Endpoint::Unix(path) = &self.0 {
            _ = std::fs::remove_file(path);
        }
    }
}

fn bind_metrics(settings: &Settings) -> anyhow::Result<Option<tokio::net::TcpListener>> {
    let Some(at) = &settings.metrics_listen else { return Ok(None) };
    match bind(at).and_then(listener::register).with_context(|| format!("cannot listen for metrics on {at}"))
    {
        // A sidecar that does not start keeps its app from starting.
        Err(error) if settings.lifetime == Lifetime::Pod => {
            tracing::error!(error = format!("{error:#}"), "this sidecar serves no metrics");
            Ok(None)
        }
        bound => bound.map(Some),
    }
}

/// The flag by which a command finds this proxy, from wherever its reader is.
fn found_by(settings: &Settings, first: Option<&Upstream>) -> Option<[String; 2]> {
    if settings.lifetime != Lifetime::Pod {
        let dir = std::path::absolute(settings.store_dir.as_ref()?).ok()?;
        return Some(["--state-dir".into(), dir.display().to_string()]);
    }
    let name = settings.sidecar.pod.as_ref()?.name.clone();
    Some([
        "--pod".into(),
        PodName { namespace: first?.target.namespace.clone().unwrap_or_default(), name }.to_string(),
    ])
}

/// What spans are filed under, unless `OTEL_SERVICE_NAME` says otherwise.
fn service_name(settings: &Settings) -> String {
    let workload = settings.sidecar.pod.as_ref().map(|pod| owner::name_of(&pod.workload));
    workload.map_or("kubepawl".into(), |workload| format!("{workload}-kubepawl"))
}

/// The stored identity, and a report if its file was damaged and set aside.
fn stored_identity(served: &ServedContexts, dir: &Path) -> anyhow::Result<(Identity, Option<String>)> {
    let (mut identity, damaged) = Identity::load(dir)?;
    if identity.context.is_none() {
        let chosen = served.kubeconfig.chosen_context().map(String::from);
        identity.context = one_context::name(dir).or(chosen);
    }
    Ok((identity, damaged))
}

/// Opens the chosen context, so that what is wrong with it or with the store stops the start.
async fn open_contexts(
    settings: &Settings,
    served: &ServedContexts,
    first: Option<Upstream>,
    ports: &Ports,
    state_dir: &StateDir,
    policies: &Arc<PolicyStore>,
) -> anyhow::Result<Contexts> {
    let flag = settings.store_dir.clone();
    let store_dir = budget_location::store_dir(flag.as_deref());
    let store = Arc::new(budget_location::store_in(store_dir, settings.history_key.clone()));
    if settings.history_key.is_some() {
        // A key that is not the history's stops the start, and not each save.
        let keys = store.keys().clone();
        store.run(move |db: &mut rusqlite::Connection| keys.public(db).map(drop)).await?;
    }
    let first_name = first.as_ref().map(|first| first.target.context.clone());
    let for_budgets = store.clone();
    let budget = move |target: &Target| {
        let mut location = BudgetLocation::new(flag.as_deref(), target);
        // Release 0.1 served one context, so the latches that it left in `--state-dir` are not another's.
        if flag.is_some() && first_name.as_ref() != Some(&target.context) {
            location.legacy_dir = None;
        }
        location.budget_in(for_budgets.clone())
    };
    let (source, credentials) = (served.kubeconfig.source.clone(), served.credentials);
    let for_limits = policies.clone();
    let opener = Opener {
        source,
        credentials,
        pod: settings.sidecar.pod.clone(),
        max_remembered: settings.max_remembered,
        store,
        limits: Arc::new(move || for_limits.current().policy.rules.delete_budget.settings.limits.clone()),
        budget: Box::new(budget),
    };
    let listed = served.contexts.iter().map(|context| context.name.clone()).collect();
    let contexts = Contexts::new(ports.contexts.clone(), listed, opener);
    let Some(upstream) = first else { return Ok(contexts) };
    let cluster = contexts.open_with(contexts.named(&upstream.target.context)?, upstream)?;
    if !state_dir.is_temporary() {
        let (own_store, sidecar) = (settings.store_dir.is_some(), settings.lifetime == Lifetime::Pod);
        LastProxy { cluster: cluster.key.clone(), own_store, sidecar }.write(state_dir.path())?;
    }
    match cluster.budget.stored.remember(&policies.current().policy.rules.delete_budget.settings.limits).await
    {
        Err(error) if error.needs_upgrade => Err(error.into()),
        // Any other failure has been logged and may be brief. Meanwhile it stops only deletes that a budget counts.
        _ => Ok(contexts),
    }
}

/// Writes `kubeconfig` to the state directory.
fn write_kubeconfig(
    settings: &Settings,
    served: &ServedContexts,
    ports: &Ports,
    tokens: &Tokens,
    identity: &Identity,
    state_dir: &StateDir,
) -> anyhow::Result<Generated> {
    let dir = state_dir.path();
    let store_dir = settings.store_dir.as_ref().map(std::path::absolute).transpose()?.unwrap_or_default();
    let mark = ProxyMark {
        state_dir: dir.to_string_lossy().into(),
        store_dir: store_dir.to_string_lossy().into(),
        locked: settings.is_locked,
        read_only: settings.is_read_only,
        hides_secrets: settings.hides_secrets,
        ..ProxyMark::default()
    };
    let content = kubeconfig::generate(served, ports, tokens, &identity.ca_certificate, dir, &mark)?;
    let choices = if settings.lifetime == Lifetime::Command && settings.is_strict() {
        Choices::Discarded
    } else if settings.lifetime == Lifetime::Command {
        Choices::CarriedTo(served.kubeconfig.source.clone())
    } else {
        Choices::Kept { context_flag: served.kubeconfig.named_context().map(Into::into) }
    };
    let copies = budget_location::store_dir(settings.store_dir.as_deref());
    let copies = copies.unwrap_or_else(|| state_dir.path().with_file_name(""));
    Generated::write(state_dir, content, served.kubeconfig.chosen_context().unwrap_or(""), choices, copies)
}
