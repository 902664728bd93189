//! Finds the running proxy.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::offline::Offline;
use crate::admin::client::{Client, NoProxy};
use crate::admin::endpoint::Endpoint;
use crate::app::state_dir;
use crate::cli::flags::{Cluster, choice};
use crate::cli::output::Format;
use crate::manifest::layout::STATE_DIR;
use crate::upstream::kubeconfig::{Kubeconfig, NO_CONTEXT};

#[derive(clap::Args)]
#[command(next_help_heading = "Finding the proxy")]
pub struct Flags {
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
    #[arg(short, long, global = true, default_value = "text", value_parser = choice::<Format>(), help_heading = None)]
    pub output: Format,
}

/// Who can tell where the budget stands.
pub enum Budgets {
    Proxy(Client),
    Store(Offline),
}

impl Flags {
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

    /// `--context`.
    pub fn context(&self) -> Option<String> {
        self.cluster.context.clone()
    }

    /// The proxy, or else its store. The proxy that `--admin` names may be on another machine.
    pub async fn budgets(&self) -> anyhow::Result<Budgets> {
        match self.connect().await {
            Err(error) if self.admin.is_none() => {
                let absent = error.downcast::<NoProxy>()?;
                Offline::open(&self.find()?.0, &self.cluster, absent).await.map(Budgets::Store)
            }
            connected => connected.map(Budgets::Proxy),
        }
    }

    /// The proxy's state directory, and the context that is meant.
    fn find(&self) -> anyhow::Result<(PathBuf, Option<String>)> {
        if let Some(dir) = &self.state_dir {
            return Ok((dir.clone(), self.context()));
        }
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
