//! The proxy's own place in the cluster: its pod's service account and namespace, or its context's.

use std::sync::{Arc, OnceLock};

use crate::cluster::upstream::kubeconfig::Source;
use crate::cluster::upstream::{Credentials, Upstream};

/// A sidecar's pod.
#[derive(Clone)]
pub struct OwnPod {
    pub name: String,
    /// As in `deployment/web`, or only `web`.
    pub workload: String,
}

/// Acts as the proxy itself, and never as a caller.
pub struct Home {
    pub namespace: String,
    pub pod: Option<OwnPod>,
    source: Source,
    upstream: OnceLock<Arc<Upstream>>,
}

impl Home {
    /// A proxy that passes its callers' credentials through reads its own only when it first needs them.
    pub fn new(upstream: &Arc<Upstream>, source: &Source, pod: Option<OwnPod>) -> Self {
        let target = &upstream.target;
        Self {
            namespace: target.namespace.clone().unwrap_or("default".into()),
            pod,
            source: source.for_context(&target.context),
            upstream: if upstream.credentials == Credentials::Proxy {
                upstream.clone().into()
            } else {
                OnceLock::new()
            },
        }
    }

    pub fn upstream(&self) -> Result<&Upstream, String> {
        if let Some(upstream) = self.upstream.get() {
            return Ok(upstream);
        }
        let upstream =
            Upstream::new(self.source.clone(), Credentials::Proxy).map_err(|error| format!("{error:#}"))?;
        Ok(self.upstream.get_or_init(|| upstream.into()))
    }
}
