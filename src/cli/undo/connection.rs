//! The way from `undo` to an entry's cluster. It leads through a proxy, so that an undo passes the guards and is recorded
//! like any other command. Outside `run`, that proxy is one of its own.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Parser;
use http::{HeaderName, HeaderValue};

use crate::admin::endpoint::Endpoint;
use crate::admin::server;
use crate::app::served::{Reach, ServedContexts};
use crate::app::state_dir::{StateDir, for_temporary_files, users_own};
use crate::app::{App, Lifetime, Settings};
use crate::cli::admin::Flags;
use crate::cli::ask::AtTerminal;
use crate::cli::flags::Serving;
use crate::cli::output;
use crate::cli::rehearsal::Kubectl;
use crate::cluster::client::Client;
use crate::cluster::crypto::random_token;
use crate::cluster::upstream::kubeconfig::{Kubeconfig, Source};
use crate::cluster::upstream::target::Target;
use crate::cluster::upstream::{Credentials, Upstream};
use crate::k8s::caller::{KUBECTL_COMMAND, KUBECTL_SESSION};
use crate::policy::Defaults;
use crate::proxy::state::commands::Run;
use crate::store::{ClusterKey, Store};
use crate::undo::history::{Entry, UNDOES_HEADER};
use crate::undo::restore::Api;
use crate::undo::reverse::Work;

/// Each write was recorded before it was answered, so what takes longer than this waits for a silent apiserver.
const TO_FINISH: Duration = Duration::from_secs(3);

/// One way for each context that the entries came from.
pub struct Connections<'a> {
    flags: &'a Flags,
    store: &'a Store,
    key_file: Option<PathBuf>,
    policy: Option<PathBuf>,
    ways: HashMap<(String, String), Way>,
}

/// One context, ready for requests.
pub struct Way {
    upstream: Upstream,
    /// With an entry's ID, it names the undo of that entry as one command.
    session: String,
    /// Empty if the user may not read it.
    cluster_uid: String,
    own_proxy: Option<App>,
}

// A proxy's flags as the environment sets them, which is all that a plain `run` has.
#[derive(Parser)]
struct FromEnvironment {
    #[command(flatten)]
    serving: Serving,
}

fn key(Entry { cluster: ClusterKey(cluster), context, .. }: &Entry) -> (String, String) {
    (cluster.clone(), context.clone())
}

impl<'a> Connections<'a> {
    pub fn new(
        flags: &'a Flags,
        store: &'a Store,
        key_file: Option<PathBuf>,
        policy: Option<PathBuf>,
    ) -> Self {
        Self { flags, store, key_file, policy, ways: HashMap::new() }
    }

    /// Logs in, and fails unless it is the cluster that the entry came from.
    pub async fn open(&mut self, work: &Work, is_dry_run: bool, patience: Duration) -> anyhow::Result<()> {
        let entry = &work.entry;
        if !self.ways.contains_key(&key(entry)) {
            let mut way = self.connect(work, is_dry_run).await?;
            way.cluster_uid = way.api(work, patience).cluster_uid().await.context("nothing was restored")?;
            self.ways.insert(key(entry), way);
        }
        let uid = self.way_for(work).map_or("", |way| &way.cluster_uid);
        ensure!(
            uid.is_empty() || entry.cluster_uid.is_empty() || uid == entry.cluster_uid,
            "the cluster at {} is not the one that entry {} came from; `-o yaml` prints its manifests",
            entry.cluster.0,
            entry.id
        );
        Ok(())
    }

    pub fn way_for(&self, work: &Work) -> Option<&Way> {
        self.ways.get(&key(&work.entry))
    }

    /// Waits until the undo's own entry is written.
    pub async fn close(self) {
        for app in self.ways.into_values().filter_map(|way| way.own_proxy) {
            _ = tokio::time::timeout(TO_FINISH, app.drain()).await;
        }
    }

    async fn connect(&self, work: &Work, is_dry_run: bool) -> anyhow::Result<Way> {
        let source = self.flags.source()?;
        let target = target_of(&work.entry, &source)?;
        let mut own_proxy = None;
        if !is_dry_run && target.proxy_state_dir().is_none() {
            let served =
                ServedContexts::new(&source.for_context(&target.context), Credentials::Proxy, Reach::One)?;
            served.first.as_ref().context("the context cannot be used")?.log_in().await?;
            match self.start_proxy(served).await {
                Ok(app) => own_proxy = Some(app),
                // A restore only creates, and is needed most when something else is wrong, such as a full disk.
                Err(error) if work.only_deleted() => {
                    output::note(&format!("this undo is not recorded: {error:#}"))
                }
                Err(error) => {
                    return Err(error.context("nothing was undone, since the policy cannot be applied"));
                }
            }
        }
        let upstream = match &own_proxy {
            Some(app) => Upstream::new(
                Source::Kubeconfig { files: vec![app.kubeconfig()], context: Some(target.context) },
                Credentials::Proxy,
            )?,
            None => Upstream::of(target, &source, Credentials::Proxy)?,
        };
        upstream.log_in().await?;
        let session = random_token()?;
        Ok(Way { upstream, session, cluster_uid: String::new(), own_proxy })
    }

    async fn start_proxy(&self, served: ServedContexts) -> anyhow::Result<App> {
        // In a sidecar, only the store's directory can be written.
        let dir = StateDir::temporary(&for_temporary_files())
            .or_else(|_| StateDir::temporary(self.store.dir()?))?;
        let usual = FromEnvironment::try_parse_from(["kubepawl"])?
            .serving
            .into_settings(Lifetime::Command, dir.path());
        let mut settings = Settings {
            listen: None,
            metrics_listen: None,
            admin: server::Settings {
                endpoint: Endpoint::default_in(dir.path()),
                token_file: None,
                tls: None,
            },
            store_dir: Some(self.store.dir()?.into()).filter(|dir| Some(dir) != users_own().as_ref()),
            history_key: self.key_file.clone(),
            policy: self.policy.clone().or(usual.policy.clone()),
            ..usual
        };
        if self.policy.is_none()
            && let Ok(mut running) = self.flags.connect().await
        {
            // It is whole, so nothing of the built-in one is to be added.
            dir.write("undo-policy.json", running.policy().await?.0.to_json().to_string().as_bytes(), 0o600)?;
            (settings.policy, settings.defaults) =
                (Some(dir.path().join("undo-policy.json")), Some(Defaults::Sidecar));
        }
        let app = App::start(settings, served, dir).await?;
        let person = AtTerminal::open(false).filter(|_| !app.shared.is_locked);
        _ = app
            .shared
            .commands
            .run
            .set(Run { person: person.map(|it| Box::new(it) as _), rehearser: Box::new(Kubectl::default()) });
        Ok(app)
    }
}

impl Way {
    pub fn context(&self) -> &str {
        &self.upstream.target.context
    }

    /// Its writes make one entry, which says what it undoes. `patience` starts now.
    pub fn api(&self, work: &Work, patience: Duration) -> Api<'_> {
        let id = work.entry.id;
        let session = HeaderValue::try_from(format!("{}-{id}", self.session)).unwrap_or(id.into());
        let command = HeaderValue::from_static("kubepawl undo");
        let headers = [
            (KUBECTL_SESSION, session),
            (KUBECTL_COMMAND, command),
            (HeaderName::from_static(UNDOES_HEADER), id.into()),
        ];
        Api::new(Client::own(&self.upstream).with_headers(headers), patience)
    }
}

/// `--context`, or else the entry's own, or else any that leads to its cluster.
fn target_of(entry: &Entry, source: &Source) -> anyhow::Result<Target> {
    let kubeconfig = Kubeconfig::read(source)?;
    let names: Vec<_> = match kubeconfig.named_context() {
        Some(named) => vec![named],
        None => [entry.context.as_str()].into_iter().chain(kubeconfig.contexts().map(|it| it.name)).collect(),
    };
    let mut targets = names.iter().filter_map(|name| kubeconfig.target(name).ok());
    targets.find(|target| target.cluster_key() == entry.cluster).with_context(|| {
        let which = kubeconfig
            .named_context()
            .map_or("no context leads".into(), |named| format!("{named:?} does not lead"));
        format!("entry {} came from {:?}, at {}, and {which} there", entry.id, entry.context, entry.cluster.0)
    })
}
