//! Namespace deletes and forced finalizes. A lookup that fails leaves the request as it is.

use http::Request;
use serde_json::Value;

use super::exchange::{Exchange, Handler, Reply};
use crate::body::Body;
use crate::cache::Query;
use crate::k8s::discovery::{ACCEPT_AGGREGATED, Endpoint};
use crate::k8s::object::ACCEPT_JSON;
use crate::rules::namespace_deletion::{self, Call, Facts};
use crate::upstream::lookup::{Lookup, TIMEOUT, escape};

pub struct Namespaces<H>(pub H);

impl<H: Handler> Handler for Namespaces<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        if let Some(call) = Call::of(cx.info())
            && let Some(mode) = cx.policy().rules.namespace_deletion.mode_for(cx.subject())
        {
            let facts = Box::pin(gather(cx, call, cx.lookup(request.headers()))).await;
            cx.abide_by(namespace_deletion::decide(call, mode, cx.subject().target.name, &facts))?;
        }
        self.0.handle(cx, request).await
    }
}

async fn gather(cx: &Exchange, call: Call, lookup: Lookup<'_>) -> Facts {
    let stale_groups = async {
        let request = lookup.request("/apis", ACCEPT_AGGREGATED).ok().filter(|_| call == Call::Delete)?;
        let query = Query {
            request,
            endpoint: Endpoint::Groups,
            settings: cx.policy().cache.discovery,
            observer: cx.shared_observer(),
        };
        tokio::time::timeout(TIMEOUT, cx.shared.cache.stale_groups(query)).await.ok()?
    };
    let url = format!("/api/v1/namespaces/{}", escape(cx.subject().target.name));
    let (stale_groups, namespace) = tokio::join!(stale_groups, lookup.json::<Value>(&url, ACCEPT_JSON));
    Facts {
        stale_groups: stale_groups.unwrap_or_default(),
        held_by: namespace.ok().and_then(|(namespace, _)| namespace_deletion::held_by(&namespace)),
    }
}
