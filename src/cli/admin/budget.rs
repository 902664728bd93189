//! `kubepawl budget`.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde_json::json;

use super::Flags;
use super::connect::Budgets;
use super::fleet_output;
use super::offline::Offline;
use super::sidecars::{Choice, Fleet, Target};
use crate::admin::answers::Reset;
use crate::admin::client::{Client, Locked, NoSuchLimit};
use crate::cli::output;
use crate::k8s::owner;
use crate::proxy::budget::lease::Leases;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    sidecars: Choice,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Let deletes through a limit again, and start its count from zero
    Reset {
        /// The limit's name in the policy
        name: String,
        /// The namespace of --pod or --fleet. Alone, it changes a shared limit's Lease there, with your own credentials
        #[arg(short, long)]
        namespace: Option<String>,
    },
}

pub async fn run(
    Args { command: Command::Reset { name, namespace }, sidecars, flags }: Args,
) -> anyhow::Result<()> {
    flags.check_is_not_locked()?;
    let done = match namespace.as_deref() {
        Some(namespace) if !sidecars.names_sidecars() => in_lease(&flags, name, namespace, &sidecars).await?,
        namespace => match sidecars.target(&flags, namespace).await? {
            Target::Local => locally(&flags, &name).await?,
            Target::Fleet(fleet) => return in_fleet(&flags, &name, &fleet).await,
            pod => return pod.print(&flags, async |client| client.reset_budget(&name).await, lines).await,
        },
    };
    flags.output.print(&done, lines)
}

fn lines(done: &Reset) -> Vec<String> {
    let was = if done.was_latched { "was latched" } else { "was not latched" };
    vec![format!("{} {was}; it is open, and its window is empty", done.name)]
}

async fn locally(flags: &Flags, name: &str) -> anyhow::Result<Reset> {
    let in_store = async |store: Offline, why: &str| {
        let done = store.reset(name).await?;
        output::note(&format!("{why}, so this changed what is stored for {}", store.cluster()));
        anyhow::Ok(done)
    };
    match flags.budgets().await? {
        Budgets::Proxy(mut client) => match client.reset_budget(name).await {
            Err(error) if error.is::<Locked>() => {
                in_store(flags.store_of_locked_proxy().await?, "the proxy is locked").await
            }
            other => other,
        },
        Budgets::Store(store) => in_store(store, "no proxy was reached").await,
    }
}

async fn in_lease(flags: &Flags, name: String, namespace: &str, choice: &Choice) -> anyhow::Result<Reset> {
    let (upstream, workload) = (flags.upstream().await?, choice.workload.as_deref());
    let was_latched = Leases::new(&upstream, namespace).reset(&name, workload).await?.with_context(|| {
        let count = workload.map_or(String::new(), |workload| format!(" with a count for {workload}"));
        format!("namespace {namespace} has no Lease kubepawl-{name}{count}; for a limit that each pod counts, add --fleet")
    })?;
    Ok(Reset { name, was_latched })
}

/// The Leases come first, since a runaway is often scaled to 0 before its limit is reopened. Each pod may also have a
/// latch of its own.
async fn in_fleet(flags: &Flags, name: &str, fleet: &Fleet) -> anyhow::Result<()> {
    let shut = Leases::new(&fleet.upstream, &fleet.namespace).shut().await.unwrap_or_else(|failure| {
        output::note(&format!(
            "only running pods are reset, since Leases cannot be listed: {}",
            failure.briefly()
        ));
        Vec::new()
    });
    let shut = shut.into_iter().filter(|it| it.limit == name && fleet.has_latch(it));
    let mut opened = BTreeSet::new();
    for latch in shut {
        match Leases::new(&fleet.upstream, &latch.namespace).reset(name, Some(&latch.workload)).await {
            Ok(_) => _ = opened.insert((latch.namespace, latch.workload)),
            // A sidecar may have the right that the person lacks.
            Err(error) => output::note(&format!("only running pods are reset, since {error}")),
        }
    }
    let mut answers = fleet.ask_each(async |client: &mut Client| client.reset_budget(name).await).await?;
    // Namespaces may have limits of their own, so it is a mistake only if no pod knows the name.
    let lacks_it =
        |answer: &anyhow::Result<Reset>| answer.as_ref().is_err_and(|error| error.is::<NoSuchLimit>());
    let unknown: Vec<_> = answers.extract_if(.., |(_, answer)| lacks_it(answer)).collect();
    if answers.is_empty() && opened.is_empty() {
        unknown.into_iter().take(1).try_for_each(|(_, answer)| answer.map(drop))?;
    }
    ensure!(
        !answers.is_empty() || !opened.is_empty(),
        "no pod {} has the sidecar, and {name} is not latched there",
        fleet.place()
    );
    let latched = answers.iter().filter(|(_, answer)| answer.as_ref().is_ok_and(|it| it.was_latched));
    opened.extend(latched.map(|(member, _)| (member.pod.namespace.clone(), member.workload.clone())));
    let listed: Vec<_> = opened
        .iter()
        .map(|(namespace, workload)| json!({"namespace": namespace, "workload": workload}))
        .collect();
    flags.output.print(
        &json!({"name": name, "opened": listed, "pods": fleet_output::as_json(&answers)}),
        |_| {
            let line = |(namespace, workload): &(String, String)| {
                let whom = if workload.is_empty() { "every workload" } else { owner::name_of(workload) };
                format!("{name} was latched for {whom} in {namespace}; it is open")
            };
            let count = answers.iter().filter(|(_, answer)| answer.is_ok()).count();
            let start =
                if opened.is_empty() { format!("{name} was not latched, and its") } else { "its".into() };
            let last =
                (count > 0).then(|| format!("{start} window is empty in {}", fleet_output::pods(count)));
            opened.iter().map(line).chain(last).collect()
        },
    )?;
    fleet_output::check_all_answered(&answers)
}
