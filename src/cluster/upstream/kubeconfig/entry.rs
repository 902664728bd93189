//! A named cluster, user or context, and the files that it refers to.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::cluster::upstream::paths::clean;
use crate::cluster::upstream::target::Target;
use crate::k8s::kubeconfig::decode_base64;

/// An entry, and the kubeconfig that it came from.
pub struct Entry<'a, T> {
    pub fields: &'a T,
    pub kind: &'static str,
    pub name: &'a str,
    pub file: &'a Path,
}

/// `None` for a field that is empty, which to kubectl is one that is not set.
pub fn if_set(field: &str) -> Option<&str> {
    Some(field).filter(|text| !text.is_empty())
}

impl<T> Entry<'_, T> {
    /// A relative path starts at the kubeconfig that names it.
    pub fn resolve(&self, path: &str) -> PathBuf {
        if Path::new(path).is_absolute() { path.into() } else { clean(&self.file.with_file_name(path)) }
    }

    /// PEM that is in the file that `KEY` names, or inline as `KEY-data`.
    pub fn pem(
        &self,
        key: &str,
        file: &str,
        data: &str,
        target: &mut Target,
    ) -> anyhow::Result<Option<Vec<u8>>> {
        let inline = if_set(data).and_then(decode_base64);
        let Some(file) = if_set(file) else { return Ok(inline) };
        ensure!(inline.is_none(), "{self} has both {key} and {key}-data; remove one");
        target.read(self.resolve(file)).map(Some).with_context(|| format!("{key} of {self}"))
    }
}

impl<T> fmt::Display for Entry<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} in {}", self.kind, self.name, self.file.display())
    }
}
