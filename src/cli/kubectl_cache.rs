//! Keeps kubectl's disk cache by cluster, not by the proxy's port.
//!
//! kubectl names its discovery cache after host and port. Left at that, concurrent runs would litter it, and two
//! clusters that met on one port would share one. So each run gets a cache directory of links into the real one.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use crate::app::App;

/// The directory for `KUBECACHEDIR`. Without it, kubectl works all the same.
pub fn link(app: &App) -> Option<PathBuf> {
    let real = env::var_os("KUBECACHEDIR")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".kube/cache")))?;
    let real = std::path::absolute(real).ok()?;
    let cluster = name(&app.shared.cluster.upstream.target.server.to_string());
    let (discovery, http) = (
        real.join("discovery").join(&cluster),
        real.join("http").join(format!("kubepawl-{}", cluster.replace('/', "_"))),
    );
    let own = app.state_dir.path().join("kubectl-cache");
    _ = fs::remove_dir_all(&own);
    [&discovery, &http, &own.join("discovery")].into_iter().try_for_each(fs::create_dir_all).ok()?;
    symlink(discovery, own.join("discovery").join(name(&app.url)))
        .and_then(|()| symlink(http, own.join("http")))
        .ok()?;
    Some(own)
}

/// What kubectl calls a server's directory.
fn name(url: &str) -> String {
    let host = url.split_once("://").map_or(url, |(_, rest)| rest);
    host.chars()
        .map(|c| if c.is_ascii_alphanumeric() || "/.()".contains(c) { c } else { '_' })
        .collect::<String>()
        .replace("..", "__")
}
