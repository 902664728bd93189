//! `kubepawl policy`.

use std::path::PathBuf;

use serde_json::json;

use super::fleet_output;
use super::sidecars::{InNamespace, Target};
use super::{Flags, describe};
use crate::admin::answers::{Applied, Provenance};
use crate::admin::client::Client;
use crate::cli::output::{self, Format};
use crate::cli::policy_file::{load, load_with};
use crate::k8s::yaml;
use crate::policy::diff::Change;
use crate::policy::read;
use crate::policy::rules::units::Period;
use crate::policy::{Defaults, Policy, lint};
use crate::proxy::state::policies::Update;
use crate::text::escape::{Syntax, escape};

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
    /// Print a running proxy's policy, in the form that apply accepts
    Get,
    /// Replace a running proxy's policy, and show what differs
    Apply {
        /// The policy; - reads stdin
        #[arg(short, long, value_name = "FILE")]
        filename: PathBuf,
        /// Change only the keys that the file gives. A list is replaced whole
        #[arg(long)]
        merge: bool,
        /// Show what would differ, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Return to the present policy after this long, such as 10m
        #[arg(long = "for", value_name = "DURATION")]
        ttl: Option<Period>,
        /// Apply only if the policy still has this etag
        #[arg(long)]
        etag: Option<String>,
    },
    /// Return a running proxy to its policy file, or to the default
    Reset,
    /// Validate a policy file, offline
    Check {
        /// The policy; - reads stdin
        #[arg(short, long, value_name = "FILE")]
        filename: PathBuf,
    },
    /// Print the built-in policy, with comments
    Default {
        /// That of a sidecar, and of --credentials client
        #[arg(long)]
        sidecar: bool,
    },
    /// Print the policy's JSON Schema
    Schema,
}

pub async fn run(Args { command, sidecars, flags }: Args) -> anyhow::Result<()> {
    let document = |policy: &Policy, as_yaml: &str| match flags.output {
        Format::Json => output::print_json(&format!("{:#}", policy.to_json())),
        Format::Text => output::raw(&escape(as_yaml, Syntax::Yaml)),
    };
    match command {
        Command::Get => match sidecars.target(&flags).await? {
            Target::Fleet(fleet) => {
                let get = async |client: &mut Client| {
                    client
                        .policy()
                        .await
                        .map(|(policy, provenance)| Got { policy: policy.to_json(), provenance })
                };
                let lines =
                    |got: &Got| ["---"].into_iter().chain(got.as_yaml().lines()).map(String::from).collect();
                fleet_output::print_all(flags.output, &fleet.ask_all(get).await?, lines)
            }
            one => {
                let (policy, provenance) = one.connect(&flags).await?.policy().await?;
                document(&policy, &Got { policy: policy.to_json(), provenance }.as_yaml())
            }
        },
        Command::Apply { filename, merge, dry_run, ttl, etag } => {
            let update = Update {
                etag: etag.unwrap_or_default(),
                validate_only: dry_run,
                ttl: ttl.map(|ttl| ttl.0),
                is_partial: merge,
            };
            let stated = load_with(&filename, if merge { read::partial } else { read::stated })?;
            warn(&lint::warnings(&stated.policy));
            let apply = async |client: &mut Client| client.apply(&stated, update.clone()).await;
            let lines = |done: &Applied| changes(done, if dry_run { None } else { Some("applied") });
            sidecars.target(&flags).await?.print(&flags, apply, lines).await
        }
        Command::Reset => {
            let reset = async |client: &mut Client| client.reset().await;
            sidecars.target(&flags).await?.print(&flags, reset, |done| changes(done, Some("reset"))).await
        }
        Command::Check { filename } => {
            let policy = load(&filename)?;
            let mut warnings = lint::warnings(&policy);
            warnings.extend(lint::not_built_in(&policy).iter().filter_map(lint::Entry::unchecked));
            warn(&warnings);
            let valid = json!({"valid": true, "policy": policy.to_json(), "warnings": warnings});
            flags.output.print(&valid, |_| vec![format!("{} is valid", filename.display())])
        }
        Command::Default { sidecar } => {
            let defaults = if sidecar { Defaults::Sidecar } else { Defaults::Personal };
            document(&defaults.policy(), &defaults.commented())
        }
        Command::Schema => output::raw(&format!("{:#}\n", Policy::schema())),
    }
}

/// A running proxy's policy.
#[derive(serde::Serialize)]
struct Got {
    policy: serde_json::Value,
    #[serde(flatten)]
    provenance: Provenance,
}

impl Got {
    fn as_yaml(&self) -> String {
        format!("# {}\n{}", describe::provenance(&self.provenance), yaml::to_string(&self.policy))
    }
}

fn warn(warnings: &[String]) {
    for warning in warnings {
        output::note(&format!("warning: {warning}"));
    }
}

fn changes(done: &Applied, verb: Option<&str>) -> Vec<String> {
    let mut lines: Vec<_> = done.changes.iter().flat_map(Change::lines).collect();
    if lines.is_empty() {
        lines.push("no differences".into());
    }
    lines.push(verb.map_or("not applied (dry run)".into(), |verb| {
        format!("{verb}: {}", describe::provenance(&done.policy))
    }));
    lines
}
