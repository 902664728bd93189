//! Which port each cluster gets.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, ensure};
use foldhash::{HashSet, HashSetExt};
use parking_lot::Mutex;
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

/// The port that each cluster should get. It is settled first, so that it does not depend on which thread binds it.
pub struct Plan {
    interface: IpAddr,
    /// Each with its place among the clusters.
    unbound: Mutex<VecDeque<(usize, Served, Wish)>>,
    /// The ports that are stored or wished for.
    reserved: HashSet<u16>,
}

enum Wish {
    Bound(Socket),
    Stored(u16),
    /// This port, or if it is busy one of the next.
    Near(u16),
    Any,
}

/// The clusters that one thread has dealt with.
pub struct Share(Vec<(usize, Served, Wish)>);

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

impl Plan {
    /// `flag` is `--listen`: it places the cluster that had its port, or else the first. The others go on the same
    /// host. `lasts` if the ports will be stored.
    pub fn new(
        clusters: Vec<Served>,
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
            let had_it =
                |it: &Served| identity.port_of(&it.cluster, &it.contexts) == Some(socket.address.port());
            (clusters.iter().position(had_it).unwrap_or(0), socket)
        });
        let mut reserved = HashSet::with_capacity(clusters.len());
        reserved.extend(identity.stored_ports());
        let mut unbound = VecDeque::with_capacity(clusters.len());
        for (index, served) in clusters.into_iter().enumerate() {
            let stored = identity.port_of(&served.cluster, &served.contexts);
            let wish = match (placed.take_if(|(own, _)| *own == index), stored) {
                (Some((_, socket)), _) => Wish::Bound(socket),
                (None, Some(port)) => Wish::Stored(port),
                (None, None) => {
                    let mut ports = near(usual_port(&served.server, lasts)?);
                    ports.find(|port| reserved.insert(*port)).map_or(Wish::Any, Wish::Near)
                }
            };
            unbound.push_back((index, served, wish));
        }
        Ok(Self { interface, unbound: Mutex::new(unbound), reserved })
    }

    /// Tries each cluster's own port until none is left. Other threads may do so meanwhile.
    pub fn bind_share(&self) -> Share {
        let next = || self.unbound.lock().pop_front();
        let try_own = |(index, served, wish)| match wish {
            Wish::Stored(port) | Wish::Near(port) => {
                (index, served, Socket::bind(self.interface, port).map_or(wish, Wish::Bound))
            }
            Wish::Bound(_) | Wish::Any => (index, served, wish),
        };
        Share(std::iter::from_fn(next).map(try_own).collect())
    }

    /// Deals in order with the clusters that have no port yet, since they compete for the free ones.
    pub fn join(&self, Share(mut all): Share, Share(other): Share) -> anyhow::Result<Sockets> {
        all.extend(other);
        all.sort_by_key(|(index, ..)| *index);
        let mut bound = Vec::with_capacity(all.len());
        for (index, served, wish) in all {
            let socket = self.bind(index, &served, wish)?;
            bound.push((served, socket));
        }
        Ok(Sockets { bound, interface: self.interface })
    }

    fn bind(&self, index: usize, served: &Served, wish: Wish) -> anyhow::Result<Socket> {
        let interface = self.interface;
        let any = || Socket::bind(interface, 0).with_context(|| format!("cannot listen on {interface}"));
        match wish {
            Wish::Bound(socket) => Ok(socket),
            Wish::Stored(port) => Socket::bind(interface, port).with_context(|| {
                let (at, advice) = (SocketAddr::new(interface, port), advice(index == 0));
                format!("cannot listen on {at}, where running clients expect {:?}; {advice}", served.cluster)
            }),
            Wish::Near(own) => near(own)
                .filter(|port| !self.reserved.contains(port))
                .find_map(|port| Socket::bind(interface, port).ok())
                .map_or_else(any, Ok),
            Wish::Any => any(),
        }
    }
}

impl Sockets {
    /// So that the next start finds them.
    pub fn note_in(&self, identity: &mut Identity) {
        for (Served { cluster, contexts, .. }, socket) in &self.bound {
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
    fn plan(server: &str, count: usize) -> Plan {
        let served = |n| Served { cluster: format!("c{n}"), server: server.into(), contexts: Vec::new() };
        Plan::new((0..count).map(served).collect(), None, &Identity::generate().unwrap(), false).unwrap()
    }

    #[test]
    fn two_threads_give_each_cluster_one_port_and_keep_their_order() {
        let plan = plan("https://a", 100);
        let (own, other) = std::thread::scope(|threads| {
            let other = threads.spawn(|| plan.bind_share());
            (plan.bind_share(), other.join().unwrap())
        });
        let Sockets { bound, .. } = plan.join(own, other).unwrap();
        let names: Vec<_> = bound.iter().map(|(served, _)| served.cluster.clone()).collect();
        assert_eq!(names, (0..100).map(|n| format!("c{n}")).collect::<Vec<_>>());
        assert_eq!(bound.iter().map(|(_, socket)| socket.address.port()).collect::<HashSet<_>>().len(), 100);
    }

    #[test]
    fn clusters_whose_ports_are_busy_take_free_ones_in_order_and_leave_the_others_theirs() {
        let (plan, usual) = (plan("https://b", 3), usual_port("https://b", false).unwrap());
        // If this fails, they are busy all the same.
        let _busy = [usual, usual + 1].map(|port| Socket::bind(LOOPBACK, port));
        let Share(mut first) = plan.bind_share();
        let rest = first.split_off(1);
        let Sockets { bound, .. } = plan.join(Share(rest), Share(first)).unwrap();
        let [a, b] = [0, 1].map(|index| bound[index].1.address.port());
        assert!(usual + 2 < a && a < b, "{usual}, {a}, {b}");
    }
}
