//! After each object's 404, `kubectl apply` GETs the namespace and disregards the answer.
//!
//! Only a GET that directly follows such a 404 is a probe. Applying a Namespace also GETs it, and uses the answer.

use http::{HeaderMap, Response, StatusCode};

use super::store::{Answer, Class};
use super::{Cache, reply};
use crate::cluster::body::Body;
use crate::k8s::caller::{Caller, KUBECTL_COMMAND, KUBECTL_SESSION, digest};

/// One run of `kubectl apply`.
#[derive(Clone, Copy)]
pub struct Command {
    caller: Caller,
}

impl Command {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let is_apply = headers.get(KUBECTL_COMMAND).is_some_and(|name| name == "kubectl apply");
        (is_apply && headers.contains_key(KUBECTL_SESSION)).then(|| Self { caller: Caller::of(headers) })
    }

    fn key(self, namespace: Option<&str>) -> u128 {
        digest(
            [b"probe".as_slice(), &self.caller.0.to_le_bytes()]
                .into_iter()
                .chain(namespace.map(str::as_bytes)),
        )
    }
}

impl Cache {
    pub fn expect_probe(&self, command: Command, namespace: &str, max_bytes: usize) {
        let marker = Answer { body: namespace.to_owned().into(), ..Answer::default() };
        self.state.lock().store.insert(command.key(None), Class::Probe, marker, max_bytes);
    }

    /// If the command's last request got a 404, that request's namespace. Taking it clears it.
    pub fn take_expected_probe(&self, command: Command) -> Option<bytes::Bytes> {
        self.state.lock().store.remove(command.key(None)).map(|marker| marker.body)
    }

    pub fn replay_probe(
        &self,
        command: Command,
        namespace: &str,
        request: &HeaderMap,
    ) -> Option<Response<Body>> {
        self.state
            .lock()
            .store
            .get(command.key(Some(namespace)))
            .map(|entry| reply::to(request, entry.answer.clone()))
    }

    pub fn keep_probe(&self, command: Command, namespace: &str, response: &Response<Body>, max_bytes: usize) {
        if let (Some(body), status @ (StatusCode::OK | StatusCode::NOT_FOUND | StatusCode::FORBIDDEN)) =
            (response.body().as_full(), response.status())
        {
            let answer = Answer { status, headers: response.headers().clone(), body: body.clone() };
            self.state.lock().store.insert(command.key(Some(namespace)), Class::Probe, answer, max_bytes);
        }
    }

    pub fn namespace_written(&self) {
        self.state.lock().store.remove_all(|class| class == Class::Probe);
    }
}
