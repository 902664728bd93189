//! Keeps the Secret, the webhooks' CA bundles and the served certificate in step.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::api::{Api, RETRY};
use super::keys::Keys;
use super::settings::Settings;
use crate::k8s::query::escape;

const INTERVAL: Duration = Duration::from_secs(10);

pub async fn keep(
    api: &Api<'_>,
    settings: &Settings,
    tls: &watch::Sender<Option<TlsAcceptor>>,
) -> Infallible {
    loop {
        let pause = match refresh(api, settings).await {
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

async fn refresh(api: &Api<'_>, settings: &Settings) -> anyhow::Result<TlsAcceptor> {
    let name = escape(&settings.name);
    let url = format!("/api/v1/namespaces/{}/secrets/{name}", escape(&settings.namespace));
    let mut secret = api.get(&url).await?;
    if settings.has_external_certificate {
        return Keys::of(&secret).acceptor();
    }
    if let Some(keys) = Keys::of(&secret).renewed(&settings.host, Timestamp::now())? {
        // Of replicas that race, one wins, and the others read what it wrote.
        if api.patch(&url, &json!({"metadata": as_it_was(&secret), "data": keys.to_data()})).await? {
            tracing::info!("made a new certificate");
        }
        secret = api.get(&url).await?;
    }
    let keys = Keys::of(&secret);
    let acceptor = keys.acceptor()?;
    for kind in ["mutating", "validating"] {
        let url = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{name}");
        publish(api, &url, &keys.bundle()).await?;
    }
    Ok(acceptor)
}

fn as_it_was(object: &Value) -> Value {
    json!({"resourceVersion": object["metadata"]["resourceVersion"]})
}

async fn publish(api: &Api<'_>, url: &str, bundle: &str) -> anyhow::Result<()> {
    let configuration = api.get(url).await?;
    let webhooks = configuration["webhooks"].as_array().into_iter().flatten();
    let stale: Vec<_> = webhooks
        .filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle)
        .map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": bundle}}))
        .collect();
    let patch = json!({"metadata": as_it_was(&configuration), "webhooks": stale});
    ensure!(stale.is_empty() || api.patch(url, &patch).await?, "{url} was changed meanwhile");
    Ok(())
}
