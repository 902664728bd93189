//! The admission webhook that adds the sidecar to pods, and keeps their policy up to date.
//!
//! Replicas elect no leader: each does all the work, and writes only what differs.

mod annotations;
mod api;
mod assignment;
mod certificate;
mod health;
mod keys;
mod pod;
mod policies;
mod review;
mod room;
mod server;
mod settings;

use std::convert::Infallible;
use std::sync::Arc;

use http::StatusCode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

pub use self::assignment::{Layering, NamespacePolicies, check as check_policy};
use self::review::Reviewer;
pub use self::settings::Settings;
use crate::cluster::client::Client;
use crate::cluster::upstream::Upstream;
use crate::proxy::listen::probes::serve_pages;
use crate::telemetry::metrics::render;

/// Serves until it is dropped.
pub async fn serve(
    listener: TcpListener,
    for_metrics: Option<TcpListener>,
    upstream: Upstream,
    settings: Settings,
) -> Infallible {
    let reviewer =
        Arc::new(Reviewer { settings, policies: Default::default(), health: Default::default(), upstream });
    let Reviewer { settings, policies, health, upstream } = &*reviewer;
    let client = Client::own(upstream).patient();
    let tls = tokio::sync::watch::Sender::new(None);
    let admit = async {
        // Nothing is served, not even the probe, until the policies are loaded, so that no pod is given the wrong one.
        policies.loaded().await;
        _ = tls.subscribe().wait_for(Option::is_some).await;
        server::serve(listener, tls.subscribe(), reviewer.clone()).await
    };
    let count = async {
        let Some(listener) = for_metrics else { return std::future::pending().await };
        tracing::info!(metrics = listener.local_addr().ok().map(|at| at.to_string()), "serving metrics");
        let reviewer = reviewer.clone();
        tokio::spawn(serve_pages(listener, move |path| std::future::ready(metrics_page(&path, &reviewer))));
        health.take_census(&client, &settings.namespace).await
    };
    tokio::select! {
        never = certificate::keep(&client, settings, health, &tls) => never,
        never = policies.follow(&client, settings, health) => never,
        never = admit => never,
        never = count => never,
    }
}

fn metrics_page(path: &str, Reviewer { settings, policies, health, .. }: &Reviewer) -> (StatusCode, String) {
    let readings = health.readings(policies.known().as_deref(), &settings.namespace);
    match render(Registry::with_prefix("kubepawl"), readings) {
        Ok(text) if path == "/metrics" => (StatusCode::OK, text),
        _ => (StatusCode::NOT_FOUND, "try /metrics\n".into()),
    }
}
