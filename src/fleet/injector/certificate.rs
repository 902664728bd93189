//! Keeps the Secret, the webhooks' CA bundles and the served certificate in step.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::api::{RETRY, patch_unless_stale};
use super::health::{Health, Task};
use super::keys::Keys;
use super::settings::Settings;
use crate::cluster::client::Client;
use crate::k8s::query::escape;
use crate::k8s::request::Resource;

const INTERVAL: Duration = Duration::from_secs(10);

pub async fn keep(
    client: &Client<'_>,
    settings: &Settings,
    health: &Health,
    tls: &watch::Sender<Option<TlsAcceptor>>,
) -> Infallible {
    loop {
        let refreshed = refresh(client, settings).await;
        health.set_failing(Task::Certificate, refreshed.is_err());
        let pause = match refreshed {
            Ok(acceptor) => {
                tls.send_replace(Some(acceptor));
                INTERVAL
            }
            Err(error) => {
                tracing::warn!(error = format!("{error:#}"), "the certificate was not brought up to date");
                RETRY
            }
        };
        tokio::time::sleep(pause).await;
    }
}

async fn refresh(client: &Client<'_>, settings: &Settings) -> anyhow::Result<TlsAcceptor> {
    let name = escape(&settings.name);
    let url = Resource::of("secrets", &settings.namespace, &name).url();
    let mut secret = client.get(&url).await.with_context(|| format!("cannot read {url}"))?;
    if settings.has_external_certificate {
        return Keys::of(&secret).acceptor();
    }
    if let Some(keys) = Keys::of(&secret).renewed(&settings.host, Timestamp::now())? {
        // Of replicas that race, one wins, and the others read what it wrote.
        if patch_unless_stale(
            client,
            &url,
            &json!({"metadata": version_precondition(&secret), "data": keys.to_data()}),
        )
        .await?
        {
            tracing::info!("made a new certificate");
        }
        secret = client.get(&url).await.with_context(|| format!("cannot read {url}"))?;
    }
    let keys = Keys::of(&secret);
    let acceptor = keys.acceptor()?;
    for kind in ["mutating", "validating"] {
        let url = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{name}");
        set_ca_bundle(client, &url, &keys.bundle()).await?;
    }
    Ok(acceptor)
}

/// Metadata that makes a patch fail with 409 if the object has changed since it was read.
fn version_precondition(object: &Value) -> Value {
    json!({"resourceVersion": object["metadata"]["resourceVersion"]})
}

async fn set_ca_bundle(client: &Client<'_>, url: &str, bundle: &str) -> anyhow::Result<()> {
    let configuration = client.get(url).await.with_context(|| format!("cannot read {url}"))?;
    let webhooks = configuration["webhooks"].as_array().into_iter().flatten();
    let stale: Vec<_> = webhooks
        .filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle)
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
        .collect();
    let patch = json!({"metadata": version_precondition(&configuration), "webhooks": stale});
    ensure!(
        stale.is_empty() || patch_unless_stale(client, url, &patch).await?,
        "{url} was changed meanwhile"
    );
    Ok(())
}
