//! Listens for the admin API, and refuses to do so where others could reach it unguarded.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::pin::pin;

use anyhow::{Context, bail, ensure};
use futures_util::{Stream, StreamExt, stream};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::Connected;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

use super::endpoint::{Endpoint, read_token};
use super::pb::DESCRIPTORS;
use super::pb::admin_service_server::AdminServiceServer;
pub use super::service::Admin;
use crate::cluster::crypto::is_bearer;
use crate::store::socket::with_short_path;

pub struct Settings {
    pub endpoint: Endpoint,
    pub token_file: Option<PathBuf>,
    /// The certificate's file and the key's.
    pub tls: Option<(PathBuf, PathBuf)>,
}

enum Listener {
    Unix(UnixListener),
    Tcp(TcpListener),
}

pub struct Bound {
    listener: Listener,
    server: Server,
    token: Option<String>,
    /// Where it listens. For port 0, this has the port that the system chose.
    pub endpoint: Endpoint,
}

pub async fn bind(settings: &Settings) -> anyhow::Result<Bound> {
    let token = settings.token_file.as_deref().map(read_token).transpose()?;
    let mut server = Server::builder();
    if let Some((certificate, key)) = &settings.tls {
        let read = |file: &PathBuf| fs::read(file).with_context(|| format!("cannot read {}", file.display()));
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(read(certificate)?, read(key)?));
        server = server.tls_config(tls).context("the admin API's certificate and key are not usable")?;
    }
    let cannot = || format!("cannot listen for the admin API on {}", settings.endpoint);
    let (listener, endpoint) = match &settings.endpoint {
        Endpoint::Unix(path) => {
            (Listener::Unix(bind_unix(path).with_context(cannot)?), settings.endpoint.clone())
        }
        Endpoint::Tcp(address) => {
            ensure!(token.is_some(), "the admin API on TCP needs a token; pass --admin-token-file");
            let addresses: Vec<_> = tokio::net::lookup_host(address).await.with_context(cannot)?.collect();
            ensure!(
                settings.tls.is_some() || addresses.iter().all(|address| address.ip().is_loopback()),
                "the admin API beyond loopback needs TLS; pass --admin-tls-cert-file and --admin-tls-key-file"
            );
            let listener = TcpListener::bind(&addresses[..]).await.with_context(cannot)?;
            let endpoint = Endpoint::Tcp(listener.local_addr()?.to_string());
            (Listener::Tcp(listener), endpoint)
        }
    };
    Ok(Bound { listener, server, token, endpoint })
}

/// Only this user can open it.
pub fn bind_unix(path: &Path) -> anyhow::Result<UnixListener> {
    match fs::symlink_metadata(path) {
        Ok(found) if !found.file_type().is_socket() => bail!("it exists, and is not a socket"),
        Ok(_) if with_short_path(path, |path| UnixStream::connect(path)).is_ok() => {
            bail!("another process listens there")
        }
        // A proxy that was killed leaves its socket file behind, and `bind` fails while that exists.
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    with_short_path(path, |path| socket.bind(&SockAddr::unix(path)?))?;
    // Nobody can connect before `listen`, so there is no moment when the mode is wider.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(128)?;
    socket.set_nonblocking(true)?;
    Ok(UnixListener::from_std(socket.into())?)
}

impl Bound {
    pub async fn serve(self, admin: Admin) -> anyhow::Result<()> {
        let Self { listener, server, token, .. } = self;
        match listener {
            Listener::Unix(listener) => {
                serve(server, token, admin, incoming(|| async { Ok(listener.accept().await?.0) })).await
            }
            Listener::Tcp(listener) => {
                serve(server, token, admin, incoming(|| async { Ok(listener.accept().await?.0) })).await
            }
        }
    }
}

async fn serve<T: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static>(
    mut server: Server,
    token: Option<String>,
    admin: Admin,
    connections: impl Stream<Item = std::io::Result<T>>,
) -> anyhow::Result<()> {
    // The services cost a millisecond and a megabyte, and most proxies never get a call. So wait for the first.
    let mut connections = pin!(connections.peekable());
    connections.as_mut().peek().await;
    let check_token = move |request: Request<()>| {
        let given = request.metadata().get("authorization").map_or(&[][..], |value| value.as_bytes());
        match &token {
            Some(token) if !is_bearer(given, token) => {
                Err(Status::unauthenticated("send the admin token as `authorization: Bearer TOKEN`"))
            }
            _ => Ok(request),
        }
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<AdminServiceServer<Admin>>().await;
    let reflection = || {
        let builder =
            tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        // The last has the details of errors, such as BadRequest.
        (builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET))
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    let router = server
        // Probes cannot send a token, and health tells nothing.
        .add_service(health)
        .add_service(InterceptedService::new(reflection().build_v1()?, check_token.clone()))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, check_token.clone()))
        .add_service(AdminServiceServer::with_interceptor(admin, check_token));
    Ok(router.serve_with_incoming(connections).await?)
}

/// tonic would retry a failing accept in a busy loop, as when descriptors run out.
fn incoming<T, F: Future<Output = std::io::Result<T>>>(
    accept: impl Fn() -> F,
) -> impl Stream<Item = std::io::Result<T>> {
    stream::unfold(accept, |accept| async {
        loop {
            match accept().await {
                Ok(connection) => return Some((Ok(connection), accept)),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
    })
}
