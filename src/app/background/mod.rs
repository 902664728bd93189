//! The background process. It is the lower end of the proxy, its pool and its discovery cache, kept alive between
//! commands, with the logins that they hand over. `cluster::upstream::background` is the commands' side.

mod clusters;
mod logins;
mod reads;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use self::clusters::Clusters;
use self::logins::Logins;
use self::reads::Reads;
use super::state_dir;
use super::upkeep::RETURN_MEMORY_INTERVAL;
use crate::cluster::upstream::background::Place;
use crate::cluster::upstream::background::wire::{self, Held, Question, Socket};
use crate::proxy::cache::Cache;

/// It ends when no command has asked anything for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

/// All that the process holds.
struct State {
    place: Place,
    build: String,
    started: Timestamp,
    clusters: Arc<Clusters>,
    logins: Logins,
    cache: Arc<Cache>,
    last_asked: Mutex<Instant>,
}

/// The user's own: under `XDG_RUNTIME_DIR`, which belongs to this machine, or else in the state directory.
pub fn place() -> Option<Place> {
    let runtime = state_dir::users_runtime().map(|dir| dir.join("kubepawl"));
    Some(Place(runtime.or_else(state_dir::users_own)?.join("background")))
}

/// Serves until it is idle, or its socket is gone.
pub async fn serve(place: Place) -> anyhow::Result<()> {
    let listener = place.listen()?;
    let state = Arc::new(State {
        place,
        build: Place::build()?,
        started: Timestamp::now(),
        clusters: Arc::default(),
        logins: Logins::default(),
        cache: Arc::default(),
        last_asked: Instant::now().into(),
    });
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = tokio::spawn(state.clone().answer(stream)),
                // Out of descriptors. Commands do without us meanwhile.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::select! {
        () = accept => {}
        () = state.upkeep() => {}
    }
    Ok(())
}

impl State {
    /// Ends when the process should.
    async fn upkeep(&self) {
        let socket = self.place.socket_id();
        loop {
            sleep(RETURN_MEMORY_INTERVAL).await;
            self.logins.drop_expired();
            self.clusters.keep_warm(IDLE_LIMIT);
            let is_idle = self.clusters.is_empty() && self.last_asked.lock().elapsed() >= IDLE_LIMIT;
            if is_idle || self.place.socket_id() != socket {
                return;
            }
            #[cfg(target_os = "linux")]
            mimalloc::collect(true);
        }
    }

    async fn answer(self: Arc<Self>, stream: UnixStream) -> anyhow::Result<()> {
        wire::check_peer(&stream)?;
        self.place.note_answer();
        let mut socket = Socket::new(stream);
        wire::write(&mut socket, &self.build).await?;
        let question = wire::read(&mut socket).await?;
        // A prompt that shows the status must not keep credentials in memory for ever.
        if !matches!(question, Question::Status) {
            *self.last_asked.lock() = Instant::now();
        }
        match question {
            Question::Status => wire::write(&mut socket, &self.held()).await,
            Question::Keep { launch, started, credential } => {
                self.logins.keep(&launch, started, credential)?;
                wire::write(&mut socket, &()).await
            }
            Question::Borrow(launch) => {
                let lent = Timestamp::now();
                wire::write(&mut socket, &self.logins.lend(&launch)?).await?;
                // Not before the command has ended: it may yet log in itself, and a plugin should run only once.
                _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
                self.logins.renew(&launch, lent).await
            }
            Question::Relay { way, context, login } => {
                let cluster = self.clusters.along(way, context)?;
                wire::write(&mut socket, &()).await?;
                let (clusters, cache, place) =
                    (self.clusters.clone(), self.cache.clone(), self.place.clone());
                Reads { clusters, cluster, cache, place, login }.serve(socket).await
            }
        }
    }

    fn held(&self) -> Held {
        let cache = self.cache.stats();
        Held {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            start_time: self.started,
            clusters: self.clusters.held(),
            logins: self.logins.held(),
            cache_entries: cache.entries,
            cache_bytes: cache.bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_ends_when_it_has_been_idle_for_ten_minutes() {
        let (dir, started) = (tempfile::tempdir().unwrap(), Instant::now());
        serve(Place(dir.path().into())).await.unwrap();
        assert_eq!(started.elapsed().as_secs() / 60, 10);
    }

    #[tokio::test(start_paused = true)]
    async fn it_ends_soon_once_no_command_can_reach_it() {
        let (dir, started) = (tempfile::tempdir().unwrap(), Instant::now());
        let serving = serve(Place(dir.path().into()));
        let (served, ()) = tokio::join!(biased; serving, async { dir.close().unwrap() });
        served.unwrap();
        assert_eq!(started.elapsed(), RETURN_MEMORY_INTERVAL);
    }
}
