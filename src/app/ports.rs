//! A port for each cluster, and the contexts behind it.
//!
//! Paths under one port would not do: `kubectl --raw` and some SDKs drop a server's path, and would reach the
//! wrong cluster.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context as _;
use tokio::net::TcpListener;

use super::offer::{Access, Offer};
use crate::crypto::sha256;
use crate::proxy::{Context, Port, placeholder_token};
use crate::server::identity::Identity;
use crate::upstream::Credentials;
use crate::upstream::kubeconfig::document::text;

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Every port of a proxy, bound and not yet served.
pub struct Ports {
    pub listeners: Vec<(TcpListener, Port)>,
    /// The chosen context first.
    pub contexts: Vec<Arc<Context>>,
    /// Of the port that refuses every request, if a cluster has no context that is served.
    pub refusing_url: Option<String>,
    /// The address by which clients reach the clusters.
    pub host: IpAddr,
}

/// `:PORT` is every interface, as it is in Go.
pub async fn bind(at: &str) -> std::io::Result<TcpListener> {
    TcpListener::bind(if at.starts_with(':') { format!("0.0.0.0{at}") } else { at.into() }).await
}

impl Ports {
    /// `flag` is `--listen`: it places the cluster that had its port, or else the chosen context's. The others go
    /// on the same host.
    /// A lasting proxy's ports are noted in `identity`.
    pub async fn bind(
        offer: &Offer,
        flag: Option<&str>,
        identity: &mut Identity,
        lasts: bool,
    ) -> anyhow::Result<Self> {
        let refusals = offer.contexts.iter().filter_map(|context| match &context.access {
            Access::Refused(why) => Some((placeholder_token(&context.name), why.clone())),
            _ => None,
        });
        let refusals = Arc::new(refusals.collect::<HashMap<_, _>>());
        let servers =
            offer.kubeconfig.entries("cluster").map(|entry| (entry.name, text(&entry.fields["server"])));
        let mut servers: HashMap<_, _> = servers.collect();
        let (clusters, mut listeners, mut contexts) = (served_by_cluster(offer), Vec::new(), Vec::new());
        let (mut placed, mut interface) = (None, LOOPBACK);
        if let Some(at) = flag {
            let socket = bind(at).await.with_context(|| format!("cannot listen on {at}"))?;
            let address = socket.local_addr()?;
            // Running clients must not find another cluster on the port that they know.
            let had_it = clusters
                .iter()
                .position(|(cluster, names)| identity.port_of(cluster, names) == Some(address.port()));
            (placed, interface) = (Some((had_it.unwrap_or(0), socket)), address.ip());
        }
        for (index, (cluster, names)) in clusters.into_iter().enumerate() {
            let server = servers.remove(cluster).unwrap_or_default();
            let socket = match (placed.take_if(|(own, _)| *own == index), identity.port_of(cluster, &names)) {
                (Some((_, socket)), _) => socket,
                (None, Some(port)) => TcpListener::bind((interface, port)).await.with_context(|| {
                    let (at, advice) = (SocketAddr::new(interface, port), advice(index == 0));
                    format!("cannot listen on {at}, where running clients expect {cluster:?}; {advice}")
                })?,
                (None, None) => bind_free(interface, server, lasts, identity).await?,
            };
            let address = socket.local_addr()?;
            if lasts {
                identity.set_port(cluster, &names, address.port());
            }
            let context = |names: Vec<String>, token| {
                Arc::new(Context::new(names, cluster.into(), token, address, url(address)))
            };
            let behind: Vec<_> = match offer.credentials {
                Credentials::Client => vec![context(names, None)],
                Credentials::Proxy => names
                    .iter()
                    .map(|name| context(vec![name.clone()], Some(identity.token_for(name))))
                    .collect(),
            };
            contexts.extend(behind.iter().cloned());
            listeners.push((socket, Port { contexts: behind, refusals: refusals.clone() }));
        }
        let mut refusing_url = None;
        if !servers.is_empty() {
            let socket =
                TcpListener::bind((interface, 0)).await.context("cannot listen for other clusters")?;
            refusing_url = Some(url(socket.local_addr()?));
            listeners.push((socket, Port { contexts: Vec::new(), refusals }));
        }
        Ok(Self { listeners, contexts, refusing_url, host: reached_at(interface) })
    }
}

fn advice(is_first: bool) -> &'static str {
    if is_first { "pass --listen to move it" } else { "free the port, or take it out of identity.json" }
}

/// Each cluster's name, with its contexts' names. The chosen context comes first.
fn served_by_cluster(offer: &Offer) -> Vec<(&str, Vec<String>)> {
    let chosen = offer.kubeconfig.chosen_context();
    let mut served: Vec<_> = offer.contexts.iter().filter(|context| context.is_served()).collect();
    served.sort_by_key(|context| Some(context.name.as_str()) != chosen);
    let mut clusters: Vec<(&str, Vec<String>)> = Vec::new();
    for context in served {
        match clusters.iter_mut().find(|(cluster, _)| *cluster == context.cluster) {
            Some((_, names)) => names.push(context.name.clone()),
            None => clusters.push((&context.cluster, vec![context.name.clone()])),
        }
    }
    clusters
}

/// Clients key their caches by port, so each run gives a cluster the same one if it can, below the ephemeral ones.
async fn bind_free(
    interface: IpAddr,
    server: &str,
    lasts: bool,
    identity: &Identity,
) -> anyhow::Result<TcpListener> {
    let hash = u16::from_str_radix(&sha256(server.as_bytes())[..4], 16)?;
    let first = if lasts { 20_000 + fastrand::u16(..12_000) } else { 10_000 + hash % 6000 };
    for port in (first..first + 64).filter(|port| !lasts || !identity.has_port(*port)) {
        if let Ok(socket) = TcpListener::bind((interface, port)).await {
            return Ok(socket);
        }
    }
    TcpListener::bind((interface, 0)).await.with_context(|| format!("cannot listen on {interface}"))
}

fn reached_at(interface: IpAddr) -> IpAddr {
    if interface.is_unspecified() { LOOPBACK } else { interface }
}

fn url(address: SocketAddr) -> String {
    format!("https://{}", SocketAddr::new(reached_at(address.ip()), address.port()))
}
