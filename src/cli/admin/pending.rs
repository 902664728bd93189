//! `kubepawl allow --pending`.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::{Flags, describe};
use crate::cli::output::{self, Format};
use crate::cli::terminal::{self, Terminal};
use crate::policy::rules::grant::Grant;
use crate::policy::rules::units::Period;
use crate::store::Store;
use crate::store::grants::{Grants, login_name};
use crate::store::pending::{self, Pending};

/// `length` is `--for`.
pub async fn run(flags: &Flags, length: Option<Period>) -> anyhow::Result<()> {
    let (store, named) = (Arc::new(flags.store()), flags.named_cluster()?);
    let mut open = Vec::new();
    for request in pending::all_in(store.dir()?) {
        if named.as_ref().is_none_or(|named| *named == request.server)
            && !is_granted(&store, &request).await?
        {
            open.push(request);
        }
    }
    if open.is_empty() || flags.output == Format::Json || Terminal::open().is_none() {
        let all = |_: &_| match &open[..] {
            [] => vec!["no request is pending".into()],
            open => open.iter().flat_map(lines).collect(),
        };
        flags.output.print(&json!({"pending": open}), all)?;
        if !open.is_empty() && flags.output == Format::Text {
            output::note("nothing was allowed, since there is no terminal to ask on");
        }
        return Ok(());
    }
    for request in open {
        // A yes to an earlier one may have covered it.
        if !is_granted(&store, &request).await? {
            ask(&store, &request, length).await?;
        }
    }
    Ok(())
}

async fn ask(store: &Arc<Store>, request: &Pending, length: Option<Period>) -> anyhow::Result<()> {
    output::print_lines(&lines(request))?;
    let question = format!("kubepawl: {}", request.question);
    let answer = tokio::task::spawn_blocking(move || terminal::confirm(&question)).await?;
    if answer.ok_or_else(|| anyhow::anyhow!("the terminal is in use, so nothing more was asked"))? {
        for grant in request.grants() {
            // With a length, a guard would stay lifted for more than this one request.
            let length = length.filter(|_| grant.guard.is_empty()).map(|length| length.0);
            let made = grants(store, request).add(Grant { by: login_name(), ..grant }, length).await?;
            output::print_lines(&[describe::grant(&made)])?;
        }
    }
    request.remove_from(store.dir()?);
    Ok(())
}

fn grants(store: &Arc<Store>, request: &Pending) -> Grants {
    Grants { store: store.clone(), cluster: request.server.clone() }
}

/// Whether all that it needs has been granted since it was made.
async fn is_granted(store: &Arc<Store>, request: &Pending) -> anyhow::Result<bool> {
    let given = grants(store, request).list(true).await?;
    let is_given = |needed: &Grant| {
        let is_for_it =
            |it: &&Grant| it.uid == needed.uid && it.guard == needed.guard && it.created >= request.time;
        given.iter().filter(is_for_it).any(|it| it.action.is_none() || it.action == needed.action)
    };
    Ok(request.grants().iter().all(is_given))
}

fn lines(request: &Pending) -> Vec<String> {
    let Pending { verb, object, namespace, user_agent, refuse_time, reason, .. } = request;
    let place = if namespace.is_empty() { String::new() } else { format!(" in {namespace}") };
    let program = user_agent.split(['/', ' ']).next().filter(|name| !name.is_empty()).unwrap_or("a program");
    let state = if *refuse_time > Timestamp::now() { "which waits until" } else { "refused at" };
    vec![format!("{verb} {object}{place}, by {program}, {state} {refuse_time:.0}"), format!("  {reason}")]
}
