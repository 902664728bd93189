//! What tells one cluster's rows from another's.

use serde::{Deserialize, Serialize};

use crate::upstream::target::{Server, Target};

/// A cluster's name in the store: its server's URL, spelled one way.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClusterKey(pub String);

impl ClusterKey {
    /// A proxy behind another has the same key as that one.
    pub fn of(target: &Target) -> Self {
        Self::of_server(&target.server_behind_proxy().unwrap_or_else(|| target.server.clone()))
    }

    pub fn of_server(server: &Server) -> Self {
        let host = match server.host().parse::<std::net::Ipv6Addr>() {
            Ok(address) => format!("[{address}]"),
            Err(_) => server.host().trim_end_matches('.').to_ascii_lowercase(),
        };
        Self(format!("{}://{host}:{}{}", server.scheme, server.port(), server.prefix))
    }
}
