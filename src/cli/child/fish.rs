//! Makes fish read `start.fish` after the user's configuration.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use tokio::process::Command;

use super::scripts::{Scripts, Syntax};

pub fn prepare(child: &mut Command, args: &[OsString], scripts: &Scripts<'_>) -> anyhow::Result<()> {
    let script = scripts.write("start.fish", Syntax::Fish, &[], include_str!("start.fish"))?;
    let source = shlex::bytes::try_join([b"source", script.as_os_str().as_bytes()])?;
    child.arg("--init-command").arg(OsString::from_vec(source)).args(args);
    Ok(())
}
