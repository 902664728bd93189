//! What a command and the background process say to each other. Both are the same build, so this may change freely.
//!
//! The process greets each connection with its build. The command asks one [`Question`], and gets one answer. Each is
//! a line of JSON. After [`Question::Relay`], the connection speaks HTTP/2.

use anyhow::ensure;
use http::{HeaderName, Method};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::cluster::upstream::dial::Dialer;
use crate::cluster::upstream::exec::Launch;
use crate::cluster::upstream::target::{ClientCertificate, Credential, Server, Target};

/// Room for the largest environment that a system gives a process.
const MAX_LINE: u64 = 32 << 20;
/// On a relayed read: how old a cached answer may be, in milliseconds.
pub const MAX_AGE: HeaderName = HeaderName::from_static("kubepawl-max-age");
/// A request with this method is not sent on. It gets 200 once the apiserver has answered a ping.
pub const CHECK: Method = Method::OPTIONS;

pub type Socket = BufReader<UnixStream>;

/// What a connection is for.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Gets an `Option<Credential>`. The login is renewed when the connection closes.
    Borrow(Launch),
    /// Hands over what a plugin gave that was started at this time.
    Keep { launch: Launch, started: Timestamp, credential: Credential },
    /// `login` is the key of the user's plugin, if there is one.
    Relay { way: Way, context: String, login: Option<String> },
    /// Gets a [`Held`].
    Status,
}

/// All that a connection to an apiserver depends on. Commands share connections only if it is equal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Way {
    server: String,
    ca: Option<Vec<u8>>,
    insecure: bool,
    tls_server_name: Option<String>,
    proxy_url: Option<String>,
    certificate: Option<ClientCertificate>,
}

/// What the background process holds, less any secret. `status` prints it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Held {
    pub pid: u32,
    pub version: String,
    pub start_time: Timestamp,
    pub clusters: Vec<HeldCluster>,
    pub logins: Vec<HeldLogin>,
    pub cache_entries: usize,
    pub cache_bytes: usize,
}

/// The connections along one [`Way`].
#[derive(Serialize, Deserialize)]
pub struct HeldCluster {
    /// The context that used them first.
    pub context: String,
    pub server: String,
    pub connections: usize,
    pub reads: u64,
}

/// A plugin's answer.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldLogin {
    pub context: String,
    pub login_time: Timestamp,
    pub expire_time: Timestamp,
}

impl Way {
    /// `None` if the server is checked against roots that this process's environment names.
    pub(super) fn of(dialer: &Dialer) -> Option<Self> {
        let Target { server, ca, insecure, tls_server_name, proxy_url, .. } = dialer.resolved_target();
        let (server, certificate) = (server.to_string(), dialer.certificate.clone());
        let has_own_roots = ca.is_none()
            && ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
        (!has_own_roots).then_some(Self { server, ca, insecure, tls_server_name, proxy_url, certificate })
    }

    pub fn into_target(self, context: String) -> anyhow::Result<Target> {
        let Self { server, ca, insecure, tls_server_name, proxy_url, certificate } = self;
        let bare = Target::new(Server::parse(&server)?, context);
        let mut target = Target { ca, insecure, tls_server_name, proxy_url, ..bare };
        target.user.certificate = certificate;
        Ok(target)
    }
}

pub async fn write(socket: &mut Socket, message: &impl Serialize) -> anyhow::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(socket.write_all(&line).await?)
}

pub async fn read<T: DeserializeOwned>(socket: &mut Socket) -> anyhow::Result<T> {
    let mut line = Vec::new();
    socket.take(MAX_LINE).read_until(b'\n', &mut line).await?;
    // serde's message could quote a credential.
    serde_json::from_slice(&line).map_err(|_| anyhow::anyhow!("it hung up, or said something unexpected"))
}

/// The directory's mode keeps others out already. This holds even if someone has changed that.
pub fn check_peer(stream: &UnixStream) -> anyhow::Result<()> {
    ensure!(stream.peer_cred()?.uid() == rustix::process::geteuid().as_raw(), "it is another user's");
    Ok(())
}
