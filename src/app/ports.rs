//! A port for each cluster, and the contexts behind it.
//!
//! Paths under one port would not do: `kubectl --raw` and some SDKs drop a server's path, and would reach the
//! wrong cluster.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context as _;
use foldhash::{HashMap, HashMapExt};

use super::served::{Access, ServedContexts};
use super::sockets::{LOOPBACK, ServedCluster, Socket, Sockets};
use crate::cluster::upstream::Credentials;
use crate::proxy::listen::identity::Identity;
use crate::proxy::{Context, Port, placeholder_token};

/// The token that callers must present, by context name. Only contexts served with the proxy's credentials have one.
pub type Tokens = HashMap<String, String>;

/// Every port of a proxy, bound and not yet served.
pub struct Ports {
    pub listeners: Vec<(TcpListener, Port)>,
    /// The chosen context first.
    pub contexts: Vec<Arc<Context>>,
    /// The URL of a port that refuses every request. It exists if some cluster has no context that is served.
    pub refusing_url: Option<String>,
    /// The address by which clients reach the clusters.
    pub host: IpAddr,
}

impl Ports {
    pub fn new(
        served: &ServedContexts,
        Sockets { bound, interface }: Sockets,
        tokens: &Tokens,
    ) -> anyhow::Result<Self> {
        let refusals = served.contexts.iter().filter_map(|context| match &context.access {
            Access::Refused(why) => Some((placeholder_token(&context.name), why.clone())),
            _ => None,
        });
        let refusals = Arc::new(refusals.collect::<std::collections::HashMap<_, _>>());
        let with_port: foldhash::HashSet<_> = bound.iter().map(|(own, _)| own.cluster.as_str()).collect();
        let has_unserved_cluster = served.kubeconfig.clusters().any(|entry| !with_port.contains(entry.name));
        let (mut listeners, mut contexts) = (Vec::new(), Vec::new());
        for (ServedCluster { cluster, contexts: names, .. }, Socket { listener, address }) in bound {
            let context =
                |names, token| Arc::new(Context::new(names, cluster.clone(), token, address, url(address)));
            let behind: Vec<_> = match served.credentials {
                // With no token of ours to tell them apart, a cluster's contexts are served as one.
                Credentials::Client => vec![context(names, None)],
                Credentials::Proxy => {
                    // A context without a token would let everyone in.
                    let with_token = |name: String| {
                        let token =
                            tokens.get(&name).cloned().with_context(|| format!("{name:?} has no token"))?;
                        Ok(context(vec![name], Some(token)))
                    };
                    names.into_iter().map(with_token).collect::<anyhow::Result<_>>()?
                }
            };
            contexts.extend(behind.iter().cloned());
            listeners.push((listener, Port { contexts: behind, refusals: refusals.clone() }));
        }
        let mut refusing_url = None;
        if has_unserved_cluster {
            let socket = Socket::bind(interface, 0).context("cannot listen for other clusters")?;
            refusing_url = Some(url(socket.address));
            listeners.push((socket.listener, Port { contexts: Vec::new(), refusals }));
        }
        Ok(Self { listeners, contexts, refusing_url, host: reached_at(interface) })
    }
}

pub fn tokens(served: &ServedContexts, identity: &Identity) -> Tokens {
    let token_for = identity.tokens();
    let contexts = served.contexts.iter().filter(|context| matches!(context.access, Access::Token));
    contexts.map(|context| (context.name.clone(), token_for(&context.name))).collect()
}

/// The chosen context's cluster comes first.
pub fn served_clusters(served: &ServedContexts) -> Vec<ServedCluster> {
    let chosen = served.kubeconfig.chosen_context();
    let mut contexts: Vec<_> = served.contexts.iter().filter(|context| context.is_served()).collect();
    contexts.sort_by_key(|context| Some(context.name.as_str()) != chosen);
    let servers: HashMap<_, _> =
        served.kubeconfig.clusters().map(|entry| (entry.name, entry.fields.server.as_str())).collect();
    let (mut clusters, mut places) = (Vec::new(), HashMap::with_capacity(servers.len()));
    for context in contexts {
        let place = *places.entry(&context.cluster).or_insert_with(|| {
            let server = servers.get(context.cluster.as_str()).copied().unwrap_or_default().into();
            clusters.push(ServedCluster { cluster: context.cluster.clone(), server, contexts: Vec::new() });
            clusters.len() - 1
        });
        clusters[place].contexts.push(context.name.clone());
    }
    clusters
}

fn reached_at(interface: IpAddr) -> IpAddr {
    if interface.is_unspecified() { LOOPBACK } else { interface }
}

fn url(address: SocketAddr) -> String {
    format!("https://{}", SocketAddr::new(reached_at(address.ip()), address.port()))
}
