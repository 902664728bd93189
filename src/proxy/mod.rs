//! The life of a request, one layer to a file.

mod authenticate;
mod budget;
mod cache;
mod classify;
mod exchange;
mod forward;
mod hygiene;
mod jobs;
mod learn;
mod malformed;
mod namespaces;
mod observe;
mod rescue;
mod token_review;
mod upgrade;
mod upload;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceBuilder;

pub use self::classify::{Client, Proxy};
pub use self::exchange::Handler;
pub use self::malformed::{MAX_URL_BYTES, URL_TOO_LONG};
use crate::budget::Budget;
use crate::cache::Cache;
use crate::policy::store::PolicyStore;
use crate::seen::Seen;
use crate::telemetry::Telemetry;
use crate::upstream::Upstream;

/// The state that all requests, and the admin API, share.
pub struct Shared {
    pub policies: Arc<PolicyStore>,
    pub upstream: Arc<Upstream>,
    pub cache: Arc<Cache>,
    pub seen: Seen,
    pub budget: Budget,
    pub telemetry: Telemetry,
    /// What callers must present, if the proxy uses credentials of its own.
    pub token: Option<String>,
    /// Cancelled when the proxy begins to shut down.
    pub draining: CancellationToken,
    /// The connections and tunnels that shutdown waits for.
    pub tasks: TaskTracker,
}

/// The stack, outermost first. [`Proxy`] classifies each request and takes its one policy snapshot.
pub fn stack(shared: Arc<Shared>) -> Proxy<impl Handler> {
    let layers = ServiceBuilder::new()
        .layer_fn(observe::Observe)
        // Below this a layer fails with a Status. Above it there are only responses.
        .layer_fn(rescue::Rescue)
        .layer_fn(malformed::RefuseMalformed)
        // Nothing below, the cache least of all, is reached without the token.
        .layer_fn(authenticate::Authenticate)
        .layer_fn(token_review::ReviewOwnToken)
        .layer_fn(upgrade::Upgrade)
        // Above the rules, so that it learns what callers are shown and not what lookups find.
        .layer_fn(learn::Learn)
        .layer_fn(namespaces::Namespaces)
        .layer_fn(jobs::Jobs)
        .layer_fn(hygiene::Hygiene)
        // Below hygiene, so that it counts a delete as it will be sent: pinned, or as a dry run.
        .layer_fn(budget::Spend)
        .layer_fn(cache::Cached)
        .service(forward::Forward);
    Proxy::new(shared, layers)
}
