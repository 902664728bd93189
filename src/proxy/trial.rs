//! Dry runs: whether the apiserver will honour one, and what one shows of a write.

use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use super::facts::{Gatherer, found};
use crate::impact::doom;
use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::GroupVersion;
use crate::k8s::object::{ACCEPT_JSON, Metadata};
use crate::k8s::query::escape;
use crate::k8s::request::Resource;
use crate::rules::facts::{Found, Trial};
use crate::rules::protect::Against;
use crate::upstream::lookup::{Failure, Lookup};

/// An aggregated server may ignore `dryRun` and make the change, unless it stores the type as Kubernetes does.
pub async fn honours_dry_run(lookup: &Lookup<'_>, target: Resource<'_>) -> bool {
    if Catalog::built_in().has(target) {
        return true;
    }
    let url = format!("/apis/{}/{}", escape(target.group), escape(target.version));
    let Ok((document, _)) = lookup.json::<GroupVersion>(&url, ACCEPT_JSON).await else { return false };
    document
        .resources
        .iter()
        .any(|listed| listed.name == target.resource && !listed.storage_version_hash.is_empty())
}

impl Gatherer<'_> {
    /// `No` if the write can take nothing away: the object has nothing guarded to lose, or the apiserver rejects it.
    pub(super) async fn trial(&self, object: &Found<Value>) -> Found<Trial> {
        let Found::Yes(object) = object else { return object.then(|_| Found::No) };
        let is_scale = self.request.subject().target.subresource == "scale";
        let may_lose = |action| match action {
            Against::RemoveFinalizers => !finalizers(object).is_empty(),
            Against::ScaleToZero => is_scale || replicas(object).is_some_and(|count| count > 0),
            _ => false,
        };
        let may_doom = |action| action == Against::Delete && self.request.may_doom();
        let (protect, metadata) = (&self.policy.rules.protect.settings, Metadata::of(object));
        if protect.needs_trial(self.request, &metadata, may_lose) {
            self.try_on(object, is_scale).await
        } else if protect.needs_trial(self.request, &metadata, may_doom) {
            // Where this fails, the other actions still have nothing to hold.
            self.try_on(object, is_scale).await.known().cloned().map_or(Found::No, Found::Yes)
        } else {
            Found::No
        }
    }

    async fn try_on(&self, object: &Value, is_scale: bool) -> Found<Trial> {
        let (lookup, target) = (self.lookup().patient(), self.request.subject().target);
        if !self.request.can_be_dry_run() || !honours_dry_run(&lookup, target).await {
            return Found::unknown("its server may not honour a dry run");
        }
        let before = async {
            if is_scale {
                Ok(lookup.json(self.request.parts.uri.path(), ACCEPT_JSON).await?.0)
            } else {
                Ok(object.clone())
            }
        };
        let tried = found(tokio::try_join!(before, self.dry_run(&lookup)));
        let doom = match &tried {
            Found::Yes((before, Some(after))) => doom(&self.fresh_lister(), before, after).await,
            _ => None,
        };
        tried.then(|(before, after)| {
            let Some(after) = after else { return Found::No };
            let kept = finalizers(after);
            let dropped = finalizers(before).into_iter().filter(|name| !kept.contains(name));
            // A Scale leaves a count of 0 out.
            let is_zero = replicas(after).or(is_scale.then_some(0)) == Some(0);
            Found::Yes(Trial {
                dropped_finalizers: dropped.map(String::from).collect(),
                scales_to_zero: is_zero && replicas(before).is_some_and(|count| count > 0),
                doom,
            })
        })
    }

    /// The object as the write would leave it. `None` if the write itself will be rejected as its dry run was.
    async fn dry_run(&self, lookup: &Lookup<'_>) -> Result<Option<Value>, Failure> {
        let asked = &self.request.parts;
        let url = format!("{}?dryRun=All&{}", asked.uri.path(), self.request.query());
        // A patch's field manager is named after its User-Agent.
        let mut parts = lookup.clone().under_agent_of(&asked.headers).request(&url, ACCEPT_JSON)?;
        parts.method = asked.method.clone();
        parts.headers.extend(asked.headers.get(CONTENT_TYPE).map(|value| (CONTENT_TYPE, value.clone())));
        let answer = lookup.exchange(&parts, self.request.body.clone()).await?;
        // A webhook with side effects refuses dry runs alone.
        let is_about_the_dry_run = memchr::memmem::find(&answer.body, b"dry run").is_some();
        if answer.status.is_client_error()
            && answer.status != StatusCode::TOO_MANY_REQUESTS
            && !is_about_the_dry_run
        {
            return Ok(None);
        }
        if !answer.status.is_success()
            && let Some(message) = answer.message()
        {
            return Err(Failure::Other(format!("its dry run failed: {message}")));
        }
        answer.json().map(|(object, _)| Some(object))
    }
}

/// A Namespace has more in its spec.
fn finalizers(object: &Value) -> Vec<&str> {
    let of_namespace = (object["kind"] == "Namespace").then(|| &object["spec"]["finalizers"]);
    let lists = [&object["metadata"]["finalizers"]].into_iter().chain(of_namespace);
    lists.filter_map(Value::as_array).flatten().filter_map(Value::as_str).collect()
}

fn replicas(object: &Value) -> Option<i64> {
    object["spec"]["replicas"].as_i64()
}
