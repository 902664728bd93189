//! The first part of a start. There may be hundreds of ports, so another thread binds them during the rest.

use std::path::Path;

use tokio::task::{JoinHandle, spawn_blocking};
use tokio_rustls::TlsAcceptor;

use super::offer::Offer;
use super::sockets::Sockets;
use super::{kubeconfig, ports};
use crate::server::identity::{Identity, Keys};

/// A proxy's identity, and its ports on their way.
pub struct Opening {
    pub(super) identity: Identity,
    /// The report on a stored identity that was set aside.
    pub(super) damaged: Option<String>,
    pub(super) loopback_tls: Option<TlsAcceptor>,
    /// With the identity that is to be stored, which knows these ports.
    pub(super) binding: JoinHandle<anyhow::Result<(Sockets, Identity)>>,
}

impl Opening {
    /// For one command. Without `listen`, it is on loopback.
    pub fn with_keys(offer: &Offer, listen: Option<String>, Keys { identity, loopback_tls }: Keys) -> Self {
        Self { loopback_tls: Some(loopback_tls), ..Self::new(offer, listen, identity, false) }
    }

    /// With the identity and the ports that are stored in `dir`.
    pub(super) fn lasting(offer: &Offer, listen: Option<String>, dir: &Path) -> anyhow::Result<Self> {
        let (mut identity, damaged) = Identity::load(dir)?;
        if identity.context.is_none() {
            let chosen = offer.kubeconfig.chosen_context().map(String::from);
            identity.context = kubeconfig::last_context(dir).or(chosen);
        }
        Ok(Self { damaged, ..Self::new(offer, listen, identity, true) })
    }

    fn new(offer: &Offer, listen: Option<String>, identity: Identity, lasts: bool) -> Self {
        let (clusters, mut noted) = (ports::served_clusters(offer), identity.clone());
        let binding = spawn_blocking(move || {
            Ok((Sockets::bind(clusters, listen.as_deref(), &mut noted, lasts)?, noted))
        });
        Self { identity, damaged: None, loopback_tls: None, binding }
    }
}
