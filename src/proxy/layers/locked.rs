//! `--locked`: its callers may not reach into a sidecar, since from there they could loosen that one's policy.

use http::{Request, StatusCode, Uri};

use crate::cluster::body::Body;
use crate::k8s::request::{Action, RequestInfo};
use crate::k8s::status::Status;
use crate::k8s::{SIDECAR, query};
use crate::proxy::exchange::{Exchange, Handler, Reply};

pub struct KeepOutOfSidecars<H>(pub H);

impl<H: Handler> Handler for KeepOutOfSidecars<H> {
    async fn handle(&self, cx: &Exchange, request: Request<Body>) -> Reply {
        if cx.shared.is_locked && enters_a_sidecar(cx.info(), request.uri()) {
            let context = cx.cluster.context();
            let message =
                format!("{context}: this proxy is locked, and will not run a command in a kubepawl sidecar");
            return Err(Status::new(StatusCode::FORBIDDEN, message).into());
        }
        self.0.handle(cx, request).await
    }
}

/// A sidecar is an init container, which the apiserver never takes for the default one.
fn enters_a_sidecar(info: &RequestInfo, uri: &Uri) -> bool {
    let Some(target) = info.resource().filter(|_| info.action == Action::Exec) else { return false };
    let segments = || info.path().split('/');
    match (target.resource, target.subresource) {
        // The kubelet's own API, where the container is a part of the path.
        ("nodes", "proxy") => {
            segments().any(|it| matches!(it, "exec" | "run")) && segments().any(|it| it == SIDECAR)
        }
        _ => query::pairs(uri.query().unwrap_or(""))
            .any(|pair| pair.key == "container" && pair.value == SIDECAR),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_command_in_the_sidecars_container_is_kept_out() {
        for (url, expected) in [
            ("namespaces/n/pods/p/exec?container=kubepawl&command=/kubepawl", true),
            ("namespaces/n/pods/p/exec?%63ontainer=%6bubepawl", true),
            ("nodes/a/proxy/run/n/p/kubepawl?cmd=x", true),
            ("namespaces/n/pods/p/exec?container=app&command=kubepawl", false),
            ("namespaces/kubepawl/pods/kubepawl/exec", false),
            ("namespaces/n/pods/p/log?container=kubepawl", false),
            ("nodes/a/proxy/containerLogs/n/p/kubepawl", false),
        ] {
            let uri = format!("/api/v1/{url}").parse().unwrap();
            assert_eq!(
                enters_a_sidecar(&RequestInfo::new(&http::Method::GET, &uri), &uri),
                expected,
                "{url}"
            );
        }
    }
}
