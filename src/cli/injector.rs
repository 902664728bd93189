//! `kubepawl injector`.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Parser;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::flags::{self, Cluster, choice};
use super::{inject, open_files};
use crate::cluster::upstream::{Credentials, Upstream};
use crate::fleet::injector::{self, Settings};
use crate::fleet::manifest::Options;
use crate::telemetry::logs::{self, Format, Level};

const PORT: u16 = 8443;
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
        name.starts_with("KUBEPAWL_ADMIN") || name.starts_with("KUBEPAWL_") && name.ends_with("_DIR")
    };
    match options.env.iter().find(|(name, _)| needs_a_volume(name)) {
        Some((name, _)) => {
            Err(anyhow!("{name} needs files that the injector cannot mount; use `kubepawl inject`"))
        }
        None => Ok(options),
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    logs::start(args.log_format, Level::Info);
    open_files::raise();
    parse_flags(&args.inject_flags).context("the flags for inject are wrong")?;
    if let Some(file) = &args.check {
        let policy = flags::read(file)?;
        return injector::check_policy(&String::from_utf8_lossy(&policy)).context("the policy is invalid");
    }
    let upstream = Upstream::new(args.cluster.source()?, Credentials::Proxy)?;
    let listener = bind(args.listen.as_deref()).await?;
    let settings = Settings {
        host: args.host.unwrap_or(format!("{}.{}.svc", args.name, args.namespace)),
        name: args.name,
        namespace: args.namespace,
        has_external_certificate: args.external_certificate,
        metrics_port: args.metrics_port,
        inject_flags: args.inject_flags,
        parse_flags,
    };
    let stopped = async {
        terminate.recv().await;
        tracing::info!("shutting down");
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        never = injector::serve(listener, upstream, settings) => match never {},
        () = stopped => Ok(()),
    }
}

async fn bind(at: Option<&str>) -> anyhow::Result<TcpListener> {
    if let Some(at) = at {
        return TcpListener::bind(at).await.with_context(|| format!("cannot listen on {at}"));
    }
    // The IPv6 address takes IPv4 connections too. The second is for nodes with no IPv6.
    let addresses: [std::net::SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, PORT).into(), (Ipv4Addr::UNSPECIFIED, PORT).into()];
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {PORT}"))
}
