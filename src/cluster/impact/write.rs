//! What the cluster removes because of a write that is no delete. All that goes with those objects is the survey's.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::keeper;
use super::lister::Lister;
use super::place::{Place, TOKEN_TYPE};
use super::unowned;
use crate::cluster::client::Failure;
use crate::k8s::discovery::{CLAIMS, VOLUMES};
use crate::k8s::graph::Item;
use crate::k8s::impact::Reason;
use crate::k8s::object::{ACCEPT_JSON, Metadata};
use crate::k8s::request::Resource;
use crate::k8s::volume::{claim_of, is_erased_with};
use crate::k8s::workload::{self, AUTOSCALERS, JOBS, NODES, PODS, REPLICA_SETS, SECRETS, STATEFUL_SETS};

/// A write, as its dry run has shown it.
pub struct Write<'a> {
    pub lister: &'a Lister<'a>,
    /// The name of the written object's type.
    pub kind: &'a str,
    /// Null if the write makes the object.
    pub before: &'a Value,
    pub after: &'a Value,
    /// Whether the write puts the object under a guard, which it would be wrong to promise of one that is going.
    pub is_newly_guarded: bool,
    /// `None` if none of a workload's objects can be a loss.
    pub is_irreplaceable: Option<IsIrreplaceable<'a>>,
}

/// Takes one of a workload's objects, and what the workload would make in its place.
type IsIrreplaceable<'a> = &'a (dyn Fn(&Item, &Metadata) -> bool + Sync);

/// What a controller removes because of a write.
pub enum Removed {
    Itself(Reason),
    Others(Reason, Vec<Arc<Item>>),
}

impl Write<'_> {
    /// What would go without the write does not count.
    pub async fn removes(&self) -> Result<Option<Removed>, Failure> {
        if let Some(reason) = self.own_end().await? {
            return Ok(Some(Removed::Itself(reason)));
        }
        let (reason, others) = if workload::EVICTING.contains(&self.kind) {
            (Reason::Evicted, self.requested_pod().await?)
        } else if self.kind == AUTOSCALERS {
            (Reason::Autoscaled, self.autoscaled_claims().await?)
        } else if self.kind == NODES {
            (Reason::Tainted, self.evicted_pods().await?)
        } else {
            let scaled = async {
                if self.kind == STATEFUL_SETS {
                    self.scaled_claims(self.before, self.after).await
                } else {
                    Ok(Vec::new())
                }
            };
            let (claims, made) = tokio::try_join!(scaled, self.irreplaceable())?;
            (if claims.is_empty() { Reason::Replaced } else { Reason::ScaledDown }, [claims, made].concat())
        };
        Ok((!others.is_empty()).then_some(Removed::Others(reason, others)))
    }

    /// Why the written object itself would go.
    async fn own_end(&self) -> Result<Option<Reason>, Failure> {
        let is_new = self.before.is_null();
        let (before, after) = (Metadata::of(self.before), Metadata::of(self.after));
        // With no owners, it stays whatever they were.
        let may_be_collected = after.deletion_timestamp.is_none()
            && !after.owner_references.is_empty()
            && (self.is_newly_guarded || before.owner_references != after.owner_references);
        if may_be_collected {
            let kinds = self.lister.kinds().await?;
            let stays = async |object| keeper::stays(self.lister, &kinds, object, 0).await;
            if !stays(&after).await && (self.is_newly_guarded || stays(&before).await) {
                return Ok(Some(Reason::OwnersGone));
            }
        }
        Ok(match self.kind {
            VOLUMES => {
                let (old, new) = (claim_of(self.before).1, claim_of(self.after).1);
                let is_rebound = !old.is_empty() && old != new;
                (self.is_erased(self.after, is_rebound).await && !self.is_erased(self.before, false).await)
                    .then_some(Reason::ClaimGone)
            }
            JOBS => (!is_new && workload::expires_sooner(self.before, self.after)).then_some(Reason::Expires),
            PODS if !is_new
                && before.labels != after.labels
                && !after.owner_references.iter().any(|it| it.controller) =>
            {
                self.is_adopted(&before, &after).await?.then_some(Reason::Adopted)
            }
            SECRETS if self.after["type"] == TOKEN_TYPE => {
                let is_moved = unowned::account_of(self.before) != unowned::account_of(self.after);
                (is_moved && !self.has_account(&after.namespace).await?).then_some(Reason::AccountGone)
            }
            _ => None,
        })
    }

    async fn read(&self, kind: &str, namespace: &str, name: &str) -> Result<Metadata, Failure> {
        self.lister.client.metadata(&Resource::of(kind, namespace, name).url()).await
    }

    /// Where the claim cannot be read, a volume that `is_rebound` is taken to have lost it.
    async fn is_erased(&self, volume: &Value, is_rebound: bool) -> bool {
        let (claim, uid) = claim_of(volume);
        if !is_erased_with(volume, uid) {
            return false;
        }
        match self.lister.client.metadata(&claim.url()).await {
            Ok(claim) => claim.uid != uid,
            Err(failure) => {
                failure == Failure::NOT_FOUND || is_rebound || volume["status"]["phase"] == "Released"
            }
        }
    }

    async fn has_account(&self, namespace: &str) -> Result<bool, Failure> {
        match self.read("serviceaccounts", namespace, unowned::account_of(self.after)[0]).await {
            Err(Failure::NOT_FOUND) => Ok(false),
            found => Ok(unowned::is_token_of(self.after, &found?)),
        }
    }

    async fn requested_pod(&self) -> Result<Vec<Arc<Item>>, Failure> {
        let asked = workload::pod_to_evict(self.after)
            .filter(|pod| Some(*pod) != workload::pod_to_evict(self.before));
        let Some([name, uid]) = asked else { return Ok(Vec::new()) };
        let metadata = match self.read(PODS, &Metadata::of(self.after).namespace, name).await {
            Err(Failure::NOT_FOUND) => return Ok(Vec::new()),
            found => found?,
        };
        let kind = self.lister.kinds().await?.named(PODS).filter(|_| metadata.uid == uid).cloned();
        Ok(kind.map(|kind| Item { kind, metadata }.into()).into_iter().collect())
    }

    async fn evicted_pods(&self) -> Result<Vec<Arc<Item>>, Failure> {
        let taints = workload::evicting_taints(self.before, self.after);
        if taints.is_empty() || self.before.is_null() {
            return Ok(Vec::new());
        }
        let kinds = self.lister.kinds().await?;
        let Some(pods) = kinds.named(PODS) else { return Ok(Vec::new()) };
        let is_evicted = |pod: &Value| !taints.iter().all(|taint| workload::stays_despite(pod, taint));
        unowned::pods_on(self.lister, pods, &Metadata::of(self.after).name, is_evicted).await
    }

    /// The objects of these types in the written object's namespace.
    async fn list(&self, types: &[&str]) -> Result<Vec<Arc<Item>>, Failure> {
        let all = self.lister.kinds().await?;
        let kinds: Vec<_> = types.iter().filter_map(|name| all.named(name).cloned()).collect();
        let lists = self.lister.lists(&kinds, &Place::In(Metadata::of(self.after).namespace)).await;
        Ok(lists.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    async fn autoscaled_claims(&self) -> Result<Vec<Arc<Item>>, Failure> {
        let had = workload::autoscaled_set(self.before);
        let is_news = |(name, fewest): &(&str, i64)| had.is_none_or(|had| had.0 != *name || had.1 > *fewest);
        let Some((name, fewest)) = workload::autoscaled_set(self.after).filter(is_news) else {
            return Ok(Vec::new());
        };
        let url = Resource::of(STATEFUL_SETS, &Metadata::of(self.after).namespace, name).url();
        let set = match self.lister.client.get(&url).await {
            Err(Failure::NOT_FOUND) => return Ok(Vec::new()),
            found => found?,
        };
        let mut smallest = set.clone();
        smallest["spec"]["replicas"] = fewest.into();
        self.scaled_claims(&set, &smallest).await
    }

    async fn is_adopted(&self, before: &Metadata, after: &Metadata) -> Result<bool, Failure> {
        let mut is_adopted = false;
        for kind in workload::ADOPTING {
            let adopts = |it: &Value| workload::would_adopt(it, after) && !workload::would_adopt(it, before);
            let page = |page: Vec<Value>| {
                is_adopted |= page.iter().any(adopts);
                !is_adopted
            };
            self.lister
                .client
                .list(&Resource::of(kind, &after.namespace, "").url(), "", ACCEPT_JSON, page)
                .await?;
        }
        Ok(is_adopted)
    }

    async fn scaled_claims(&self, before: &Value, after: &Value) -> Result<Vec<Arc<Item>>, Failure> {
        if before.is_null() || !workload::may_delete_claims(before, after) {
            return Ok(Vec::new());
        }
        let (pods, mut claims): (Vec<_>, Vec<_>) =
            self.list(&[PODS, CLAIMS]).await?.into_iter().partition(|item| item.kind.name == PODS);
        let pods: HashSet<_> = pods.iter().map(|pod| pod.metadata.name.as_str()).collect();
        claims.retain(|claim| {
            workload::deletes_claim(before, after, &claim.metadata.name, |pod| pods.contains(pod))
        });
        Ok(claims)
    }

    /// A workload replaces its pods all day, so only one that someone has set apart from the rest is a loss.
    async fn irreplaceable(&self) -> Result<Vec<Arc<Item>>, Failure> {
        let Some(is_irreplaceable) = self.is_irreplaceable else { return Ok(Vec::new()) };
        let (own, replacement) = (
            Metadata::of(self.before),
            workload::replacement(if self.before.is_null() { self.after } else { self.before }),
        );
        let all = match self.list(workload::made_by(self.kind)).await {
            // Many who may change a workload may not list its pods, and could not have set one apart.
            Err(Failure::FORBIDDEN) => return Ok(Vec::new()),
            all => all?,
        };
        let is_under = |item: &Item, owners: &HashSet<&String>| {
            item.metadata.owner_references.iter().any(|owner| owner.controller && owners.contains(&owner.uid))
        };
        let mut owners = HashSet::from([&own.uid]);
        let sets = all.iter().filter(|item| item.kind.name == REPLICA_SETS && is_under(item, &owners));
        owners.extend(sets.map(|set| &set.metadata.uid).collect::<Vec<_>>());
        let adopts = |pod: &Metadata| {
            workload::ADOPTING.contains(&self.kind)
                && workload::would_adopt(self.after, pod)
                && !workload::would_adopt(self.before, pod)
        };
        let is_lost = |item: &&Arc<Item>| {
            let may_go = adopts(&item.metadata)
                || is_under(item, &owners)
                    && workload::may_remove(
                        self.kind,
                        self.before,
                        self.after,
                        &item.kind.name,
                        &item.metadata.name,
                    );
            may_go && is_irreplaceable(item, &replacement)
        };
        Ok(all.iter().filter(is_lost).cloned().collect())
    }
}
