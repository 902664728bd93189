//! Keeps kubectl's disk cache by cluster, not by the proxy's port.
//!
//! kubectl names its discovery cache after host and port. Left at that, concurrent runs would litter it, and two
//! clusters that met on one port would share one. So each run gets a cache directory of links into the real one.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs, io};

use crate::app::App;
use crate::cluster::upstream::target::Server;

/// The real cache, and the run's.
struct Dirs {
    real: PathBuf,
    own: PathBuf,
}

/// Makes the directory for `KUBECACHEDIR`. Without it, kubectl works all the same.
pub fn link(app: &App) -> Option<PathBuf> {
    let real = env::var_os("KUBECACHEDIR")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".kube/cache")))?;
    let dirs =
        Dirs { real: std::path::absolute(real).ok()?, own: app.state_dir.path().join("kubectl-cache") };
    // Each cluster once, that of the chosen context first.
    let mut servers: HashMap<_, _> = app.servers.iter().map(|(cluster, server)| (cluster, server)).collect();
    let served = app.shared.contexts.served.iter();
    let mut clusters =
        served.filter_map(|context| Some((servers.remove(&context.cluster_name)?, &context.url)));
    let (server, url) = clusters.next()?;
    _ = fs::remove_dir_all(&dirs.own);
    fs::create_dir_all(dirs.own.join("discovery")).ok()?;
    dirs.link_http(server).and_then(|()| dirs.link_discovery(server, url)).ok()?;
    // Without its link, a cluster only gets a cache that is lost at the end of the run.
    clusters.for_each(|(server, url)| _ = dirs.link_discovery(server, url));
    Some(dirs.own)
}

impl Dirs {
    fn link_discovery(&self, server: &str, url: &str) -> io::Result<()> {
        let real = self.real.join("discovery").join(name_of_real(server));
        fs::create_dir_all(&real)?;
        symlink(real, self.own.join("discovery").join(name(url)))
    }

    /// Links kubectl's HTTP cache. Its entries are named by URL and revalidated, so the other clusters can share it.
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
