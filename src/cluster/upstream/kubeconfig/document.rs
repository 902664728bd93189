//! One kubeconfig file. As in kubectl, YAML documents after the first do not count.

use std::path::Path;

use anyhow::Context;
use serde_json::Value;

use crate::k8s::kubeconfig::Config;
use crate::k8s::yaml;

pub fn read(file: &Path) -> anyhow::Result<Config> {
    let read = || Config::from_json(&yaml::parse_first(&std::fs::read(file)?)?);
    read().with_context(|| format!("cannot read the kubeconfig {}", file.display()))
}

/// Checked, but not typed: for changes and comparisons, which must lose no field that we do not know.
pub fn parse(bytes: &[u8]) -> anyhow::Result<Value> {
    let document = yaml::parse_first(bytes)?;
    Config::from_json(&document)?;
    Ok(document)
}
