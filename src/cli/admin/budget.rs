//! `kubepawl budget`.

use anyhow::Context;

use super::Flags;
use super::connect::Budgets;
use super::offline::Offline;
use crate::admin::answers::Reset;
use crate::admin::client::Locked;
use crate::cli::output;
use crate::proxy::budget::lease::Leases;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Let deletes through a limit again, and start its count from zero
    Reset {
        /// The limit's name in the policy
        name: String,
        /// For a shared limit: change its Lease in this namespace, with your own credentials
        #[arg(short, long)]
        namespace: Option<String>,
    },
}

pub async fn run(Args { command: Command::Reset { name, namespace }, flags }: Args) -> anyhow::Result<()> {
    flags.check_is_not_locked()?;
    let in_store = async |store: Offline, why: &str| {
        let done = store.reset(&name).await?;
        output::note(&format!("{why}, so this changed what is stored for {}", store.cluster()));
        anyhow::Ok(done)
    };
    if let Some(namespace) = namespace {
        let upstream = flags.upstream().await?;
        let was_latched =
            Leases::new(&upstream, &namespace).reset(&name).await.map_err(anyhow::Error::msg)?;
        let was_latched =
            was_latched.with_context(|| format!("namespace {namespace} has no Lease kubepawl-{name}"))?;
        return print(&flags, &Reset { name, was_latched });
    }
    let done = match flags.budgets().await? {
        Budgets::Proxy(mut client) => match client.reset_budget(&name).await {
            Err(error) if error.is::<Locked>() => {
                in_store(flags.store_of_locked_proxy().await?, "the proxy is locked").await?
            }
            other => other?,
        },
        Budgets::Store(store) => in_store(store, "no proxy was reached").await?,
    };
    print(&flags, &done)
}

fn print(flags: &Flags, done: &Reset) -> anyhow::Result<()> {
    let was = if done.was_latched { "was latched" } else { "was not latched" };
    flags.output.print(done, |_| vec![format!("{} {was}; it is open, and its window is empty", done.name)])
}
