//! A policy file that a flag names.

use std::path::Path;

use anyhow::{Context, anyhow};

use super::flags;
use crate::policy::read::{self, Invalid};
use crate::policy::rules::section::choice;
use crate::policy::{Defaults, Policy};

/// As a new `run` would read it.
pub fn load(file: &Path) -> anyhow::Result<Policy> {
    let defaults = defaults()?;
    load_with(file, |bytes| defaults.read(bytes))
}

/// Those that a new `run` would have.
pub fn defaults() -> anyhow::Result<Defaults> {
    let named = std::env::var("KUBEPAWL_DEFAULTS").ok().filter(|name| !name.is_empty());
    named.map_or(Ok(Defaults::Personal), |name| {
        choice(&name).map_err(|why| anyhow!("KUBEPAWL_DEFAULTS: {why}"))
    })
}

pub fn load_with<T>(file: &Path, parse: impl Fn(&[u8]) -> Result<T, Invalid>) -> anyhow::Result<T> {
    let bytes =
        read::bytes_of(flags::open(file)?).with_context(|| format!("cannot read {}", file.display()))?;
    parse(&bytes).with_context(|| format!("the policy {} is invalid", file.display()))
}
