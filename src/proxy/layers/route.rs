//! Which context a request is for. The port tells the cluster, and the token tells the context.

use std::collections::HashMap;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};

use crate::cluster::crypto::{is_bearer, sha256};
use crate::k8s::status::Status;
use crate::proxy::state::cluster::Cluster;
use crate::proxy::state::contexts::{Context, Contexts};

const NOT_SERVED: &str = "kubepawl-not-served-";

/// What is behind one port: the served contexts of one cluster, or none.
pub struct Port {
    pub contexts: Vec<Arc<Context>>,
    /// Why each context that is listed is not served, by its [`placeholder_token`].
    pub refusals: Arc<HashMap<String, String>>,
}

/// Stands in the generated kubeconfig for the credentials of a context that is not served. It is no secret.
pub fn placeholder_token(context: &str) -> String {
    format!("{NOT_SERVED}{}", &sha256(context.as_bytes())[..16])
}

impl Port {
    /// Takes the proxy's own token out of the headers.
    pub fn route(
        &self,
        all: &Contexts,
        headers: &mut HeaderMap,
    ) -> Result<(Arc<Cluster>, &Arc<Context>), Status> {
        let given = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let token = given.get("bearer ".len()..).unwrap_or_default();
        if token.starts_with(NOT_SERVED.as_bytes()) || self.contexts.is_empty() {
            let why = self.refusals.get(&*String::from_utf8_lossy(token));
            let why = why.map_or("this proxy does not serve this cluster", String::as_str);
            return Err(Status::new(StatusCode::FORBIDDEN, why));
        }
        let admits = |context: &&Arc<Context>| context.token.as_ref().is_none_or(|own| is_bearer(given, own));
        let Some(context) = self.contexts.iter().find(admits) else {
            let message = "the request lacks this proxy's token for this context; use the kubeconfig that the proxy wrote";
            return Err(Status::new(StatusCode::UNAUTHORIZED, message));
        };
        if context.token.is_some() {
            headers.remove(AUTHORIZATION);
        }
        let cluster =
            all.open(context).map_err(|error| Status::new(StatusCode::BAD_GATEWAY, format!("{error:#}")))?;
        Ok((cluster, context))
    }
}
