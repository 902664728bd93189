//! The start-up scripts that keep a shell behind the proxy, and the values that they are given.

use std::ffi::OsStr;
use std::fs;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

/// A variable for a script: its name after `_kubepawl_`, and its words.
pub type List<'a> = (&'a str, &'a [&'a OsStr]);

/// How a shell assigns a list.
#[derive(Clone, Copy)]
pub enum Syntax {
    Bourne,
    Fish,
}

/// Writes scripts with their values in them, so that none has to be left in the environment.
pub struct Scripts<'a> {
    pub dir: PathBuf,
    exported: &'a [(&'a str, &'a Path)],
    removed: &'a [&'a str],
    address: IpAddr,
}

impl<'a> Scripts<'a> {
    pub fn new(
        state_dir: &Path,
        exported: &'a [(&'a str, &'a Path)],
        removed: &'a [&'a str],
        address: IpAddr,
    ) -> Self {
        Self { dir: state_dir.join("shell"), exported, removed, address }
    }

    /// Writes `body` below the lists `names`, `values`, `removed` and `address`, and those in `own`.
    pub fn write(&self, name: &str, syntax: Syntax, own: &[List<'_>], body: &str) -> anyhow::Result<PathBuf> {
        let (names, values): (Vec<_>, Vec<_>) =
            self.exported.iter().map(|(name, value)| (OsStr::new(name), value.as_os_str())).unzip();
        let (removed, address): (Vec<_>, _) =
            (self.removed.iter().map(OsStr::new).collect(), self.address.to_string());
        let shared: [List<'_>; _] =
            [("names", &names), ("values", &values), ("removed", &removed), ("address", &[address.as_ref()])];
        let mut text = Vec::new();
        for (name, words) in shared.iter().chain(own) {
            let (before, after) = match syntax {
                Syntax::Bourne => (format!("_kubepawl_{name}=("), ")\n"),
                Syntax::Fish => (format!("set -g _kubepawl_{name} "), "\n"),
            };
            let words = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()))?;
            text.extend([before.as_bytes(), &words, after.as_bytes()].concat());
        }
        text.extend(body.as_bytes());
        let path = self.dir.join(name);
        fs::create_dir_all(&self.dir)
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

/// Warns that with these options no script of ours runs after the user's start-up files.
pub fn warn_may_go_around_proxy(shell: &str) {
    crate::cli::output::note(&format!(
        "with these options, {shell} will go around the proxy if a start-up file sets KUBECONFIG"
    ));
}
