//! Finding and starting `bwrap`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::{Child, Command};

use super::seccomp;
use crate::cluster::upstream::find_program;

/// What every sandbox starts from: the whole machine, with no privileges even for root.
const BASE: [&str; 8] = ["--unshare-user", "--cap-drop", "ALL", "--dev-bind", "/", "/", "--proc", "/proc"];

/// The settings by which systems forbid user namespaces: each with the value that does, and one that does not.
const SWITCHES: [(&str, &str, &str); 3] = [
    ("user.max_user_namespaces", "0", "10000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
];

/// The program.
pub struct Bubblewrap(pub PathBuf);

/// A command line for it, and the files that it reads by their descriptors. They must stay open until it has started.
pub struct Invocation {
    pub command: Command,
    pub files: Vec<File>,
}

/// A sandbox around nothing. It shows whether there can be any, while its errors can still be told from a command's.
pub struct Trial(Bubblewrap, Child);

impl Trial {
    pub fn start() -> anyhow::Result<Self> {
        ensure!(cfg!(target_os = "linux"), "bubblewrap runs only on Linux");
        let found = find_program("bwrap").context("bwrap is not on PATH; install the package bubblewrap")?;
        let bubblewrap = Bubblewrap(found);
        // The real sandbox needs `--perms`, which a bubblewrap before 0.5 does not know.
        let hides_a_dir = ["--perms", "0700", "--tmpfs", "/dev"].map(OsString::from);
        let Invocation { mut command, files: _open } = bubblewrap.with(hides_a_dir.into())?;
        command
            .args(["/bin/sh", "-c", ":"])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        Ok(Self(bubblewrap, command.spawn().context("cannot run bwrap")?))
    }

    pub async fn passed(self) -> anyhow::Result<Bubblewrap> {
        let ended = self.1.wait_with_output().await?;
        if !ended.status.success() {
            let said = String::from_utf8_lossy(&ended.stderr);
            ensure!(!said.contains("Unknown option"), "bwrap is too old; install bubblewrap 0.5 or later");
            bail!("bubblewrap may not run here ({}); {}", said.lines().next().unwrap_or("it failed"), cure());
        }
        Ok(self.0)
    }
}

fn cure() -> String {
    let is_off = |(name, off, _): &&(&str, &str, &str)| {
        let value = std::fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/")));
        value.is_ok_and(|value| value.trim() == *off)
    };
    match SWITCHES.iter().find(is_off) {
        Some((name, _, on)) => format!("allow user namespaces, as root, with: sysctl -w {name}={on}"),
        None => "it needs user namespaces, which a container has only if its seccomp and AppArmor profiles allow them".into(),
    }
}

impl Bubblewrap {
    /// The command to run is still to be added. The options go in a file, where `ps` does not show them.
    pub fn with(&self, options: Vec<OsString>) -> io::Result<Invocation> {
        let (mut all, mut files) = (Vec::from(BASE.map(OsString::from)), Vec::new());
        match seccomp::no_typing() {
            Some(filter) => {
                let filter = inherited(&filter)?;
                all.extend(["--seccomp".into(), descriptor(&filter)]);
                files.push(filter);
            }
            // This stops typing too, at the price of job control.
            None => all.push("--new-session".into()),
        }
        let words = all.iter().chain(&options).flat_map(|word| [word.as_encoded_bytes(), b"\0"]);
        let options = inherited(&words.collect::<Vec<_>>().concat())?;
        let mut command = Command::new(&self.0);
        command.arg("--args").arg(descriptor(&options)).arg("--");
        files.push(options);
        Ok(Invocation { command, files })
    }
}

/// A file with no name, which a child inherits.
pub fn inherited(content: &[u8]) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    let mut file = File::from(rustix::fs::memfd_create("kubepawl", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let mut file = tempfile::tempfile()?;
    file.write_all(content)?;
    file.rewind()?;
    fcntl_setfd(&file, FdFlags::empty())?;
    Ok(file)
}

pub fn descriptor(file: &File) -> OsString {
    file.as_raw_fd().to_string().into()
}
