//! `kubepawl cache`.

use super::Flags;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Empty a running proxy's cache
    Flush,
}

pub async fn run(Args { command: Command::Flush, flags }: Args) -> anyhow::Result<()> {
    let held = flags.connect().await?.flush_cache(flags.context().unwrap_or_default()).await?;
    flags.output.print(&held, |held| vec![format!("flushed {} entries, {} bytes", held.entries, held.bytes)])
}
