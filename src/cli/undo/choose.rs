//! Which entries an `undo` with no ID takes.

use std::env;

use anyhow::{Context, bail, ensure};

use crate::cli::admin::Flags;
use crate::cli::history::NOTHING_SAVED;
use crate::cli::output;
use crate::cluster::upstream::kubeconfig::Kubeconfig;
use crate::store::Store;
use crate::undo::history::{self, Change, Entry, SESSION_VARIABLE};

/// The last of the current context that is not yet undone, so that a bare `undo` never changes another.
pub async fn last(store: &Store, flags: &Flags) -> anyhow::Result<Entry> {
    let current = flags.source().and_then(|source| Ok((source.load()?, Kubeconfig::read(&source).ok())));
    ensure!(current.is_ok() || !history::entries(store, None, 1).await?.is_empty(), NOTHING_SAVED);
    let (target, kubeconfig) =
        current.context("cannot tell the current context; name an entry of `kubepawl history`")?;
    // An entry of this cluster counts too if the kubeconfig has no context of its name, as after a rename.
    let others = kubeconfig.iter().flat_map(Kubeconfig::contexts).map(|it| it.name.to_owned());
    let others: Vec<_> = others.filter(|name| *name != target.context).collect();
    let context = &target.context;
    match history::next_to_undo(store, target.cluster_key(), others).await? {
        Some((id, is_undone)) => {
            let entry = history::entry(store, id).await?;
            // With all undone, the last undo is checked once more if it only restored. That overwrites nothing.
            let only_deleted = entry.objects.iter().all(|object| object.change == Change::Deleted);
            ensure!(
                !is_undone || only_deleted,
                "nothing is left to undo in {context:?}; `kubepawl history` lists what was undone"
            );
            // Someone who has just run a command in the wrong context expects that one.
            if let Some((later, elsewhere)) = history::open_after(store, id).await? {
                output::note(&format!(
                    "this is the last entry in {context:?}; entry {later} in {elsewhere:?} is later, and `kubepawl undo {later}` takes that"
                ));
            }
            Ok(entry)
        }
        None if history::entries(store, None, 1).await?.is_empty() => bail!(NOTHING_SAVED),
        None => {
            bail!("nothing was saved in {context:?}; `kubepawl history` lists the entries of other contexts")
        }
    }
}

/// Those of the `run` that this is inside, or else of the last one, that are not yet undone. Newest first.
pub async fn of_session(store: &Store, flags: &Flags) -> anyhow::Result<Vec<Entry>> {
    let own = env::var(SESSION_VARIABLE).ok().filter(|session| !session.is_empty());
    let which = if own.is_some() { "this" } else { "the last" };
    let ids = history::open_in_session(store, own, flags.named_cluster()?).await?;
    ensure!(
        !ids.is_empty(),
        "{which} `kubepawl run` has left nothing to undo; `kubepawl history` lists the entries"
    );
    let mut entries = Vec::new();
    for id in ids {
        entries.push(history::entry(store, id).await?);
    }
    Ok(entries)
}
