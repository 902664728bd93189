//! Which port each cluster gets.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, ensure};
use rustix::process::{Resource, getrlimit};

use crate::cluster::crypto::sha256;
use crate::proxy::listen::identity::Identity;

pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The descriptors that a proxy needs beside its ports.
const SPARE_FILES: u64 = 56;

/// A cluster that needs a port.
pub struct ServedCluster {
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
    pub bound: Vec<(ServedCluster, Socket)>,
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
    /// host. `lasts` if the ports will be stored.
    pub fn bind(
        clusters: Vec<ServedCluster>,
        flag: Option<&str>,
        identity: &Identity,
        lasts: bool,
    ) -> anyhow::Result<Self> {
        check_room(clusters.len())?;
        let place = |at| bind(at).and_then(Socket::of).with_context(|| format!("cannot listen on {at}"));
        let placed = flag.map(place).transpose()?;
        let interface = placed.as_ref().map_or(LOOPBACK, |socket| socket.address.ip());
        let mut placed = placed.map(|socket| {
            // Running clients must not find another cluster on the port that they know.
            let had_it = |it: &ServedCluster| {
                identity.port_of(&it.cluster, &it.contexts) == Some(socket.address.port())
            };
            (clusters.iter().position(had_it).unwrap_or(0), socket)
        });
        // A cluster that is new must not take the port of one that running clients know.
        let mut taken: HashSet<_> = identity.stored_ports().collect();
        let mut bound = Vec::with_capacity(clusters.len());
        for (index, served) in clusters.into_iter().enumerate() {
            let stored = identity.port_of(&served.cluster, &served.contexts);
            let socket = match (placed.take_if(|(own, _)| *own == index), stored) {
                (Some((_, socket)), _) => socket,
                (None, Some(port)) => Socket::bind(interface, port).with_context(|| {
                    let (at, advice) = (SocketAddr::new(interface, port), advice(index == 0));
                    format!(
                        "cannot listen on {at}, where running clients expect {:?}; {advice}",
                        served.cluster
                    )
                })?,
                (None, None) => near(usual_port(&served.server, lasts)?)
                    .filter(|port| taken.insert(*port))
                    .find_map(|port| Socket::bind(interface, port).ok())
                    .map_or_else(|| Socket::bind(interface, 0), Ok)
                    .with_context(|| format!("cannot listen on {interface}"))?,
            };
            bound.push((served, socket));
        }
        Ok(Self { bound, interface })
    }

    /// So that the next start finds them.
    pub fn note_in(&self, identity: &mut Identity) {
        for (ServedCluster { cluster, contexts, .. }, socket) in &self.bound {
            identity.set_port(cluster, contexts, socket.address.port());
        }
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
fn usual_port(server: &str, lasts: bool) -> anyhow::Result<u16> {
    let hash = u16::from_str_radix(&sha256(server.as_bytes())[..4], 16)?;
    Ok(if lasts { 20_000 + fastrand::u16(..12_000) } else { 10_000 + hash % 6000 })
}

fn near(port: u16) -> Range<u16> {
    port..port + 64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All of one server, so that each wants the same port.
    fn ports(server: &str, count: usize) -> Vec<u16> {
        let served =
            |n| ServedCluster { cluster: format!("c{n}"), server: server.into(), contexts: Vec::new() };
        let identity = Identity::generate().unwrap();
        let sockets = Sockets::bind((0..count).map(served).collect(), None, &identity, false).unwrap();
        sockets.bound.iter().map(|(_, socket)| socket.address.port()).collect()
    }

    #[test]
    fn each_cluster_gets_a_port_of_its_own() {
        assert_eq!(HashSet::<_>::from_iter(ports("https://a", 100)).len(), 100);
    }

    #[test]
    fn clusters_whose_ports_are_busy_take_the_next_free_ones_in_order() {
        let usual = usual_port("https://b", false).unwrap();
        // If this fails, they are busy all the same.
        let _busy = [usual, usual + 1].map(|port| Socket::bind(LOOPBACK, port));
        let ports = ports("https://b", 3);
        assert!(
            ports.is_sorted() && ports[0] > usual + 1 && near(usual).contains(&ports[2]),
            "{usual}: {ports:?}"
        );
    }
}
