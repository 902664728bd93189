//! `kubepawl injector`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Parser;
use futures_util::future::OptionFuture;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::flags::{self, Cluster, choice};
use super::{inject, open_files};
use crate::cluster::upstream::{Credentials, Upstream};
use crate::fleet::injector::{self, Layering, NamespacePolicies, Settings};
use crate::fleet::manifest::{self, Options};
use crate::k8s::SERVICE_ACCOUNT;
use crate::policy::Defaults;
use crate::telemetry::logs::{self, Format, Level};
use crate::text::keyword::Keyword;

const LISTEN: &str = ":8443";
/// After SIGTERM, the Service goes on sending reviews for a moment.
const LINGER: Duration = Duration::from_secs(5);

// The arguments of `injector`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: Cluster,
    /// The name of its Secret and of its two webhook configurations
    #[arg(long)]
    name: String,
    /// The namespace of that Secret, and of the fleet's policy
    #[arg(long, value_name = "NAME")]
    namespace: String,
    /// The name that the apiserver calls it by [default: NAME.NAMESPACE.svc]
    #[arg(long)]
    host: Option<String>,
    /// Where to listen, always with TLS [default: port 8443 of every address]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Leave the Secret and the webhooks' CA bundles to another, such as cert-manager
    #[arg(long)]
    external_certificate: bool,
    /// Have each sidecar serve metrics on this port, named kubepawl
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1024..))]
    metrics_port: Option<u16>,
    /// Serve the injector's own metrics here, in plain HTTP
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
    /// add: a namespace's own policy can only tighten the fleet's. replace: it takes its place
    #[arg(long, default_value = "add", ignore_case = true, value_parser = choice::<NamespacePolicies>())]
    namespace_policies: NamespacePolicies,
    /// Start nothing, and succeed if the flags are valid and this policy can be given to pods
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
    /// The form of the log on stderr
    #[arg(long, env = "KUBEPAWL_LOG_FORMAT", default_value = "text", ignore_case = true, value_parser = choice::<Format>())]
    log_format: Format,
    /// Flags of `inject`, for every pod
    #[arg(last = true, value_name = "FLAG")]
    inject_flags: Vec<String>,
}

// The flags of `inject`, of which a later one wins.
#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
struct InjectFlags {
    #[command(flatten)]
    args: inject::Args,
}

fn parse_flags(flags: &[String]) -> anyhow::Result<Options> {
    // `inject` requires a file, which the injector never reads.
    let words = ["--filename=-"].into_iter().chain(flags.iter().map(String::as_str));
    let parsed = InjectFlags::try_parse_from(words).map_err(|error| {
        anyhow!("{}", error.to_string().lines().next().unwrap_or("").trim_start_matches("error: "))
    })?;
    let options = parsed.args.options();
    let needs_a_volume = |name: &str| {
        name.starts_with("KUBEPAWL_ADMIN")
            || name == "KUBEPAWL_HISTORY_KEY"
            || name.starts_with("KUBEPAWL_") && name.ends_with("_DIR")
    };
    match options.env.iter().find(|(name, _)| needs_a_volume(name)) {
        Some((name, _)) => {
            Err(anyhow!("{name} needs files that the injector cannot mount; use `kubepawl inject`"))
        }
        None => Ok(options),
    }
}

/// Flags that no pod could be given would leave the whole fleet with no sidecar.
fn tried(options: Options) -> anyhow::Result<Options> {
    let app = json!({"name": "app", "volumeMounts": [{"name": "token", "mountPath": SERVICE_ACCOUNT}]});
    let for_all = Options { containers: Vec::new(), ..options.clone() };
    manifest::inject_pod(&mut json!({"spec": {"containers": [app]}}), &for_all).map(|_| options)
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    logs::start(args.log_format, Level::Info);
    open_files::raise();
    let options =
        parse_flags(&args.inject_flags).and_then(tried).context("the flags for inject are wrong")?;
    if let Some(file) = &args.check {
        let policy = flags::read(file)?;
        return injector::check_policy(&String::from_utf8_lossy(&policy)).context("the policy is invalid");
    }
    let upstream = Upstream::new(args.cluster.source()?, Credentials::Proxy)?;
    let listener = bind(args.listen.as_deref().unwrap_or(LISTEN)).await?;
    let for_metrics = OptionFuture::from(args.metrics_listen.as_deref().map(bind)).await.transpose()?;
    let defaults = options.env.iter().rfind(|(name, _)| name == "KUBEPAWL_DEFAULTS");
    let defaults = defaults.and_then(|(_, value)| Defaults::parse(value)).unwrap_or(Defaults::Sidecar);
    let settings = Settings {
        host: args.host.unwrap_or(format!("{}.{}.svc", args.name, args.namespace)),
        name: args.name,
        namespace: args.namespace,
        has_external_certificate: args.external_certificate,
        metrics_port: args.metrics_port,
        layering: Layering { namespace_policies: args.namespace_policies, defaults },
        inject_flags: args.inject_flags,
        fleet_env: options.env,
        parse_flags,
    };
    let stopped = async {
        terminate.recv().await;
        tracing::info!("shutting down");
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        never = injector::serve(listener, for_metrics, upstream, settings) => match never {},
        () = stopped => Ok(()),
    }
}

/// With no host, on every address.
async fn bind(at: &str) -> anyhow::Result<TcpListener> {
    let bound = match at.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        // The IPv6 address takes IPv4 connections too. The second is for nodes with no IPv6.
        Some(port) => {
            let addresses: [SocketAddr; 2] =
                [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
            TcpListener::bind(&addresses[..]).await
        }
        None => TcpListener::bind(at).await,
    };
    bound.with_context(|| format!("cannot listen on {at}"))
}
