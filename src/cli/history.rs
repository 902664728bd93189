//! `kubepawl history`.

use serde_json::{Value, json};

use super::admin::Flags;
use super::flags::HistoryKey;
use super::output::{self, Format};
use crate::store::Store;
use crate::undo::history::{self, Entry};
use crate::undo::restore::Summary;

pub const NOTHING_SAVED: &str =
    "nothing is saved; deletes are saved where the policy turns undo on, as that of `kubepawl init` does";

// The arguments of `history`.
#[derive(clap::Args)]
pub struct Args {
    /// Show this entry's objects
    id: Option<i64>,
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

pub async fn run(Args { id, limit, purge, key, flags }: Args) -> anyhow::Result<()> {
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

/// Says on stderr why the history may lack something. Call it after reading, since that is what finds damage.
pub async fn tell_problems(store: &Store) -> Vec<String> {
    let problems = history::problems(store).await;
    problems.iter().for_each(|problem| output::note(problem));
    problems
}

fn what_went(entry: &Entry) -> String {
    let Summary { named, others } = Summary::of(&entry.objects.iter().collect::<Vec<_>>());
    let mut text = if others.is_empty() { named } else { format!("{named}, with {others}") };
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
    let marks = [
        (!is_whole(entry), "NOT ALL SAVED"),
        (goes_later(entry) && entry.restored.is_none(), "may go only later"),
        (!entry.is_confirmed, "perhaps not deleted"),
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

fn table(entries: &[Entry]) -> Vec<String> {
    let row = |entry: &Entry| {
        [
            entry.id.to_string(),
            format!("{:.0}", entry.time),
            entry.context.clone(),
            entry.client.clone(),
            what_went(entry),
        ]
    };
    let rows: Vec<_> = [["ID", "WHEN", "CONTEXT", "CLIENT", "WHAT WENT"].map(String::from)]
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
    lines.extend(entry.objects.iter().map(|object| {
        let place =
            if object.namespace.is_empty() { String::new() } else { format!(" in {}", object.namespace) };
        let unsaved = if object.unsaved.is_empty() {
            String::new()
        } else {
            format!(" (not saved: {})", object.unsaved)
        };
        let later = object.goes_when().map(|when| format!(" (goes {when})")).unwrap_or_default();
        format!("{}{place}{unsaved}{later}", object.resource())
    }));
    lines.extend(entry.gaps.iter().map(|gap| format!("not saved: {gap}")));
    lines.extend(entry.notes.iter().map(|note| format!("note: {note}")));
    lines
}

fn without_objects(entry: &Entry) -> Value {
    json!({
        "id": entry.id, "time": entry.time, "context": entry.context, "server": entry.cluster.0, "client": entry.client,
        "summary": what_went(entry), "objectCount": entry.objects.len(), "whole": is_whole(entry), "notSaved": entry.gaps,
        "confirmed": entry.is_confirmed, "restoreTime": entry.restored, "notes": entry.notes,
        "goesLater": goes_later(entry),
    })
}

fn with_objects(entry: &Entry) -> Value {
    let mut value = without_objects(entry);
    let objects = entry.objects.iter();
    value["objects"] = objects
        .map(|it| json!({"object": it.resource().to_string(), "namespace": it.namespace, "uid": it.uid, "notSaved": it.unsaved}))
        .collect();
    value
}
