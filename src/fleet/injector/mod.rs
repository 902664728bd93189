//! The admission webhook that adds the sidecar to pods, and keeps their policy up to date.
//!
//! Replicas elect no leader: each does all the work, and writes only what differs.

mod annotations;
mod api;
mod certificate;
mod keys;
mod pod;
mod policies;
mod review;
mod room;
mod server;
mod settings;

use std::convert::Infallible;
use std::sync::Arc;

use tokio::net::TcpListener;

pub use self::policies::check as check_policy;
use self::review::Reviewer;
pub use self::settings::Settings;
use crate::cluster::client::Client;
use crate::cluster::upstream::Upstream;

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, upstream: Upstream, settings: Settings) -> Infallible {
    let reviewer = Arc::new(Reviewer { settings, policies: Default::default(), upstream });
    let Reviewer { settings, policies, upstream } = &*reviewer;
    let client = Client::own(upstream).patient();
    let tls = tokio::sync::watch::Sender::new(None);
    let admit = async {
        // Nothing is served, not even the probe, until the policies are loaded, so that no pod is given the wrong one.
        policies.loaded().await;
        _ = tls.subscribe().wait_for(Option::is_some).await;
        server::serve(listener, tls.subscribe(), reviewer.clone()).await
    };
    tokio::select! {
        never = certificate::keep(&client, settings, &tls) => never,
        never = policies.follow(&client, settings) => never,
        never = admit => never,
    }
}
