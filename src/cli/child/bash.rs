//! Makes bash read `start.bash`, which in turn reads the user's start-up files.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use tokio::process::Command;

use super::scripts::{Scripts, Syntax, warn_may_go_around_proxy};

/// What bash's arguments say about the files that it reads.
#[derive(Default)]
struct Invocation<'a> {
    /// How many arguments are long options, which bash takes only before the others.
    long: usize,
    rcfile: Option<&'a OsStr>,
    interactive: bool,
    login: bool,
    no_profile: bool,
    no_rc: bool,
    posix: bool,
    privileged: bool,
}

pub fn prepare(child: &mut Command, args: &[OsString], scripts: &Scripts<'_>) -> anyhow::Result<()> {
    let bash = Invocation::parse(args, io::stdin().is_terminal() && io::stderr().is_terminal());
    // `hook` is `ENV` or `BASH_ENV`. We may point it at our script, which then restores the user's value.
    let write = |name, hook: &str, steps: &[(bool, &str)]| {
        let steps: Vec<_> = steps.iter().filter(|(due, _)| *due).map(|(_, step)| OsStr::new(step)).collect();
        let value = env::var_os(hook);
        let hook: Vec<_> = [OsStr::new(hook)].into_iter().chain(value.as_deref()).collect();
        let rcfile = [bash.rcfile.unwrap_or("~/.bashrc".as_ref())];
        let lists = [("steps", &steps[..]), ("hook", &hook), ("rcfile", &rcfile)];
        scripts.write(name, Syntax::Bourne, &lists, include_str!("start.bash"))
    };
    let profile = bash.login && !bash.no_profile && !bash.posix;
    let reads_rc = !bash.login && !bash.no_rc && !bash.posix;

    child.args(&args[..bash.long]);
    if reads_rc {
        // Even with -c, bash reads this file in place of BASH_ENV if it believes that sshd started it.
        child.arg("--rcfile").arg(write("bashrc", "BASH_ENV", &[(true, "rc")])?);
    }
    if bash.privileged {
        // With -p, bash ignores both ENV and BASH_ENV.
        if profile {
            warn_may_go_around_proxy("bash");
        }
    } else if bash.interactive && !reads_rc {
        // A login or --norc shell ignores --rcfile. Only in POSIX mode does it read a file of our choosing, from ENV.
        let steps = [(!bash.posix, "leave-posix"), (profile, "profile"), (bash.posix, "hook")];
        child.args(["--noprofile", "--posix"]).env("ENV", unexpanded(&write("env", "ENV", &steps)?));
    } else if !bash.interactive && !bash.posix && (profile || env::var_os("BASH_ENV").is_some()) {
        // Our script reads the profile itself. If bash did, the profile could replace BASH_ENV before it is read.
        let script = write("env", "BASH_ENV", &[(profile, "profile"), (true, "hook")])?;
        child.arg("--noprofile").env("BASH_ENV", unexpanded(&script));
    }
    child.args(&args[bash.long..]);
    Ok(())
}

impl<'a> Invocation<'a> {
    fn parse(args: &'a [OsString], at_terminal: bool) -> Self {
        let mut bash = Self {
            posix: env::var_os("POSIXLY_CORRECT").is_some()
                || env::var("SHELLOPTS").is_ok_and(|set| set.split(':').any(|name| name == "posix")),
            ..Self::default()
        };
        while let Some(word) = args.get(bash.long).and_then(|word| word.to_str()) {
            // One dash will do for a long option.
            match word.strip_prefix("--").or(word.strip_prefix('-')) {
                Some("rcfile" | "init-file") => {
                    let Some(file) = args.get(bash.long + 1) else { break };
                    bash.rcfile = Some(file);
                    bash.long += 1;
                }
                Some("login") => bash.login = true,
                Some("noprofile") => bash.no_profile = true,
                Some("norc") => bash.no_rc = true,
                Some("posix") => bash.posix = true,
                Some("debug" | "debugger" | "noediting" | "restricted" | "verbose") => {}
                Some(name) if word.starts_with("--") && !name.is_empty() => {}
                _ => break,
            }
            bash.long += 1;
        }

        let mut rest = args[bash.long..].iter().map(|word| word.as_bytes()).peekable();
        let (mut has_command, mut reads_stdin) = (false, false);
        while let Some([sign, letters @ ..]) = rest.next_if(|word| matches!(word, [b'-' | b'+', ..])) {
            if matches!(letters, b"" | b"-") {
                break;
            }
            let on = *sign == b'-';
            for letter in letters {
                let name = if b"oO".contains(letter) { rest.next() } else { None };
                match (letter, name) {
                    (b'c', _) => has_command = true,
                    (b's', _) => reads_stdin = true,
                    (b'l', _) => bash.login = true,
                    (b'i', _) => bash.interactive = on,
                    (b'p', _) | (b'o', Some(b"privileged")) => bash.privileged = on,
                    (b'o', Some(b"posix")) => bash.posix = on,
                    _ => {}
                }
            }
        }
        bash.interactive |= at_terminal && !has_command && (reads_stdin || rest.next().is_none());
        bash
    }
}

/// bash expands `ENV` and `BASH_ENV` as if they were in double quotes.
fn unexpanded(path: &Path) -> OsString {
    let escaped = |byte: &u8| b"\\$`\"".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
    OsString::from_vec(path.as_os_str().as_bytes().iter().flat_map(escaped).collect())
}
