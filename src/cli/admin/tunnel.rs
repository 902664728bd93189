//! `kubepawl tunnel`: a proxy's admin API as a stream of bytes, for a command outside its pod or for a tool of one's own.

use std::path::PathBuf;

use anyhow::{Context, bail};
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional};
use tokio::signal::unix::{SignalKind, signal};

use super::Flags;
use super::sidecars::{InNamespace, Target};
use crate::admin::server::bind_unix;
use crate::cli::output;
use crate::cluster::upstream::Upstream;
use crate::fleet::pod_name::PodName;
use crate::fleet::tunnel;

// The arguments of `tunnel`.
#[derive(clap::Args)]
#[command(after_help = "Example: kubepawl tunnel --pod operators/reaper-0 --socket /tmp/reaper.sock")]
pub struct Args {
    /// Offer the admin API of --pod at this Unix socket, which only you can open [default: a local proxy's, on stdin and stdout]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    #[command(flatten)]
    sidecars: InNamespace,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(Args { socket, sidecars, flags }: Args) -> anyhow::Result<()> {
    match (sidecars.target(&flags).await?, socket) {
        (Target::Local, None) => on_stdio(&flags).await,
        (Target::Pod(upstream, pod), Some(socket)) => at_socket(&upstream, &pod, socket).await,
        _ => bail!("give both --pod and --socket"),
    }
}

async fn on_stdio(flags: &Flags) -> anyhow::Result<()> {
    let (mut from_proxy, mut to_proxy) = flags.admin_socket()?.into_split();
    let (mut stdin, mut stdout) = (tokio::io::stdin(), tokio::io::stdout());
    // When either side has gone, nobody is left to read the rest.
    tokio::select! {
        _ = copy(&mut stdin, &mut to_proxy) => {}
        _ = copy(&mut from_proxy, &mut stdout) => stdout.flush().await?,
    }
    Ok(())
}

async fn at_socket(upstream: &Upstream, pod: &PodName, socket: PathBuf) -> anyhow::Result<()> {
    // Tried at once, so that a wrong name or a missing right is told here and not by another program.
    tunnel::open(upstream, pod).await.map_err(|why| anyhow::anyhow!("{pod} {why}"))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listener = bind_unix(&socket).with_context(|| format!("cannot listen at {}", socket.display()))?;
    output::note(&format!("the admin API of {pod} is at unix://{}", std::path::absolute(&socket)?.display()));
    let serve = async {
        loop {
            let (mut near, _) = listener.accept().await?;
            match tunnel::open(upstream, pod).await {
                Ok(mut far) => _ = tokio::spawn(async move { copy_bidirectional(&mut near, &mut far).await }),
                Err(why) => output::note(&format!("{pod} {why}")),
            }
        }
    };
    let ended = tokio::select! {
        failed = serve => failed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    _ = std::fs::remove_file(&socket);
    ended
}
