//! `Allow`, and grants as the API shows them.

use std::time::Duration;

use http::HeaderMap;
use tonic::Status;

use super::{pb, wire};
use crate::grants::DEFAULT_LENGTH;
use crate::impact::{Kinds, find};
use crate::k8s::catalog::spoken;
use crate::policy::Policy;
use crate::proxy::Cluster;
use crate::rules::facts::Grant;
use crate::upstream::lookup::Lookup;
use crate::upstream::{Credentials, Upstream};

pub async fn allow(cluster: &Cluster, policy: &Policy, asked: pb::AllowRequest) -> Result<pb::Grant, Status> {
    let length =
        asked.ttl.map_or(Ok(DEFAULT_LENGTH), Duration::try_from).ok().filter(|length| !length.is_zero());
    let length = length.ok_or_else(|| Status::invalid_argument("the ttl must be above zero"))?;
    let pb::AllowRequest { guard, object, namespace, uid, by, .. } = asked;
    let grant = match (guard.is_empty(), object.is_empty(), uid.is_empty()) {
        (false, true, true) => {
            policy.rules.protect.settings.check_has(&guard).map_err(Status::not_found)?;
            Grant { guard, ..Grant::default() }
        }
        (true, _, false) => Grant { uid, object, namespace, ..Grant::default() },
        (true, false, true) if cluster.upstream.credentials == Credentials::Client => {
            return Err(Status::failed_precondition(
                "this proxy has no credentials to find the object with; give its uid",
            ));
        }
        (true, false, true) => {
            let found = grant_for(&cluster.upstream, &object, &namespace).await;
            found.map_err(|error| Status::not_found(format!("{error:#}")))?
        }
        _ => return Err(Status::invalid_argument("name either a guard or an object")),
    };
    let grant = cluster
        .grants
        .add(Grant { by, ..grant }, length)
        .await
        .map_err(|error| Status::internal(error.to_string()))?;
    tracing::warn!(context = cluster.context(), grant = grant.to_string(), "allowed over the API");
    Ok(message(grant))
}

/// For the object that has this name now. An empty namespace is the context's.
pub async fn grant_for(upstream: &Upstream, object: &str, namespace: &str) -> anyhow::Result<Grant> {
    let lookup = Lookup::new(upstream, &HeaderMap::new()).patient();
    let namespace = Some(namespace)
        .filter(|it| !it.is_empty())
        .or(upstream.target.namespace.as_deref())
        .unwrap_or("default");
    let item = find(&lookup, &Kinds::discover(&lookup).await?, object, namespace).await?;
    let (uid, namespace) = (item.metadata.uid.clone(), item.metadata.namespace.clone());
    Ok(Grant { uid, namespace, object: spoken(item.resource()), ..Grant::default() })
}

pub fn message(Grant { id, guard, uid, object, namespace, by, created, expires }: Grant) -> pb::Grant {
    let (create_time, expire_time) = (Some(wire::timestamp(created)), Some(wire::timestamp(expires)));
    pb::Grant { id, guard, object, namespace, uid, by, create_time, expire_time }
}

pub fn from_message(
    pb::Grant { id, guard, object, namespace, uid, by, create_time, expire_time }: pb::Grant,
) -> Grant {
    let time = |time: Option<prost_types::Timestamp>| {
        time.and_then(|it| jiff::Timestamp::from_second(it.seconds).ok()).unwrap_or_default()
    };
    Grant { id, guard, uid, object, namespace, by, created: time(create_time), expires: time(expire_time) }
}
