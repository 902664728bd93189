//! The ways in which a confined command's files differ from ours, as bubblewrap's options.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use crate::store::create_private_dir;

/// What is done to a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    /// A directory is an empty one of the command's own. Anything else cannot be opened.
    Hidden,
    ReadOnly,
    /// This is there in its place, and can be written. It may be the path itself, inside a hidden directory.
    Shows(PathBuf),
}

/// By path, with no link in it. So a directory comes before what is in it.
#[derive(Clone, Default)]
pub struct Mounts(pub BTreeMap<PathBuf, Mount>);

impl Mounts {
    /// Applies to what the path leads to, if it leads anywhere. The first mount of a path stands.
    pub fn add(&mut self, path: impl AsRef<Path>, mount: Mount) {
        if let Ok(real) = path.as_ref().canonicalize() {
            self.0.entry(real).or_insert(mount);
        }
    }

    /// Makes the directory first, since one that is made later would not be covered.
    pub fn add_dir(&mut self, dir: impl AsRef<Path>, mount: Mount) {
        _ = create_private_dir(dir.as_ref());
        self.add(dir, mount);
    }

    /// For a name in a hidden directory. Outside, it may be a link, or not be there.
    pub fn add_inside(&mut self, path: &Path, mount: Mount) {
        let dir = path.parent().and_then(|dir| dir.canonicalize().ok());
        if let Some(path) = dir.zip(path.file_name()).map(|(dir, name)| dir.join(name))
            && self.hidden_around(&path).is_some()
        {
            self.0.entry(path).or_insert(mount);
        }
    }

    /// Lets a name in a hidden directory be as it is outside.
    pub fn keep(&mut self, path: &Path) {
        if path.exists() {
            self.add_inside(path, Mount::Shows(path.into()));
        }
    }

    /// The hidden directory that a path is in, unless something between the two is shown again.
    pub fn hidden_around<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let nearest = path.ancestors().skip(1).find(|dir| self.0.contains_key(*dir));
        nearest.filter(|dir| self.0[*dir] == Mount::Hidden)
    }

    /// A mount point cannot be renamed, but a directory above it can. What is then put at the old path would be taken for
    /// the policy, and the next sandbox would cover the wrong files. So each such directory is made a mount point too.
    pub fn pins(&self) -> Vec<OsString> {
        let above = self.0.keys().flat_map(|path| path.ancestors().skip(1));
        let can_be_renamed = |dir: &&Path| {
            !dir.ancestors().any(|dir| self.0.contains_key(dir))
                && dir.parent().is_some_and(|parent| access(parent, Access::WRITE_OK).is_ok())
        };
        let dirs = above.collect::<BTreeSet<_>>().into_iter().filter(can_be_renamed);
        dirs.flat_map(|dir| [OsStr::new("--dev-bind-try"), dir.as_ref(), dir.as_ref()])
            .map(Into::into)
            .collect()
    }

    pub fn options(&self) -> Vec<OsString> {
        let mut options = Vec::<OsString>::new();
        for (path, mount) in &self.0 {
            let (words, source): (&[&str], _) = match mount {
                Mount::Hidden if self.hidden_around(path).is_some() || !path.exists() => continue,
                Mount::Hidden if path.is_dir() => (&["--perms", "0700", "--tmpfs"], None),
                // A bound device cannot be opened.
                Mount::Hidden => (&["--ro-bind", "/dev/null"], None),
                Mount::ReadOnly => (&["--ro-bind-try"], Some(path)),
                Mount::Shows(source) => (&["--bind"], Some(source)),
            };
            options
                .extend(words.iter().map(Into::into).chain(source.into_iter().chain([path]).map(Into::into)));
        }
        options
    }
}
