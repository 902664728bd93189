//! `kubepawl budget`.

use super::Flags;
use super::connect::Budgets;
use super::offline::Offline;
use crate::admin::client::Locked;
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
    flags.check_is_not_locked()?;
    let in_store = async |store: Offline, why: &str| {
        let done = store.reset(&name).await?;
        output::note(&format!("{why}, so this changed what is stored for {}", store.cluster()));
        anyhow::Ok(done)
    };
    let done = match flags.budgets().await? {
        Budgets::Proxy(mut client) => match client.reset_budget(&name).await {
            Err(error) if error.is::<Locked>() => {
                in_store(flags.past_the_lock().await?, "the proxy is locked").await?
            }
            other => other?,
        },
        Budgets::Store(store) => in_store(store, "no proxy is running here").await?,
    };
    let was = if done["wasLatched"] == true { "was latched" } else { "was not latched" };
    flags.output.print(&done, |_| vec![format!("{name} {was}; it is open, and its window is empty")])
}
