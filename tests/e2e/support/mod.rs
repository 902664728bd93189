//! Tests are plain functions. What must be asynchronous runs on one shared runtime.

mod both_ways;
mod client;
mod cluster;
mod command;
mod manual;
mod proxy;
mod raw;
mod relay;
mod sealed;
mod stand_in;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::both_ways::{Expect, assert_no_row_departs, both_ways};
pub use self::client::{Client, Reply, Stream};
pub use self::cluster::{
    Cluster, Namespace, cbor_flag, cluster, controlled, fully_controlled, is_oldest_version, pod,
};
pub use self::command::{Cmd, Running, kubepawl, tool};
pub use self::manual::{Page, manual, transcript};
pub use self::proxy::Proxy;
pub use self::raw::{RawClient, RawReply, RawRequest};
pub use self::relay::{overtaken, relay};
pub use self::sealed::{files_with, unseal};
pub use self::stand_in::{Answer, Pki, StandIn, full, streamed};

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit {
            current: Some(4096),
            ..rustix::process::getrlimit(rustix::process::Resource::Nofile)
        },
    )
    .unwrap();
    tokio::runtime::Runtime::new().unwrap()
});

/// Generous, since it only bounds how long a failing test takes.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

#[track_caller]
pub fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

/// Runs `work` for each index, all at once.
pub fn concurrently<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&std::sync::Barrier::new(count), &work);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|index| {
                scope.spawn(move || {
                    start.wait();
                    work(index)
                })
            })
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// A directory that goes with the test.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().trim_end_matches('/').into()
    }

    /// In one step, so that a proxy never reads half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let (path, partial) = (self.path(name), self.path("partial"));
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&partial, content).unwrap();
        std::fs::rename(partial, &path).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into()
    }
}
