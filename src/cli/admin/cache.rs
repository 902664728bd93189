//! `kubepawl cache`.

use super::Flags;
use super::sidecars::InNamespace;
use crate::admin::answers::Flushed;
use crate::admin::client::Client;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    sidecars: InNamespace,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Empty a running proxy's cache
    Flush,
}

pub async fn run(Args { command: Command::Flush, sidecars, flags }: Args) -> anyhow::Result<()> {
    let target = sidecars.target(&flags).await?;
    let flush = async |client: &mut Client| client.flush_cache(target.context(&flags)).await;
    let lines = |held: &Flushed| vec![format!("flushed {} entries, {} bytes", held.entries, held.bytes)];
    target.print(&flags, flush, lines).await
}
