//! `kubepawl sidecar`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::flags::Serving;
use super::serve::Service;
use crate::app::served::ServedContexts;
use crate::app::{Lifetime, Sidecar, memory};
use crate::cluster::upstream::kubeconfig::Source;
use crate::fleet::manifest::layout::{APP_ACCOUNTS, DEFAULT_PORT, PUBLISHED, REAL_ACCOUNT, STATE_DIR};
use crate::k8s::{SERVICE_ACCOUNT, owner};
use crate::proxy::home::OwnPod;
use crate::store::files::write_atomically;

/// How long the probe waits for a sidecar that is starting, which on a full node gets little of the processor.
const START_TIMEOUT: Duration = Duration::from_secs(25);

// The arguments of `sidecar`.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    serving: Serving,
    /// The volume that the app mounts as its service account
    #[arg(long, env = "KUBEPAWL_PUBLISH_DIR", value_name = "DIR", default_value = PUBLISHED)]
    publish_dir: PathBuf,
    /// Where the cluster's ca.crt is mounted
    #[arg(long, env = "KUBEPAWL_SERVICE_ACCOUNT_DIR", value_name = "DIR", default_value = SERVICE_ACCOUNT)]
    service_account_dir: PathBuf,
    /// Where the volumes that the apps had as their service accounts are mounted, each in a directory
    #[arg(long, env = "KUBEPAWL_APP_ACCOUNTS_DIR", value_name = "DIR", default_value = APP_ACCOUNTS)]
    app_accounts_dir: PathBuf,
    /// What a limit with `each: workload` counts this pod under [default: its name, less what was generated]
    #[arg(long, env = "KUBEPAWL_WORKLOAD", value_name = "KIND/NAME")]
    workload: Option<String>,
    /// A policy that --policy can add to and tighten, and not loosen
    #[arg(long, env = "KUBEPAWL_POLICY_FLOOR", value_name = "FILE", requires = "policy")]
    policy_floor: Option<PathBuf>,
    /// Start nothing, and succeed once the running sidecar answers on its port
    #[arg(long)]
    probe: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Args {
        mut serving,
        publish_dir,
        service_account_dir,
        app_accounts_dir,
        workload,
        policy_floor,
        probe: is_probe,
    } = args;
    let listen = serving.listen.get_or_insert(format!("127.0.0.1:{DEFAULT_PORT}"));
    let is_loopback = tokio::net::lookup_host(&**listen)
        .await
        .is_ok_and(|mut all| all.all(|address| address.ip().is_loopback()));
    anyhow::ensure!(is_loopback, "a sidecar listens on loopback only, and {listen} is not that");
    if is_probe {
        return probe(listen).await;
    }
    let served = ServedContexts::of_pod(&Source::InCluster { service_account: service_account_dir.clone() })?;
    let dir = serving.state_dir.get_or_insert(STATE_DIR.into()).clone();
    let pod = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty()).map(|name| OwnPod {
        workload: workload.unwrap_or_else(|| owner::workload_by_name(&name).into()),
        name,
    });
    serving.sidecar = Sidecar { pod, policy_floor, ceilings: memory::ceilings(&dir) };
    let service = Service::start(serving, Lifetime::Pod, served, &dir).await?;
    // There is one thread, and no await since the start. So ca.crt is published before the startup probe is answered.
    let own_ca = service.app.identity.ca_certificate.clone();
    let publish = move || publish(&publish_dir, &own_ca, &service_account_dir, &app_accounts_dir);
    publish()?;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if let Err(error) = publish() {
                tracing::warn!(error = format!("{error:#}"), "the app's ca.crt was not brought up to date");
            }
        }
    });
    service.until_stopped().await;
    Ok(())
}

/// The liveness probe, and the hook that an app waits for. It sends plain HTTP to the TLS port, which the serving thread refuses by itself. So it needs no
/// handshake, apiserver or store, and is not counted as a request.
async fn probe(address: &str) -> anyhow::Result<()> {
    let (start, silent) = (Instant::now(), || format!("no sidecar answers at {address}"));
    let mut stream = loop {
        match tokio::net::TcpStream::connect(address).await {
            Err(_) if start.elapsed() < START_TIMEOUT => tokio::time::sleep(Duration::from_millis(20)).await,
            connected => break connected.with_context(silent)?,
        }
    };
    let ask = async {
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        // The kernel connects for a hung process too. Only a live one answers, or hangs up because it is full.
        _ = stream.read(&mut [0; 1024]).await;
        anyhow::Ok(())
    };
    let answered = tokio::time::timeout(Duration::from_secs(4), ask).await;
    answered.unwrap_or_else(|late| Err(late.into())).with_context(silent)
}

fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

/// Fills the app's service account volume: a ca.crt with our CA, and links to the other files. The cluster's CA stays
/// in the bundle, for apps that verify kubelets or webhooks with it.
fn publish(dir: &Path, own_ca: &str, service_account: &Path, app_accounts: &Path) -> anyhow::Result<()> {
    let cluster_ca = service_account.join("ca.crt");
    let bundle = [
        own_ca.as_bytes(),
        &fs::read(&cluster_ca).with_context(|| format!("cannot read {}", cluster_ca.display()))?,
    ]
    .concat();
    if fs::read(dir.join("ca.crt")).ok().as_ref() != Some(&bundle) {
        write_atomically(&dir.join("ca.crt"), &bundle, 0o644)?;
    }
    // Links, not copies: they resolve in the app's container, so the app follows the kubelet's rotation of its token.
    let accounts = entries(app_accounts).map(|entry| entry.path()).chain([service_account.into()]);
    let files = accounts.flat_map(|account| entries(&account)).map(|entry| entry.file_name());
    // `..data` and its like are the kubelet's own.
    let others = files.filter(|name| name != "ca.crt" && !name.as_encoded_bytes().starts_with(b".."));
    let names = others.chain(["token".into(), "namespace".into()]);
    for name in names.filter(|name| !dir.join(name).is_symlink()) {
        symlink(Path::new(REAL_ACCOUNT).join(&name), dir.join(&name))
            .with_context(|| format!("cannot link {} in {}", name.display(), dir.display()))?;
    }
    Ok(())
}
