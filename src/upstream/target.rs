//! An apiserver and the credentials for it, as plain values. Nothing here can be printed by accident.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

#[derive(Clone, PartialEq)]
pub struct Target {
    pub server: Server,
    pub context: String,
    pub namespace: Option<String>,
    /// PEM. Without it, the system's roots are trusted.
    pub ca: Option<Vec<u8>>,
    pub insecure: bool,
    pub tls_server_name: Option<String>,
    pub proxy_url: Option<String>,
    pub extensions: Value,
    pub user: User,
    /// Every file that was read to make this.
    pub files: Vec<PathBuf>,
}

#[derive(Clone, Default, PartialEq)]
pub struct User {
    pub token: Option<String>,
    /// Base64 of `user:password`.
    pub basic: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub exec: Option<Value>,
    /// The kubeconfig's own entry, with its paths made absolute.
    pub entry: Map<String, Value>,
}

/// Both in PEM.
#[derive(Clone, PartialEq)]
pub struct ClientCertificate {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub scheme: Scheme,
    pub authority: Authority,
    /// The path that every request goes under, with no slash at its end.
    pub prefix: String,
}

impl Target {
    pub fn new(server: Server, context: String) -> Self {
        Self {
            server,
            context,
            namespace: None,
            ca: None,
            insecure: false,
            tls_server_name: None,
            proxy_url: None,
            extensions: Value::Null,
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

    pub fn extension(&self, name: &str) -> Option<&Value> {
        self.extensions.as_array()?.iter().find(|item| item["name"] == name).map(|item| &item["extension"])
    }

    /// If the server is a kubepawl, that proxy's state directory.
    pub fn proxy_state_dir(&self) -> Option<PathBuf> {
        self.extension("kubepawl")?["stateDir"].as_str().map(Into::into)
    }
}

impl User {
    /// The headers for `as`, `as-uid`, `as-groups` and `as-user-extra`.
    pub fn impersonation(&self) -> anyhow::Result<HeaderMap> {
        let field = |key: &str| self.entry.get(key).unwrap_or(&Value::Null);
        let plain = [("as", "user"), ("as-uid", "uid"), ("as-groups", "group")]
            .map(|(key, name)| (name.to_owned(), field(key)));
        let extras = field("as-user-extra").as_object().into_iter().flatten();
        let extras = extras
            .map(|(key, values)| (format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), values));
        let mut headers = HeaderMap::new();
        for (name, values) in plain.into_iter().chain(extras) {
            let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
            for value in values.iter().filter(|value| !value.is_null() && **value != "") {
                let value = value.as_str().and_then(|text| HeaderValue::from_bytes(text.as_bytes()).ok());
                let value =
                    value.with_context(|| format!("the {name} to impersonate must be one line of text"))?;
                headers.append(HeaderName::try_from(format!("impersonate-{name}"))?, value);
            }
        }
        Ok(headers)
    }
}

impl Server {
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let url = if url.contains("://") { url.trim().to_owned() } else { format!("https://{}", url.trim()) };
        let uri: Uri = url.parse().context("the server is not a URL")?;
        let scheme = uri.scheme().cloned().context("the server is not a URL")?;
        ensure!(
            scheme == Scheme::HTTPS || scheme == Scheme::HTTP,
            "the server must be an https:// or http:// URL"
        );
        let authority = uri.authority().filter(|a| !a.host().is_empty()).context("the server has no host")?;
        ensure!(
            !authority.as_str().contains('@'),
            "the server's URL has a user in it; give that under `users`"
        );
        ensure!(
            authority.port().is_some() || authority.as_str() == authority.host(),
            "the server's port is not valid"
        );
        Ok(Self { scheme, authority: authority.clone(), prefix: uri.path().trim_end_matches('/').into() })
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
