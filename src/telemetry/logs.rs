//! Logs on stderr, written by a thread of their own, so that a full pipe cannot stop the proxy.
//!
//! Text from users goes into fields, which are quoted and escaped, and never into a message.
//!
//! The queue is not tracing-appender's, which starts its thread before there is a line, wakes it for each one,
//! and flushes only by shutting down.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::text::escape::{Syntax, escape};
use crate::text::keyword::keywords;

keywords!(Format {
    Text = "text",
    Json = "json",
});

keywords!(Level {
    Error = "error",
    Warn = "warn",
    Info = "info",
    Debug = "debug",
});

/// What the writing thread is sent.
enum Message {
    Line(String),
    Flushed(SyncSender<()>),
}

static QUEUE: OnceLock<SyncSender<Message>> = OnceLock::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn start(format: Format, level: Level) {
    let level = match level {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    let syntax = if format == Format::Json { Syntax::Json } else { Syntax::Line };
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(move || LineWriter(syntax));
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only our own events are logged: at debug level the HTTP libraries print headers.
    _ = tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("kubepawl", level))
        .try_init();
}

/// Lines that were lost because stderr was not being read.
pub fn dropped() -> u64 {
    DROPPED.load(Relaxed)
}

/// Waits, for a second at most, until what was logged has been written.
pub fn flush() {
    let (done, wait) = sync_channel(1);
    if QUEUE.get().is_some_and(|queue| queue.try_send(Message::Flushed(done)).is_ok()) {
        _ = wait.recv_timeout(Duration::from_secs(1));
    }
}

fn write_out(messages: &Receiver<Message>) {
    while let Ok(first) = messages.recv() {
        // Lets lines gather, so that the proxy does not wake this thread for each.
        if matches!(first, Message::Line(_)) {
            std::thread::sleep(Duration::from_millis(10));
        }
        for message in [first].into_iter().chain(messages.try_iter()) {
            match message {
                Message::Line(line) => _ = io::stderr().write_all(line.as_bytes()),
                Message::Flushed(done) => _ = done.send(()),
            }
        }
    }
}

/// Escapes and queues a line. The formatter writes each whole, in one call.
struct LineWriter(Syntax);

impl Write for LineWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let queue = QUEUE.get_or_init(|| {
            let (queue, messages) = sync_channel(4096);
            std::thread::spawn(move || write_out(&messages));
            queue
        });
        let escaped = escape(String::from_utf8_lossy(line).trim_end_matches('\n'), self.0) + "\n";
        if queue.try_send(Message::Line(escaped)).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
