//! The directory of links that goes first on `PATH`.
//!
//! Its name is a digest of its content, and it never changes. So shells that start together do not race, and a shell
//! that has fewer clients on its `PATH` takes no link away from another.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;

use crate::app::state_dir;
use crate::cluster::crypto::sha256;
use crate::store::create_private_dir;

/// The scripts that put the directory on `PATH`, for bash and zsh and for fish. The first also marks it as ours.
pub const SH_SCRIPT: &str = ".kubepawl.sh";
pub const FISH_SCRIPT: &str = ".kubepawl.fish";
const SCRIPTS: [(&str, &str); 2] =
    [(SH_SCRIPT, include_str!("path.sh")), (FISH_SCRIPT, include_str!("path.fish"))];

pub fn search_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

pub fn holds_links(dir: &Path) -> bool {
    dir.join(SH_SCRIPT).exists()
}

/// The names of the links, in order.
pub fn names_in(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

/// The directory in which each of `names` is a link to `program`.
pub fn make(program: &Path, names: &[&str]) -> anyhow::Result<PathBuf> {
    let parent =
        state_dir::users_own().context("there is no home directory; set XDG_STATE_HOME")?.join("links");
    let dir = parent.join(&sha256(format!("{:?}", (program, names, SCRIPTS)).as_bytes())[..12]);
    let fill = |dir: &Path| {
        for name in names.iter().filter(|name| !dir.join(name).is_symlink()) {
            symlink(program, dir.join(name))?;
        }
        let mut missing = SCRIPTS.iter().filter(|(name, _)| !dir.join(name).exists());
        missing.try_for_each(|(name, text)| fs::write(dir.join(name), text))
    };
    let make = || {
        if !dir.is_dir() {
            create_private_dir(&parent)?;
            let new = tempfile::tempdir_in(&parent)?;
            fill(new.path())?;
            // It fails if another shell was faster.
            _ = fs::rename(new.path(), &dir);
        }
        // Puts back what a cleaner of old files has taken.
        fill(&dir)
    };
    make().with_context(|| format!("cannot make the links in {}", dir.display()))?;
    Ok(dir)
}
