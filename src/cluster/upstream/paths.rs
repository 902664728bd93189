//! Paths, treated as Go treats them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

/// Without `.`, `..` and doubled slashes, going by the text alone and not by links.
pub fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        match (component, cleaned.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => _ = cleaned.pop(),
            _ => cleaned.push(component),
        }
    }
    cleaned
}

/// Whether it is a file that can be run.
pub fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// The program that a command names. One without a slash is looked up on `PATH`.
pub fn find_program(command: &str) -> Option<PathBuf> {
    let can_run = |file: &PathBuf| is_program(file);
    if command.contains('/') {
        return Some(clean(command.as_ref())).filter(can_run);
    }
    let found = std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(command)).find(can_run);
    // Go will not run what `PATH` finds by way of the current directory.
    found.filter(|file| file.is_absolute()).map(|file| clean(&file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleaning_goes_by_the_text() {
        for (path, expected) in
            [("/a//b/./../c/", "/a/c"), ("/../a", "/a"), ("./a", "a"), ("../../a", "../../a")]
        {
            assert_eq!(clean(path.as_ref()).as_os_str(), expected);
        }
    }
}
