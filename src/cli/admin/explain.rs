//! `kubepawl explain`.

use std::path::PathBuf;

use super::sidecars::InNamespace;
use super::{Flags, describe};
use crate::admin::answers::{Explanation, Sent, SentBody};
use crate::admin::client::RequestToExplain;
use crate::cli::flags;
use crate::cli::policy_file;
use crate::policy::rules::units::Period;

#[derive(clap::Args)]
#[command(
    after_help = "Example: kubepawl explain DELETE '/api/v1/namespaces/default/pods/web-0?gracePeriodSeconds=0'"
)]
pub struct Args {
    /// Such as DELETE
    method: String,
    /// The path and the query
    url: String,
    /// The request's body, or @FILE
    #[arg(long)]
    body: Option<String>,
    /// The body's Content-Type [default: JSON]
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// The caller's User-Agent
    #[arg(long, value_name = "TEXT")]
    user_agent: Option<String>,
    /// The Kubectl-Command header, such as 'kubectl delete'
    #[arg(long, value_name = "TEXT")]
    kubectl_command: Option<String>,
    /// Assume that the object has this UID
    #[arg(long)]
    uid: Option<String>,
    /// Assume a terminating pod, this far past its deletionTimestamp
    #[arg(long, value_name = "DURATION")]
    pod_overdue: Option<Period>,
    /// Assume a terminating pod whose containers have stopped
    #[arg(long)]
    pod_stopped: bool,
    /// Try this policy in place of the proxy's
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    sidecars: InNamespace,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let body = args.body.unwrap_or_default();
    let given = RequestToExplain {
        method: args.method,
        url: args.url,
        content_type: args.content_type.unwrap_or_default(),
        body: body
            .strip_prefix('@')
            .map_or_else(|| Ok(body.clone().into()), |file| flags::read(file.as_ref()))?,
        user_agent: args.user_agent.unwrap_or_default(),
        kubectl_command: args.kubectl_command.unwrap_or_default(),
        uid: args.uid.unwrap_or_default(),
        pod_overdue: args.pod_overdue,
        pod_stopped: args.pod_stopped,
        policy: args
            .policy
            .as_deref()
            .map(|file| policy_file::load_with(file, crate::policy::read::stated))
            .transpose()?,
    };
    let mut client = args.sidecars.target(&args.flags).await?.connect(&args.flags).await?;
    args.flags.output.print(&client.explain(given).await?, lines)
}

fn lines(result: &Explanation) -> Vec<String> {
    let mut lines: Vec<_> = result.decisions.iter().map(describe::decision).collect();
    if lines.is_empty() {
        lines.push("no rule has anything to say about this request".into());
    }
    lines.push(String::new());
    lines.extend(result.refusal.iter().map(|refusal| format!("It would be refused with {}.", refusal.code)));
    if let Some(Sent { method, url, body, .. }) = &result.request {
        lines.extend(["The apiserver would get:".into(), format!("  {method} {url}")]);
        match body {
            SentBody::Text(body) => lines.extend(body.lines().map(|line| format!("  {line}"))),
            SentBody::Base64(body) => lines.push(format!("  (base64) {body}")),
        }
    }
    lines
}
