//! The OTLP exporter, from the `OTEL_EXPORTER_OTLP_*` variables.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{
    Compression, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::variables::{self, Variables, one_of, timeout};
use crate::crypto;

/// Where spans are sent, and how. It holds credentials, so it has no `Debug`.
pub struct Collector {
    protocol: Protocol,
    url: Uri,
    headers: HeaderMap,
    compression: Option<Compression>,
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
        env.first(&names("ENDPOINT"), variables::text)?;
        let protocols = [("http/protobuf", Protocol::HttpBinary), ("grpc", Protocol::Grpc)];
        let protocol = env.first(&names("PROTOCOL"), |name| one_of(name, &protocols));
        let protocol = protocol.unwrap_or(Protocol::HttpBinary);
        let compressions = [("gzip", Some(Compression::Gzip)), ("none", None)];
        Some(Self {
            protocol,
            url: if protocol == Protocol::Grpc { grpc_url(env) } else { http_url(env) }?,
            headers: headers(env),
            compression: env.first(&names("COMPRESSION"), |name| one_of(name, &compressions)).flatten(),
            timeout: env.first(&names("TIMEOUT"), timeout).unwrap_or(Duration::from_secs(10)),
            authority: env.first(&names("CERTIFICATE"), certificate_file),
            identity: identity(env),
        })
    }

    /// Dials nothing yet, but needs a runtime. Its errors may quote credentials.
    pub fn exporter(self) -> anyhow::Result<SpanExporter> {
        if self.protocol == Protocol::Grpc { self.grpc_exporter() } else { self.http_exporter() }
    }

    fn is_secure(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    fn grpc_exporter(self) -> anyhow::Result<SpanExporter> {
        let mut builder = SpanExporter::builder().with_tonic();
        if self.is_secure() {
            let mut tls = match self.authority {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((chain, key)) = self.identity {
                tls = tls.identity(Identity::from_pem(chain, key));
            }
            builder = builder.with_tls_config(tls);
        }
        if let Some(compression) = self.compression {
            builder = builder.with_compression(compression);
        }
        let builder = builder.with_metadata(MetadataMap::from_headers(self.headers));
        Ok(builder.with_endpoint(self.url.to_string()).with_timeout(self.timeout).build()?)
    }

    fn http_exporter(self) -> anyhow::Result<SpanExporter> {
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(self.tls()?)
            .https_or_http()
            .enable_all_versions()
            .build();
        // The builder decodes the values that it is given.
        let headers = self.headers.iter().map(|(name, value)| {
            (name.to_string(), percent_encode(value.as_bytes(), NON_ALPHANUMERIC).to_string())
        });
        let mut builder = SpanExporter::builder()
            .with_http()
            .with_protocol(self.protocol)
            .with_http_client(HyperClient::new(connector, self.timeout, None))
            .with_headers(headers.collect());
        if let Some(compression) = self.compression {
            builder = builder.with_compression(compression);
        }
        Ok(builder.with_endpoint(self.url.to_string()).with_timeout(self.timeout).build()?)
    }

    fn tls(&self) -> anyhow::Result<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        if !self.is_secure() {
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

fn url(text: &str) -> Result<Uri, String> {
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    };
    text.parse().ok().filter(is_usable).ok_or("it is not an http:// or https:// URL".into())
}

/// The endpoint for traces is used as it is. The one for all signals is a base.
fn http_url(env: &mut Variables<'_>) -> Option<Uri> {
    let [for_traces, for_all] = names("ENDPOINT");
    env.get(&for_traces, url).or_else(|| {
        env.get(&for_all, |text| {
            let base = url(text)?;
            let scheme = base.scheme_str().unwrap_or_default();
            let authority = base.authority().map_or("", |authority| authority.as_str());
            let query = base.query().map(|query| format!("?{query}")).unwrap_or_default();
            url(&format!("{scheme}://{authority}{}/v1/traces{query}", base.path().trim_end_matches('/')))
        })
    })
}

/// `INSECURE` counts only for an endpoint with no scheme.
fn grpc_url(env: &mut Variables<'_>) -> Option<Uri> {
    let scheme = if env.boolean(&names("INSECURE")) { "http" } else { "https" };
    env.first(&names("ENDPOINT"), |text| {
        if text.contains("://") { url(text) } else { url(&format!("{scheme}://{text}")) }
    })
}

fn headers(env: &mut Variables<'_>) -> HeaderMap {
    let header = |member: &str| {
        let (name, value) = variables::pair(member)?;
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        parsed.ok_or("it is not a valid header".into())
    };
    names("HEADERS").iter().find_map(|name| env.list(name, header)).into_iter().flatten().collect()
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

/// The reason leaves the path out, since people paste the key itself in its place.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_is_made_as_the_specification_says() {
        for (pairs, expected) in [
            ("", None),
            ("ENDPOINT=c:1", None),
            ("ENDPOINT=http://c:1", Some("http://c:1/v1/traces")),
            ("ENDPOINT=HTTPS://c/base/?a=b TRACES_ENDPOINT=", Some("https://c/base/v1/traces?a=b")),
            ("ENDPOINT=http://c TRACES_ENDPOINT=http://t", Some("http://t/")),
            ("ENDPOINT=c:1 PROTOCOL=GRPC", Some("https://c:1/")),
            (
                "ENDPOINT=c:1 PROTOCOL=grpc TRACES_PROTOCOL=junk INSECURE=TRUE TRACES_INSECURE=",
                Some("http://c:1/"),
            ),
            ("ENDPOINT=c:1 PROTOCOL=grpc INSECURE=true TRACES_INSECURE=1", Some("https://c:1/")),
            ("ENDPOINT=https://c:1 PROTOCOL=grpc INSECURE=true", Some("https://c:1/")),
        ] {
            let lookup = |name: &str| {
                let name = name.strip_prefix("OTEL_EXPORTER_OTLP_")?;
                pairs.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
            };
            let url =
                Collector::read(&mut Variables::new(&lookup)).map(|collector| collector.url.to_string());
            assert_eq!(url.as_deref(), expected, "{pairs}");
        }
    }
}
