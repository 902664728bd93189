//! Opens one connection to the apiserver: TCP, any proxy in between, then TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::uri::PathAndQuery;
use http::{Request, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use super::target::{ClientCertificate, Server, Target, User};
use super::tls;
use crate::cluster::body::Body;

/// A connection of any kind.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The way to one server, as one TLS client.
pub struct Dialer {
    /// What it was made from, less the user.
    target: Target,
    pub certificate: Option<ClientCertificate>,
    address: Uri,
    proxy: Option<Intercept>,
    /// The URL of that proxy, whether the kubeconfig names it or the environment.
    proxy_url: Option<String>,
    tls: Option<Tls>,
}

/// The TLS settings, ready for each kind of connection.
struct Tls {
    name: ServerName<'static>,
    any_version: TlsConnector,
    http1_only: TlsConnector,
}

fn without_user(target: &Target) -> Target {
    Target {
        user: User::default(),
        files: Vec::new(),
        namespace: None,
        cluster: String::new(),
        ..target.clone()
    }
}

impl Dialer {
    pub fn new(target: &Target, certificate: Option<&ClientCertificate>) -> anyhow::Result<Self> {
        let server = &target.server;
        let address = format!("{}://{}:{}", server.scheme, server.authority.host(), server.port()).parse()?;
        let tls = server.is_tls().then(|| -> anyhow::Result<_> {
            let name = target.tls_server_name.as_deref().unwrap_or(server.host());
            let config = tls::client_config(target, name, certificate)?;
            let offering = |protocols: &[&[u8]]| {
                let mut config = config.clone();
                config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
                TlsConnector::from(Arc::new(config))
            };
            Ok(Tls {
                name: tls::to_announce(name)?,
                any_version: offering(&[b"h2", b"http/1.1"]),
                http1_only: offering(&[b"http/1.1"]),
            })
        });
        let (proxy, proxy_url) = proxy(target, &address)?.unzip();
        Ok(Self {
            target: without_user(target),
            certificate: certificate.cloned(),
            address,
            proxy,
            proxy_url,
            tls: tls.transpose()?,
        })
    }

    /// What it was made from, with the proxy that this process's environment chose.
    pub fn resolved_target(&self) -> Target {
        Target { proxy_url: self.proxy_url.clone(), ..self.target.clone() }
    }

    pub fn is_for(&self, target: &Target, certificate: Option<&ClientCertificate>) -> bool {
        self.target == without_user(target) && self.certificate.as_ref() == certificate
    }

    /// Gives a request the form of address that a connection from this dialer needs.
    pub fn address(
        &self,
        request: &mut Request<Body>,
        path: PathAndQuery,
        is_http2: bool,
    ) -> Result<(), http::Error> {
        let server = &self.target.server;
        let relay = self.proxy.as_ref().filter(|proxy| !server.is_tls() && !is_socks(proxy));
        let mut uri = Uri::builder().path_and_query(path);
        // HTTP/2 has no Host header, and an HTTP proxy needs the whole URL to relay a request.
        if is_http2 || relay.is_some() {
            uri = uri.scheme(server.scheme.clone()).authority(server.authority.clone());
        }
        if !is_http2 {
            request.headers_mut().insert(HOST, server.authority.as_str().try_into()?);
        }
        if let Some(authorization) = relay.and_then(Intercept::basic_auth) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, authorization.clone());
        }
        *request.uri_mut() = uri.build()?;
        Ok(())
    }

    /// Returns the connection, and whether it speaks HTTP/2. `own` is where this proxy listens.
    pub async fn dial(
        &self,
        offer_http2: bool,
        own: Option<SocketAddr>,
    ) -> anyhow::Result<(Box<dyn Io>, bool)> {
        let stream = self.connect(own).await?;
        let Some(tls) = &self.tls else { return Ok((stream, false)) };
        let connector = if offer_http2 { &tls.any_version } else { &tls.http1_only };
        // rustls asks for 4 KiB at a time, which would be a system call for each page of a list.
        let stream = tokio::io::BufReader::with_capacity(64 << 10, stream);
        let stream = connector.connect(tls.name.clone(), stream).await;
        let stream = stream.map_err(|error| tls::explain(error.into())).context("TLS failed")?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), http2))
    }

    async fn connect(&self, own: Option<SocketAddr>) -> anyhow::Result<Box<dyn Io>> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // For tunnels and HTTP/1.1, which have no pings.
        tcp.set_keepalive(Some(Duration::from_secs(15)));
        tcp.set_keepalive_interval(Some(Duration::from_secs(5)));
        tcp.set_keepalive_retries(Some(3));
        let address = self.address.clone();
        let Some(proxy) = &self.proxy else {
            let stream = tcp.oneshot(address).await?.into_inner();
            let (local, peer) = (stream.local_addr()?, stream.peer_addr()?);
            let is_own = |own: SocketAddr| {
                own == peer
                    || own.ip().is_unspecified() && own.port() == peer.port() && local.ip() == peer.ip()
            };
            ensure!(
                !own.is_some_and(is_own),
                "that is this proxy's own address; give it the cluster's kubeconfig"
            );
            return Ok(Box::new(stream));
        };
        let via = || format!("the proxy {} failed", proxy.uri());
        if is_socks(proxy) {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            return Ok(Box::new(socks.oneshot(address).await.with_context(via)?.into_inner()));
        }
        let connector = self.connector_for(proxy, tcp)?;
        // Go asks a proxy to relay plain HTTP, and many proxies allow CONNECT only to TLS ports.
        if self.tls.is_none() {
            let stream = connector.oneshot(proxy.uri().clone()).await.map_err(anyhow::Error::from_boxed);
            return Ok(Box::new(TokioIo::new(stream.map_err(tls::explain).with_context(via)?)));
        }
        let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        let stream = tunnel.oneshot(address).await.map_err(|error| tls::explain(error.into()));
        Ok(Box::new(TokioIo::new(stream.with_context(via)?)))
    }

    /// Go connects to an `https://` proxy with the cluster's own TLS settings, `tls-server-name` included.
    fn connector_for(
        &self,
        proxy: &Intercept,
        tcp: HttpConnector,
    ) -> anyhow::Result<HttpsConnector<HttpConnector>> {
        let name = self.target.tls_server_name.as_deref().or(proxy.uri().host()).unwrap_or("");
        let config = match proxy.uri().scheme_str() {
            Some("https") => tls::client_config(&self.target, name, self.certificate.as_ref())?,
            _ => crate::cluster::crypto::client()?
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth(),
        };
        let builder = HttpsConnectorBuilder::new().with_tls_config(config).https_or_http();
        let builder =
            builder.with_server_name_resolver(FixedServerNameResolver::new(tls::to_announce(name)?));
        Ok(builder.enable_http1().wrap_connector(tcp))
    }
}

fn is_socks(proxy: &Intercept) -> bool {
    proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks5"))
}

/// `proxy-url`, or else what Go makes of the environment, which never sends loopback through a proxy.
fn proxy(target: &Target, address: &Uri) -> anyhow::Result<Option<(Intercept, String)>> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()].into_iter().flat_map(std::env::var).find(|v| !v.is_empty())
    };
    let (url, except) = match &target.proxy_url {
        Some(url) => (url.clone(), String::new()),
        None => match variable(if target.server.is_tls() { "HTTPS_PROXY" } else { "HTTP_PROXY" }) {
            Some(url) if !target.server.is_loopback() => {
                (url, no_proxy(&variable("NO_PROXY").unwrap_or_default(), &target.server))
            }
            _ => return Ok(None),
        },
    };
    let usable =
        |proxy: &Intercept| !proxy.uri().scheme_str().is_some_and(|scheme| scheme.starts_with("socks4"));
    if !Matcher::builder().all(url.clone()).build().intercept(address).is_some_and(|proxy| usable(&proxy)) {
        bail!("proxy-url or HTTPS_PROXY is not an http://, https:// or socks5:// URL");
    }
    Ok(Matcher::builder().all(url.clone()).no(except).build().intercept(address).zip(Some(url)))
}

/// Go also allows `*.example.com` and `host:port` in the list.
fn no_proxy(list: &str, server: &Server) -> String {
    let port = format!(":{}", server.port());
    let entries =
        list.split(',').map(str::trim).map(|entry| match entry.strip_suffix(&port).unwrap_or(entry) {
            "*" => server.host(),
            host => host.strip_prefix('*').unwrap_or(host),
        });
    entries.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (list, url, exempt) in [
            ("a, *.example.test", "https://api.example.test", true),
            ("api.test:6443", "https://api.test:6443", true),
            ("api.test:443", "https://api.test:6443", false),
            ("192.0.2.0/24", "https://192.0.2.1", true),
            ("*", "https://192.0.2.1", true),
            ("", "https://api.test", false),
        ] {
            let matcher = Matcher::builder()
                .all("http://proxy.test")
                .no(no_proxy(list, &Server::parse(url).unwrap()))
                .build();
            assert_eq!(matcher.intercept(&url.parse().unwrap()).is_none(), exempt, "{list} {url}");
        }
    }
}
