//! A discovery request, and the keys that its answer is stored under.

use std::sync::Arc;

use http::header::{ACCEPT, ACCEPT_ENCODING, CACHE_CONTROL, PRAGMA, USER_AGENT};
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use crate::cluster::upstream::{Observer, Upstream};
use crate::k8s::caller::{Identity, digest};
use crate::k8s::discovery::Endpoint;
use crate::k8s::query::Pair;
use crate::policy::DiscoverySettings;

/// A discovery request, with the settings in force for it.
pub struct Query {
    /// Its context counts as part of who is asking.
    pub upstream: Arc<Upstream>,
    pub request: Parts,
    pub endpoint: Endpoint,
    pub settings: DiscoverySettings,
    pub observer: Option<Arc<dyn Observer>>,
}

impl Query {
    pub(super) fn max_bytes(&self) -> usize {
        self.settings.max_bytes.0 as usize
    }

    /// Everything that the apiserver's answer depends on, whatever its Vary says.
    pub(super) fn key(&self) -> u128 {
        let Parts { uri, headers, .. } = &self.request;
        // Go clients add `?timeout=32s`, which does not change the answer.
        let query = uri.query().unwrap_or("").split('&');
        let query =
            query.filter(|raw| !raw.is_empty() && Pair::parse(raw).is_none_or(|pair| pair.key != "timeout"));
        let agent = headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
        // The apiserver indents its JSON for these User-Agents.
        let pretty = ["curl", "Wget", "Mozilla"].iter().any(|name| agent.starts_with(name.as_bytes()));
        let values = |name| digest(headers.get_all(name).iter().map(|value| value.as_bytes())).to_le_bytes();
        let fixed = [self.identity(), values(ACCEPT), values(ACCEPT_ENCODING), [u8::from(pretty); 16]];
        digest([fixed.as_flattened(), uri.path().as_bytes()].into_iter().chain(query.map(str::as_bytes)))
    }

    pub(super) fn identity(&self) -> [u8; 16] {
        // The background process names the caller itself, since a plugin's token is new at each command.
        let named = self.request.extensions.get::<Identity>().copied();
        let caller = named.unwrap_or_else(|| Identity::of(&self.request.headers)).0.to_le_bytes();
        digest([&caller, self.upstream.target.context.as_bytes()]).to_le_bytes()
    }

    /// The key of the entry that says when the apiserver last accepted this caller.
    pub(super) fn accepted_key(&self) -> u128 {
        digest([b"accepted".as_slice(), &self.identity()])
    }

    pub(super) fn asks_to_revalidate(&self) -> bool {
        let headers = &self.request.headers;
        ["no-cache", "no-store", "max-age=0"].iter().any(|word| has_directive(headers, CACHE_CONTROL, word))
            || has_directive(headers, PRAGMA, "no-cache")
    }
}

/// Whether a header has this directive.
pub fn has_directive(headers: &HeaderMap, name: HeaderName, directive: &str) -> bool {
    let mut all =
        headers.get_all(name).into_iter().flat_map(|value| value.to_str()).flat_map(|value| value.split(','));
    all.any(|word| word.trim().eq_ignore_ascii_case(directive))
}
