//! `kubepawl undo`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use super::admin::Flags;
use super::flags::{Cluster, HistoryKey, choice};
use super::history::NOTHING_SAVED;
use super::output;
use super::signals::Ending;
use crate::cluster::client::Client;
use crate::cluster::upstream::kubeconfig::Kubeconfig;
use crate::cluster::upstream::{Credentials, Upstream};
use crate::k8s::yaml;
use crate::policy::rules::units::Period;
use crate::store::Store;
use crate::text::escape::{Syntax, escape};
use crate::text::keyword::keywords;
use crate::undo::history::{self, Entry};
use crate::undo::restore::{Api, Plan, Settings, Verdict, manifests, restore};

/// The exit status when all is back, and something is not as it was. 2 is that of a usage error.
const DIFFERS: u8 = 3;

keywords!(Format {
    Text = "text",
    Json = "json",
    /// The manifests, and no restore.
    Yaml = "yaml",
});

// The arguments of `undo`.
#[derive(clap::Args)]
#[command(
    after_help = "Example: kubepawl undo 12 configmap/settings\n\nExit status: 0 if all is as it was, 3 if something differs, 1 if something is not restored"
)]
pub struct Args {
    /// The entry's ID [default: the last of the current context], and then the objects to pick from it, as TYPE/NAME or TYPE [default: all]
    #[arg(value_name = "ID|TYPE/NAME")]
    words: Vec<String>,
    /// Only the entry's objects in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Say what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait in all, for what is still terminating and for controllers
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: Period,
    /// The form of the answer; yaml prints manifests, and restores nothing
    #[arg(short, long, default_value = "text", value_parser = choice::<Format>())]
    output: Format,
    /// The --state-dir of the proxy that saved the entry, if it had one
    #[arg(long, env = "KUBEPAWL_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    key: HistoryKey,
    #[command(flatten)]
    cluster: Cluster,
}

pub async fn run(args: Args) -> anyhow::Result<Ending> {
    let flags = Flags::of(args.cluster, args.state_dir);
    let (store, id) =
        (flags.store_with_key(args.key.key_file), args.words.first().and_then(|word| word.parse().ok()));
    history::expire(&store).await?;
    let entry = match id {
        Some(id) => history::entry(&store, id).await,
        None => last_entry(&store, &flags).await,
    };
    super::history::tell_problems(&store).await;
    let entry = entry?;
    history::check_key(&store).await?;
    if id.is_none() {
        let (id, client, time) = (entry.id, &entry.client, entry.time);
        output::note(&format!(
            "the last entry is {id}, by {client} at {time:.0}; `kubepawl history` lists the others"
        ));
    }
    let plan =
        Plan::new(&entry.objects, &args.words[usize::from(id.is_some())..], args.namespace.as_deref())?;
    if args.output == Format::Yaml {
        // What was saved may be more than a locked proxy lets its callers read.
        flags.check_is_not_locked()?;
        let print =
            |manifest| output::raw(&escape(&format!("---\n{}", yaml::to_string(&manifest)), Syntax::Yaml));
        manifests(&store, &entry, &plan, print).await?.omissions().iter().for_each(|line| output::note(line));
        return Ok(Ending::Code(0));
    }

    let upstream = upstream_of(&entry, &flags).await?;
    let context = &upstream.target.context;
    let api = Api::new(Client::own(&upstream), args.timeout.0);
    let uid = api.cluster_uid().await.context("nothing was restored")?;
    ensure!(
        uid.is_empty() || entry.cluster_uid.is_empty() || uid == entry.cluster_uid,
        "the cluster at {} is not the one that entry {} came from; `-o yaml` prints its manifests",
        entry.cluster.0,
        entry.id
    );
    let progress = output::Progress::new();
    let settings = Settings {
        store: &store,
        api: &api,
        is_dry_run: args.dry_run,
        progress: &|line| progress.show(line),
    };
    let report = restore(&settings, &entry, &plan).await;
    drop(progress);
    match args.output {
        Format::Json => output::print_json(&format!("{:#}", report.to_json(context)))?,
        _ => output::print_lines(&report.lines(context))?,
    }
    let verdict = report.verdict();
    ensure!(
        verdict != Verdict::Failed,
        "entry {} is not all restored; mend the cause, and undo it again",
        entry.id
    );
    ensure!(
        verdict != Verdict::TooEarly,
        "entry {} came from a change, which undo does not reverse; reverse it yourself to keep what has not gone, or undo again once that has",
        entry.id
    );
    let is_all = !args.dry_run && !plan.is_picked && args.namespace.is_none();
    if is_all
        && report.is_done()
        && let Err(error) = history::mark_restored(&store, entry.id).await
    {
        output::note(&format!("the history does not say that it was restored: {error}"));
    }
    Ok(Ending::Code(match verdict {
        _ if args.dry_run => 0,
        Verdict::AsItWas => 0,
        Verdict::Differs => DIFFERS,
        Verdict::Incomplete | Verdict::TooEarly | Verdict::Failed => 1,
    }))
}

/// Of the current context's cluster, so that a bare `undo` never changes another.
async fn last_entry(store: &Store, flags: &Flags) -> anyhow::Result<Entry> {
    let target = flags.source().and_then(|source| source.load());
    if let Ok(target) = &target
        && let Some(last) = history::entries(store, Some(target.cluster_key()), 1).await?.pop()
    {
        return Ok(last);
    }
    ensure!(!history::entries(store, None, 1).await?.is_empty(), NOTHING_SAVED);
    let context =
        target.context("cannot tell the current context; name an entry of `kubepawl history`")?.context;
    bail!("nothing was saved in {context:?}; `kubepawl history` lists the entries of other contexts")
}

/// `--context`, or else the entry's own, or else any that leads to its cluster.
async fn upstream_of(entry: &Entry, flags: &Flags) -> anyhow::Result<Upstream> {
    let source = flags.source()?;
    let kubeconfig = Kubeconfig::read(&source)?;
    let names: Vec<_> = match kubeconfig.named_context() {
        Some(named) => vec![named],
        None => [entry.context.as_str()].into_iter().chain(kubeconfig.contexts().map(|it| it.name)).collect(),
    };
    let mut targets = names.iter().filter_map(|name| kubeconfig.target(name).ok());
    let target = targets.find(|target| target.cluster_key() == entry.cluster).with_context(|| {
        let which = kubeconfig
            .named_context()
            .map_or("no context leads".into(), |named| format!("{named:?} does not lead"));
        format!("entry {} came from {:?}, at {}, and {which} there", entry.id, entry.context, entry.cluster.0)
    })?;
    let upstream = Upstream::of(target, &source, Credentials::Proxy)?;
    upstream.log_in().await.map(|()| upstream)
}
