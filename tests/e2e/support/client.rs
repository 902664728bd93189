//! An HTTP client that sends exactly what it is told to.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{PATIENCE, RUNTIME, Value};

pub type Socket = rustls::StreamOwned<rustls::ClientConnection, std::net::TcpStream>;

#[derive(Clone)]
pub struct Client {
    pub url: String,
    ca: String,
    headers: HeaderMap,
    http: hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

pub struct Call {
    client: Client,
    request: http::request::Builder,
    body: Bytes,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Stream {
    pub code: u16,
    body: Incoming,
    unread: Vec<u8>,
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

impl Client {
    pub fn new(url: &str, ca: &str) -> Self {
        Self::build(url, ca, HeaderMap::new(), true)
    }

    /// For the first cluster and user of a kubeconfig that a proxy has written.
    pub fn of_kubeconfig(path: &str) -> Self {
        use base64::Engine;
        let config =
            super::tool(&format!("kubectl config view --raw --flatten -o json --kubeconfig {path}")).json();
        let (cluster, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        let ca =
            base64::prelude::BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap());
        Self::new(cluster["server"].as_str().unwrap(), &String::from_utf8(ca.unwrap()).unwrap())
            .token(user["token"].as_str().unwrap())
    }

    fn build(url: &str, ca: &str, headers: HeaderMap, http2: bool) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(Self::tls(ca)).https_or_http();
        let connector = if http2 {
            connector.enable_http2().wrap_connector(tcp)
        } else {
            connector.enable_http1().wrap_connector(tcp)
        };
        let mut http = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        http.http2_only(http2 && url.starts_with("https"))
            .http2_initial_stream_window_size(256 << 10)
            .http2_initial_connection_window_size(1 << 30)
            .http2_max_header_list_size(1 << 20)
            .http1_max_headers(1000);
        Self { url: url.into(), ca: ca.into(), headers, http: http.build(connector) }
    }

    fn tls(ca: &str) -> rustls::ClientConfig {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
        let builder =
            rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        builder.unwrap().with_root_certificates(roots).with_no_client_auth()
    }

    /// The same caller, on connections of its own.
    pub fn apart(&self, http2: bool) -> Self {
        Self::build(&self.url, &self.ca, self.headers.clone(), http2)
    }

    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub fn token(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {token}"))
    }

    pub(super) fn authorization(&self) -> String {
        self.headers["authorization"].to_str().unwrap().into()
    }

    pub(super) fn connect(&self, protocol: &str) -> Socket {
        let tcp = std::net::TcpStream::connect(self.url.trim_start_matches("https://")).unwrap();
        tcp.set_read_timeout(Some(PATIENCE)).unwrap();
        tcp.set_nodelay(true).unwrap();
        let mut config = Self::tls(&self.ca);
        config.alpn_protocols = vec![protocol.into()];
        Socket::new(
            rustls::ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap(),
            tcp,
        )
    }

    /// A TLS connection, with the start of an HTTP/1.1 request written to it.
    pub fn socket(&self, line: &str, more: &str) -> Socket {
        let mut socket = self.connect("http/1.1");
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()))
            .collect();
        std::io::Write::write_all(
            &mut socket,
            format!("{line} HTTP/1.1\r\nhost: proxy\r\n{headers}{more}").as_bytes(),
        )
        .unwrap();
        socket
    }

    pub fn call(&self, method: &str, path: &str) -> Call {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        *request.headers_mut().unwrap() = self.headers.clone();
        Call { client: self.clone(), request, body: Bytes::new() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path).send()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.call("DELETE", path).send()
    }

    /// Returns the new object's UID.
    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> String {
        self.call("POST", path).json(object).send().expect(201).json()["metadata"]["uid"]
            .as_str()
            .unwrap_or("")
            .into()
    }

    #[track_caller]
    pub fn merge(&self, path: &str, patch: &Value) -> Reply {
        self.try_merge(path, patch).expect(200)
    }

    /// The same, whatever the answer.
    pub fn try_merge(&self, path: &str, patch: &Value) -> Reply {
        self.call("PATCH", path)
            .header("content-type", "application/merge-patch+json")
            .body(patch.to_string())
            .send()
    }

    #[track_caller]
    pub fn exists(&self, path: &str) -> bool {
        let code = self.get(path).code;
        assert!(matches!(code, 200 | 404), "{path}: {code}");
        code == 200
    }
}

impl Call {
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { request: self.request.header(name, value), ..self }
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.header("content-type", "application/json").body(body.to_string())
    }

    async fn head(self) -> Result<http::Response<Incoming>, Box<dyn std::error::Error>> {
        Ok(tokio::time::timeout(PATIENCE, self.client.http.request(self.request.body(Full::new(self.body))?))
            .await??)
    }

    pub fn try_send(self) -> Result<Reply, Box<dyn std::error::Error>> {
        RUNTIME.block_on(async {
            let (head, body) = self.head().await?.into_parts();
            Ok(Reply {
                code: head.status.as_u16(),
                headers: head.headers,
                body: body.collect().await?.to_bytes(),
            })
        })
    }

    #[track_caller]
    pub fn send(self) -> Reply {
        self.try_send().unwrap()
    }

    /// Sends it, and hangs up after a while.
    pub fn abandon(self, after: Duration) {
        RUNTIME.block_on(async { assert!(tokio::time::timeout(after, self.head()).await.is_err()) });
    }

    #[track_caller]
    pub fn stream(self) -> Stream {
        let response = RUNTIME.block_on(self.head()).unwrap();
        Stream { code: response.status().as_u16(), body: response.into_body(), unread: Vec::new() }
    }
}

impl Reply {
    #[track_caller]
    pub fn expect(self, code: u16) -> Self {
        assert_eq!(self.code, code, "{}", self.text());
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// All of a header's values.
    pub fn header(&self, name: &str) -> String {
        self.headers
            .get_all(name)
            .iter()
            .map(|value| str::from_utf8(value.as_bytes()).unwrap())
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// The message of a Status with this code.
    #[track_caller]
    pub fn status(&self, code: u16) -> String {
        let status = self.json();
        assert_eq!(
            (self.code, &status["kind"], &status["code"]),
            (code, &"Status".into(), &code.into()),
            "{status}"
        );
        status["message"].as_str().unwrap().into()
    }
}

impl Stream {
    /// `None` is a clean end.
    #[track_caller]
    pub fn chunk(&mut self) -> Option<Result<Bytes, hyper::Error>> {
        let frame =
            RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, self.body.frame()).await }).unwrap()?;
        Some(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Reads until these bytes have come.
    #[track_caller]
    pub fn skip_past(&mut self, expected: &str) {
        loop {
            if let Some(at) = memchr::memmem::find(&self.unread, expected.as_bytes()) {
                return drop(self.unread.drain(..at + expected.len()));
            }
            let chunk = self.chunk().unwrap().unwrap();
            self.unread.extend(chunk);
        }
    }

    /// Reads to the end, and says whether that was clean.
    pub fn ends_cleanly(&mut self) -> bool {
        std::iter::from_fn(|| self.chunk()).all(|chunk| chunk.is_ok())
    }
}
