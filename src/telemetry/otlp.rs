//! The OTLP exporter, from the `OTEL_EXPORTER_OTLP_*` variables.
//!
//! The SDK reads the headers and the compression. We read the certificates, which it ignores, the endpoint, which it
//! does not trim, and the timeout, where it takes 0 for no time at all and not for no limit.

use std::time::Duration;

use http::{HeaderName, HeaderValue};
use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use percent_encoding::percent_decode_str;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::variables::{self, Variables, one_of, timeout};
use crate::cluster::crypto;

/// Where spans are sent, and how. It holds credentials, so it has no `Debug`.
pub struct Collector {
    endpoint: String,
    protocol: Protocol,
    is_secure: bool,
    timeout: Duration,
    /// In PEM. Without it, the system's roots.
    authority: Option<Vec<u8>>,
    /// A chain and its key, in PEM.
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// The variable for traces, and then the one for all signals.
fn names(setting: &str) -> [String; 2] {
    [format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"), format!("OTEL_EXPORTER_OTLP_{setting}")]
}

impl Collector {
    /// `None` without an endpoint: the specification's default of localhost is never dialled.
    pub fn read(env: &mut Variables<'_>) -> Option<Self> {
        let [for_traces, for_all] = names("ENDPOINT").map(|name| env.get(&name, variables::text));
        let is_base = for_traces.is_none();
        let mut endpoint = for_traces.or(for_all)?;
        let is_secure = match endpoint.split_once("://") {
            Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
            None => !env.boolean(&names("INSECURE")),
        };
        let protocols = [("http/protobuf", Protocol::HttpBinary), ("grpc", Protocol::Grpc)];
        let protocol = env.first(&names("PROTOCOL"), |name| one_of(name, &protocols));
        let protocol = protocol.unwrap_or(Protocol::HttpBinary);
        if is_base && protocol != Protocol::Grpc {
            endpoint = format!("{}/v1/traces", endpoint.trim_end_matches('/'));
        }
        // Only for the warnings: the SDK skips a bad header in silence, and the collector's 401 does not say why.
        names("HEADERS").iter().for_each(|name| _ = env.list(name, check_header));
        Some(Self {
            endpoint,
            protocol,
            is_secure,
            timeout: env.first(&names("TIMEOUT"), timeout).unwrap_or(Duration::from_secs(10)),
            authority: env.first(&names("CERTIFICATE"), certificate_file),
            identity: identity(env),
        })
    }

    /// Dials nothing yet, but needs a runtime. Its errors may quote credentials.
    pub fn exporter(self) -> anyhow::Result<SpanExporter> {
        if self.protocol == Protocol::Grpc { self.grpc_exporter() } else { self.http_exporter() }
    }

    fn grpc_exporter(self) -> anyhow::Result<SpanExporter> {
        let mut builder = SpanExporter::builder().with_tonic();
        if self.is_secure {
            // tonic can only use the process's default crypto provider.
            _ = rustls::crypto::CryptoProvider::clone(&crypto::provider()).install_default();
            let mut tls = match self.authority {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((chain, key)) = self.identity {
                tls = tls.identity(Identity::from_pem(chain, key));
            }
            builder = builder.with_tls_config(tls);
        }
        Ok(builder.with_endpoint(self.endpoint).with_timeout(self.timeout).build()?)
    }

    fn http_exporter(self) -> anyhow::Result<SpanExporter> {
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls()?)
            .https_or_http()
            .enable_all_versions()
            .build();
        let client = HyperClient::new(connector, self.timeout, None);
        let builder =
            SpanExporter::builder().with_http().with_protocol(self.protocol).with_http_client(client);
        Ok(builder.with_endpoint(self.endpoint).with_timeout(self.timeout).build()?)
    }

    fn tls(&self) -> anyhow::Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        if !self.is_secure {
            return Ok(crypto::client()?.with_root_certificates(roots).with_no_client_auth());
        }
        roots.add_parsable_certificates(match &self.authority {
            Some(pem) => crypto::certificates(pem),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let tls = crypto::client()?.with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else { return Ok(tls.with_no_client_auth()) };
        Ok(tls.with_client_auth_cert(crypto::certificates(chain), PrivateKeyDer::from_pem_slice(key)?)?)
    }
}

/// A collector's words, fit for the log. It may quote a header that it was sent, and those hold credentials.
pub fn without_credentials(said: &str) -> String {
    const MAX_CHARS: usize = 500;
    let lists: Vec<_> = names("HEADERS").iter().flat_map(std::env::var).collect();
    let values = lists.iter().flat_map(|list| variables::members(list)).flat_map(|pair| pair.split_once('='));
    let mut said = said.to_owned();
    for (_, value) in values {
        // Word by word, since a token may be quoted without its `Bearer`.
        for word in percent_decode_str(value).decode_utf8_lossy().split_whitespace().filter(|it| it.len() > 3)
        {
            said = said.replace(word, "...");
        }
    }
    said.chars().take(MAX_CHARS).collect()
}

fn check_header(member: &str) -> Result<(), String> {
    let (name, value) = variables::pair(member)?;
    let is_valid = HeaderName::try_from(name).is_ok() && HeaderValue::from_bytes(&value).is_ok();
    if is_valid { Ok(()) } else { Err("it has a character that a header cannot hold".into()) }
}

fn identity(env: &mut Variables<'_>) -> Option<(Vec<u8>, Vec<u8>)> {
    let chain = env.first(&names("CLIENT_CERTIFICATE"), certificate_file);
    let key = env.first(&names("CLIENT_KEY"), key_file);
    if chain.is_some() != key.is_some() {
        let warning =
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY are ignored: each needs the other";
        env.warnings.push(warning.into());
    }
    chain.zip(key)
}

/// Reads a file that a variable names. Errors leave the path out, since people paste the key itself in its place.
fn file(path: &str) -> Result<Vec<u8>, String> {
    let unreadable = |error: std::io::Error| format!("its file cannot be read: {}", error.kind());
    // A device has no end, and a pipe may have no writer.
    if !std::fs::metadata(path).map_err(unreadable)?.is_file() {
        return Err("it does not name a regular file".into());
    }
    std::fs::read(path).map_err(unreadable)
}

fn certificate_file(path: &str) -> Result<Vec<u8>, String> {
    let pem = file(path)?;
    if crypto::certificates(&pem).is_empty() {
        Err("its file holds no PEM certificate".into())
    } else {
        Ok(pem)
    }
}

fn key_file(path: &str) -> Result<Vec<u8>, String> {
    let pem = file(path)?;
    if PrivateKeyDer::from_pem_slice(&pem).is_err() {
        Err("its file holds no PEM key".into())
    } else {
        Ok(pem)
    }
}
