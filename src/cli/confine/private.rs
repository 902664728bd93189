//! What is kubepawl's own: the policy, the store, the history's key, and the ways to other proxies and to the keyring.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use percent_encoding::percent_decode_str;

use super::mounts::{Mount, Mounts};
use crate::app::{background, state_dir};
use crate::cli::flags::users_policy;
use crate::cluster::upstream::kubeconfig::Source;
use crate::store::Store;

/// What a child needs of its proxy's state directory.
const KEPT_IN_STATE_DIR: [&str; 5] = ["kubeconfig", "ca.crt", "admin.sock", "kubectl-cache", "shell"];
/// In `XDG_RUNTIME_DIR`: the ways to the keyring, and to have a command started outside.
const OF_SESSION: [&str; 4] = ["bus", "keyring", "systemd", "kubepawl"];

/// The proxy whose child is to be confined.
pub struct Own<'a> {
    pub source: Source,
    pub generated: &'a Path,
    pub state_dir: &'a Path,
    pub store: &'a Store,
    pub policy: Option<PathBuf>,
    /// The admin API's token and key.
    pub secret_files: Vec<PathBuf>,
}

pub fn cover(mounts: &mut Mounts, own: &Own<'_>) {
    let users_own = state_dir::users_own();
    let stores = users_own.iter().map(PathBuf::as_path).chain(own.store.dir().ok());
    stores.chain([own.state_dir]).for_each(|dir| mounts.add_dir(dir, Mount::Hidden));
    KEPT_IN_STATE_DIR.iter().for_each(|name| mounts.keep(&own.state_dir.join(name)));
    for links in users_own.iter().flat_map(|dir| fs::read_dir(dir.join("links"))).flatten().flatten() {
        mounts.add(links.path(), Mount::ReadOnly);
    }

    let (keys, key_dir) = (own.store.keys().files(), crate::store::seal::users_key_dir());
    keys.iter().chain(&own.secret_files).for_each(|file| mounts.add(file, Mount::Hidden));
    if let Some(dir) = key_dir {
        mounts.add_dir(&dir, Mount::Hidden);
        ["keyrings", "kwalletd"].iter().for_each(|name| mounts.add(dir.with_file_name(name), Mount::Hidden));
    }

    if let Some(dir) = users_policy().as_deref().and_then(Path::parent) {
        mounts.add_dir(dir, Mount::ReadOnly);
    }
    users_policy().iter().chain(&own.policy).for_each(|file| mounts.add(file, Mount::ReadOnly));
    cover_session(mounts);
}

fn cover_session(mounts: &mut Mounts) {
    let user = rustix::process::geteuid().as_raw();
    for base in temporary_dirs() {
        // From now on every `run` keeps its state in there, so one that starts later is hidden too.
        mounts.add_dir(state_dir::for_runs_in(&base), Mount::Hidden);
        // Through these, a program can type in the person's other windows.
        mounts.add(base.join(format!("tmux-{user}")), Mount::Hidden);
    }
    mounts.add("/run/screen", Mount::Hidden);
    if let Some(dir) = background::place().as_ref().and_then(|place| place.0.parent()) {
        mounts.add_dir(dir, Mount::Hidden);
    }
    for dir in runtime_dirs() {
        OF_SESSION.iter().for_each(|name| mounts.add(dir.join(name), Mount::Hidden));
    }
    let buses = env::var("DBUS_SESSION_BUS_ADDRESS").unwrap_or_default();
    for path in buses.split([';', ',', ':']).filter_map(|part| part.strip_prefix("path=")) {
        mounts.add(&*percent_decode_str(path).decode_utf8_lossy(), Mount::Hidden);
    }
}

/// That of this shell, and the usual one, which another shell of the user's may have.
fn runtime_dirs() -> impl Iterator<Item = PathBuf> {
    let usual = PathBuf::from(format!("/run/user/{}", rustix::process::geteuid().as_raw()));
    env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).into_iter().chain([usual]).filter(|dir| dir.is_dir())
}

fn temporary_dirs() -> std::collections::BTreeSet<PathBuf> {
    runtime_dirs()
        .chain([env::temp_dir(), "/tmp".into(), "/dev/shm".into()])
        .filter(|dir| dir.is_dir())
        .collect()
}

/// Hides the state directories of the user's proxies that run now, wherever they are. Each has a token, and an admin API.
pub fn cover_other_proxies(mounts: &mut Mounts) {
    let sockets = fs::read("/proc/net/unix").unwrap_or_default();
    let sockets = String::from_utf8_lossy(&sockets);
    let paths = sockets.lines().filter_map(|line| line.get(line.find('/')?..)?.strip_suffix("/admin.sock"));
    let runs = temporary_dirs().into_iter().flat_map(|base| state_dir::runs_in(&base));
    for dir in paths.map(PathBuf::from).chain(runs) {
        let lock = dir.join("lock").metadata();
        if lock.is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw()) {
            mounts.add(dir, Mount::Hidden);
        }
    }
}
