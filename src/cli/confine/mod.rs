//! `--confine`: bubblewrap starts the child in a view of this machine that has no way to a cluster but the proxy.
//!
//! The child gets a mount namespace and a user namespace, and shares all else. The second is what keeps it out of other
//! processes' memory, environment and files in `/proc`. It gets no PID namespace or session of its own, so signals and
//! job control work as they do without us.

mod bubblewrap;
mod credentials;
mod handover;
mod mounts;
mod private;
mod sandbox;
mod seccomp;

use anyhow::anyhow;
use clap::builder::BoolishValueParser;

pub use self::bubblewrap::Invocation;
use self::bubblewrap::{Bubblewrap, Trial};
pub use self::handover::{Handover, end_monitor};
pub use self::private::Own;
pub use self::sandbox::{Sandbox, limits_of};
use super::output;
use crate::cluster::upstream::Credentials;

const LEFT_OPEN: &str = "unless something else stops it, it can read your kubeconfig and credentials and so reach the cluster directly, and write the policy and the store";

// The flags of `run` that choose it.
#[derive(clap::Args)]
pub struct Flags {
    /// Keep the command from your credentials, the policy, the store and other proxies, with bubblewrap. Implies --locked [default: under --read-only and --locked]
    #[arg(long, env = "KUBEPAWL_CONFINE", value_parser = BoolishValueParser::new())]
    confine: bool,
    /// Do not confine the command, even under --read-only or --locked
    #[arg(long, env = "KUBEPAWL_NO_CONFINE", value_parser = BoolishValueParser::new(), conflicts_with = "confine")]
    no_confine: bool,
}

/// A confinement that is wanted, and may yet prove impossible.
pub struct Wanted {
    is_required: bool,
    trial: anyhow::Result<Trial>,
}

impl Flags {
    /// Starts to try bubblewrap, so that this overlaps with the proxy's start.
    pub fn wanted(&self, is_default: bool, credentials: Credentials) -> Option<Wanted> {
        (self.confine || is_default && !self.no_confine).then(|| Wanted {
            is_required: self.confine,
            trial: match credentials {
                Credentials::Proxy => Trial::start(),
                Credentials::Client => Err(anyhow!("with --credentials client, it needs your credentials")),
            },
        })
    }
}

impl Wanted {
    /// `None`, with a line on what stays open, if it is only the default and this machine cannot do it.
    pub async fn possible(self) -> anyhow::Result<Option<Bubblewrap>> {
        match async { self.trial?.passed().await }.await {
            Ok(bubblewrap) => Ok(Some(bubblewrap)),
            Err(why) if self.is_required => Err(why.context("the command cannot be confined")),
            Err(why) => {
                output::note(&format!("the command is not confined, so {LEFT_OPEN}: {why:#}"));
                Ok(None)
            }
        }
    }
}
