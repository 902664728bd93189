//! A hash for counters, where a collision only miscounts. What guards a right takes `caller::digest`.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use foldhash::quality::RandomState;

pub(super) static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);

pub fn quick_hash(value: impl Hash) -> u64 {
    SEED.hash_one(value)
}
