//! The first part of a start. There may be hundreds of ports, so another thread binds them during the rest.

use std::path::Path;
use std::sync::Arc;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio_rustls::TlsAcceptor;

use super::offer::Offer;
use super::sockets::{Plan, Share, Sockets};
use super::{kubeconfig, ports};
use crate::server::identity::{Identity, Keys};

/// A proxy's identity, and its ports on their way.
pub struct Opening {
    pub(super) identity: Identity,
    /// The report on a stored identity that was set aside.
    pub(super) damaged: Option<String>,
    pub(super) loopback_tls: Option<TlsAcceptor>,
    pub(super) binding: Binding,
}

pub(super) struct Binding {
    plan: Arc<Plan>,
    helper: JoinHandle<Share>,
}

impl Opening {
    /// For one command. Without `listen`, it is on loopback.
    pub fn with_keys(
        offer: &Offer,
        listen: Option<&str>,
        Keys { identity, loopback_tls }: Keys,
    ) -> anyhow::Result<Self> {
        Ok(Self { loopback_tls: Some(loopback_tls), ..Self::new(offer, listen, identity, false)? })
    }

    /// With the identity and the ports that are stored in `dir`.
    pub(super) fn lasting(offer: &Offer, listen: Option<&str>, dir: &Path) -> anyhow::Result<Self> {
        let (mut identity, damaged) = Identity::load(dir)?;
        if identity.context.is_none() {
            let chosen = offer.kubeconfig.chosen_context().map(String::from);
            identity.context = kubeconfig::last_context(dir).or(chosen);
        }
        Ok(Self { damaged, ..Self::new(offer, listen, identity, true)? })
    }

    fn new(offer: &Offer, listen: Option<&str>, identity: Identity, lasts: bool) -> anyhow::Result<Self> {
        let plan = Arc::new(Plan::new(ports::served_clusters(offer), listen, &identity, lasts)?);
        let binding = Binding { plan: plan.clone(), helper: spawn_blocking(move || plan.bind_share()) };
        Ok(Self { identity, damaged: None, loopback_tls: None, binding })
    }
}

impl Binding {
    /// This thread helps with the ports that are left.
    pub async fn finish(self) -> anyhow::Result<Sockets> {
        let own = self.plan.bind_share();
        self.plan.join(own, self.helper.await?)
    }
}
