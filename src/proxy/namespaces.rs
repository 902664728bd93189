//! Namespace deletes and forced finalizes. A lookup that fails leaves the request as it is.

use futures_util::{StreamExt, stream};
use http::Request;
use serde_json::Value;
use tokio::time::timeout;

use super::exchange::{Exchange, Handler, Reply};
use super::upload::buffer;
use crate::body::Body;
use crate::cache::Query;
use crate::k8s::discovery::{ACCEPT_AGGREGATED, Aggregated, Endpoint};
use crate::k8s::encoding::Encoding;
use crate::k8s::object::{ACCEPT_JSON, ACCEPT_METADATA_LIST, List, Object};
use crate::k8s::query::escape;
use crate::k8s::status::Status;
use crate::rules::namespace_deletion::{self, Call, Facts};
use crate::rules::settings::Mode;
use crate::upstream::lookup::{Lookup, TIMEOUT};

pub struct Namespaces<H>(pub H);

impl<H: Handler> Handler for Namespaces<H> {
    async fn handle(&self, cx: &Exchange, mut request: Request<Body>) -> Reply {
        if let Some(call) = Call::of(cx.info())
            && let Some(mode) = cx.policy().rules.namespace_deletion.mode_for(cx.subject())
        {
            Box::pin(check(cx, call, mode, &mut request)).await?;
        }
        self.0.handle(cx, request).await
    }
}

async fn check(cx: &Exchange, call: Call, mode: Mode, request: &mut Request<Body>) -> Result<(), Status> {
    if call == Call::Finalize
        && let Some(body) = buffer(request).await?
        && Call::keeps_the_contents_finalizer(Encoding::of(request.headers()), body)
    {
        return Ok(());
    }
    let (lookup, name) = (cx.lookup(request.headers()), cx.subject().target.name);
    let stale_groups = async {
        match call {
            Call::Delete => discover(cx, &lookup, Endpoint::Groups).await.stale(),
            Call::Finalize => Vec::new(),
        }
    };
    let url = format!("/api/v1/namespaces/{}", escape(name));
    let (stale_groups, namespace) = tokio::join!(stale_groups, lookup.json::<Value>(&url, ACCEPT_JSON));
    let namespace = namespace.ok().map(|(namespace, _)| namespace);
    let mut held_by = namespace.as_ref().and_then(namespace_deletion::held_by);
    // The namespace controller reports nothing while it is down, or while it waits for pods.
    let unreported = namespace.is_some_and(|namespace| namespace["status"]["conditions"].is_null());
    if unreported && (call == Call::Finalize || held_by.is_some()) {
        held_by = timeout(TIMEOUT, contents(cx, &lookup, name)).await.ok().or(held_by);
    }
    cx.abide_by(namespace_deletion::decide(call, mode, name, &Facts { stale_groups, held_by }))
}

/// From the cache, as the apiserver says it. It is empty if it cannot be had.
async fn discover(cx: &Exchange, lookup: &Lookup<'_>, endpoint: Endpoint) -> Aggregated {
    let Ok(request) = lookup.request(endpoint.route(), ACCEPT_AGGREGATED) else {
        return Aggregated::default();
    };
    let query =
        Query { request, endpoint, settings: cx.policy().cache.discovery, observer: cx.shared_observer() };
    timeout(TIMEOUT, cx.shared.cache.aggregated(query)).await.ok().flatten().unwrap_or_default()
}

/// The first few resource types that have an object in the namespace.
async fn contents(cx: &Exchange, lookup: &Lookup<'_>, namespace: &str) -> Vec<String> {
    let (core, groups) =
        tokio::join!(discover(cx, lookup, Endpoint::Core), discover(cx, lookup, Endpoint::Groups));
    let mut kinds = core.kinds();
    kinds.extend(groups.kinds());
    kinds.retain(|kind| kind.namespaced && kind.holds_things);
    // The namespace controller deletes nothing else until they have gone.
    kinds.sort_by_key(|kind| kind.name != "pods");
    let lists = stream::iter(kinds).map(|kind| async move {
        let url = format!("{}?limit=1", kind.url(namespace, ""));
        let (list, _) = lookup.json::<List<Object>>(&url, ACCEPT_METADATA_LIST).await.ok()?;
        list.items?.first().map(|_| format!("it holds {}", kind.name))
    });
    lists.buffered(8).filter_map(std::future::ready).take(3).collect().await
}
