//! The life of a request. `listen` accepts it, and it goes down the `layers` in the order below. The layer of the
//! rules works through `enforce`. `pins`, `cache`, `budget` and `state` hold what is kept between requests.

pub mod budget;
pub mod cache;
pub mod enforce;
mod exchange;
pub mod fair_queue;
pub mod home;
pub mod layers;
pub mod listen;
mod meter;
mod origin;
pub mod peer;
pub mod pins;
mod pods;
mod record;
pub mod state;
mod upload;

use std::sync::Arc;

use tower::ServiceBuilder;

pub use self::enforce::gather::gatherer::Gatherer;
pub use self::enforce::judge::{Purpose, judge};
pub use self::exchange::{Connection, Handler};
pub use self::layers::classify::Proxy;
pub use self::layers::malformed::{MAX_URL_BYTES, URL_TOO_LONG, check_url};
pub use self::layers::read_only::refusal as read_only_refusal;
pub use self::layers::route::{Port, placeholder_token};
use self::layers::{forward, learn, malformed, observe, read_only, rescue, rules, token_review, upgrade};
pub use self::state::cluster::{Cluster, Opener};
pub use self::state::contexts::{Context, Contexts};
pub use self::state::shared::ProxyState;
pub use self::state::waiting::HeldRequest;

/// The stack, outermost first. [`Proxy`] classifies each request and takes its one policy snapshot. It also finds
/// the context, so no layer, the cache least of all, is reached without that context's token.
pub fn stack(shared: Arc<ProxyState>, port: Port) -> Proxy<impl Handler> {
    let stack = ServiceBuilder::new()
        .layer_fn(observe::Observe)
        // Below this a failure keeps its type. Above it there are only responses.
        .layer_fn(rescue::Rescue)
        .layer_fn(malformed::RefuseMalformed)
        .layer_fn(read_only::ReadOnly)
        .layer_fn(layers::locked::KeepOutOfSidecars)
        .layer_fn(token_review::ReviewOwnToken)
        .layer_fn(upgrade::Upgrade)
        // Above the rules, so that a write which waits its turn holds none of their locks.
        .layer_fn(layers::brake::Brake)
        // Above the rules, so that it learns what callers are shown and not what lookups find.
        .layer_fn(learn::Learn)
        // Above the rules too, since some of their answers are the apiserver's objects.
        .layer_fn(layers::hide_secrets::HideSecrets)
        .layer_fn(layers::command::OfCommand)
        .layer_fn(rules::ApplyRules::new)
        .layer_fn(layers::cache::Cached)
        // Last, so that it records each write as it is sent, and keeps only answers that are the cluster's own.
        .layer_fn(layers::record::RecordChanges::new)
        .service(forward::Forward);
    Proxy::new(shared, port, stack)
}
