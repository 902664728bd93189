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
    /// The URL of its apiserver.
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
        TcpListener::bind((interface, port)).and_then(Self::of)
    }

    fn of(listener: TcpListener) -> io::Result<Self> {
        Ok(Self { address: listener.local_addr()?, listener })
    }
}

impl Sockets {
    /// `flag` is `--listen`: it places the cluster that had its port, or else the first. The others go on the same
    /// host. A long-lived proxy stores its ports for the next start.
    pub fn bind(
        clusters: Vec<ServedCluster>,
        flag: Option<&str>,
        identity: &Identity,
        is_long_lived: bool,
    ) -> anyhow::Result<Self> {
        check_file_limit(clusters.len())?;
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
                (None, None) => ports_from(preferred_port(&served.server, is_long_lived)?)
                    .filter(|port| taken.insert(*port))
                    .find_map(|port| Socket::bind(interface, port).ok())
                    .map_or_else(|| Socket::bind(interface, 0), Ok)
                    .with_context(|| format!("cannot listen on {interface}"))?,
            };
            bound.push((served, socket));
        }
        Ok(Self { bound, interface })
    }

    /// Records the ports, so that the next start uses the same.
    pub fn save_ports_in(&self, identity: &mut Identity) {
        for (ServedCluster { cluster, contexts, .. }, socket) in &self.bound {
            identity.set_port(cluster, contexts, socket.address.port());
        }
    }
}

/// Each port takes a file descriptor, and some must be left to serve with and to clean up.
fn check_file_limit(clusters: usize) -> anyhow::Result<()> {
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

/// The first port to try, below the ephemeral range. Clients key their caches by port, so `run` derives it from the
/// server's URL. A long-lived proxy stores its port, so a random one will do.
fn preferred_port(server: &str, is_long_lived: bool) -> anyhow::Result<u16> {
    let hash = u16::from_str_radix(&sha256(server.as_bytes())[..4], 16)?;
    Ok(if is_long_lived { 20_000 + fastrand::u16(..12_000) } else { 10_000 + hash % 6000 })
}

fn ports_from(port: u16) -> Range<u16> {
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
        let usual = preferred_port("https://b", false).unwrap();
        // If this fails, they are busy all the same.
        let _busy = [usual, usual + 1].map(|port| Socket::bind(LOOPBACK, port));
        let ports = ports("https://b", 3);
        assert!(
            ports.is_sorted() && ports[0] > usual + 1 && ports_from(usual).contains(&ports[2]),
            "{usual}: {ports:?}"
        );
    }
}
