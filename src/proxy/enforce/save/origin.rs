//! Which command a delete is part of, and which cluster it is in.

use http::HeaderMap;

use crate::k8s::caller::{Caller, KUBECTL_COMMAND, KUBECTL_SESSION, digest, header_text};
use crate::k8s::helm;
use crate::policy::rules::facts::Facts;
use crate::proxy::exchange::Exchange;
use crate::undo::history::{Origin, UNDOES_HEADER};

pub fn of(cx: &Exchange, headers: &HeaderMap, facts: &Facts) -> Origin {
    let settings = &cx.policy().rules.undo.settings;
    let program = cx.record.user_agent.split(['/', ' ']).next().unwrap_or_default();
    let client = [header_text(headers, KUBECTL_COMMAND), program].into_iter().find(|name| !name.is_empty());
    // Only kubectl names its commands. Others are told apart by their connections, and helm makes one a command.
    let has_session = headers.contains_key(KUBECTL_SESSION);
    let connection = if has_session { String::new() } else { cx.connection.address.to_string() };
    Origin {
        cluster: cx.cluster.key.clone(),
        cluster_uid: facts.cluster_uid.clone(),
        context: cx.cluster.context().into(),
        client: client.unwrap_or("unknown").chars().take(64).collect(),
        command_line: String::new(),
        session: String::new(),
        undoes: headers.get(UNDOES_HEADER).and_then(|id| id.to_str().ok()?.parse().ok()),
        is_automatic: false,
        command: digest([
            &Caller::of(headers).0.to_le_bytes(),
            cx.cluster.context().as_bytes(),
            connection.as_bytes(),
        ]),
        is_one_command: has_session || cx.record.user_agent.starts_with(helm::AGENT),
        keep: settings.keep.0,
        max_bytes: settings.max_bytes,
    }
}
