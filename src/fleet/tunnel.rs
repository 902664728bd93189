//! The way to a sidecar's admin API from outside its pod: the apiserver runs `kubepawl tunnel` in its container.
//!
//! A port-forward reaches only the pod's loopback, which the app shares. A port there would need a secret that the
//! person has and the app lacks, and a client certificate or a cloud login cannot be shown to a sidecar. The socket is
//! in a volume that only the sidecar mounts, so RBAC alone decides who reaches it.

use std::time::Duration;

use http::StatusCode;
use tokio::io::{AsyncBufReadExt, BufReader, DuplexStream};

use super::manifest::layout::CONTAINER;
use super::pod_name::PodName;
use crate::admin::client::Client as Admin;
use crate::cluster::client::Client;
use crate::cluster::exec::Exec;
use crate::cluster::upstream::Upstream;

/// For the apiserver to reach the node, and the node to start the command.
const TIMEOUT: Duration = Duration::from_secs(10);
/// What kubepawl exits with for a command that it does not know.
const UNKNOWN_COMMAND: u8 = 2;

/// Why a sidecar gave no answer. Each follows the pod's name.
#[derive(Debug, thiserror::Error)]
pub enum Unreached {
    #[error("may not be reached by you, which takes get and create on pods/exec in {namespace} ({said})")]
    Forbidden { namespace: String, said: String },
    #[error(
        "runs an older release, which cannot be reached from here; replace the pod, or run /kubepawl in its \
         container {CONTAINER} with `kubectl exec`"
    )]
    OlderRelease,
    #[error("does not answer: {0}")]
    Silent(String),
}

/// A connection to the sidecar's admin socket.
pub async fn open(upstream: &Upstream, pod: &PodName) -> Result<BufReader<DuplexStream>, Unreached> {
    let open = async {
        let started =
            Client::own(upstream).exec(&pod.namespace, &pod.name, CONTAINER, &["/kubepawl", "tunnel"]).await;
        let Exec { stream, ended } = started.map_err(|rejected| match rejected.status {
            Some(StatusCode::FORBIDDEN) => {
                Unreached::Forbidden { namespace: pod.namespace.clone(), said: rejected.message }
            }
            _ => Unreached::Silent(rejected.message),
        })?;
        // An HTTP/2 server speaks first. So whatever keeps it from answering shows here, with its own cause.
        let mut stream = BufReader::new(stream);
        if stream.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
            return Ok(stream);
        }
        let ended = ended.await.unwrap_or_default();
        Err(match (ended.exit_code, ended.said.trim_start_matches("kubepawl: ")) {
            (Some(UNKNOWN_COMMAND), _) => Unreached::OlderRelease,
            (_, "") => Unreached::Silent("the connection was closed".into()),
            (_, said) => Unreached::Silent(said.into()),
        })
    };
    let late = |_| Unreached::Silent(format!("nothing came within {} s", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, open).await.map_err(late)?
}

pub async fn connect(upstream: &Upstream, pod: &PodName) -> Result<Admin, Unreached> {
    Admin::over(open(upstream, pod).await?).await.map_err(|error| Unreached::Silent(format!("{error:#}")))
}
