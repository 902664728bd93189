//! Keeps kubectl's disk cache by cluster, not by the proxy's port.
//!
//! kubectl names its discovery cache after host and port. Left at that, concurrent runs would litter it, and two
//! clusters that met on one port would share one. So each run gets a cache directory of links into the real one.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use parking_lot::{Mutex, MutexGuard};

use crate::app::App;
use crate::proxy::Context;
use crate::upstream::target::Server;

/// So that linking does not slow the start of the child. kubectl takes longer than this to get to its cache.
const CHILD_FIRST: Duration = Duration::from_millis(10);

/// The directory for `KUBECACHEDIR`. Without it, kubectl works all the same.
pub struct KubectlCache {
    pub dir: PathBuf,
    /// Held while a link is made, so that none is made in a directory that is being removed.
    is_dropped: Arc<Mutex<bool>>,
}

/// The real cache, and the run's.
struct Dirs {
    real: PathBuf,
    own: PathBuf,
}

impl KubectlCache {
    pub fn link(app: &App) -> Option<Self> {
        let real = env::var_os("KUBECACHEDIR")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".kube/cache")))?;
        let dirs =
            Dirs { real: std::path::absolute(real).ok()?, own: app.state_dir.path().join("kubectl-cache") };
        let first = app.shared.contexts.served.first()?;
        let (_, server) = app.servers.iter().find(|(cluster, _)| *cluster == first.cluster_name)?;
        _ = fs::remove_dir_all(&dirs.own);
        fs::create_dir_all(dirs.own.join("discovery")).ok()?;
        dirs.link_http(server).and_then(|()| dirs.link_discovery(server, &first.url)).ok()?;
        let cache = Self { dir: dirs.own.clone(), is_dropped: Arc::default() };
        if app.servers.len() > 1 {
            let (shared, servers, is_dropped) =
                (app.shared.clone(), app.servers.clone(), cache.is_dropped.clone());
            // While the child starts. A kubectl that comes first only fills a cache that is lost.
            tokio::spawn(async move {
                tokio::time::sleep(CHILD_FIRST).await;
                tokio::task::spawn_blocking(move || {
                    dirs.link_others(&shared.contexts.served, &servers, &is_dropped)
                });
            });
        }
        Some(cache)
    }
}

impl Drop for KubectlCache {
    fn drop(&mut self) {
        *self.is_dropped.lock() = true;
    }
}

impl Dirs {
    /// Each cluster but that of the first context.
    fn link_others(&self, served: &[Arc<Context>], servers: &[(String, String)], is_dropped: &Mutex<bool>) {
        let mut servers: HashMap<_, _> = servers.iter().map(|(cluster, server)| (cluster, server)).collect();
        let clusters =
            served.iter().filter_map(|context| Some((servers.remove(&context.cluster_name)?, &context.url)));
        for (server, url) in clusters.skip(1) {
            let is_dropped = is_dropped.lock();
            if *is_dropped {
                return;
            }
            _ = self.link_discovery(server, url);
            MutexGuard::unlock_fair(is_dropped);
        }
    }

    fn link_discovery(&self, server: &str, url: &str) -> io::Result<()> {
        let real = self.real.join("discovery").join(name_of_real(server));
        fs::create_dir_all(&real)?;
        symlink(real, self.own.join("discovery").join(name(url)))
    }

    /// Its entries are named by URL and revalidated, so the other clusters can share it.
    fn link_http(&self, server: &str) -> io::Result<()> {
        let real =
            self.real.join("http").join(format!("kubepawl-{}", name_of_real(server).replace('/', "_")));
        fs::create_dir_all(&real)?;
        symlink(real, self.own.join("http"))
    }
}

/// Parsed first, so that no password becomes part of a file's name.
fn name_of_real(server: &str) -> String {
    Server::parse(server).map_or("unknown".into(), |server| name(&server.to_string()))
}

/// What kubectl calls a server's directory.
fn name(url: &str) -> String {
    let host = url.split_once("://").map_or(url, |(_, rest)| rest);
    host.chars()
        .map(|c| if c.is_ascii_alphanumeric() || "/.()".contains(c) { c } else { '_' })
        .collect::<String>()
        .replace("..", "__")
}
