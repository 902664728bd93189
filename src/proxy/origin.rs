//! Which command a change is part of, and which cluster it is in.

use http::HeaderMap;

use super::exchange::Exchange;
use super::peer::{self, Peer};
use crate::k8s::caller::{Caller, KUBECTL_COMMAND, digest, header_text};
use crate::undo::command_line;
use crate::undo::history::{Origin, UNDOES_HEADER};

/// Programs that a person works in for hours, so that each thing they do there is an entry.
const INTERACTIVE: [&str; 1] = ["k9s"];

pub async fn of(cx: &Exchange, headers: &HeaderMap, cluster_uid: String) -> Origin {
    let settings = &cx.policy().rules.undo.settings;
    let program = cx.record.user_agent.split(['/', ' ']).next().unwrap_or_default();
    let client = [header_text(headers, KUBECTL_COMMAND), program].into_iter().find(|name| !name.is_empty());
    let (named, session) = (cx.command(headers), cx.shared.commands.session.get());
    let is_interactive = INTERACTIVE.contains(&program);
    let child = session.map(|session| &session.words);
    // Each is one command. Any other program may start more of its own name.
    let is_the_child = named.is_some() && cx.shared.commands.is_run_of(program);
    // Outside `run`, a program of no known kind may open a connection for each request, and is not looked for.
    let is_sought = !is_the_child && (named.is_some() || session.is_some());
    let peer = if is_sought { peer_of(cx).await } else { None };
    let words = peer.map(|peer| &peer.words).or(child.filter(|_| is_the_child || named.is_none()));
    // Only kubectl and helm can be told by their requests. Others are told by their process, or else their connection.
    let process = peer.filter(|_| !is_interactive).map(|peer| peer.dir.as_os_str().as_encoded_bytes());
    let connection = cx.connection.id.to_le_bytes();
    let command = named
        .unwrap_or_else(|| digest([&Caller::of(headers).0.to_le_bytes(), process.unwrap_or(&connection)]));
    Origin {
        cluster: cx.cluster.key.clone(),
        cluster_uid,
        context: cx.cluster.context().into(),
        client: client.unwrap_or("unknown").chars().take(64).collect(),
        command_line: words.map(|words| command_line::masked(words)).unwrap_or_default(),
        session: session.map(|session| session.id.clone()).unwrap_or_default(),
        undoes: headers.get(UNDOES_HEADER).and_then(|id| id.to_str().ok()?.parse().ok()),
        is_automatic: named.is_none() && !is_interactive && program != "kubectl",
        command: digest([&command.to_le_bytes(), cx.cluster.context().as_bytes()]),
        is_one_command: named.is_some() || process.is_some(),
        keep: settings.keep.0,
        max_bytes: settings.max_bytes,
    }
}

/// Looked for once for each connection.
async fn peer_of(cx: &Exchange) -> Option<&Peer> {
    let address = cx.connection.address;
    let find = move || async move {
        let found = tokio::task::spawn_blocking(move || peer::behind(address));
        found.await.ok().flatten()
    };
    if !address.ip().is_loopback() {
        return None;
    }
    cx.connection.peer.get_or_init(find).await.as_ref()
}
