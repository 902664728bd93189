//! `kubepawl sidecar`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;

use super::flags::Serving;
use super::serve::Service;
use crate::app::Lifetime;
use crate::app::offer::Offer;
use crate::k8s::SERVICE_ACCOUNT;
use crate::manifest::layout::{DEFAULT_PORT, PUBLISHED, REAL_ACCOUNT, STATE_DIR};
use crate::state::write_atomically;
use crate::upstream::kubeconfig::Source;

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
}

pub async fn run(Args { mut serving, publish_dir, service_account_dir }: Args) -> anyhow::Result<()> {
    let listen = serving.listen.get_or_insert(format!("127.0.0.1:{DEFAULT_PORT}"));
    let is_loopback = tokio::net::lookup_host(&**listen)
        .await
        .is_ok_and(|mut all| all.all(|address| address.ip().is_loopback()));
    anyhow::ensure!(is_loopback, "a sidecar listens on loopback only, and {listen} is not that");
    let offer = Offer::of_pod(&Source::InCluster { service_account: service_account_dir.clone() })?;
    let dir = serving.state_dir.get_or_insert(STATE_DIR.into()).clone();
    let service = Service::start(serving, Lifetime::Pod, offer, &dir).await?;
    // With no await since the start, the startup probe cannot have been answered before this is done.
    let own_ca = service.app.identity.ca_certificate.clone();
    let publish = move || publish(&publish_dir, &own_ca, &service_account_dir);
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

/// The cluster's CA stays in the bundle, for apps that verify kubelets or webhooks with it.
fn publish(dir: &Path, own_ca: &str, service_account: &Path) -> anyhow::Result<()> {
    let cluster_ca = service_account.join("ca.crt");
    let bundle = [
        own_ca.as_bytes(),
        &fs::read(&cluster_ca).with_context(|| format!("cannot read {}", cluster_ca.display()))?,
    ]
    .concat();
    if fs::read(dir.join("ca.crt")).ok().as_ref() != Some(&bundle) {
        write_atomically(&dir.join("ca.crt"), &bundle, 0o644)?;
    }
    // They resolve in the app's container, so it follows the kubelet's rotation of its own token.
    for name in ["token", "namespace"].into_iter().filter(|name| !dir.join(name).is_symlink()) {
        symlink(Path::new(REAL_ACCOUNT).join(name), dir.join(name))
            .with_context(|| format!("cannot link {name} in {}", dir.display()))?;
    }
    Ok(())
}
