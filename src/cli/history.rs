//! `kubepawl history`.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::admin::Flags;
use super::flags::HistoryKey;
use super::output::{self, Format};
use crate::store::Store;
use crate::text::escape::{Syntax, escape};
use crate::undo::difference;
use crate::undo::history::{self, Change, Entry, SavedObject};
use crate::undo::restore::Summary;

pub const NOTHING_SAVED: &str = "nothing is saved here; changes are saved when they go through kubepawl with undo on, and a confined command cannot see them";

/// `history ID` shows the rest.
const COMMAND_WIDTH: usize = 60;

// The arguments of `history`.
#[derive(clap::Args)]
pub struct Args {
    /// Show this entry's objects
    id: Option<i64>,
    /// Show how each of its objects changed, as a unified diff
    #[arg(long, requires = "id", conflicts_with = "purge")]
    diff: bool,
    /// With --diff, do not mask the values of Secrets
    #[arg(long, requires = "diff")]
    show_secrets: bool,
    /// Show so many entries
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    limit: u32,
    /// Erase the entry, or without an ID all of them, from the disk
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    key: HistoryKey,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(Args { id, diff, show_secrets, limit, purge, key, flags }: Args) -> anyhow::Result<()> {
    let store = flags.store_with_key(key.key_file);
    history::expire(&store).await?;
    if purge {
        flags.check_is_not_locked()?;
        anyhow::ensure!(
            id.is_some() || flags.context().is_none(),
            "--purge erases every context's entries; leave out --context, or give an ID"
        );
        if let Some(id) = id {
            history::entry(&store, id).await?;
        }
        let count = history::purge(&store, id).await?;
        return flags.output.print(&json!({"purged": count}), |_| vec![format!("entries erased: {count}")]);
    }
    if let Some(id) = id {
        let entry = history::entry(&store, id).await;
        let problems = tell_problems(&store).await;
        let entry = entry?;
        if diff {
            flags.check_may_see_saved()?;
            return print_diff(&store, &entry, show_secrets, flags.output).await;
        }
        let mut json = with_objects(&entry);
        json["problems"] = problems.into();
        return flags.output.print(&json, |_| object_lines(&entry));
    }
    let entries = history::entries(&store, flags.named_cluster()?, limit).await?;
    let (mut problems, evicted) = (tell_problems(&store).await, history::evictions(&store).await);
    problems.extend(evicted.inspect(|words| output::note(words)));
    if entries.is_empty() && flags.output == Format::Text {
        output::note(if problems.is_empty() { NOTHING_SAVED } else { "the history has no entries" });
        return Ok(());
    }
    let listed: Value = entries.iter().map(without_objects).collect();
    flags.output.print(&json!({"entries": listed, "problems": problems}), |_| table(&entries))
}

/// One object at a time, since an entry may be larger than memory.
async fn print_diff(store: &Store, entry: &Entry, shows_secrets: bool, format: Format) -> anyhow::Result<()> {
    history::check_key(store).await?;
    if format == Format::Json {
        output::raw(&format!("{{\"id\": {}, \"objects\": [\n", entry.id))?;
    }
    for (index, object) in entry.objects.iter().enumerate() {
        let has_versions = object.unsaved.is_empty() && !object.is_uncertain;
        let diff = match has_versions {
            true => difference::unified(object, history::versions(store, object).await?, shows_secrets),
            false => String::new(),
        };
        if format == Format::Json {
            let mut json = object_json(object);
            json["diff"] = diff.into();
            output::print_json(&format!("{}{json}", if index == 0 { "" } else { "," }))?;
        } else if diff.is_empty() {
            let why = if has_versions && object.change == Change::Changed {
                " (only its field managers)"
            } else {
                ""
            };
            output::print_lines(&[format!("# {}{why}", object_line(object))])?;
        } else {
            output::raw(&escape(&diff, Syntax::Yaml))?;
        }
    }
    if format == Format::Json {
        return output::raw("]}\n");
    }
    output::print_lines(&entry.gaps.iter().map(|gap| format!("# not saved: {gap}")).collect::<Vec<_>>())
}

/// Says on stderr why the history may lack something. Call it after reading, since that is what finds damage.
pub async fn tell_problems(store: &Store) -> Vec<String> {
    let problems = history::problems(store).await;
    problems.iter().for_each(|problem| output::note(problem));
    problems
}

/// Each once. What the command itself created does not count as changed too.
fn distinct(entry: &Entry, change: Change) -> Vec<&SavedObject> {
    let is_made = |it: &&SavedObject| change == Change::Changed && it.change == Change::Created;
    let mut seen: HashSet<_> = entry.objects.iter().filter(is_made).map(|it| &it.uid).collect();
    entry
        .objects
        .iter()
        .filter(|it| it.change == change && (it.uid.is_empty() || seen.insert(&it.uid)))
        .collect()
}

fn what_it_did(entry: &Entry) -> String {
    let parts = [Change::Changed, Change::Created, Change::Deleted].into_iter().filter_map(|change| {
        let objects = distinct(entry, change);
        let Summary { named, others } = Summary::of(&objects);
        let with = if others.is_empty() { others } else { format!(", with {others}") };
        (!objects.is_empty()).then(|| format!("{} {named}{with}", change.as_str()))
    });
    let mut text = parts.collect::<Vec<_>>().join("; ");
    if text.is_empty() {
        text = entry.gaps.join("; ");
    }
    let mut namespaces =
        entry.objects.iter().filter(|object| object.is_named()).map(|object| &object.namespace);
    if let Some(first) =
        namespaces.next().filter(|first| !first.is_empty() && namespaces.all(|other| other == *first))
    {
        text += &format!(", in {first}");
    }
    let is_uncertain = entry.objects.iter().any(|object| object.is_uncertain);
    let marks = [
        (!is_whole(entry), "NOT ALL SAVED"),
        (goes_later(entry) && entry.restored.is_none(), "may go only later"),
        (!entry.is_confirmed && !is_uncertain, "perhaps not deleted"),
        (is_uncertain, "uncertain"),
        (entry.restored.is_some(), "restored"),
    ];
    text.extend(marks.iter().filter(|(applies, _)| *applies).map(|(_, mark)| format!(" ({mark})")));
    text.trim().into()
}

/// Whether a change, and no delete, was to have the cluster remove any of it.
fn goes_later(entry: &Entry) -> bool {
    entry.objects.iter().any(|object| object.trigger.is_some())
}

fn is_whole(entry: &Entry) -> bool {
    entry.gaps.is_empty() && entry.objects.iter().all(|object| object.unsaved.is_empty())
}

fn shortened(command_line: &str) -> String {
    match command_line.char_indices().nth(COMMAND_WIDTH) {
        Some((end, _)) => format!("{}...", &command_line[..end]),
        None => command_line.into(),
    }
}

fn table(entries: &[Entry]) -> Vec<String> {
    let row = |entry: &Entry| {
        [
            entry.id.to_string(),
            format!("{:.0}", entry.time),
            entry.context.clone(),
            shortened(&entry.command_line),
            what_it_did(entry),
        ]
    };
    let rows: Vec<_> = [["ID", "WHEN", "CONTEXT", "COMMAND", "WHAT IT DID"].map(String::from)]
        .into_iter()
        .chain(entries.iter().map(row))
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [a, b, c, d] = [0, 1, 2, 3].map(width);
    rows.iter()
        .map(|[id, when, context, client, what]| {
            format!("{id:a$}  {when:b$}  {context:c$}  {client:d$}  {what}")
        })
        .collect()
}

fn object_lines(entry: &Entry) -> Vec<String> {
    let mut lines = table(std::slice::from_ref(entry));
    lines.push(String::new());
    if shortened(&entry.command_line) != entry.command_line {
        lines.extend([entry.command_line.clone(), String::new()]);
    }
    lines.extend(entry.objects.iter().map(object_line));
    lines.extend(entry.gaps.iter().map(|gap| format!("not saved: {gap}")));
    lines.extend(entry.notes.iter().map(|note| format!("note: {note}")));
    lines
}

fn without_objects(entry: &Entry) -> Value {
    json!({
        "id": entry.id, "time": entry.time, "context": entry.context, "server": entry.cluster.0, "client": entry.client,
        "command": entry.command_line, "session": entry.session, "undoes": entry.undoes,
        "summary": what_it_did(entry), "objectCount": entry.objects.len(), "whole": is_whole(entry), "notSaved": entry.gaps,
        "confirmed": entry.is_confirmed, "restoreTime": entry.restored, "notes": entry.notes,
        "goesLater": goes_later(entry),
    })
}

fn with_objects(entry: &Entry) -> Value {
    let mut value = without_objects(entry);
    value["objects"] = entry.objects.iter().map(object_json).collect();
    value
}

fn object_line(object: &SavedObject) -> String {
    let mut line = format!("{} {}", object.change.as_str(), object.resource());
    if !object.namespace.is_empty() {
        line += &format!(" in {}", object.namespace);
    }
    if !object.unsaved.is_empty() {
        line += &format!(" (not saved: {})", object.unsaved);
    }
    if object.is_uncertain {
        line += " (uncertain: no answer came)";
    }
    line.extend(object.goes_when().map(|when| format!(" (goes {when})")));
    line
}

fn object_json(object: &SavedObject) -> Value {
    json!({
        "object": object.resource().to_string(), "namespace": object.namespace, "uid": object.uid,
        "notSaved": object.unsaved, "change": object.change, "subresource": object.subresource,
        "uncertain": object.is_uncertain,
    })
}
