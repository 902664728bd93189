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
use tracing::instrument::WithSubscriber;

use super::sdk_warnings::{Listener, reading_settings};
use super::settings::Export;
use super::spans::{Finished, Spans};
use super::variables::FOREVER;
use super::{console, otlp};

/// The longest that exit waits for a collector.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// What has finished, on its way from the proxy's thread to the exporter's.
#[derive(Default)]
pub struct Queue {
    waiting: Mutex<Waiting>,
    /// The most spans that may wait.
    capacity: usize,
    /// Once this many spans wait, they are sent without waiting for the delay.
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
                    let (listener, last) = (Listener::new(), Delivery::Whole);
                    Worker { queue: for_worker, settings, spans, exporter, listener, last }.run().await;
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
    let collector = settings.collector.take()?;
    let Ok(mut exporter) = reading_settings(|| collector.exporter()) else {
        tracing::warn!(
            "no spans are sent: check the endpoint, the certificates and the key in OTEL_EXPORTER_OTLP_*"
        );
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
    listener: Listener,
    /// What became of the last batch, so that an outage is logged only once.
    last: Delivery,
}

/// What became of a batch.
enum Delivery {
    Whole,
    /// OTLP's partial success. The rejected spans must not be sent again.
    Partial {
        rejected: u64,
        reason: String,
    },
    Failed,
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
        let delivery = self.deliver(batch).await;
        self.log_change(&delivery);
        let dropped = match delivery {
            Delivery::Whole => 0,
            Delivery::Partial { rejected, .. } => rejected.min(count),
            Delivery::Failed => count,
        };
        self.queue.dropped.fetch_add(dropped, Relaxed);
        self.queue.exported.fetch_add(count - dropped, Relaxed);
        self.last = delivery;
    }

    async fn deliver(&self, batch: Vec<SpanData>) -> Delivery {
        let Some(exporter) = &self.exporter else {
            return if self.settings.console { Delivery::Whole } else { Delivery::Failed };
        };
        // The SDK returns `Ok` when the collector rejects some of the spans, and says so only in its log.
        let export = exporter.export(batch).with_subscriber(self.listener.dispatch.clone());
        let is_answered = matches!(timeout(self.settings.timeout, export).await, Ok(Ok(())));
        let partial = self.listener.take().into_iter().find_map(|warning| {
            let reason = otlp::without_credentials(&warning.error_message);
            Some(Delivery::Partial { rejected: warning.rejected_spans?, reason })
        });
        if is_answered { partial.unwrap_or(Delivery::Whole) } else { Delivery::Failed }
    }

    fn log_change(&self, delivery: &Delivery) {
        match (&self.last, delivery) {
            (_, Delivery::Whole) | (Delivery::Failed, Delivery::Failed) => {}
            // The error is left out: it can quote the endpoint's credentials.
            (_, Delivery::Failed) => tracing::warn!(
                "the collector cannot be reached or refuses spans; they are dropped until it takes them"
            ),
            (Delivery::Partial { rejected: 0, .. }, Delivery::Partial { rejected: 0, .. })
            | (Delivery::Partial { rejected: 1.., .. }, Delivery::Partial { rejected: 1.., .. }) => {}
            (_, Delivery::Partial { rejected: 0, reason }) => {
                tracing::warn!(reason, "the collector took the spans, with a warning");
            }
            (_, Delivery::Partial { rejected, reason }) => {
                tracing::warn!(
                    rejected,
                    reason,
                    "the collector rejected some spans; they are counted as dropped"
                );
            }
        }
    }
}
