//! A policy file that a flag names.

use std::path::Path;

use anyhow::Context;

use super::flags;
use crate::policy::Policy;
use crate::policy::read::{self, Invalid};

pub fn load(file: &Path) -> anyhow::Result<Policy> {
    load_with(file, read::from_bytes)
}

pub fn load_with<T>(file: &Path, parse: fn(&[u8]) -> Result<T, Invalid>) -> anyhow::Result<T> {
    let bytes =
        read::bytes_of(flags::open(file)?).with_context(|| format!("cannot read {}", file.display()))?;
    parse(&bytes).with_context(|| format!("the policy {} is invalid", file.display()))
}
