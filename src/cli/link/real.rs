//! Finds the program that a link stands for. That is never a link again, even by way of a version manager's shim.

use std::env;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::cli::links_dir;
use crate::cluster::crypto::sha256;
use crate::cluster::upstream::is_program;

/// Holds a [`Trail`], for the links that the real program may call.
const TRAIL: &str = "KUBEPAWL_LINK_TRAIL";
/// Plugins and scripts nest a few deep. More is a wrapper that calls the link with new arguments each time.
const MAX_DEPTH: usize = 32;

/// The program to run.
pub struct Real {
    pub path: PathBuf,
    name: String,
    before: Trail,
}

/// What the links above this one have run. A shim with no version of its own looks on `PATH`, finds the link again, and
/// calls it with the same arguments. The link then goes on to the next program of that name.
#[derive(Default, Serialize, Deserialize)]
struct Trail {
    /// A digest of the last command line.
    command: String,
    tried: Vec<String>,
    depth: usize,
}

impl Real {
    pub fn find(name: &str, args: &[OsString]) -> anyhow::Result<Option<Self>> {
        let mut before: Trail =
            env::var(TRAIL).ok().and_then(|it| serde_json::from_str(&it).ok()).unwrap_or_default();
        if before.command != digest(name, args) {
            before.tried.clear();
        }
        ensure!(before.depth < MAX_DEPTH, "{name} keeps calling itself; check what `which -a {name}` lists");
        let is_untried = |path: &PathBuf| !before.tried.iter().any(|tried| *tried == path.to_string_lossy());
        Ok(installed(name).find(is_untried).map(|path| Self { path, name: name.into(), before }))
    }

    /// The variable to set for the program, which gets these arguments.
    pub fn trail(&self, args: &[OsString]) -> (&'static str, String) {
        let tried = self.before.tried.iter().cloned().chain([self.path.to_string_lossy().into()]).collect();
        let trail = Trail { command: digest(&self.name, args), tried, depth: self.before.depth + 1 };
        (TRAIL, serde_json::to_string(&trail).unwrap_or_default())
    }
}

fn digest(name: &str, args: &[OsString]) -> String {
    let words: Vec<_> =
        [name.as_bytes()].into_iter().chain(args.iter().map(|it| it.as_encoded_bytes())).collect();
    sha256(&words.join(&0))[..16].into()
}

/// Each program of this name on `PATH`, but for links. What stands ahead of the links comes last, since that is a
/// wrapper which has just called us.
pub fn installed(name: &str) -> impl Iterator<Item = PathBuf> {
    let mut dirs = links_dir::search_path();
    let links = dirs.iter().position(|dir| links_dir::holds_links(dir));
    dirs.rotate_left(links.unwrap_or(0));
    let others = dirs.into_iter().filter(|dir| !links_dir::holds_links(dir));
    // An empty entry is the current directory.
    let files =
        others.map(move |dir| if dir.is_absolute() { dir } else { Path::new(".").join(dir) }.join(name));
    files.filter(|file| is_program(file) && !is_this_program(file))
}

pub fn is_this_program(file: &Path) -> bool {
    let id = |file: &Path| file.metadata().ok().map(|it| (it.dev(), it.ino()));
    env::current_exe().is_ok_and(|own| id(&own).is_some_and(|own| Some(own) == id(file)))
}
