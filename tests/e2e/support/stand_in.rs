//! A stand-in for the apiserver, for what the real one cannot be made to do or to tell.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::{Proxy, RUNTIME, Scratch, Value, json};

pub type Answer = Response<UnsyncBoxBody<Bytes, std::io::Error>>;
pub type Seen = Request<Bytes>;

pub fn full(code: u16, body: impl Into<Bytes>) -> Answer {
    let body = Full::new(body.into()).map_err(|never| match never {}).boxed_unsync();
    Response::builder().status(code).header("content-type", "application/json").body(body).unwrap()
}

pub fn streamed(chunks: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static) -> Answer {
    full(200, "").map(|_| StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data))).boxed_unsync())
}

/// A server's certificate and key, and its CA, in PEM.
#[derive(Clone)]
pub struct Pki {
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Pki {
    pub fn new(names: &[&str]) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        let (ca, key) = (
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            KeyPair::generate().unwrap(),
        );
        let params =
            CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>()).unwrap();
        Self {
            ca: ca.pem(),
            certificate: params.signed_by(&key, &ca).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}

pub struct StandIn {
    pub port: u16,
    /// Holds `ca.crt`.
    pub files: Scratch,
    seen: Arc<Mutex<Vec<Seen>>>,
    begun: Arc<Mutex<Vec<String>>>,
    server: tokio::task::JoinHandle<()>,
}

impl StandIn {
    pub fn start(answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        Self::start_with(&Pki::new(&["127.0.0.1", "localhost"]), &["h2", "http/1.1"], answer)
    }

    /// Answers 200 to everything.
    pub fn agreeable() -> Self {
        Self::start(|_| full(200, "{}"))
    }

    /// With no protocols it speaks plain HTTP. As the apiserver does, it allows 100 streams on a connection.
    pub fn start_with(
        pki: &Pki,
        protocols: &[&str],
        answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let chain = CertificateDer::pem_slice_iter(pki.certificate.as_bytes()).flatten().collect();
        let key = PrivateKeyDer::from_pem_slice(pki.key.as_bytes()).unwrap();
        // Unchecked, so that it can serve certificates that rustls itself would refuse.
        let pair =
            CertifiedKey::new(chain, super::client::provider().key_provider.load_private_key(key).unwrap());
        let config = rustls::ServerConfig::builder_with_provider(super::client::provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config =
            config.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
        let tls = (!protocols.is_empty()).then(|| tokio_rustls::TlsAcceptor::from(Arc::new(config)));
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, seen, answer) =
            (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let (log, begun) = (seen.clone(), Arc::<Mutex<Vec<String>>>::default());
        let paths = begun.clone();
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            paths.lock().push(request.uri().path().into());
            let (log, answer) = (log.clone(), answer.clone());
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await?.to_bytes());
                log.lock().push(request.clone());
                Ok::<_, hyper::Error>(tokio::task::block_in_place(|| answer(&request)))
            }
        });
        let server = RUNTIME.spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                let (tls, service) = (tls.clone(), service.clone());
                connections.spawn(async move {
                    let mut http = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                    http.http2().max_concurrent_streams(100).max_header_list_size(1 << 20);
                    tcp.set_nodelay(true)?;
                    match tls {
                        Some(tls) => {
                            http.serve_connection_with_upgrades(TokioIo::new(tls.accept(tcp).await?), service)
                                .await
                        }
                        None => http.serve_connection_with_upgrades(TokioIo::new(tcp), service).await,
                    }
                });
            }
        });
        let files = Scratch::new();
        files.write("ca.crt", &pki.ca);
        Self { port, files, seen, begun, server }
    }

    /// The requests whose path ends so.
    pub fn seen(&self, end: &str) -> Vec<Seen> {
        self.seen.lock().iter().filter(|request| request.uri().path().ends_with(end)).cloned().collect()
    }

    /// How many requests for this path have begun, whether or not their bodies have ended.
    pub fn begun(&self, path: &str) -> usize {
        self.begun.lock().iter().filter(|begun| *begun == path).count()
    }

    /// Writes a kubeconfig for it. `cluster` overrides fields, and null removes one.
    pub fn kubeconfig(&self, cluster: Value, user: Value) -> String {
        let mut fields =
            json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": "ca.crt"});
        fields.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
        let document = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": fields}], "users": [{"name": "u", "user": user}],
        });
        self.files.write("kubeconfig", document.to_string())
    }

    pub fn plain_kubeconfig(&self) -> String {
        self.kubeconfig(json!({}), json!({"token": "upstream-token"}))
    }

    /// With `--credentials client`, so that the proxy makes no requests of its own accord.
    pub fn proxy(&self, policy: &str) -> Proxy {
        Proxy::start(&self.plain_kubeconfig(), policy, "--credentials client", &[])
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.server.abort();
    }
}
