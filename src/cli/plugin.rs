//! The program as `kubectl pawl`. Its name decides, so a link to the one binary is all that kubectl needs.

use std::env;
use std::path::{Path, PathBuf};

use clap::{Arg, Command};

pub const PLUGIN: &str = "kubectl-pawl";
/// kubectl runs this with the words after `kubectl pawl`, of which the last is unfinished.
const COMPLETER: &str = "kubectl_complete-pawl";

pub fn is_plugin() -> bool {
    is_called(PLUGIN)
}

pub fn is_completer() -> bool {
    is_called(COMPLETER)
}

/// Whether this program is itself under that name, and no link to a client.
pub fn is_own_name(name: &str) -> bool {
    ["kubepawl", PLUGIN, COMPLETER].contains(&name)
}

fn is_called(name: &str) -> bool {
    env::args_os().next().is_some_and(|path| Path::new(&path).ends_with(name))
}

/// Puts the plugin's name in usage lines and examples.
pub fn renamed(command: Command) -> Command {
    fn with_examples(command: Command) -> Command {
        let example =
            command.get_after_help().map(|text| text.to_string().replace("kubepawl ", "kubectl pawl "));
        example.into_iter().fold(command, Command::after_help).mut_subcommands(with_examples)
    }
    let command = with_examples(command).bin_name("kubectl pawl");
    let example = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    command.after_help([vec![example], missing_step()].concat().join("\n"))
}

/// What someone who has only the plugin must do for the commands in our messages to work. Empty for all others.
/// Messages cannot name the plugin instead, since many come from a proxy that somebody else started.
pub fn missing_step() -> Vec<String> {
    let Some(plugin) = on_path(PLUGIN).filter(|_| is_plugin() && on_path("kubepawl").is_none()) else {
        return Vec::new();
    };
    let link = plugin.with_file_name("kubepawl");
    let link = link.to_string_lossy();
    let Ok(link) = shlex::try_quote(&link) else { return Vec::new() };
    vec![
        String::new(),
        "Messages and aliases call this program kubepawl, which is not on your PATH yet. To put it there:"
            .into(),
        format!("  ln -s {PLUGIN} {link}"),
    ]
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// One line for each candidate, and then Cobra's directive: `:4` for no file names, and `:0` to leave it to the
/// shell. clap_complete's engine for this is not stable.
pub fn complete(mut root: Command, words: &[String]) -> String {
    root.build();
    let (typed, finished) = words.split_last().map_or(("", words), |(last, rest)| (last, rest));
    let (mut command, mut awaited) = (&root, None);
    for word in finished {
        if awaited.take().is_some() {
            continue;
        } else if let Some(inner) = command.find_subcommand(word) {
            command = inner;
        } else if word == "--"
            || !word.starts_with('-') && command.get_arguments().any(Arg::is_trailing_var_arg_set)
        {
            // The rest is another program's.
            return ":0\n".into();
        } else {
            awaited = flag(command, word).filter(|flag| flag.get_action().takes_values());
        }
    }
    // After `--flag=`, the shell wants the value alone.
    let joined = typed.split_once('=').and_then(|(name, value)| Some((flag(command, name)?, value)));
    let (candidates, typed) = match joined.or(awaited.map(|flag| (flag, typed))) {
        Some((flag, typed)) => (values(flag), typed),
        None if typed.starts_with('-') => (flags(command), typed),
        None => (subcommands(command).chain(command.get_positionals().flat_map(values)).collect(), typed),
    };
    let directive = if candidates.is_empty() { ":0\n" } else { ":4\n" };
    let matching = candidates.iter().filter(|line| line.starts_with(typed));
    matching.map(|line| format!("{}\n", line.trim_end())).collect::<String>() + directive
}

fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| {
        flag.get_long().is_some_and(|long| word == format!("--{long}"))
            || flag.get_short().is_some_and(|short| word == format!("-{short}"))
    })
}

fn flags(command: &Command) -> Vec<String> {
    let shown = command.get_arguments().filter(|flag| !flag.is_hide_set());
    shown.filter_map(|flag| Some(described(&format!("--{}", flag.get_long()?), flag.get_help()))).collect()
}

fn subcommands(command: &Command) -> impl Iterator<Item = String> {
    let shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    shown.map(|inner| described(inner.get_name(), inner.get_about()))
}

fn values(argument: &Arg) -> Vec<String> {
    argument.get_possible_values().iter().map(|value| described(value.get_name(), value.get_help())).collect()
}

fn described(word: &str, help: Option<&clap::builder::StyledStr>) -> String {
    let help = help.map(ToString::to_string).unwrap_or_default();
    format!("{word}\t{}", help.lines().next().unwrap_or_default())
}
