//! Which signals the process was started ignoring. `sigaction` tells that only to unsafe code.

use std::io::Read;
use std::process::{Command, Stdio};

/// Those of `signals` that are not ignored, or all if that cannot be told.
pub fn without(signals: &[i32]) -> Vec<i32> {
    from_proc(signals)
        .or_else(|| from_shell(Command::new("/bin/sh"), signals))
        .unwrap_or_else(|| signals.into())
}

/// Linux's way, which starts no process.
fn from_proc(signals: &[i32]) -> Option<Vec<i32>> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    let ignored = u64::from_str_radix(mask.trim(), 16).ok()?;
    Some(signals.iter().copied().filter(|signal| ignored >> (signal - 1) & 1 == 0).collect())
}

/// POSIX's way: a shell inherits what we ignore, and cannot trap it.
fn from_shell(mut shell: Command, signals: &[i32]) -> Option<Vec<i32>> {
    let script = r#"for n do trap "echo $n" "$n"; kill -"$n" $$; done; echo end"#;
    shell.args(["-c", script, "sh"]).args(signals.iter().map(i32::to_string)).env_clear();
    let mut shell = shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let mut trapped = String::new();
    let read = shell.stdout.take()?.read_to_string(&mut trapped);
    // There is no status to wait for if SIGCHLD is ignored.
    _ = shell.wait();
    read.ok()?;
    trapped.strip_suffix("end\n")?.lines().map(|line| line.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use signal_hook::consts::{SIGALRM, SIGTERM, SIGUSR1, SIGUSR2};

    use super::*;

    #[test]
    fn a_shell_tells_which_signals_it_was_started_ignoring() {
        // bash is macOS's /bin/sh.
        for shell in ["/bin/sh", "/bin/bash --posix"] {
            let mut ignoring = Command::new("/bin/sh");
            ignoring.args(["-c", &format!("trap '' USR1 ALRM; exec {shell} \"$@\""), "sh"]);
            let heard = from_shell(ignoring, &[SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]);
            assert_eq!(heard, Some(vec![SIGTERM, SIGUSR2]), "{shell}");
        }
    }

    #[test]
    fn a_shell_that_ends_early_tells_nothing() {
        assert_eq!(from_shell(Command::new("/usr/bin/true"), &[SIGTERM]), None);
    }
}
