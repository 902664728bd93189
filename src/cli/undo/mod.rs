//! `kubepawl undo`.

mod choose;
mod connection;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use self::connection::{Connections, Way};
use super::admin::Flags;
use super::flags::{Cluster, HistoryKey, choice};
use super::output;
use super::signals::Ending;
use super::terminal::{self, Terminal};
use crate::k8s::yaml;
use crate::policy::rules::units::Period;
use crate::store::Store;
use crate::text::escape::{Syntax, escape};
use crate::text::keyword::keywords;
use crate::undo::history;
use crate::undo::restore::{self, Api, Verdict, manifests};
use crate::undo::reverse::{self, Report, Work};

/// The exit status when all is back, and something is not as it was. 2 is that of a usage error.
const DIFFERS: u8 = 3;
/// How long a write may wait for a person to answer a guard's question.
const FOR_AN_ANSWER: Duration = Duration::from_secs(3600);

keywords!(Format {
    Text = "text",
    Json = "json",
    /// The manifests, and no restore.
    Yaml = "yaml",
});

// The arguments of `undo`.
#[derive(clap::Args)]
#[command(
    after_help = "Example: kubepawl undo 12 configmap/settings\n\nExit status: 0 if all is as it was, 3 if something differs, 1 if something is not undone"
)]
pub struct Args {
    /// The entry's ID [default: the last of the current context that is not yet undone], and then the objects to pick from it, as TYPE/NAME or TYPE [default: all]
    #[arg(value_name = "ID|TYPE/NAME")]
    words: Vec<String>,
    /// Every entry of the last `run`, or of the one that this is inside, newest first
    #[arg(long, conflicts_with_all = ["words", "namespace"])]
    session: bool,
    /// Only the entry's objects in this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    manner: Manner,
    /// The --state-dir of the proxy that saved the entry, if it had one
    #[arg(long, env = "KUBEPAWL_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Outside `run`, the policy that the undo passes [default: the running proxy's, else the one that `run` would have]
    #[arg(long, env = "KUBEPAWL_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    key: HistoryKey,
    #[command(flatten)]
    cluster: Cluster,
}

// How to undo.
#[derive(clap::Args)]
struct Manner {
    /// Do not ask. Without this and without a terminal, nothing is deleted
    #[arg(short, long)]
    yes: bool,
    /// Also reverse fields that someone has changed since
    #[arg(long)]
    force: bool,
    /// Say what would be undone, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait in all, for what is still terminating and for controllers
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: Period,
    /// The form of the answer; yaml prints manifests, and undoes nothing
    #[arg(short, long, default_value = "text", value_parser = choice::<Format>())]
    output: Format,
}

/// One `undo` command.
struct Undo<'a> {
    manner: &'a Manner,
    store: &'a Store,
    is_session: bool,
    /// What was saved may be more than a locked proxy lets its callers read.
    is_locked: bool,
    /// Newest first, each with the way to its cluster.
    works: Vec<(&'a Work, &'a Way)>,
}

pub async fn run(args: Args) -> anyhow::Result<Ending> {
    let flags = Flags::of(args.cluster, args.state_dir);
    let store = flags.store_with_key(args.key.key_file.clone());
    history::expire(&store).await?;
    let id = args.words.first().and_then(|word| word.parse().ok());
    let entries = match id {
        _ if args.session => choose::of_session(&store, &flags).await,
        Some(id) => history::entry(&store, id).await.map(|entry| vec![entry]),
        None => choose::last(&store, &flags).await.map(|entry| vec![entry]),
    };
    super::history::tell_problems(&store).await;
    let picks = &args.words[usize::from(id.is_some())..];
    let works = entries?.into_iter().map(|entry| Work::new(entry, picks, args.namespace.as_deref()));
    let works = works.collect::<anyhow::Result<Vec<_>>>()?;
    history::check_key(&store).await?;
    if let [work] = &works[..]
        && (id.is_none() && !args.session)
        && (work.only_deleted() || args.manner.output != Format::Text)
    {
        let (id, client, time) = (work.entry.id, &work.entry.client, work.entry.time);
        output::note(&format!(
            "the last entry is {id}, by {client} at {time:.0}; `kubepawl history` lists the others"
        ));
    }
    if args.manner.output == Format::Yaml {
        flags.check_may_see_saved()?;
        return print_manifests(&store, works).await.map(|()| Ending::Code(0));
    }

    let mut connections = Connections::new(&flags, &store, args.key.key_file, args.policy);
    let ending = async {
        for work in &works {
            connections.open(work, args.manner.dry_run, args.manner.timeout.0).await?;
        }
        let undo = Undo {
            manner: &args.manner,
            store: &store,
            is_session: args.session,
            is_locked: flags.check_may_see_saved().is_err(),
            works: works.iter().filter_map(|work| Some((work, connections.way_for(work)?))).collect(),
        };
        let may_delete = undo.agree().await?;
        undo.carry_out(may_delete).await
    }
    .await;
    connections.close().await;
    ending
}

async fn print_manifests(store: &Store, works: Vec<Work>) -> anyhow::Result<()> {
    let print =
        |manifest| output::raw(&escape(&format!("---\n{}", yaml::to_string(&manifest)), Syntax::Yaml));
    for work in works.into_iter().map(Work::with_changed_as_deleted) {
        manifests(store, &work.entry, &work.plan(), print)
            .await?
            .omissions()
            .iter()
            .for_each(|line| output::note(line));
    }
    Ok(())
}

impl Undo<'_> {
    /// Shows the plan and asks. Returns whether the undo may delete.
    async fn agree(&self) -> anyhow::Result<bool> {
        let (is_text, mut needs_consent) = (self.manner.output == Format::Text, false);
        let may_ask = !self.manner.yes && !self.manner.dry_run;
        // JSON has stdout to itself, so there the plan is only for someone who is asked.
        let is_shown = is_text || may_ask && Terminal::open().is_some();
        if !is_shown || !self.is_session && self.works.iter().all(|(work, _)| work.only_deleted()) {
            return Ok(self.manner.yes);
        }
        for (index, (work, way)) in self.works.iter().enumerate() {
            let (api, plan, progress) =
                (way.api(work, self.manner.timeout.0), work.plan(), output::Progress::new());
            let show = |line: &str| progress.show(line);
            let preview = reverse::preview(&self.settings(&api, &show, true), work, &plan, index == 0).await;
            drop(progress);
            needs_consent |= preview.needs_consent();
            let lines = preview.lines(self.manner.dry_run);
            if is_text {
                output::print_lines(&lines)?
            } else {
                output::note_lines(lines.iter().map(String::as_str))
            }
        }
        if !may_ask || !needs_consent {
            return Ok(self.manner.yes);
        }
        match tokio::task::spawn_blocking(|| terminal::confirm("Go on?")).await? {
            Some(false) => bail!("nothing was undone"),
            answer => Ok(answer.is_some()),
        }
    }

    async fn carry_out(&self, may_delete: bool) -> anyhow::Result<Ending> {
        let (mut documents, mut troubles, mut worst) = (Vec::new(), Vec::new(), Verdict::AsItWas);
        // A dry run cannot tell how older entries will fare, since the newer ones stay.
        let count = if self.manner.dry_run { 1 } else { usize::MAX };
        for (work, way) in self.works.iter().take(count) {
            let (api, plan, progress) =
                (way.api(work, self.manner.timeout.0), work.plan(), output::Progress::new());
            let show = |line: &str| progress.show(line);
            let report = reverse::undo(&self.settings(&api, &show, may_delete), work, &plan).await;
            drop(progress);
            self.note_in_history(work, &report).await;
            match self.manner.output {
                Format::Json => documents.push(report.to_json(way.context())),
                _ => output::print_lines(&report.lines(way.context()))?,
            }
            worst = worst.max(report.verdict());
            troubles.extend(trouble(work.entry.id, &report));
        }
        if self.manner.output == Format::Json {
            let document: Value = if self.is_session {
                json!({"entries": documents})
            } else {
                documents.pop().context("no entry was chosen")?
            };
            output::print_json(&format!("{document:#}"))?;
        }
        ensure!(troubles.is_empty(), troubles.join("; "));
        Ok(Ending::Code(match worst {
            _ if self.manner.dry_run => 0,
            Verdict::AsItWas => 0,
            Verdict::Differs => DIFFERS,
            Verdict::Incomplete | Verdict::TooEarly | Verdict::Failed => 1,
        }))
    }

    fn settings<'s>(
        &'s self,
        api: &'s Api<'s>,
        progress: &'s dyn Fn(&str),
        may_delete: bool,
    ) -> reverse::Settings<'s> {
        let Manner { force, dry_run, timeout, .. } = self.manner;
        reverse::Settings {
            restore: restore::Settings {
                store: self.store,
                api,
                is_dry_run: *dry_run,
                is_cause_undone: false,
                progress,
            },
            is_forced: *force,
            may_delete,
            shows_values: !self.is_locked,
            write_timeout: if Terminal::open().is_some() { FOR_AN_ANSWER } else { timeout.0 },
        }
    }

    async fn note_in_history(&self, work: &Work, report: &Report<'_>) {
        if !self.manner.dry_run
            && work.is_whole_entry()
            && report.is_done()
            && let Err(error) = history::mark_restored(self.store, work.entry.id).await
        {
            output::note(&format!("the history does not say that it was restored: {error}"));
        }
    }
}

/// What the user should do next, if another undo can do more.
fn trouble(id: i64, report: &Report<'_>) -> Option<String> {
    match report.verdict() {
        Verdict::Failed if report.has_conflict() => Some(format!(
            "entry {id} is not all undone; `kubepawl undo {id} --force` overrides the conflicts"
        )),
        Verdict::Failed if !report.is_reversed() => {
            Some(format!("entry {id} is not all undone; another undo does only what is left"))
        }
        Verdict::Failed => Some(format!("entry {id} is not all restored; mend the cause, and undo it again")),
        Verdict::TooEarly => Some(format!(
            "entry {id} came from a change that was not recorded; reverse it yourself to keep what has not gone, or undo again once that has"
        )),
        _ => None,
    }
}
