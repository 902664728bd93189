//! Sends spans from a thread of its own. The queue is bounded, so a slow collector costs spans and nothing else.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::KeyValue;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanExporter;
use opentelemetry_semantic_conventions::attribute::{SERVICE_NAME, SERVICE_VERSION};
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Notify;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::console;
use super::record::Record;
use super::spans::Spans;
use super::tracer::Trace;
use crate::crypto;
use crate::upstream::target::Server;

/// The longest that exit waits for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Finished {
    Request(Arc<Record>),
    Command { trace: Trace, started: SystemTime, ended: SystemTime, program: String, exit_code: u8 },
}

#[derive(Default)]
struct Shared {
    waiting: Mutex<Vec<Finished>>,
    /// In requests, each of which is a span and its children.
    capacity: usize,
    batch: usize,
    wake: Notify,
    closing: AtomicBool,
    closed: Notify,
    exported: AtomicU64,
    dropped: AtomicU64,
}

pub struct Queue(Arc<Shared>);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The setting for traces, or else the one for all signals.
fn otlp(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn number(name: &str, default: usize) -> anyhow::Result<usize> {
    variable(name).map_or(Ok(default), |text| {
        text.parse().ok().filter(|n| *n > 0).with_context(|| format!("{name} is not a number above 0"))
    })
}

impl Queue {
    pub(super) fn from_env(upstream: &Server) -> anyhow::Result<Option<Self>> {
        if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        let (mut to_console, mut to_collector) = (false, false);
        for name in variable("OTEL_TRACES_EXPORTER").unwrap_or("otlp".into()).to_lowercase().split(',') {
            match name.trim() {
                "console" => to_console = true,
                "otlp" => to_collector = otlp("ENDPOINT").is_some(),
                "none" => {}
                other => bail!("OTEL_TRACES_EXPORTER has {other:?}; kubepawl has otlp, console and none"),
            }
        }
        if !to_console && !to_collector {
            return Ok(None);
        }
        let delay = Duration::from_millis(number(
            "OTEL_BSP_SCHEDULE_DELAY",
            if to_console { 50 } else { 1000 },
        )? as u64);
        let capacity = number("OTEL_BSP_MAX_QUEUE_SIZE", 4096)?;
        let batch = number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 256)?.min(capacity);
        let shared = Arc::new(Shared { capacity, batch, ..Shared::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let collector = match to_collector.then(|| (runtime.enter(), collector()).1).transpose() {
            Ok(collector) => collector,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error.context("the OTEL_EXPORTER_OTLP settings are not usable"));
            }
        };
        let worker = Worker {
            shared: shared.clone(),
            spans: Spans::new(upstream.clone()),
            to_console,
            collector,
            failing: false,
        };
        std::thread::spawn(move || runtime.block_on(worker.run(delay)));
        Ok(Some(Self(shared)))
    }

    pub(super) fn push(&self, finished: Finished) {
        let mut waiting = self.0.waiting.lock();
        match &finished {
            Finished::Request(record) if waiting.len() >= self.0.capacity => {
                self.0.dropped.fetch_add(1 + record.notes.lock().attempts.len() as u64, Relaxed);
            }
            _ => {
                waiting.push(finished);
                if waiting.len() == self.0.batch {
                    self.0.wake.notify_one();
                }
            }
        }
    }

    /// Spans exported, and spans dropped.
    pub fn counts(&self) -> (u64, u64) {
        (self.0.exported.load(Relaxed), self.0.dropped.load(Relaxed))
    }

    pub async fn flush(&self) {
        self.0.closing.store(true, Relaxed);
        self.0.wake.notify_one();
        if tokio::time::timeout(FLUSH_TIMEOUT, self.0.closed.notified()).await.is_err() {
            tracing::warn!("the collector did not take the last spans in time");
        }
    }
}

struct Worker {
    shared: Arc<Shared>,
    spans: Spans,
    to_console: bool,
    collector: Option<opentelemetry_otlp::SpanExporter>,
    failing: bool,
}

impl Worker {
    async fn run(mut self, delay: Duration) {
        let mut closing = false;
        while !closing {
            _ = tokio::time::timeout(delay, self.shared.wake.notified()).await;
            closing = self.shared.closing.load(Relaxed);
            let waiting = std::mem::take(&mut *self.shared.waiting.lock());
            for batch in waiting.chunks(self.shared.batch) {
                self.export(batch).await;
            }
        }
        self.shared.closed.notify_one();
    }

    async fn export(&mut self, batch: &[Finished]) {
        let mut spans = Vec::with_capacity(batch.len() * 2);
        batch.iter().for_each(|finished| self.spans.make(finished, &mut spans));
        let count = spans.len() as u64;
        for span in spans.iter().filter(|_| self.to_console) {
            _ = std::io::stderr().write_all(console::line(span).as_bytes());
        }
        let failed = match &self.collector {
            Some(collector) => collector.export(spans).await.is_err(),
            None => false,
        };
        // The error is left out: it can quote the endpoint's credentials, or the collector's echo of a header.
        if failed && !self.failing {
            tracing::warn!(
                "the collector cannot be reached or refuses spans; they are dropped until it takes them"
            );
        }
        self.failing = failed;
        if failed { &self.shared.dropped } else { &self.shared.exported }.fetch_add(count, Relaxed);
    }
}

/// The exporter reads the endpoint, headers and compression itself. It leaves the TLS files to us.
fn collector() -> anyhow::Result<opentelemetry_otlp::SpanExporter> {
    let file = |name| {
        otlp(name).map(|path| std::fs::read(&path).with_context(|| format!("cannot read {path}"))).transpose()
    };
    let (authority, identity) = (file("CERTIFICATE")?, file("CLIENT_CERTIFICATE")?.zip(file("CLIENT_KEY")?));
    let endpoint = otlp("ENDPOINT").unwrap_or_default();
    let builder = opentelemetry_otlp::SpanExporter::builder();
    let built = match otlp("PROTOCOL").as_deref() {
        Some("grpc")
            if endpoint.starts_with("http://")
                || otlp("INSECURE").is_some_and(|v| v == "true") && !endpoint.contains("://") =>
        {
            builder.with_tonic().build()
        }
        Some("grpc") => {
            let tls = ClientTlsConfig::new();
            let tls = match authority {
                Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
                None => tls.with_native_roots(),
            };
            let tls = identity
                .into_iter()
                .fold(tls, |tls, (chain, key)| tls.identity(Identity::from_pem(chain, key)));
            builder.with_tonic().with_tls_config(tls).build()
        }
        None | Some("http/protobuf") => {
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(match authority {
                Some(pem) => crypto::certificates(&pem),
                None if endpoint.starts_with("https://") => rustls_native_certs::load_native_certs().certs,
                None if endpoint.starts_with("http://") => Vec::new(),
                None => bail!("the endpoint must start with http:// or https://"),
            });
            let tls = crypto::client()?.with_root_certificates(roots);
            let tls = match identity {
                Some((chain, key)) => {
                    let key =
                        PrivateKeyDer::from_pem_slice(&key).ok().context("the client key is not PEM")?;
                    tls.with_client_auth_cert(crypto::certificates(&chain), key)?
                }
                None => tls.with_no_client_auth(),
            };
            let connector = HttpsConnectorBuilder::new()
                .with_tls_config(tls)
                .https_or_http()
                .enable_all_versions()
                .build();
            let timeout =
                Duration::from_millis(otlp("TIMEOUT").and_then(|text| text.parse().ok()).unwrap_or(10_000));
            let client = HyperClient::new(connector, timeout, None);
            builder
                .with_http()
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_http_client(client)
                .build()
        }
        Some(other) => bail!("the protocol is {other:?}; kubepawl has grpc and http/protobuf"),
    };
    let mut exporter = built.ok().context("check the endpoint, the compression and the certificates")?;
    let named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    let own = [KeyValue::new(SERVICE_VERSION, env!("CARGO_PKG_VERSION"))]
        .into_iter()
        .chain((!named).then(|| KeyValue::new(SERVICE_NAME, "kubepawl")));
    exporter.set_resource(&Resource::builder().with_attributes(own).build());
    Ok(exporter)
}
