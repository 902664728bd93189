//! Finds the process at the other end of a local connection. Only Linux has `/proc` to tell.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A process that has a connection to the proxy.
pub struct Peer {
    /// Its directory in `/proc`.
    pub dir: PathBuf,
    /// The program and its arguments.
    pub words: Vec<OsString>,
}

/// It blocks. `None` for another user's process too.
pub fn behind(client: SocketAddr) -> Option<Peer> {
    let table = File::open(if client.is_ipv4() { "/proc/net/tcp" } else { "/proc/net/tcp6" }).ok()?;
    let port = format!(":{:04X}", client.port());
    let sockets = BufReader::new(table).lines().map_while(Result::ok).filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, local, _, _, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        local.ends_with(&port).then(|| PathBuf::from(format!("socket:[{inode}]")))
    });
    let sockets: Vec<_> = sockets.collect();
    let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
    let ids: Vec<u32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    // The newest first, since it has most likely just started.
    let dir = ids.iter().rev().map(|id| PathBuf::from(format!("/proc/{id}"))).find(|dir| {
        let mut open = fs::read_dir(dir.join("fd")).into_iter().flatten().flatten();
        open.any(|file| fs::read_link(file.path()).is_ok_and(|target| sockets.contains(&target)))
    })?;
    Some(Peer { words: words(&dir.join("cmdline"))?, dir })
}

/// The content of `cmdline` or `environ`.
pub fn words(file: &Path) -> Option<Vec<OsString>> {
    let bytes = fs::read(file).ok()?;
    Some(
        bytes
            .strip_suffix(b"\0")?
            .split(|byte| *byte == 0)
            .map(|word| OsStr::from_bytes(word).into())
            .collect(),
    )
}
