//! Finds the running proxy.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::offline::Offline;
use crate::admin::client::{Client, Locked, NoProxy};
use crate::admin::endpoint::{Endpoint, connect_unix};
use crate::app::budget_location::{LastProxy, store_in};
use crate::app::state_dir;
use crate::cli::flags::{Cluster, choice, users_policy_if_any};
use crate::cli::output::Format;
use crate::cli::policy_file;
use crate::cluster::upstream::kubeconfig::{Kubeconfig, NO_CONTEXT, Source};
use crate::cluster::upstream::target::Target;
use crate::cluster::upstream::{Credentials, Upstream};
use crate::fleet::manifest::layout::STATE_DIR;
use crate::k8s::kubeconfig::ProxyMark;
use crate::policy::Policy;
use crate::store::grants::Grants;
use crate::store::{ClusterKey, Store};
use crate::text::keyword::Keyword;

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the proxy")]
pub struct Flags<F: Keyword + Send + Sync = Format> {
    /// The proxy's state directory [default: that of the proxy that the kubeconfig points at, or that serves its context]
    #[arg(long, global = true, env = "KUBEPAWL_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    cluster: Cluster,
    /// The proxy's --admin, if it has one
    #[arg(long, global = true, env = "KUBEPAWL_ADMIN", value_name = "unix:PATH|HOST:PORT")]
    admin: Option<Endpoint>,
    /// The proxy's admin token
    #[arg(long, global = true, env = "KUBEPAWL_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Use TLS, and trust this CA
    #[arg(long, global = true, env = "KUBEPAWL_ADMIN_CA_FILE", value_name = "FILE")]
    admin_ca_file: Option<PathBuf>,
    /// The form of the answer
    #[arg(short, long, global = true, default_value = "text", value_parser = choice::<F>(), help_heading = None)]
    pub output: F,
}

/// Where the budget is read from: a running proxy, or else its store.
pub enum Budgets {
    Proxy(Client),
    Store(Offline),
}

impl Flags {
    /// For a command that takes only these of the flags.
    pub fn of(cluster: Cluster, state_dir: Option<PathBuf>) -> Self {
        Self {
            state_dir,
            cluster,
            admin: None,
            admin_token_file: None,
            admin_ca_file: None,
            output: Format::Text,
        }
    }
}

impl<F: Keyword + Send + Sync> Flags<F> {
    pub fn source(&self) -> anyhow::Result<Source> {
        self.cluster.source()
    }

    /// Whether `--admin` names a proxy, or the kubeconfig points at one.
    pub fn is_for_a_proxy(&self) -> bool {
        self.admin.is_some() || self.target().is_ok_and(|target| target.proxy_state_dir().is_some())
    }

    /// Whether one proxy is meant and no other, by a flag, by the kubeconfig, or by being in a sidecar's container.
    pub fn names_a_proxy(&self) -> bool {
        self.state_dir.is_some() || self.is_for_a_proxy() || Path::new(STATE_DIR).is_dir()
    }

    /// Fails if the kubeconfig points at a locked proxy, or this process was started under a locked `run`.
    pub fn check_is_not_locked(&self) -> anyhow::Result<()> {
        ensure!(!self.proxies_around().iter().any(|proxy| proxy.locked), Locked);
        Ok(())
    }

    /// Fails under a locked or read-only proxy, since whoever reaches a sidecar can loosen its policy.
    pub fn check_may_reach_sidecars(&self) -> anyhow::Result<()> {
        let is_strict = self.proxies_around().iter().any(|proxy| proxy.locked || proxy.read_only);
        ensure!(!is_strict, "under --read-only or --locked, no sidecar can be reached");
        Ok(())
    }

    /// Fails where what was saved may be more than a proxy lets its callers read.
    pub fn check_may_see_saved(&self) -> anyhow::Result<()> {
        self.check_is_not_locked()?;
        let is_hidden = self.proxies_around().iter().any(|proxy| proxy.hides_secrets);
        ensure!(!is_hidden, "Secrets are hidden here, and so is what the history has saved");
        Ok(())
    }

    fn proxies_around(&self) -> Vec<ProxyMark> {
        let own = self.cluster.source().and_then(|source| Kubeconfig::read(&source));
        Kubeconfig::proxies_around(own.as_ref().ok())
    }

    fn target(&self) -> anyhow::Result<Target> {
        self.cluster.source()?.load()
    }

    /// The context's namespace.
    pub fn namespace(&self) -> Option<String> {
        self.target().ok()?.namespace
    }

    /// A connection to the cluster with the user's own credentials, logged in.
    pub async fn upstream(&self) -> anyhow::Result<Upstream> {
        let upstream = Upstream::new(self.cluster.source()?, Credentials::Proxy)?;
        upstream.log_in().await.map(|()| upstream)
    }

    /// The cluster of `--context`, if that is given.
    pub fn named_cluster(&self) -> anyhow::Result<Option<ClusterKey>> {
        self.context().map(|_| Ok(self.target()?.cluster_key())).transpose()
    }

    /// The grants for the kubeconfig's cluster, straight from the store.
    pub fn grants(&self) -> anyhow::Result<Grants> {
        Ok(Grants { store: self.store().into(), cluster: self.target()?.cluster_key() })
    }

    /// Says on stderr that the store was damaged, unless it may be on another machine. Call it after reading.
    pub async fn tell_damage(&self) {
        if self.admin.is_none() {
            crate::undo::history::damage(&self.store())
                .await
                .iter()
                .for_each(|line| crate::cli::output::note(line));
        }
    }

    /// The store that the kubeconfig's proxies use.
    pub fn store(&self) -> Store {
        self.store_with_key(
            env::var_os("KUBEPAWL_HISTORY_KEY").filter(|file| !file.is_empty()).map(PathBuf::from),
        )
    }

    /// `key` is `--history-key`.
    pub fn store_with_key(&self, key: Option<PathBuf>) -> Store {
        let of_proxy = || self.target().ok()?.proxy_store_dir();
        let in_sidecar = || Some(PathBuf::from(STATE_DIR)).filter(|dir| dir.is_dir());
        // A default state directory of `serve` has no store: that is in the directory above.
        let is_a_store = |dir: &PathBuf| LastProxy::read(dir).is_none_or(|last| last.own_store);
        store_in(
            self.state_dir
                .clone()
                .filter(is_a_store)
                .or_else(of_proxy)
                .or_else(in_sidecar)
                .or_else(state_dir::users_own),
            key,
        )
    }

    /// The running proxy's policy, or else the one that a new proxy would have.
    pub async fn policy(&self) -> anyhow::Result<Policy> {
        match self.connect().await {
            Ok(mut client) => return Ok(client.policy().await?.0),
            // `--admin` names one proxy, and a local policy's verdict would be mistaken for its own.
            Err(error) if self.admin.is_some() => return Err(error),
            Err(_) => {}
        }
        let named = env::var_os("KUBEPAWL_POLICY").filter(|file| !file.is_empty());
        let file = named.map(PathBuf::from).or_else(users_policy_if_any);
        file.map_or(Ok(policy_file::defaults()?.policy()), |file| policy_file::load(&file))
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        let (endpoint, context) = match &self.admin {
            Some(endpoint) => (endpoint.clone(), self.context()),
            None => self.find().map(|(dir, context)| (Endpoint::default_in(&dir), context))?,
        };
        let mut client =
            Client::connect(&endpoint, self.admin_token_file.clone(), self.admin_ca_file.clone()).await?;
        client.context = context.unwrap_or_default();
        Ok(client)
    }

    /// A bare connection to the proxy's admin socket.
    pub fn admin_socket(&self) -> anyhow::Result<tokio::net::UnixStream> {
        let endpoint =
            self.admin.clone().map_or_else(|| self.find().map(|(dir, _)| Endpoint::default_in(&dir)), Ok)?;
        let Endpoint::Unix(path) = &endpoint else {
            anyhow::bail!("its admin API is at {endpoint}, and needs a token")
        };
        connect_unix(path).with_context(|| format!("no proxy answers at {endpoint}"))
    }

    /// `--context`.
    pub fn context(&self) -> Option<String> {
        self.cluster.context.clone()
    }

    /// The store of a locked proxy, for a person who works outside it.
    pub async fn store_of_locked_proxy(&self) -> anyhow::Result<Offline> {
        ensure!(self.admin.is_none(), Locked);
        Offline::open(&self.find()?.0, &self.cluster, Locked.into(), true).await
    }

    /// The proxy, or else its store. With `--admin` there is no such fallback: that proxy may be on another machine.
    pub async fn budgets(&self) -> anyhow::Result<Budgets> {
        match self.connect().await {
            Err(error) if self.admin.is_none() => {
                let absent = error.downcast::<NoProxy>()?;
                Offline::open(&self.find()?.0, &self.cluster, absent.into(), false).await.map(Budgets::Store)
            }
            connected => connected.map(Budgets::Proxy),
        }
    }

    /// The proxy's state directory, and the context that is meant.
    fn find(&self) -> anyhow::Result<(PathBuf, Option<String>)> {
        if let Some(dir) = &self.state_dir {
            return Ok((dir.clone(), self.context()));
        }
        // That directory exists only in a sidecar's container.
        if Path::new(STATE_DIR).is_dir() {
            return Ok((STATE_DIR.into(), None));
        }
        let unclear = "cannot tell which proxy is meant; pass its --state-dir";
        let source = self.cluster.source().context(unclear)?;
        let kubeconfig = Kubeconfig::read(&source).context(unclear)?;
        let target = kubeconfig.chosen_context().context(NO_CONTEXT).and_then(|name| kubeconfig.target(name));
        if let Ok(target) = &target
            && let Some(dir) = target.proxy_state_dir()
        {
            return Ok((dir, Some(target.context.clone())));
        }
        // The current context is one that was added to a generated kubeconfig, or there is none.
        if let Some(dir) = kubeconfig.proxy_state_dir() {
            return Ok((dir, self.context()));
        }
        let target = target.context(unclear)?;
        let (own, of_all) = (state_dir::default_for(&target)?, state_dir::default_for_all(&source)?);
        let dir = if !state_dir::is_held(&own) && state_dir::is_held(&of_all) { of_all } else { own };
        Ok((dir, Some(target.context)))
    }
}
