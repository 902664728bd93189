//! One `run`'s sandbox. It is built once for the child, and again for each rehearsal of a `kubectl delete`.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use anyhow::{Context, bail};

use super::bubblewrap::{Bubblewrap, Invocation};
use super::credentials;
use super::mounts::Mounts;
use super::private::{self, Own};
use crate::cli::output;

/// These hold a credential for a cluster, or lead to a file that is hidden.
const UNSET: [&str; 10] = [
    "HELM_KUBETOKEN",
    "KUBE_TOKEN",
    "KUBE_PASSWORD",
    "KUBE_CLIENT_KEY_DATA",
    "K8S_AUTH_API_KEY",
    "K8S_AUTH_PASSWORD",
    "KUBERNETES_SERVICE_HOST",
    "KUBEPAWL_HISTORY_KEY",
    "KUBEPAWL_ADMIN_TOKEN_FILE",
    "TMUX",
];
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// All that it takes to build it.
pub struct Sandbox {
    bubblewrap: Bubblewrap,
    mounts: Mounts,
    /// What each mount is on, apart from those in a hidden directory.
    covered: Vec<(PathBuf, FileId)>,
    dir: PathBuf,
    /// What limited the child as it started.
    limits: OnceLock<Vec<OsString>>,
}

impl Sandbox {
    pub fn new(bubblewrap: Bubblewrap, own: &Own<'_>) -> anyhow::Result<Self> {
        let mut mounts = Mounts::default();
        private::cover(&mut mounts, own);
        credentials::cover(&mut mounts, &own.source, own.generated);
        credentials::protect_program(&mut mounts, &bubblewrap.0);
        let dir = env::current_dir().context("cannot tell the working directory")?;
        if let Some(hidden) = mounts.hidden_around(&dir.join("file")) {
            bail!("a confined command cannot work in {}, which holds what it must not see", hidden.display());
        }
        let outermost = mounts.0.keys().filter(|path| mounts.hidden_around(path).is_none());
        let covered = outermost.filter_map(|path| Some((path.clone(), file_id(path)?))).collect();
        Ok(Self { bubblewrap, mounts, covered, dir, limits: OnceLock::new() })
    }

    /// The command to run is still to be added. bubblewrap itself runs outside, so whatever comes from a confined
    /// process must reach it as one of `options`, and never in its environment.
    pub fn with(&self, options: Vec<OsString>) -> io::Result<Invocation> {
        let mut mounts = self.mounts.clone();
        let mut all = mounts.pins();
        private::cover_other_proxies(&mut mounts);
        all.extend(mounts.options());
        all.extend(UNSET.iter().flat_map(|name| ["--unsetenv", name]).map(Into::into));
        all.extend(["--chdir".into(), self.dir.clone().into()].into_iter().chain(options));
        self.bubblewrap.with(all)
    }

    pub(super) fn note_inmate(&self, pid: i32) {
        if let Some(limits) = limits_of(format!("/proc/{pid}").as_ref()) {
            _ = self.limits.set(limits);
        }
    }

    /// Whether a process is in this sandbox, and in no narrower one.
    pub fn holds(&self, process: &Path) -> bool {
        limits_of(process).is_some_and(|limits| self.limits.get() == Some(&limits))
    }

    /// When a file is replaced from outside, Linux takes away what was mounted on it. That cannot be put back.
    pub(super) async fn warn_of_what_is_uncovered(&self) -> Infallible {
        let mut covered: Vec<_> = self.covered.iter().collect();
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            for (path, _) in covered.extract_if(.., |(path, was)| file_id(path).is_some_and(|is| is != *was))
            {
                let path = path.display();
                output::note(&format!(
                    "{path} was replaced, so the command is no longer kept from it; start it again"
                ));
            }
        }
    }
}

/// An inode's number may be used again at once, so its birth counts too.
type FileId = (u64, Option<SystemTime>);

fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|it| (it.ino(), it.created().ok()))
}

/// All by which Linux limits what a process may do. `process` is its directory in `/proc`.
pub fn limits_of(process: &Path) -> Option<Vec<OsString>> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let keys = ["Uid:", "Gid:", "Groups:", "CapEff:", "NoNewPrivs:", "Seccomp"];
    let lines = status.lines().filter(|line| keys.iter().any(|key| line.starts_with(key)));
    let mut all: Vec<OsString> = lines.map(Into::into).collect();
    for link in ["root", "ns/mnt", "ns/net", "ns/pid", "ns/user"] {
        all.push(fs::read_link(process.join(link)).ok()?.into());
    }
    all.push(fs::read_to_string(process.join("attr/current")).unwrap_or_default().into());
    Some(all)
}
