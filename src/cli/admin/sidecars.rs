//! `--pod` and `--fleet`: a command's way to sidecars.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::Flags;
use super::fleet_output::{pods, print_all};
use crate::admin::client::{Client, Locked};
use crate::cli::open_files;
use crate::cli::output::Progress;
use crate::cluster::upstream::Upstream;
use crate::fleet::manifest::layout::{CONTAINER, STATE_DIR};
use crate::fleet::pod_name::PodName;
use crate::fleet::roster::{self, Member, Sidecar};
use crate::fleet::tunnel;
use crate::k8s::owner;
use crate::proxy::budget::lease::Shut;
use crate::text::keyword::Keyword;

/// Each takes a connection to the apiserver, and a process on its node.
pub const AT_ONCE: usize = 100;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

// The flags that choose sidecars. The command's own `-n` goes with them.
#[derive(clap::Args)]
#[command(next_help_heading = "Sidecars in a cluster")]
pub struct Choice {
    /// The sidecar of this pod, through the apiserver
    #[arg(long, global = true, value_name = "[NAMESPACE/]NAME")]
    pod: Option<PodName>,
    /// Every sidecar in the namespace
    #[arg(long, global = true)]
    fleet: bool,
    /// Every sidecar in the cluster
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
    /// Only this workload's, as in web or deployment/web
    #[arg(long, global = true, value_name = "[KIND/]NAME")]
    pub workload: Option<String>,
}

// The same, for a command that has no `-n` of its own.
#[derive(clap::Args)]
pub struct InNamespace {
    #[command(flatten)]
    choice: Choice,
    /// The namespace of --pod or --fleet [default: the context's]
    #[arg(short, long, global = true, help_heading = "Sidecars in a cluster")]
    namespace: Option<String>,
}

/// What a command is for.
pub enum Target {
    /// The proxy that the other flags find.
    Local,
    Pod(Box<Upstream>, PodName),
    Fleet(Box<Fleet>),
}

pub struct Fleet {
    pub upstream: Upstream,
    /// Empty is all.
    pub namespace: String,
    pub workload: Option<String>,
}

impl InNamespace {
    pub async fn target<F: Keyword + Send + Sync>(&self, flags: &Flags<F>) -> anyhow::Result<Target> {
        ensure!(self.namespace.is_none() || self.choice.names_sidecars(), "-n goes with --pod or --fleet");
        self.choice.target(flags, self.namespace.as_deref()).await
    }
}

impl Choice {
    pub fn names_sidecars(&self) -> bool {
        self.pod.is_some() || self.fleet || self.all_namespaces
    }

    /// Whether `-n` is needed to say where the sidecars are.
    pub fn takes_the_namespace(&self) -> bool {
        self.pod.as_ref().map_or(self.fleet && !self.all_namespaces, |pod| pod.namespace.is_empty())
    }

    pub async fn target<F: Keyword + Send + Sync>(
        &self,
        flags: &Flags<F>,
        namespace: Option<&str>,
    ) -> anyhow::Result<Target> {
        let is_fleet = self.fleet || self.all_namespaces;
        ensure!(self.workload.is_none() || is_fleet, "--workload goes with --fleet");
        ensure!(self.pod.is_none() || !is_fleet, "give --pod or --fleet, and not both");
        ensure!(namespace != Some(""), "-n is empty; for every namespace, give -A");
        // A printed command works in the sidecar's own container too.
        if !self.names_sidecars() || self.pod.is_some() && self.pod == this_pod() {
            return Ok(Target::Local);
        }
        flags.check_may_reach_sidecars()?;
        open_files::raise();
        let upstream = flags.upstream().await?;
        let namespace = namespace.or(upstream.target.namespace.as_deref()).unwrap_or("default").to_owned();
        Ok(match self.pod.clone() {
            Some(pod) if pod.namespace.is_empty() => {
                Target::Pod(upstream.into(), PodName { namespace, ..pod })
            }
            Some(pod) => Target::Pod(upstream.into(), pod),
            None => {
                let namespace = if self.all_namespaces { String::new() } else { namespace };
                Target::Fleet(Fleet { upstream, namespace, workload: self.workload.clone() }.into())
            }
        })
    }
}

/// If this command runs in a sidecar's container.
pub fn this_pod() -> Option<PodName> {
    let variable = |name| std::env::var(name).ok().filter(|_| std::path::Path::new(STATE_DIR).is_dir());
    Some(PodName { namespace: variable("POD_NAMESPACE")?, name: variable("POD_NAME")? })
}

/// A locked sidecar's store can still be changed from its container.
fn explained(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<Locked>() {
        return error;
    }
    anyhow!(
        "its sidecar is locked; to reset a budget, run /kubepawl in its container {CONTAINER} with `kubectl exec`"
    )
}

impl Target {
    /// The proxy's context that `--context` names, or empty. With sidecars, that flag names their cluster.
    pub fn context<F: Keyword + Send + Sync>(&self, flags: &Flags<F>) -> String {
        flags.context().filter(|_| matches!(self, Self::Local)).unwrap_or_default()
    }

    /// For a command that is about one proxy.
    pub async fn connect<F: Keyword + Send + Sync>(&self, flags: &Flags<F>) -> anyhow::Result<Client> {
        match self {
            Self::Local => flags.connect().await,
            Self::Pod(upstream, pod) => {
                tunnel::connect(upstream, pod).await.map_err(|why| anyhow!("{pod} {why}"))
            }
            Self::Fleet(_) => bail!("this is about one sidecar; name it with --pod"),
        }
    }

    /// Makes the call on each proxy, and prints the answers. It fails if any has failed.
    pub async fn print<T: Serialize>(
        &self,
        flags: &Flags,
        call: impl AsyncFn(&mut Client) -> anyhow::Result<T>,
        lines: impl Fn(&T) -> Vec<String>,
    ) -> anyhow::Result<()> {
        match self {
            Self::Local => flags.output.print(&call(&mut self.connect(flags).await?).await?, lines),
            Self::Pod(..) => {
                flags.output.print(&call(&mut self.connect(flags).await?).await.map_err(explained)?, lines)
            }
            Self::Fleet(fleet) => print_all(flags.output, &fleet.ask_all(call).await?, lines),
        }
    }
}

impl Fleet {
    pub fn place(&self) -> String {
        let place = if self.namespace.is_empty() { "any namespace" } else { &self.namespace };
        self.workload.as_ref().map_or(format!("in {place}"), |workload| format!("of {workload} in {place}"))
    }

    /// A whole namespace's latch is not a workload's that may be in any namespace. Its pods speak for that.
    pub fn has_latch(&self, latch: &Shut) -> bool {
        match latch.workload.as_str() {
            "" => self.workload.is_none() || !self.namespace.is_empty(),
            workload => self.has(workload),
        }
    }

    fn has(&self, workload: &str) -> bool {
        self.workload.as_ref().is_none_or(|typed| owner::is_meant(workload, typed))
    }

    pub async fn members(&self) -> anyhow::Result<Vec<Member>> {
        let client = crate::cluster::client::Client::own(&self.upstream).patient();
        let mut members = roster::members(&client, &self.namespace).await?;
        members.retain(|member| self.has(&member.workload));
        Ok(members)
    }

    /// In the order of `members`. One whose sidecar is not running is not asked.
    pub async fn ask<T>(
        &self,
        members: Vec<Member>,
        call: impl AsyncFn(&mut Client) -> anyhow::Result<T>,
    ) -> Vec<(Member, Option<anyhow::Result<T>>)> {
        let (progress, done, count) = (Progress::new(), Cell::new(0), members.len());
        let ask = async |member: Member| {
            let pod = member.pod.clone();
            let answer = async { call(&mut tunnel::connect(&self.upstream, &pod).await?).await };
            let answer =
                if member.sidecar == Sidecar::Running { Some(answer.await.map_err(explained)) } else { None };
            done.update(|done| done + 1);
            (member, answer)
        };
        // Unordered, so that one silent pod does not hold up those behind it.
        let mut asking = stream::iter(members).map(ask).buffer_unordered(AT_ONCE).collect::<Vec<_>>();
        // By the clock, since the wait is longest when no answer comes.
        let mut answers = loop {
            match tokio::time::timeout(PROGRESS_INTERVAL, &mut asking).await {
                Ok(answers) => break answers,
                Err(_) => progress.show(&format!("{} of {}", done.get(), pods(count))),
            }
        };
        answers.sort_by(|(one, _), (other, _)| one.pod.cmp(&other.pod));
        answers
    }

    /// Of each pod that has a sidecar. One that is not running counts as a failure.
    pub async fn ask_each<T>(
        &self,
        call: impl AsyncFn(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<(Member, anyhow::Result<T>)>> {
        let settled = |(member, answer): (Member, Option<_>)| {
            let answer = match &member.sidecar {
                Sidecar::NotRunning(reason) => Err(anyhow!("its sidecar is not running: {reason}")),
                _ => answer?,
            };
            Some((member, answer))
        };
        Ok(self.ask(self.members().await?, call).await.into_iter().filter_map(settled).collect())
    }

    /// The same, and it fails if there is none.
    pub async fn ask_all<T>(
        &self,
        call: impl AsyncFn(&mut Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<(Member, anyhow::Result<T>)>> {
        let answers = self.ask_each(call).await?;
        ensure!(!answers.is_empty(), "no pod {} has the sidecar", self.place());
        Ok(answers)
    }
}
