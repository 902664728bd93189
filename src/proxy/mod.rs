//! The life of a request. Each layer of the stack has a file, and the other files serve the guard.

mod cache;
mod classify;
mod cluster;
mod contexts;
mod effect;
mod exchange;
mod facts;
mod force;
mod foresee;
mod forward;
mod gatherer;
mod guard;
mod held;
mod held_list;
mod judge;
mod judged;
mod latch;
mod learn;
mod locking;
mod malformed;
mod observe;
mod pending;
mod pins;
mod pods;
mod read_only;
mod rejection;
mod rescue;
mod route;
mod save;
mod send;
mod spending;
mod state;
mod token_review;
mod trial;
mod types;
mod upgrade;
mod upload;

use std::sync::Arc;

use tower::ServiceBuilder;

pub use self::classify::Proxy;
pub use self::cluster::{Cluster, Opener};
pub use self::contexts::{Context, Contexts};
pub use self::exchange::{Client, Handler};
pub use self::gatherer::Gatherer;
pub use self::held_list::HeldRequest;
pub use self::judge::{Purpose, judge};
pub use self::malformed::{MAX_URL_BYTES, URL_TOO_LONG, check_url};
pub use self::read_only::refusal as read_only_refusal;
pub use self::route::{Port, placeholder_token};
pub use self::state::ProxyState;

/// The stack, outermost first. [`Proxy`] classifies each request and takes its one policy snapshot. It also finds
/// the context, so no layer, the cache least of all, is reached without that context's token.
pub fn stack(shared: Arc<ProxyState>, port: Port) -> Proxy<impl Handler> {
    let layers = ServiceBuilder::new()
        .layer_fn(observe::Observe)
        // Below this a failure keeps its type. Above it there are only responses.
        .layer_fn(rescue::Rescue)
        .layer_fn(malformed::RefuseMalformed)
        .layer_fn(read_only::ReadOnly)
        .layer_fn(token_review::ReviewOwnToken)
        .layer_fn(upgrade::Upgrade)
        // Above the rules, so that it learns what callers are shown and not what lookups find.
        .layer_fn(learn::Learn)
        .layer_fn(guard::Guard::new)
        .layer_fn(cache::Cached)
        .service(forward::Forward);
    Proxy::new(shared, port, layers)
}
