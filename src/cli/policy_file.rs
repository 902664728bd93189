//! A policy file that a flag names.

use std::path::Path;

use anyhow::Context;

use super::flags;
use crate::policy::read::{self, Invalid};
use crate::policy::{Defaults, Policy};
use crate::text::keyword::Keyword;

/// As a new `run` would read it.
pub fn load(file: &Path) -> anyhow::Result<Policy> {
    load_with(file, |bytes| defaults().read(bytes))
}

/// Those that a new `run` would have.
pub fn defaults() -> Defaults {
    let named = std::env::var("KUBEPAWL_DEFAULTS").ok();
    named.and_then(|name| Defaults::parse(&name)).unwrap_or(Defaults::Personal)
}

pub fn load_with<T>(file: &Path, parse: impl Fn(&[u8]) -> Result<T, Invalid>) -> anyhow::Result<T> {
    let bytes =
        read::bytes_of(flags::open(file)?).with_context(|| format!("cannot read {}", file.display()))?;
    parse(&bytes).with_context(|| format!("the policy {} is invalid", file.display()))
}
