//! The limit on open files. Its soft value is often 1,024 or less, for the sake of `select`.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises it as Go programs do, and returns what it was.
pub fn raise() -> Rlimit {
    let inherited = getrlimit(Resource::Nofile);
    // macOS has no hard limit, and yet refuses more than this.
    let current = inherited.maximum.or(inherited.current.map(|current| current.max(10_240)));
    _ = setrlimit(Resource::Nofile, Rlimit { current, ..inherited });
    inherited
}

/// A child that `start` starts gets `inherited`.
pub fn under<T>(inherited: Rlimit, start: impl FnOnce() -> T) -> T {
    _ = setrlimit(Resource::Nofile, inherited);
    let started = start();
    raise();
    started
}
