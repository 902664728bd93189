//! A kubeconfig in a pipe, as from `<(...)`. It can be read only once, and a proxy reads its kubeconfig again and again.

use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::app::state_dir;

/// Private copies of the pipes, which go when this is dropped.
pub struct Copies {
    /// All the files, as in `KUBECONFIG`, with each copy in its pipe's place.
    pub list: PathBuf,
    _files: Vec<NamedTempFile>,
}

/// Whether the flag names a pipe, or with no flag `KUBECONFIG` does.
pub fn is_any_named(flag: Option<&Path>) -> bool {
    named(flag).iter().any(|file| is_pipe(file))
}

pub fn copy(flag: Option<&Path>) -> anyhow::Result<Copies> {
    let (mut list, mut files) = (named(flag), Vec::new());
    for file in list.iter_mut().filter(|file| is_pipe(file)) {
        let mut copy = NamedTempFile::new_in(state_dir::for_a_links_files())?;
        fs::read(&file)
            .and_then(|content| copy.write_all(&content))
            .with_context(|| format!("cannot read the kubeconfig {}", file.display()))?;
        *file = copy.path().into();
        files.push(copy);
    }
    Ok(Copies { list: env::join_paths(list)?.into(), _files: files })
}

fn named(flag: Option<&Path>) -> Vec<PathBuf> {
    match flag {
        Some(file) => vec![file.into()],
        None => env::split_paths(&env::var_os("KUBECONFIG").unwrap_or_default()).collect(),
    }
}

fn is_pipe(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.file_type().is_fifo())
}
