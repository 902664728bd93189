//! `Allow`, and grants as the API shows them.

use std::time::Duration;

use tonic::Status;

use super::{pb, wire};
use crate::cluster::client::Client;
use crate::cluster::discovery::kinds::Kinds;
use crate::cluster::impact::find;
use crate::cluster::upstream::{Credentials, Upstream};
use crate::policy::Policy;
use crate::policy::rules::against::Against;
use crate::policy::rules::grant::Grant;
use crate::policy::rules::section::choice;
use crate::proxy::Cluster;
use crate::text::keyword::Keyword;

pub async fn allow(cluster: &Cluster, policy: &Policy, asked: pb::AllowRequest) -> Result<pb::Grant, Status> {
    // A negative ttl does not convert, and is refused below as zero.
    let length = asked.ttl.map(|ttl| Duration::try_from(ttl).unwrap_or_default());
    if length.is_some_and(|length| length.is_zero()) {
        return Err(Status::invalid_argument("the ttl must be above zero"));
    }
    let action = (!asked.action.is_empty())
        .then(|| choice(&asked.action))
        .transpose()
        .map_err(Status::invalid_argument)?;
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
            let found =
                grants_for(&cluster.upstream, &[Grant { object, namespace, ..Grant::default() }]).await;
            found.map_err(|error| Status::not_found(format!("{error:#}")))?.remove(0)
        }
        _ => return Err(Status::invalid_argument("name either a guard or an object")),
    };
    let grant = cluster
        .grants
        .add(Grant { by, action, ..grant }, length)
        .await
        .map_err(|error| Status::internal(error.to_string()))?;
    tracing::warn!(context = cluster.context(), grant = grant.to_string(), "allowed over the API");
    Ok(message(grant))
}

/// For each of `named`, a grant for the UID of the object that has its name now. An empty namespace is the context's.
pub async fn grants_for(upstream: &Upstream, named: &[Grant]) -> anyhow::Result<Vec<Grant>> {
    let client = Client::own(upstream).patient();
    let (kinds, mut grants) = (Kinds::discover(&client).await?, Vec::new());
    for Grant { object, namespace, .. } in named {
        let namespace = Some(namespace).filter(|it| !it.is_empty()).or(upstream.target.namespace.as_ref());
        let item = find(&client, &kinds, object, namespace.map_or("default", String::as_str)).await?;
        grants.push(Grant::for_object(item.resource(), &item.metadata.uid));
    }
    Ok(grants)
}

pub fn message(grant: Grant) -> pb::Grant {
    let Grant { id, guard, uid, object, namespace, action, single_use, used, by, created, expires } = grant;
    let (create_time, expire_time) = (Some(wire::timestamp(created)), Some(wire::timestamp(expires)));
    let action = action.map_or("", Against::as_str).into();
    pb::Grant { id, guard, object, namespace, uid, by, create_time, expire_time, action, single_use, used }
}

pub fn from_message(grant: pb::Grant) -> Grant {
    let pb::Grant {
        id,
        guard,
        object,
        namespace,
        uid,
        by,
        create_time,
        expire_time,
        action,
        single_use,
        used,
    } = grant;
    let [created, expires] = [create_time, expire_time]
        .map(|time| time.and_then(|it| jiff::Timestamp::from_second(it.seconds).ok()).unwrap_or_default());
    Grant {
        id,
        guard,
        uid,
        object,
        namespace,
        action: Against::parse(&action),
        single_use,
        used,
        by,
        created,
        expires,
    }
}
