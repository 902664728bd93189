//! Gives zsh a `ZDOTDIR` whose files each read the user's file of that name.

use std::env;
use std::ffi::{OsStr, OsString};

use tokio::process::Command;

use super::scripts::{Scripts, Syntax, warn_may_go_around_proxy};

/// What zsh's arguments say about the files that it reads.
#[derive(Default)]
struct Invocation {
    /// How many arguments are options, without the one that ends them.
    options: usize,
    no_rcs: bool,
    /// It is privileged, or emulates another shell.
    ignores_zdotdir: bool,
}

pub fn prepare(child: &mut Command, args: &[OsString], scripts: &Scripts<'_>) -> anyhow::Result<()> {
    let zsh = Invocation::parse(args);
    child.args(&args[..zsh.options]);
    if zsh.ignores_zdotdir {
        warn_may_go_around_proxy("zsh");
    } else {
        let users = env::var_os("ZDOTDIR");
        let rcs = if zsh.no_rcs { "no_rcs" } else { "rcs" };
        let lists = [
            ("dir", &[scripts.dir.as_os_str()][..]),
            ("zdotdir", &Vec::from_iter(users.as_deref())),
            ("rcs", &[rcs.as_ref()]),
        ];
        let body = |name| include_str!("read.zsh").replace("NAME", name);
        let first = [include_str!("start.zsh"), &body(".zshenv")].concat();
        scripts.write(".zshenv", Syntax::Bourne, &lists, &first)?;
        for name in [".zprofile", ".zshrc", ".zlogin"] {
            scripts.write(name, Syntax::Bourne, &[], &body(name))?;
        }
        // -f would skip our script. So `--rcs` overrides it, and the script turns the option off again.
        child.args(zsh.no_rcs.then_some("--rcs")).env("ZDOTDIR", &scripts.dir);
    }
    child.args(&args[zsh.options..]);
    Ok(())
}

impl Invocation {
    fn parse(args: &[OsString]) -> Self {
        let mut zsh = Self::default();
        let word = |index| args.get(index).map(OsString::as_os_str).and_then(OsStr::to_str);
        while let Some((sign @ ("-" | "+"), rest)) =
            word(zsh.options).and_then(|word| word.split_at_checked(1))
        {
            let on = sign == "-";
            let (letters, name) = match (rest.strip_prefix('-'), rest.split_once('o')) {
                (Some(name), _) => ("", Some(name)),
                (None, Some((letters, name))) => (letters, Some(name)),
                (None, None) => (rest, None),
            };
            if matches!(rest, "" | "-" | "b") {
                break;
            }
            zsh.options += 1;
            let mut name = name.map(str::to_lowercase).map(|name| name.replace(['_', '-'], ""));
            if let (Some(kind @ ("" | "emulate")), Some(value)) = (name.as_deref(), word(zsh.options)) {
                zsh.ignores_zdotdir |= kind == "emulate" && matches!(value, "sh" | "ksh" | "bash");
                name = Some(value.to_lowercase().replace('_', ""));
                zsh.options += 1;
            }
            if letters.contains('f') || name.as_deref() == Some("norcs") {
                zsh.no_rcs = on;
            } else if name.as_deref() == Some("rcs") {
                zsh.no_rcs = !on;
            }
            zsh.ignores_zdotdir |= on && (letters.contains('p') || name.as_deref() == Some("privileged"));
        }
        zsh
    }
}
