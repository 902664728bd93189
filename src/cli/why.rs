//! `kubepawl why`.

use anyhow::bail;

use super::flags::{Cluster, choice};
use super::output::{Format, replace_line};
use crate::cluster::upstream::{Credentials, Upstream};
use crate::why::{Kubectl, Subject, Why, text};

// The arguments of `why`.
#[derive(clap::Args)]
pub struct Args {
    /// The object, as in namespace/shop, pod/web-0 or `pvc data`
    #[arg(value_name = "TYPE/NAME", required_unless_present = "all", num_args = 1..=2)]
    object: Vec<String>,
    /// List everything that is stuck, in the whole cluster
    #[arg(short = 'A', long = "all-namespaces", id = "all", conflicts_with_all = ["object", "namespace"])]
    all_namespaces: bool,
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
    let named = object.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
    if named.is_none() && !args.all_namespaces {
        bail!("name the object as TYPE/NAME, such as namespace/{object}");
    }
    let upstream = Upstream::new(args.cluster.source()?, Credentials::Proxy)?;
    upstream.log_in().await?;
    // The printed commands must reach the same cluster.
    let mut kubectl = vec!["kubectl".to_owned()];
    kubectl.extend(args.cluster.kubeconfig.map(|file| format!("--kubeconfig={}", file.display())));
    kubectl.extend(args.cluster.context.map(|context| format!("--context={context}")));
    let kubectl = Kubectl(kubectl);
    let namespace = args.namespace.as_deref().or(upstream.target.namespace.as_deref()).unwrap_or("default");
    let ask = async {
        let why = Why::new(&upstream, &kubectl, &replace_line).await?;
        match named {
            Some((kind, name)) => why.one(&Subject { kind, name, namespace }).await,
            None => why.everything().await,
        }
    };
    let report = ask.await;
    replace_line("");
    let report = report?;
    args.output.print(&serde_json::to_value(&report)?, |_| text::report(&report, &kubectl))
}
