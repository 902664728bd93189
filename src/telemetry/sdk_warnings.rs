//! What the OpenTelemetry SDK only logs: settings that it ignores, and spans that a collector rejects.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::{Dispatch, Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// One of the SDK's log events.
#[derive(Default)]
pub struct SdkWarning {
    /// The SDK's own words.
    pub message: String,
    /// Set for OTLP's partial success. With 0, the collector took all and has only something to say.
    pub rejected_spans: Option<u64>,
    /// The collector's words.
    pub error_message: String,
}

/// Gathers the warnings of whatever runs under [`Self::dispatch`].
pub struct Listener {
    pub dispatch: Dispatch,
    heard: Heard,
}

#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<SdkWarning>>>);

impl Listener {
    pub fn new() -> Self {
        let (heard, only) = (Heard::default(), Targets::new().with_target("opentelemetry", Level::WARN));
        Self { dispatch: tracing_subscriber::registry().with(heard.clone()).with(only).into(), heard }
    }

    pub fn take(&self) -> Vec<SdkWarning> {
        std::mem::take(&mut self.heard.0.lock())
    }
}

/// Runs a part of the SDK that reads `OTEL_*` variables, and logs what it ignores. It quotes no credential in that.
pub fn reading_settings<T>(read: impl FnOnce() -> T) -> T {
    let listener = Listener::new();
    let value = tracing::dispatcher::with_default(&listener.dispatch, read);
    listener.take().iter().for_each(|warning| log_unusable(&warning.message));
    value
}

pub fn log_unusable(problem: &str) {
    tracing::warn!(problem, "a telemetry setting is not usable");
}

impl<S: Subscriber> Layer<S> for Heard {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut warning = SdkWarning::default();
        event.record(&mut warning);
        self.0.lock().push(warning);
    }
}

impl Visit for SdkWarning {
    fn record_i64(&mut self, field: &Field, value: i64) {
        if field.name() == "rejected_spans" {
            self.rejected_spans = Some(value.try_into().unwrap_or(0));
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            "error_message" => self.error_message = value.into(),
            _ => {}
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
