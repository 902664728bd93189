//! Spans, metrics, logs and the report. All are made from one [`record::Record`] per request.

pub mod activity;
pub mod cache_outcome;
mod console;
mod export;
mod limits;
pub mod logs;
pub mod metrics;
mod otlp;
pub mod record;
pub mod report;
mod sdk_warnings;
mod settings;
mod spans;
mod trace;
pub mod tracer;
mod variables;

use std::sync::Arc;

use self::activity::Activity;
use self::metrics::Metrics;
use self::record::Record;
use self::report::reporter::Reporter;
use self::tracer::Tracer;

/// Everything that is told of each request.
pub struct Telemetry {
    pub activity: Activity,
    pub metrics: Option<Metrics>,
    pub report: Reporter,
    pub tracer: Option<Tracer>,
}

impl Telemetry {
    /// The request has its answer's head, or will never get one.
    pub fn answered(&self, record: &Record) {
        self.activity.answered(record);
        self.metrics.as_ref().inspect(|metrics| metrics.answered(record));
    }

    /// The answer's body has ended too.
    pub fn finished(&self, record: Arc<Record>) {
        self.activity.finished(&record);
        self.metrics.as_ref().inspect(|metrics| metrics.finished(&record));
        if let Some(tracer) = &self.tracer {
            tracer.finished(record);
        }
    }
}
