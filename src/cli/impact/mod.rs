//! `kubepawl impact`.

mod report;
mod tree;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::sync::watch;

use self::report::Report;
use super::admin::Flags;
use super::flags::choice;
use super::output;
use super::policy_file;
use crate::cluster::client::Client;
use crate::cluster::impact::{Lister, find, survey};
use crate::cluster::upstream::Upstream;
use crate::k8s::discovery::NAMESPACES;
use crate::k8s::impact::{Cascade, Impact};
use crate::policy::rules::grant::Grant;
use crate::policy::rules::protect::Asking;
use crate::policy::rules::scope::Subject;
use crate::text::keyword::{Keyword, keywords};

/// Guards are judged as for this caller.
const USER_AGENT: &str = "kubectl/";
/// The namespaces that the apiserver refuses to delete.
const UNDELETABLE_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];
/// How long it takes for the progress line to show, and to change.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

keywords!(
    /// kubectl's values of `--cascade`, and a delete that gives none.
    CascadeFlag {
        Background = "background",
        Foreground = "foreground",
        Orphan = "orphan",
        Unset = "unset",
    }
);

// The arguments of `impact`.
#[derive(clap::Args)]
#[command(after_help = "Example: kubepawl impact namespace/shop")]
pub struct Args {
    /// The object, as in namespace/shop, deploy/web or `pvc data`
    #[arg(value_name = "TYPE/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// As for kubectl delete. unset is a delete that does not say, as from most SDKs
    #[arg(long, default_value = "background", ignore_case = true, value_parser = choice::<CascadeFlag>())]
    cascade: CascadeFlag,
    /// Judge by this policy [default: the running proxy's, else the one that `run` would use]
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let flags = &args.flags;
    let protect = match &args.policy {
        Some(file) => policy_file::load(file)?.rules.protect,
        None => flags.policy().await?.rules.protect,
    };
    let (upstream, cascade) = (flags.upstream().await?, Cascade::parse(args.cascade.as_str()));
    let (sender, lists) = watch::channel((0, 0));
    let progress = |done, all| _ = sender.send_replace((done, all));
    let impact = with_progress(find_impact(&args, &upstream, cascade, &progress), &lists).await?;

    let grants = if protect.settings.guards.is_empty() { Vec::new() } else { grants(flags).await };
    let contexts = std::slice::from_ref(&upstream.target.context);
    let subject =
        Subject { user_agent: USER_AGENT, contexts, types: Some(&impact.types), ..Subject::default() };
    let is_locked = flags.check_is_not_locked().is_err();
    let report = Report::new(&impact, cascade, &protect, Asking::to_delete(subject, &grants), is_locked);
    flags.output.print(&report.to_json(), |_| report.lines())
}

async fn find_impact(
    args: &Args,
    upstream: &Upstream,
    cascade: Option<Cascade>,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> anyhow::Result<Impact> {
    let lister = Lister { progress: Some(progress), ..Lister::new(Client::own(upstream)) };
    let kinds = lister.kinds().await.context("cannot read the cluster's resource types")?;
    let namespace = args.namespace.clone().filter(|name| !name.is_empty()).or_else(|| args.flags.namespace());
    let root =
        find(&lister.client, &kinds, &args.object.join("/"), namespace.as_deref().unwrap_or("default"))
            .await?;
    if root.kind.name == NAMESPACES && UNDELETABLE_NAMESPACES.contains(&&*root.metadata.name) {
        output::note("the apiserver refuses to delete this namespace, whatever the guards say");
    }
    Ok(survey(&lister, &kinds, vec![root], cascade, &|_, _| true).await)
}

/// On a terminal, keeps a line up to date while slow work runs.
async fn with_progress<T>(work: impl Future<Output = T>, lists: &watch::Receiver<(usize, usize)>) -> T {
    let (start, mut work) = (Instant::now(), std::pin::pin!(work));
    loop {
        if let Ok(result) = tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
            output::replace_line("");
            return result;
        }
        let doing = match *lists.borrow() {
            (_, 0) => "reading the cluster".into(),
            (done, all) => format!("listed {done} of {all} types"),
        };
        output::replace_line(&format!("{doing} ({}s)", start.elapsed().as_secs()));
    }
}

/// The grants in force. If the store cannot be read there are none, since the rest of the report is still of use.
async fn grants(flags: &Flags) -> Vec<Grant> {
    let read = async { anyhow::Ok(flags.grants()?.list(false).await?) };
    read.await.unwrap_or_else(|error| {
        output::note(&format!("warning: grants are left out, because they cannot be read: {error:#}"));
        Vec::new()
    })
}
