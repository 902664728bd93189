//! The `kubepawl` binary.

use std::io::Write;
use std::process::ExitCode;

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let ending = kubepawl::main();
    let code = (0..=u8::MAX).find(|code| ExitCode::from(*code) == ending).unwrap_or(1);
    _ = std::io::stdout().flush();
    // Without C's destructors: after aws-lc's, a thread that is still making a key or a handshake aborts the process.
    signal_hook::low_level::exit(code.into())
}
