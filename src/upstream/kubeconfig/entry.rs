//! A named cluster, user or context, and the files that it refers to.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::document::decode_base64;
use crate::k8s::yaml::flat::Part;
use crate::upstream::paths::clean;
use crate::upstream::target::Target;

/// An entry, and the kubeconfig that it came from. Its fields have the right types.
pub struct Entry<'a> {
    pub fields: Part<'a>,
    pub kind: &'static str,
    pub name: &'a str,
    pub file: &'a Path,
}

impl<'a> Entry<'a> {
    /// A field that is set, and not empty.
    pub fn text(&self, key: &str) -> Option<&'a str> {
        Some(self.fields.get(key).text()).filter(|text| !text.is_empty())
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.text(key).map(|path| self.resolve(path))
    }

    /// A relative path starts at the kubeconfig that names it.
    pub fn resolve(&self, path: &str) -> PathBuf {
        if Path::new(path).is_absolute() { path.into() } else { clean(&self.file.with_file_name(path)) }
    }

    /// PEM that is given inline as `KEY-data`, or in the file `KEY`.
    pub fn pem(&self, key: &str, target: &mut Target) -> anyhow::Result<Option<Vec<u8>>> {
        let inline = self.text(&format!("{key}-data")).and_then(decode_base64);
        let Some(file) = self.path(key) else { return Ok(inline) };
        ensure!(inline.is_none(), "{self} has both {key} and {key}-data; remove one");
        target.read(file).map(Some).with_context(|| format!("{key} of {self}"))
    }
}

impl fmt::Display for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} in {}", self.kind, self.name, self.file.display())
    }
}
