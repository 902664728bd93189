//! `kubepawl budget`.

use super::Flags;
use super::connect::Budgets;
use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Reopen a limit: open its latch, and empty its window
    Reset {
        /// The limit's name in the policy
        name: String,
    },
}

pub async fn run(Args { command: Command::Reset { name }, flags }: Args) -> anyhow::Result<()> {
    let done = match flags.budgets().await? {
        Budgets::Proxy(mut client) => client.reset_budget(&name).await?,
        Budgets::Store(store) => {
            let done = store.reset(&name).await?;
            output::note(&format!(
                "no proxy is running here, so this changed what is stored for {}",
                store.cluster()
            ));
            done
        }
    };
    let was = if done["wasLatched"] == true { "was latched" } else { "was not latched" };
    flags.output.print(&done, |_| vec![format!("{name} {was}; it is open, and its window is empty")])
}
