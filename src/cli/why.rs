//! `kubepawl why`.

use std::io::{IsTerminal, Write};

use anyhow::bail;

use super::flags::{Cluster, choice};
use super::output::Format;
use crate::escape::{Syntax, escape};
use crate::upstream::{Credentials, Upstream};
use crate::why::{self, Question};

// The arguments of `why`.
#[derive(clap::Args)]
pub struct Args {
    /// The object, as in namespace/shop, pod/web-0 or `pvc data`
    #[arg(value_name = "TYPE/NAME", required = true, num_args = 1..=2)]
    object: Vec<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The form of the answer
    #[arg(short, long, default_value = "text", value_parser = choice::<Format>())]
    output: Format,
    #[command(flatten)]
    cluster: Cluster,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let object = args.object.join("/");
    let Some((kind, name)) =
        object.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty())
    else {
        bail!("name the object as TYPE/NAME, such as namespace/{object}");
    };
    let upstream = Upstream::new(args.cluster.source()?, Credentials::Proxy)?;
    upstream.log_in().await?;
    // The printed commands must reach the same cluster.
    let mut kubectl = vec!["kubectl".to_owned()];
    kubectl.extend(args.cluster.kubeconfig.map(|file| format!("--kubeconfig={}", file.display())));
    kubectl.extend(args.cluster.context.map(|context| format!("--context={context}")));
    let show = |line: &str| {
        if std::io::stderr().is_terminal() {
            _ = write!(std::io::stderr(), "\r\x1b[K{}", escape(line, Syntax::Line));
        }
    };
    let namespace = args.namespace.as_deref().or(upstream.target.namespace.as_deref()).unwrap_or("default");
    let report = why::ask(&upstream, Question { kind, name, namespace, kubectl, progress: &show }).await;
    show("");
    let report = report?;
    args.output.print(&serde_json::to_value(&report)?, |_| report.lines())
}
