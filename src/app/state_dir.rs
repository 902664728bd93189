//! A proxy's own directory: private, and held by one proxy at a time.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, ensure};
use rustix::fs::{Access, access};

use crate::admin::endpoint::Endpoint;
use crate::cluster::crypto::sha256;
use crate::cluster::upstream::kubeconfig::Source;
use crate::cluster::upstream::target::Target;
use crate::store::create_private_dir;
use crate::store::files::write_atomically;
use crate::store::socket::with_short_path;

const RUN_PREFIX: &str = "kubepawl-run-";

/// A state directory, locked for as long as this lives.
pub struct StateDir {
    path: PathBuf,
    /// The kernel releases it however the process ends.
    _lock: File,
    temporary: bool,
}

/// `~/.local/state/kubepawl`. It holds the store, and the state directories that no flag names.
pub fn users_own() -> Option<PathBuf> {
    let xdg = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(xdg.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("kubepawl"))
}

/// `XDG_RUNTIME_DIR`, unless it is another user's, as it is after `su`.
pub fn users_runtime() -> Option<PathBuf> {
    let dir = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    dir.filter(|dir| dir.is_absolute() && dir.metadata().is_ok_and(|found| found.is_dir() && is_ours(&found)))
}

/// Where `run` keeps what ends with it.
pub fn for_temporary_files() -> PathBuf {
    first_writable(&["/tmp"])
}

/// The same for a link. It prefers memory, since a busy disk can take longer to remove a directory than a `get` takes.
/// `run` does not, since its command may be a sandbox that hides `/dev`.
pub fn for_a_links_files() -> PathBuf {
    first_writable(&["/dev/shm", "/tmp"])
}

/// A variable may name a directory that is gone, which must not stop a client that needs none.
fn first_writable(usual: &[&str]) -> PathBuf {
    let named = users_runtime().into_iter().chain(env::var_os("TMPDIR").map(PathBuf::from));
    let is_writable = |dir: &PathBuf| dir.is_dir() && access(dir, Access::WRITE_OK | Access::EXEC_OK).is_ok();
    let base = named.chain(usual.iter().map(PathBuf::from)).find(is_writable).unwrap_or_else(env::temp_dir);
    let hidden = for_runs_in(&base);
    if hidden.symlink_metadata().is_ok_and(|found| found.is_dir() && is_ours(&found)) { hidden } else { base }
}

/// The first confined `run` makes this, and hides it from its child. Every `run` after that has its directory in it.
pub fn for_runs_in(base: &Path) -> PathBuf {
    base.join(format!("kubepawl-{}", rustix::process::geteuid().as_raw()))
}

/// The temporary state directories of this user's.
pub fn runs_in(parent: &Path) -> Vec<PathBuf> {
    let is_run_dir = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(RUN_PREFIX)
            && entry.metadata().is_ok_and(|found| found.is_dir() && is_ours(&found))
    };
    fs::read_dir(parent)
        .into_iter()
        .flatten()
        .flatten()
        .filter(is_run_dir)
        .map(|entry| entry.path())
        .collect()
}

/// One per context. Two kubeconfigs often use one context name for different clusters, so the server counts too.
pub fn default_for(target: &Target) -> anyhow::Result<PathBuf> {
    let base = users_own().context("there is no home directory; pass --state-dir")?;
    let name: String =
        target.context.chars().take(24).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let hash = sha256(format!("{}\n{}", target.context, target.server).as_bytes());
    Ok(base.join(format!("{name}-{}", &hash[..8])))
}

/// For `serve --all-contexts`: one per kubeconfig.
pub fn default_for_all(source: &Source) -> anyhow::Result<PathBuf> {
    let base = users_own().context("there is no home directory; pass --state-dir")?;
    let files = match source {
        Source::Kubeconfig { files, .. } => env::join_paths(files).unwrap_or_default(),
        Source::InCluster { service_account } => service_account.into(),
    };
    Ok(base.join(format!("all-contexts-{}", &sha256(files.as_encoded_bytes())[..8])))
}

/// Whether a proxy listens there.
pub fn is_held(dir: &Path) -> bool {
    let Endpoint::Unix(socket) = Endpoint::default_in(dir) else { return false };
    with_short_path(&socket, |socket| UnixStream::connect(socket)).is_ok()
}

impl StateDir {
    /// `None` if another proxy holds it.
    pub fn lock(path: &Path) -> anyhow::Result<Option<Self>> {
        let open = || -> anyhow::Result<_> {
            create_private_dir(path)?;
            let found = fs::metadata(path)?;
            ensure!(
                // The sticky bit marks a shared directory, such as /tmp, which must not be made private.
                found.mode() & 0o1000 == 0 && is_ours(&found),
                "it is shared, or another user's; name a directory inside it"
            );
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            let lock = File::create(path.join("lock"))?;
            match lock.try_lock() {
                Ok(()) => Ok(Some(Self { path: fs::canonicalize(path)?, _lock: lock, temporary: false })),
                Err(fs::TryLockError::WouldBlock) => Ok(None),
                Err(error) => Err(io::Error::from(error).into()),
            }
        };
        open().with_context(|| format!("cannot use the state directory {}", path.display()))
    }

    /// A directory that goes when this is dropped. It first removes any that a killed `run` has left.
    pub fn temporary(parent: &Path) -> anyhow::Result<Self> {
        for dir in runs_in(parent) {
            // The kubeconfig is written under the lock, so a run that is just starting is not taken for a dead one.
            if dir.join("kubeconfig").exists()
                && File::open(dir.join("lock")).is_ok_and(|lock| lock.try_lock().is_ok())
            {
                _ = fs::remove_dir_all(dir);
            }
        }
        let made = tempfile::Builder::new()
            .prefix(RUN_PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent);
        let mut made = made.with_context(|| format!("cannot make a directory in {}", parent.display()))?;
        let mut dir = Self::lock(made.path())?.context("another process took the new state directory")?;
        // From here on, our own `Drop` removes it.
        made.disable_cleanup(true);
        dir.temporary = true;
        Ok(dir)
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary
    }

    /// Writes a file in the directory. A temporary one is of no use after a crash, so there it skips the wait for the
    /// disk.
    pub fn write(&self, name: &str, content: &[u8], mode: u32) -> anyhow::Result<()> {
        let path = self.path.join(name);
        if !self.temporary {
            return write_atomically(&path, content, mode);
        }
        let write = |mut file: File| {
            file.set_permissions(Permissions::from_mode(mode))?;
            file.write_all(content)
        };
        File::create_new(&path).and_then(write).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn is_ours(found: &fs::Metadata) -> bool {
    found.uid() == rustix::process::geteuid().as_raw()
}

impl Drop for StateDir {
    fn drop(&mut self) {
        if self.temporary {
            _ = fs::remove_dir_all(&self.path);
        }
    }
}
