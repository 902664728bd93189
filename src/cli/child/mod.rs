//! The command that `run` starts, and the environment that sends it through the proxy.

use std::env;
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use tokio::process::Command;

/// What a child must know of the proxy.
pub struct Session<'a> {
    pub kubeconfig: &'a Path,
    /// The proxy's state directory, for files that the child is to read.
    pub dir: &'a Path,
    pub address: IpAddr,
    pub kubectl_cache: Option<PathBuf>,
    pub traceparent: Option<String>,
}

/// `words` is not empty.
pub fn command(words: &[OsString], session: &Session<'_>) -> anyhow::Result<Command> {
    let mut child = Command::new(&words[0]);
    child.args(&words[1..]).env("KUBECONFIG", session.kubeconfig);
    // These would send the admin commands, and a nested run, somewhere other than this proxy.
    child.env_remove("KUBEPAWL_KUBECONFIG").env_remove("KUBEPAWL_STATE_DIR");
    child.envs(session.kubectl_cache.as_ref().map(|dir| ("KUBECACHEDIR", dir)));
    child.envs(session.traceparent.as_ref().map(|parent| ("TRACEPARENT", parent)));
    // Go never sends loopback through an HTTP proxy, but Python and curl do.
    if ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].iter().any(|name| env::var_os(name).is_some())
    {
        let list = ["no_proxy", "NO_PROXY"].into_iter().flat_map(env::var).find(|list| !list.is_empty());
        if list.as_deref() != Some("*") {
            let list = list.into_iter().chain([session.address.to_string()]).collect::<Vec<_>>().join(",");
            child.env("NO_PROXY", &list).env("no_proxy", list);
        }
    }
    Ok(child)
}
