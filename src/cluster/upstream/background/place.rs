//! The background process's directory: how the process is started, found and ended. No file there has any content.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};
use std::{env, io};

use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::{UnixListener, UnixStream};

use super::wire;
use crate::store::socket::with_short_path;
use crate::store::{create_private, create_private_dir};

/// Set only for the background process, to its directory.
const DIR_VARIABLE: &str = "KUBEPAWL_BACKGROUND_DIR";

const SOCKET: &str = "socket";
/// Locked for as long as the process lives.
const LOCK: &str = "lock";
/// Its time is that of the last change to CRDs or APIServices that a command made or saw.
const DISCOVERY_CHANGED: &str = "discovery-changed";
/// Made by a command that got no answer, and removed by the process at each connection.
const UNANSWERED: &str = "unanswered";
/// A process that has taken no connection for this long is hung, and not just short of CPU.
const HUNG_AFTER: Duration = Duration::from_secs(2);

/// A directory that only this user can enter.
#[derive(Clone)]
pub struct Place(pub PathBuf);

impl Place {
    /// `Some` if this process was started as the background process.
    pub fn of_this_process() -> Option<Self> {
        env::var_os(DIR_VARIABLE).map(|dir| Self(dir.into()))
    }

    /// Differs if one process could not stand in for the other: after an upgrade, or in another network namespace.
    pub fn build() -> io::Result<String> {
        let program = env::current_exe()?;
        let file = program.metadata()?;
        let network = fs::read_link("/proc/self/ns/net").ok();
        Ok(format!("{:?}", (program, file.ino(), file.len(), file.modified()?, network)))
    }

    /// The connection, and the id of the process behind it. That works even if the process is hung.
    pub fn connect(&self) -> anyhow::Result<(UnixStream, Option<Pid>)> {
        let stream =
            with_short_path(&self.0.join(SOCKET), |path| std::os::unix::net::UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        let stream = UnixStream::from_std(stream)?;
        wire::check_peer(&stream)?;
        let pid = stream.peer_cred()?.pid().filter(|pid| *pid > 0).and_then(Pid::from_raw);
        Ok((stream, pid))
    }

    /// For the process that holds the lock. Any socket that is there already is a dead one's.
    pub fn listen(&self) -> io::Result<UnixListener> {
        let socket = self.0.join(SOCKET);
        _ = fs::remove_file(&socket);
        let listener = with_short_path(&socket, |path| UnixListener::bind(path))?;
        fs::set_permissions(socket, Permissions::from_mode(0o600)).map(|()| listener)
    }

    /// Changes when the socket is removed or replaced, after which no command can reach the process.
    pub fn socket_id(&self) -> Option<u64> {
        self.0.join(SOCKET).metadata().ok().map(|file| file.ino())
    }

    /// `None` while a process runs, or is being started.
    pub fn lock(&self) -> anyhow::Result<Option<File>> {
        create_private_dir(&self.0)?;
        ensure!(self.0.metadata()?.uid() == rustix::process::geteuid().as_raw(), "it is another user's");
        fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
        let lock = create_private(&self.0.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(lock)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(error) => Err(io::Error::from(error).into()),
        }
    }

    /// The process gets the lock as its stdin. So it is never free in between, and of many commands only one starts it.
    pub fn start(&self, lock: File) -> io::Result<()> {
        let mut command = tokio::process::Command::new(env::current_exe()?);
        // With none of our variables: an `HTTPS_PROXY` or a secret belongs to this command alone.
        command.arg0("kubepawl").arg("background").env_clear().env(DIR_VARIABLE, &self.0);
        command.current_dir("/").stdin(lock).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(drop)
    }

    /// Ends the process, and says whether there was one. It stores nothing and carries no write, so it needs no notice.
    pub async fn stop(&self) -> anyhow::Result<bool> {
        let Ok((stream, pid)) = self.connect() else { return Ok(false) };
        kill_process(pid.context("it runs in another container")?, Signal::KILL)?;
        let ended = async {
            _ = tokio::io::copy(&mut { stream }, &mut tokio::io::sink()).await;
        };
        tokio::time::timeout(Duration::from_secs(10), ended)
            .await
            .context("it was killed, but is still there")?;
        Ok(true)
    }

    /// Notes that this process gave no answer, and ends it if it has given none for a while.
    pub fn note_silence(&self, pid: Pid) {
        match self.age_of(UNANSWERED) {
            None => _ = self.touch(UNANSWERED),
            Some(age) if age >= HUNG_AFTER => _ = kill_process(pid, Signal::KILL),
            Some(_) => {}
        }
    }

    pub fn note_answer(&self) {
        _ = fs::remove_file(self.0.join(UNANSWERED));
    }

    /// A file, and not a message, so that it is not lost while the process is slow or the command has given up on it.
    pub fn note_discovery_change(&self) {
        _ = self.touch(DISCOVERY_CHANGED);
    }

    pub fn since_discovery_changed(&self) -> Duration {
        self.age_of(DISCOVERY_CHANGED).unwrap_or(Duration::MAX)
    }

    fn touch(&self, name: &str) -> io::Result<()> {
        create_private(&self.0.join(name))?.set_modified(SystemTime::now())
    }

    fn age_of(&self, name: &str) -> Option<Duration> {
        Some(self.0.join(name).metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
    }
}
