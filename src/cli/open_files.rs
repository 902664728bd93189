//! The limit on open files. Its soft value is often 1,024 or less, for the sake of `select`.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises it as Go programs do, and returns what it was.
pub fn raise() -> Rlimit {
    let inherited = getrlimit(Resource::Nofile);
    // To the hard limit, or on macOS to `kern.maxfilesperproc`, which is often lower.
    _ = rlimit::increase_nofile_limit(u64::MAX);
    inherited
}

/// Runs `start` under the `inherited` limit, so that a child that it spawns does not get our raised one.
pub fn with_limit<T>(inherited: Rlimit, start: impl FnOnce() -> T) -> T {
    _ = setrlimit(Resource::Nofile, inherited);
    let started = start();
    raise();
    started
}
