//! `lastKnownGood`: while an API group fails discovery, serve what it last said.
//!
//! A group is never hidden. The namespace controller would take that for "no such objects", and strand them.

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, ETAG};
use serde_json::Value;
use tokio::time::Instant;

use super::Cache;
use super::query::Query;
use super::store::{Answer, Class};
use crate::cluster::body::inflate;
use crate::k8s::caller::digest;
use crate::k8s::discovery::Endpoint;

impl Cache {
    /// Stores a good answer. For a failing one, returns the last good answer if there is one.
    pub(super) fn last_good(&self, query: &Query, answer: &Answer) -> Option<Answer> {
        if query.settings.last_known_good.0.is_zero() {
            return None;
        }
        let key = || digest([b"last good".as_slice(), &query.key().to_le_bytes()]);
        match query.endpoint {
            Endpoint::Groups if answer.status == StatusCode::OK => self.replace_stale_versions(query, answer),
            Endpoint::GroupVersion if answer.status == StatusCode::OK => {
                self.store_good(key(), answer.clone(), query);
                None
            }
            Endpoint::GroupVersion if answer.status.is_server_error() => self.stored_good(key(), query),
            _ => None,
        }
    }

    fn store_good(&self, key: u128, answer: Answer, query: &Query) {
        self.state.lock().store.insert(key, Class::LastGood, answer, query.max_bytes());
    }

    fn stored_good(&self, key: u128, query: &Query) -> Option<Answer> {
        let mut state = self.state.lock();
        let entry = state.store.get(key)?;
        let failing_for = entry.failing_since.get_or_insert_with(Instant::now).elapsed();
        (failing_for < query.settings.last_known_good.0).then(|| entry.answer.clone())
    }

    fn replace_stale_versions(&self, query: &Query, answer: &Answer) -> Option<Answer> {
        let mut document: Value =
            serde_json::from_slice(&inflate(&answer.headers, &answer.body, query.max_bytes())?).ok()?;
        let (identity, mut replaced) = (query.identity(), false);
        for group in document.get_mut("items")?.as_array_mut()? {
            let name = group["metadata"]["name"].to_string();
            for version in group.get_mut("versions").and_then(Value::as_array_mut).into_iter().flatten() {
                let key = digest([
                    b"last good".as_slice(),
                    &identity,
                    name.as_bytes(),
                    version["version"].to_string().as_bytes(),
                ]);
                if version["freshness"] != "Stale" {
                    self.store_good(
                        key,
                        Answer { body: version.to_string().into(), ..Answer::default() },
                        query,
                    );
                } else if let Some(good) = self.stored_good(key, query) {
                    (*version, replaced) = (serde_json::from_slice(&good.body).ok()?, true);
                }
            }
        }
        let body = Bytes::from(replaced.then(|| format!("{document}\n"))?);
        let mut headers = answer.headers.clone();
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        // Under the apiserver's ETag, a client's disk cache would keep this after its time is up.
        headers.insert(ETAG, format!("\"kubepawl-{:032x}\"", digest([&body[..]])).try_into().ok()?);
        Some(Answer { status: StatusCode::OK, headers, body })
    }
}
