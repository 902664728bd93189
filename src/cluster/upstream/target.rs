//! An apiserver and the credentials for it, as plain values. Nothing here can be printed by accident.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Uri};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::login::{Plugin, Provider};
use super::paths::clean;
use crate::k8s::kubeconfig::{AuthInfo, NamedExtension, ProxyMark};
use crate::store::ClusterKey;

/// One context of a kubeconfig, with its files read.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub server: Server,
    pub context: String,
    /// The name of the kubeconfig's cluster.
    pub cluster: String,
    pub namespace: Option<String>,
    /// PEM. Without it, the system's roots are trusted.
    pub ca: Option<Vec<u8>>,
    pub insecure: bool,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<String>,
    pub disable_compression: bool,
    pub extensions: Vec<NamedExtension>,
    pub user: User,
    /// Every file that was read to make this.
    pub files: Vec<PathBuf>,
}

/// The credentials that kubectl would use.
#[derive(Clone, Default, PartialEq)]
pub struct User {
    pub token: Option<String>,
    pub basic: Option<Basic>,
    pub certificate: Option<ClientCertificate>,
    /// `None` also where another credential wins over it.
    pub login: Option<Login>,
    /// The `Impersonate-` headers.
    pub impersonation: HeaderMap,
    /// The kubeconfig's own entry, with its paths made absolute.
    pub entry: AuthInfo,
}

/// A name and a password.
#[derive(Clone, PartialEq)]
pub struct Basic {
    pub name: String,
    pub password: String,
}

/// A way to get a [`Credential`].
#[derive(Clone, PartialEq)]
pub enum Login {
    Plugin(Plugin),
    Oidc(Provider),
}

/// What a [`Login`] gives.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credential {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub expires: Option<Timestamp>,
}

/// Both in PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ClientCertificate {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

/// A server's URL, less any user in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub scheme: Scheme,
    pub authority: Authority,
    /// The path that every request goes under, with no slash at its end.
    pub prefix: String,
}

impl Target {
    /// A proxy behind another has the same key as that one.
    pub fn cluster_key(&self) -> ClusterKey {
        self.server_behind_proxy().unwrap_or_else(|| self.server.clone()).cluster_key()
    }

    pub fn new(server: Server, context: String) -> Self {
        Self {
            server,
            context,
            cluster: String::new(),
            namespace: None,
            ca: None,
            insecure: false,
            tls_server_name: None,
            proxy_url: None,
            disable_compression: false,
            extensions: Vec::new(),
            user: User::default(),
            files: Vec::new(),
        }
    }

    /// Reads a file, and notes it as one to watch.
    pub fn read(&mut self, file: PathBuf) -> anyhow::Result<Vec<u8>> {
        let content = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()));
        self.files.push(file);
        content
    }

    /// If the server is a kubepawl, that proxy's state directory.
    pub fn proxy_state_dir(&self) -> Option<PathBuf> {
        Some(ProxyMark::among(&self.extensions)?.state_dir).filter(|dir| !dir.is_empty()).map(Into::into)
    }

    /// If the server is a kubepawl that was given a `--state-dir`, where its store is.
    pub fn proxy_store_dir(&self) -> Option<PathBuf> {
        Some(ProxyMark::among(&self.extensions)?.store_dir).filter(|dir| !dir.is_empty()).map(Into::into)
    }

    /// Whether the server is a kubepawl that answers with masks.
    pub fn hides_secrets(&self) -> bool {
        ProxyMark::among(&self.extensions).is_some_and(|mark| mark.hides_secrets)
    }

    /// If the server is a kubepawl that says so, the apiserver behind it.
    pub fn server_behind_proxy(&self) -> Option<Server> {
        Server::parse(&ProxyMark::among(&self.extensions)?.upstream).ok()
    }
}

impl Basic {
    /// The `name:password@` of a URL.
    pub fn in_url(url: &str) -> Option<Self> {
        let uri: Uri = url.parse().ok()?;
        let (user, _) = uri.authority()?.as_str().rsplit_once('@')?;
        let (name, password) = user.split_once(':').unwrap_or((user, ""));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into();
        Some(Self { name: decode(name), password: decode(password) })
    }

    /// The value of Authorization.
    pub fn header(&self) -> String {
        format!("Basic {}", STANDARD.encode(format!("{}:{}", self.name, self.password)))
    }
}

impl Credential {
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|time| time <= Timestamp::now())
    }
}

impl Server {
    pub fn cluster_key(&self) -> ClusterKey {
        let host = match self.host().parse::<std::net::Ipv6Addr>() {
            Ok(address) => format!("[{address}]"),
            Err(_) => self.host().trim_end_matches('.').to_ascii_lowercase(),
        };
        ClusterKey(format!("{}://{host}:{}{}", self.scheme, self.port(), self.prefix))
    }

    /// As in kubectl, a bare `host:port` is `http://`, whatever TLS settings stand beside it.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let has_scheme = url.contains("://");
        let url = if has_scheme { url.to_owned() } else { format!("http://{url}") };
        let uri: Uri = url.parse().context("the server is not a URL")?;
        ensure!(has_scheme || uri.path() == "/", "a server with a path must start with https:// or http://");
        let scheme = uri.scheme().cloned().context("the server is not a URL")?;
        ensure!(
            scheme == Scheme::HTTPS || scheme == Scheme::HTTP,
            "the server must be an https:// or http:// URL"
        );
        let authority = uri.authority().filter(|a| !a.host().is_empty()).context("the server has no host")?;
        let authority: Authority =
            authority.as_str().rsplit('@').next().unwrap_or("").trim_end_matches(':').parse()?;
        ensure!(
            authority.port().is_some() || authority.as_str() == authority.host(),
            "the server's port is not valid"
        );
        let prefix = clean(uri.path().as_ref()).to_string_lossy().trim_end_matches('/').into();
        Ok(Self { scheme, authority, prefix })
    }

    pub fn is_tls(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    pub fn is_loopback(&self) -> bool {
        self.host().eq_ignore_ascii_case("localhost")
            || self.host().parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.prefix)
    }
}
