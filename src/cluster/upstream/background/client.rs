//! Asks the background process, and starts it if need be. Any failure only means that the command does without it.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use super::place::Place;
use super::wire::{self, Held, Question, Socket};
use crate::cluster::upstream::exec::Launch;
use crate::cluster::upstream::target::Credential;

/// How long a command waits for an answer, the start of the process included.
pub const PATIENCE: Duration = Duration::from_millis(400);
/// A person who asks for the status can wait longer.
const STATUS_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// A link's process runs one command, so this holds for all of it.
static IN_USE: OnceLock<Background> = OnceLock::new();

/// The background process, as one command sees it.
pub struct Background {
    pub place: Place,
    /// Whether the command is one that usually writes, and so needs a login and a connection of its own.
    pub expects_writes: bool,
    has_started_it: AtomicBool,
    /// After one failure the command stops asking, so that it never waits twice.
    has_given_up: AtomicBool,
}

/// The connection on which a login was borrowed. However the command ends, it closes, and the login is renewed.
pub struct Loan {
    _socket: Socket,
}

impl Background {
    /// Has each [`Upstream`](crate::cluster::upstream::Upstream) that is made from now on use it.
    pub fn use_in(place: Place, expects_writes: bool) {
        IN_USE.get_or_init(|| Self {
            place,
            expects_writes,
            has_started_it: false.into(),
            has_given_up: false.into(),
        });
    }

    pub fn in_use() -> Option<&'static Self> {
        IN_USE.get()
    }

    /// What the process holds, or `None` if none runs. It starts none.
    pub async fn status(place: &Place) -> anyhow::Result<Option<Held>> {
        let Ok((stream, _)) = place.connect() else { return Ok(None) };
        let ask = async {
            let mut socket = Socket::new(stream);
            wire::read::<String>(&mut socket).await?;
            wire::write(&mut socket, &Question::Status).await?;
            wire::read(&mut socket).await
        };
        timeout(STATUS_PATIENCE, ask).await.context("it does not answer")?.map(Some)
    }

    pub async fn borrow(&self, launch: Launch) -> Option<(Credential, Loan)> {
        let (credential, socket) = self.ask::<Option<Credential>>(&Question::Borrow(launch)).await?;
        Some((credential?, Loan { _socket: socket }))
    }

    pub async fn hand_over(&self, launch: Launch, started: Timestamp, credential: Credential) {
        self.ask::<()>(&Question::Keep { launch, started, credential }).await;
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.has_given_up.load(Relaxed)
    }

    pub(super) fn give_up(&self, why: &str) {
        if !self.has_given_up.swap(true, Relaxed) {
            tracing::info!(why, "this command goes on without the background process");
        }
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, question: &Question) -> Option<(T, Socket)> {
        if self.has_given_up() {
            return None;
        }
        let mut peer = None;
        let ask = async {
            let mut socket = self.connect(&mut peer).await?;
            wire::write(&mut socket, question).await?;
            anyhow::Ok((wire::read(&mut socket).await?, socket))
        };
        let Ok(answer) = timeout(PATIENCE, ask).await else {
            peer.inspect(|pid| self.place.note_silence(*pid));
            self.give_up("it does not answer");
            return None;
        };
        answer.inspect_err(|error| self.give_up(&format!("{error:#}"))).ok()
    }

    /// A connection to a process of our own build. `peer` is the one that is being waited for.
    async fn connect(&self, peer: &mut Option<Pid>) -> anyhow::Result<Socket> {
        let build = Place::build()?;
        loop {
            if let Ok((stream, pid)) = self.place.connect() {
                *peer = pid;
                let mut socket = Socket::new(stream);
                match wire::read::<String>(&mut socket).await {
                    Ok(other) if other == build => return Ok(socket),
                    Ok(_) => _ = kill_process(pid.context("it is of another build")?, Signal::KILL),
                    // It is just ending.
                    Err(_) => {}
                }
                *peer = None;
            } else if let Some(lock) = self.place.lock()? {
                ensure!(!self.has_started_it.swap(true, Relaxed), "it has ended");
                self.place.start(lock)?;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }
}
