//! The command that `run` starts, and the environment that sends it through the proxy.

mod bash;
mod fish;
mod scripts;
mod zsh;

use std::env;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use tokio::process::Command;

use self::scripts::Scripts;
use super::{output, plugin};
use crate::k8s::status::deliberate;

/// Variables that the child must not inherit. They would send admin commands to another proxy, and a nested `run`
/// around this one or onto its ports.
const REMOVED: [&str; 4] =
    ["KUBEPAWL_KUBECONFIG", "KUBEPAWL_STATE_DIR", "KUBEPAWL_LISTEN", "KUBEPAWL_METRICS_LISTEN"];

/// The clients that are known to prefer `KUBECONFIG` to their pod's service account. So does this program.
const PREFER_KUBECONFIG: [&str; 3] = ["kubectl", "helm", "k9s"];
const OWN_NAMES: [&str; 2] = ["kubepawl", plugin::PLUGIN];

/// What a child must know of the proxy.
pub struct Session<'a> {
    pub kubeconfig: &'a Path,
    /// The proxy's state directory, for files that the child is to read.
    pub dir: &'a Path,
    pub address: IpAddr,
    pub kubectl_cache: Option<PathBuf>,
    pub traceparent: Option<String>,
    /// Whether it is read-only or locked.
    pub is_strict: bool,
    pub is_confined: bool,
}

/// The child, ready to be spawned. `words` is the program and its arguments, so it is not empty.
pub fn command(words: &[OsString], session: &Session<'_>) -> anyhow::Result<Command> {
    let (mut child, args) = (Command::new(&words[0]), &words[1..]);
    let mut exported = vec![("KUBECONFIG", session.kubeconfig), ("KUBEPAWL_RUN", session.kubeconfig)];
    exported.extend(session.kubectl_cache.as_deref().map(|dir| ("KUBECACHEDIR", dir)));
    child.envs(exported.iter().copied());
    for name in REMOVED {
        child.env_remove(name);
    }
    child.envs(session.traceparent.as_ref().map(|parent| ("TRACEPARENT", parent)));
    if let Some(list) = no_proxy(session.address) {
        child.env("NO_PROXY", &list).env("no_proxy", list);
    }

    let name = Path::new(&words[0]).file_name().and_then(OsStr::to_str).unwrap_or_default();
    let scripts = Scripts::new(session.dir, &exported, &REMOVED, session.address);
    match name {
        "bash" => bash::prepare(&mut child, args, &scripts)?,
        "zsh" => zsh::prepare(&mut child, args, &scripts)?,
        "fish" => fish::prepare(&mut child, args, &scripts)?,
        _ => _ = child.args(args),
    }
    let names_a_file =
        |word: &OsString| word == "--kubeconfig" || word.as_encoded_bytes().starts_with(b"--kubeconfig=");
    // The name may have a suffix, as kubectl-1.29 and kubectl's plugins do.
    let is_client = name.split('-').next().is_some_and(|stem| PREFER_KUBECONFIG.contains(&stem));
    if is_client
        && !OWN_NAMES.contains(&name)
        && args.iter().take_while(|word| *word != "--").any(names_a_file)
    {
        ensure!(
            !session.is_strict,
            deliberate(&format!("this is not run: {name} may not have a --kubeconfig here"))
        );
        output::note(&format!(
            "with --kubeconfig, {name} goes around the proxy; give that flag to `kubepawl run`"
        ));
    }
    // The pod's variables stay, since a program that knows no other way would break without them.
    if env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
        && !session.is_confined
        && !PREFER_KUBECONFIG.contains(&name)
        && !OWN_NAMES.contains(&name)
    {
        output::note(
            "a program that prefers this pod's service account to KUBECONFIG will go around the proxy; \
             the sidecar (kubepawl inject) covers those",
        );
    }
    Ok(child)
}

/// Go never sends loopback through an HTTP proxy, but Python and curl do.
fn no_proxy(address: IpAddr) -> Option<String> {
    ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"].into_iter().find_map(env::var_os)?;
    match ["no_proxy", "NO_PROXY"].into_iter().flat_map(env::var).find(|list| !list.is_empty()) {
        None => Some(address.to_string()),
        Some(list) => (list != "*").then(|| format!("{list},{address}")),
    }
}
