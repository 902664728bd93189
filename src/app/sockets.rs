//! Which port each cluster gets.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, ensure};
use rustix::process::{Resource, getrlimit};

use crate::crypto::sha256;
use crate::server::identity::Identity;

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The descriptors that a proxy needs beside its ports.
const SPARE_FILES: u64 = 56;

/// A cluster that needs a port.
pub struct Served {
    pub cluster: String,
    /// The real one.
    pub server: String,
    pub contexts: Vec<String>,
}

/// A port that is bound and not yet served.
pub struct Socket {
    pub listener: TcpListener,
    pub address: SocketAddr,
}

/// The ports of all clusters.
pub struct Sockets {
    pub bound: Vec<(Served, Socket)>,
    pub interface: IpAddr,
}

/// `:PORT` is every interface, as it is in Go.
pub fn bind(at: &str) -> io::Result<TcpListener> {
    TcpListener::bind(if at.starts_with(':') { format!("0.0.0.0{at}") } else { at.into() })
}

impl Socket {
    pub fn bind(interface: IpAddr, port: u16) -> io::Result<Self> {
        let address = SocketAddr::new(interface, port);
        let listener = TcpListener::bind(address)?;
        if port == 0 { Self::of(listener) } else { Ok(Self { listener, address }) }
    }

    fn of(listener: TcpListener) -> io::Result<Self> {
        Ok(Self { address: listener.local_addr()?, listener })
    }
}

impl Sockets {
    /// `flag` is `--listen`: it places the cluster that had its port, or else the first. The others go on the same
    /// host. A lasting proxy's ports are noted in `identity`.
    pub fn bind(
        clusters: Vec<Served>,
        flag: Option<&str>,
        identity: &mut Identity,
        lasts: bool,
    ) -> anyhow::Result<Self> {
        check_room(clusters.len())?;
        let place = |at| bind(at).and_then(Socket::of).with_context(|| format!("cannot listen on {at}"));
        let placed = flag.map(place).transpose()?;
        let interface = placed.as_ref().map_or(LOOPBACK, |socket| socket.address.ip());
        let mut placed = placed.map(|socket| {
            // Running clients must not find another cluster on the port that they know.
            let had_it =
                |it: &Served| identity.port_of(&it.cluster, &it.contexts) == Some(socket.address.port());
            (clusters.iter().position(had_it).unwrap_or(0), socket)
        });
        let mut bound = Vec::with_capacity(clusters.len());
        for (index, served) in clusters.into_iter().enumerate() {
            let Served { cluster, server, contexts } = &served;
            let socket = match (placed.take_if(|(own, _)| *own == index), identity.port_of(cluster, contexts))
            {
                (Some((_, socket)), _) => socket,
                (None, Some(port)) => Socket::bind(interface, port).with_context(|| {
                    let (at, advice) = (SocketAddr::new(interface, port), advice(index == 0));
                    format!("cannot listen on {at}, where running clients expect {cluster:?}; {advice}")
                })?,
                (None, None) => bind_free(interface, server, lasts, identity)?,
            };
            if lasts {
                identity.set_port(cluster, contexts, socket.address.port());
            }
            bound.push((served, socket));
        }
        Ok(Self { bound, interface })
    }
}

/// Ports that took the last descriptors would leave none to serve with, or to clean up.
fn check_room(clusters: usize) -> anyhow::Result<()> {
    let (needed, limit) =
        (clusters as u64 + SPARE_FILES, getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
    ensure!(
        clusters <= 1 || needed <= limit,
        "{clusters} clusters need {needed} open files, and the limit is {limit}; raise it, or pass --context"
    );
    Ok(())
}

fn advice(is_first: bool) -> &'static str {
    if is_first { "pass --listen to move it" } else { "free the port, or take it out of identity.json" }
}

/// Clients key their caches by port, so each run gives a cluster the same one if it can, below the ephemeral ones.
fn bind_free(interface: IpAddr, server: &str, lasts: bool, identity: &Identity) -> anyhow::Result<Socket> {
    let hash = u16::from_str_radix(&sha256(server.as_bytes())[..4], 16)?;
    let first = if lasts { 20_000 + fastrand::u16(..12_000) } else { 10_000 + hash % 6000 };
    let mut ports = (first..first + 64).filter(|port| !lasts || !identity.has_port(*port));
    match ports.find_map(|port| Socket::bind(interface, port).ok()) {
        Some(socket) => Ok(socket),
        None => Socket::bind(interface, 0).with_context(|| format!("cannot listen on {interface}")),
    }
}
