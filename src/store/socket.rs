//! Unix sockets in a state directory, however long its path is.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// A socket's address holds about 100 bytes, so a longer path is reached through another name for its directory.
pub fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (Some(dir), Some(name), 101..) = (path.parent(), path.file_name(), path.as_os_str().len()) else {
        return act(path);
    };
    let dir = std::path::absolute(Path::new(".").join(dir))?;
    let open = File::open(&dir)?;
    // On Linux, /proc gives an open directory a short name. That works even in a container with nowhere to write.
    match PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd())) {
        short if short.is_dir() => act(&short.join(name)),
        _ => with_link_to(&dir, |short| act(&short.join(name))),
    }
}

/// The link is in a private directory, and in /tmp because TMPDIR may be long too.
fn with_link_to<T>(dir: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let mut private = tempfile::Builder::new();
    private.prefix("kubepawl-").permissions(Permissions::from_mode(0o700));
    let private = private.tempdir_in("/tmp").or_else(|_| private.tempdir())?;
    let link = private.path().join("d");
    symlink(dir, &link)?;
    act(&link)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn without_proc_a_socket_at_a_long_path_is_reached_through_a_link_that_then_goes() {
        let dir = tempfile::Builder::new().prefix(&"long".repeat(40)).tempdir().unwrap();
        let socket = dir.path().join("admin.sock");
        assert!(UnixListener::bind(&socket).is_err());
        let bind = |short: &Path| Ok((UnixListener::bind(short.join("admin.sock"))?, short.to_owned()));
        let (_listener, link) = with_link_to(dir.path(), bind).unwrap();
        assert!(socket.exists() && !link.parent().unwrap().exists());
        with_link_to(dir.path(), |short| UnixStream::connect(short.join("admin.sock"))).unwrap();
    }
}
