//! Sends spans from a thread of its own. The queue is bounded, so a slow collector costs spans and nothing else.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::console;
use super::settings::Export;
use super::spans::{Finished, Spans};
use super::variables::FOREVER;

/// The longest that exit waits for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// What has finished, on its way from the proxy's thread to the exporter's.
#[derive(Default)]
pub struct Queue {
    waiting: Mutex<Waiting>,
    /// In spans.
    capacity: usize,
    /// So many spans are sent without waiting for the delay.
    wake_at: usize,
    wake: Notify,
    closing: AtomicBool,
    closed: Notify,
    exported: AtomicU64,
    dropped: AtomicU64,
}

/// The content of the [`Queue`].
#[derive(Default)]
struct Waiting {
    finished: Vec<Finished>,
    /// How many spans they will make.
    spans: usize,
}

impl Queue {
    /// Starts the thread that empties it.
    pub(super) fn start(mut settings: Export, spans: Spans) -> io::Result<Arc<Self>> {
        let wake_at = if settings.delay.is_zero() { 1 } else { settings.batch_size };
        let queue = Arc::new(Self { capacity: settings.queue_size, wake_at, ..Self::default() });
        let (ready, started) = std::sync::mpsc::channel();
        let for_worker = queue.clone();
        // The runtime is made on its own thread, since tokio forbids dropping one inside another.
        std::thread::Builder::new().spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(async {
                    _ = ready.send(Ok(()));
                    let exporter = exporter(&mut settings);
                    Worker { queue: for_worker, settings, spans, exporter, failing: false }.run().await;
                }),
                Err(error) => _ = ready.send(Err(error)),
            }
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(queue)
    }

    pub(super) fn push(&self, finished: Finished) {
        let spans = finished.span_count();
        let mut waiting = self.waiting.lock();
        // The command's span is the root of all the others, so there is always room for it.
        if waiting.spans >= self.capacity && matches!(finished, Finished::Request(_)) {
            self.dropped.fetch_add(spans as u64, Relaxed);
            return;
        }
        waiting.finished.push(finished);
        waiting.spans += spans;
        if waiting.spans >= self.wake_at {
            self.wake.notify_one();
        }
    }

    /// Spans exported, and spans dropped.
    pub fn counts(&self) -> (u64, u64) {
        (self.exported.load(Relaxed), self.dropped.load(Relaxed))
    }

    /// Sends what is left, and ends the thread.
    pub async fn flush(&self) {
        self.closing.store(true, Relaxed);
        self.wake.notify_one();
        if timeout(FLUSH_TIMEOUT, self.closed.notified()).await.is_err() {
            tracing::warn!("the collector did not take the last spans in time");
        }
    }
}

fn exporter(settings: &mut Export) -> Option<opentelemetry_otlp::SpanExporter> {
    let Ok(mut exporter) = settings.collector.take()?.exporter() else {
        tracing::warn!("no spans are sent: check the certificates and the key in OTEL_EXPORTER_OTLP_*");
        return None;
    };
    exporter.set_resource(&settings.resource);
    Some(exporter)
}

/// The exporter's thread.
struct Worker {
    queue: Arc<Queue>,
    settings: Export,
    spans: Spans,
    exporter: Option<opentelemetry_otlp::SpanExporter>,
    /// Whether the last export failed, so that an outage is logged once.
    failing: bool,
}

impl Worker {
    async fn run(mut self) {
        // With no delay each span wakes the thread, so it needs no timer.
        let delay = if self.settings.delay.is_zero() { FOREVER } else { self.settings.delay };
        let mut closing = false;
        while !closing {
            _ = timeout(delay, self.queue.wake.notified()).await;
            closing = self.queue.closing.load(Relaxed);
            self.export_waiting().await;
        }
        self.queue.closed.notify_one();
    }

    async fn export_waiting(&mut self) {
        let waiting = std::mem::take(&mut *self.queue.waiting.lock());
        let size = self.settings.batch_size;
        let mut made = Vec::new();
        for finished in waiting.finished {
            self.spans.make(&finished, &mut made);
            while made.len() >= size {
                let rest = made.split_off(size);
                self.export(std::mem::replace(&mut made, rest)).await;
            }
        }
        if !made.is_empty() {
            self.export(made).await;
        }
    }

    async fn export(&mut self, mut batch: Vec<SpanData>) {
        for span in &mut batch {
            self.settings.limits.apply(span);
            if self.settings.console {
                _ = io::stderr().write_all(console::line(span).as_bytes());
            }
        }
        let count = batch.len() as u64;
        let delivered = match &self.exporter {
            Some(exporter) => {
                matches!(timeout(self.settings.timeout, exporter.export(batch)).await, Ok(Ok(())))
            }
            None => self.settings.console,
        };
        // The error is left out: it can quote the endpoint's credentials, or the collector's echo of a header.
        if !delivered && !self.failing {
            tracing::warn!(
                "the collector cannot be reached or refuses spans; they are dropped until it takes them"
            );
        }
        self.failing = !delivered;
        let counter = if delivered { &self.queue.exported } else { &self.queue.dropped };
        counter.fetch_add(count, Relaxed);
    }
}
