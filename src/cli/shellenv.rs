//! `kubepawl shellenv`.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::link::{clients, real};
use super::{links_dir, output, plugin};

// The arguments of `shellenv`.
#[derive(clap::Args)]
#[command(after_help = "Add to your shell's start-up file: eval \"$(kubepawl shellenv)\"")]
pub struct Args {
    /// Link this program too, which must obey KUBECONFIG; may be repeated
    #[arg(long, value_name = "NAME", value_parser = program_name)]
    link: Vec<String>,
}

fn program_name(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.starts_with('.') || name.contains('/') || plugin::is_own_name(name) {
        return Err("expected the name of another program on PATH, with no directory");
    }
    Ok(name.into())
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut names: Vec<_> = clients::USUAL.into_iter().chain(args.link.iter().map(String::as_str)).collect();
    names.sort_unstable();
    names.dedup();
    names.retain(|name| real::installed(name).next().is_some());
    let dir = links_dir::make(&lasting_path()?, &names)?;
    let dir = dir.to_str().with_context(|| format!("{} is not UTF-8; set XDG_STATE_HOME", dir.display()))?;
    ensure!(!dir.contains(':'), "{dir} has a colon, so it cannot be on PATH; set XDG_STATE_HOME");
    let [sh, fish] =
        [links_dir::SH_SCRIPT, links_dir::FISH_SCRIPT].map(|name| format!("\"$KUBEPAWL_LINKS/{name}\""));
    // Every shell can read this, so we need not guess which one asks. Only fish has `contains` built in.
    output::raw(&format!(
        "export KUBEPAWL_LINKS={};\nbuiltin contains fish fish 2>/dev/null && source {fish} || . {sh};\n",
        quote(dir)
    ))
}

/// This program as `PATH` has it. Package managers keep that name across upgrades, and remove the file behind it.
fn lasting_path() -> std::io::Result<PathBuf> {
    let mut named = ["kubepawl", plugin::PLUGIN]
        .into_iter()
        .flat_map(|name| links_dir::search_path().into_iter().map(move |dir| dir.join(name)));
    named.find(|file| file.is_absolute() && real::is_this_program(file)).map_or_else(env::current_exe, Ok)
}

/// For fish too, where a backslash is special between single quotes.
fn quote(text: &str) -> String {
    let escaped = text.chars().map(|c| if matches!(c, '\'' | '\\') { format!("'\\{c}'") } else { c.into() });
    format!("'{}'", escaped.collect::<String>())
}
