//! The standard input of a kubectl that we start.

use std::io::{self, Write};
use std::process::Stdio;

use bytes::Bytes;

/// For the question of `--interactive`, which a kuberc may add.
pub const YES: &[u8] = b"y\n";

pub fn piped(input: Bytes) -> io::Result<Stdio> {
    let (reader, mut writer) = io::pipe()?;
    std::thread::Builder::new().spawn(move || writer.write_all(&input))?;
    Ok(reader.into())
}
