//! What a delete that was sent has removed, or may have.

use std::collections::{HashMap, HashSet};

use http::{Response, StatusCode};

use super::gather::gatherer::Gatherer;
use crate::cluster::body::{Body, inflate, is_gzipped};
use crate::cluster::upstream;
use crate::k8s::body::MAX_BYTES;
use crate::k8s::encoding::Encoding;
use crate::k8s::object::{Metadata, deleted_uid};
use crate::k8s::request::Removal;
use crate::k8s::scan::{Scanner, Shape};
use crate::policy::rules::facts::{Facts, Found};
use crate::proxy::exchange::{Failure, Reply};

/// The largest answer that is held back to be read. Beyond it, the list from before the delete stands in.
const MAX_ANSWER: usize = 16 << 20;

/// What became of a request.
#[derive(Debug, PartialEq, Eq)]
enum Effect {
    Applied,
    /// It was rejected whole, or provably never reached the apiserver.
    Nothing,
    /// It has ended in an error, perhaps after it deleted something.
    Failed,
    /// It got no clear answer, and the apiserver may still apply it.
    Unknown,
}

impl Effect {
    fn of(reply: &Reply, removal: Option<Removal>) -> Self {
        let status = match reply {
            Ok(response) => response.status(),
            Err(Failure::Upstream(error)) if error.may_have_been_applied() => return Self::Unknown,
            Err(_) => return Self::Nothing,
        };
        match status.as_u16() {
            101 | 200..300 => Self::Applied,
            // A gateway's error, or a timeout of the apiserver's own.
            502 | 504 => Self::Unknown,
            // The apiserver may find that it cannot encode its answer only after it has deleted the object.
            400 | 406 | 500.. => Self::Failed,
            // A collection stops at the first member that is refused, and those before it are gone.
            400.. if removal == Some(Removal::Collection) && status != StatusCode::UNAUTHORIZED => {
                Self::Failed
            }
            _ => Self::Nothing,
        }
    }
}

/// Whether the request has certainly changed nothing.
pub fn is_nothing(reply: &Reply, removal: Option<Removal>) -> bool {
    Effect::of(reply, removal) == Effect::Nothing
}

/// The objects that count as deleted, as they were before. If the answer is read, it is left whole in `reply`.
pub async fn deleted(gatherer: &Gatherer<'_>, facts: &Facts, reply: &mut Reply) -> Vec<Metadata> {
    let targets = targets(gatherer, facts);
    match Effect::of(reply, gatherer.request.info.removal()) {
        Effect::Nothing => Vec::new(),
        // Controllers remove them later, so the answer cannot tell more.
        _ if let Some(removed) = facts.removed_by_write() => removed,
        Effect::Unknown => targets,
        // Its answer lists the objects of the snapshot, not those that had their names.
        Effect::Applied if gatherer.lists_a_snapshot() => targets,
        Effect::Applied => {
            let Some(shown) = read_answer(gatherer, reply).await else { return targets };
            let before: HashMap<_, _> = targets.iter().map(|object| (&object.uid, object)).collect();
            shown
                .into_iter()
                .map(|object| before.get(&object.uid).map_or(object, |&known| known.clone()))
                .collect()
        }
        Effect::Failed if facts.members == Found::No => Vec::new(),
        Effect::Failed => {
            let Found::Yes(now) = gatherer.still_there().await else { return targets };
            // A terminating object has been deleted, and only waits for its grace period or its finalizers.
            let alive = now.iter().filter(|object| object.deletion_timestamp.is_none());
            let alive: HashSet<_> = alive.map(|object| &object.uid).collect();
            targets.into_iter().filter(|object| !alive.contains(&object.uid)).collect()
        }
    }
}

fn targets(gatherer: &Gatherer<'_>, facts: &Facts) -> Vec<Metadata> {
    let members = facts.members.known().map_or(&[][..], Vec::as_slice);
    if gatherer.request.info.removal() == Some(Removal::Collection) {
        return members.to_vec();
    }
    let pin = gatherer.request.delete().and_then(|delete| delete.uid());
    let member = members.first().filter(|member| pin.is_none_or(|pin| pin == member.uid));
    let uid = pin.or(facts.uid.known().map(|(uid, _)| uid.as_str())).unwrap_or("");
    vec![member.cloned().unwrap_or_else(|| named(gatherer, uid.into()))]
}

fn named(gatherer: &Gatherer<'_>, uid: String) -> Metadata {
    let target = gatherer.request.subject().target;
    Metadata { name: target.name.into(), namespace: target.namespace.into(), uid, ..Metadata::default() }
}

/// The objects that a successful answer says were deleted, if it says.
async fn read_answer(gatherer: &Gatherer<'_>, reply: &mut Reply) -> Option<Vec<Metadata>> {
    let body = std::mem::replace(reply.as_mut().ok()?.body_mut(), Body::empty());
    match body.buffer(|size| size <= MAX_ANSWER).await {
        Ok(body) => *reply.as_mut().ok()?.body_mut() = body,
        Err(error) => *reply = Err(upstream::Error::Broken(error.to_string()).into()),
    }
    let response = reply.as_ref().ok()?;
    if gatherer.request.info.removal() == Some(Removal::Collection) {
        return listed_in(response);
    }
    let body = inflate(response.headers(), response.body().as_full()?, MAX_BYTES)?;
    Some(vec![named(gatherer, deleted_uid(Encoding::of(response.headers()), body)?)])
}

/// `None` if no object is found in it: it may be a Status or a Table, so that does not prove that none was deleted.
fn listed_in(response: &Response<Body>) -> Option<Vec<Metadata>> {
    let (shape, headers) = (Shape { list: true, ..Shape::default() }, response.headers());
    let mut scanner = Scanner::new(shape, Encoding::of(headers)?, is_gzipped(headers)).ok()?;
    let (mut objects, text) = (Vec::new(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
    let scanned = scanner.feed(response.body().as_full()?, &mut |seen| {
        let (name, namespace, uid) = (text(seen.name), text(seen.namespace), text(seen.uid));
        objects.push(Metadata { name, namespace, uid, ..Metadata::default() });
    });
    Some(objects).filter(|objects| scanned.is_ok() && !objects.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::status::Status;

    #[test]
    fn only_what_is_rejected_whole_or_unsent_has_certainly_deleted_nothing() {
        let answer = |code| Ok(Response::builder().status(code).body(Body::empty()).unwrap());
        let failure = |error: upstream::Error| Err(error.into());
        for (reply, of_one, of_collection) in [
            (answer(202), Effect::Applied, Effect::Applied),
            (answer(401), Effect::Nothing, Effect::Nothing),
            (answer(403), Effect::Nothing, Effect::Failed),
            (answer(406), Effect::Failed, Effect::Failed),
            (answer(500), Effect::Failed, Effect::Failed),
            (answer(504), Effect::Unknown, Effect::Unknown),
            (failure(upstream::Error::Credentials(String::new())), Effect::Nothing, Effect::Nothing),
            (failure(upstream::Error::Silent), Effect::Unknown, Effect::Unknown),
            (Err(Status::new(StatusCode::BAD_GATEWAY, "").into()), Effect::Nothing, Effect::Nothing),
        ] {
            assert_eq!(Effect::of(&reply, Some(Removal::Object)), of_one);
            assert_eq!(Effect::of(&reply, Some(Removal::Collection)), of_collection);
        }
    }
}
