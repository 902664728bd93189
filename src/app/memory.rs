//! How much memory a sidecar's container has, and whether its files count against that.

use std::path::Path;

use crate::policy::ceilings::Ceilings;

/// A container's own limit under cgroups v2, and under v1.
const LIMIT_FILES: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
/// v1 has a number near 2^63 for none.
const NO_LIMIT: u64 = 1 << 50;
const TMPFS_MAGIC: i128 = 0x0102_1994;

pub fn ceilings(state_dir: &Path) -> Ceilings {
    let limit = LIMIT_FILES.iter().find_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok());
    // The directory may not have been made yet.
    let volume = state_dir.ancestors().find_map(|dir| rustix::fs::statfs(dir).ok());
    let is_in_memory = volume.is_some_and(|volume| i128::from(volume.f_type) == TMPFS_MAGIC);
    Ceilings::new(limit.filter(|limit| *limit < NO_LIMIT), is_in_memory)
}
