//! Fetches what the rules asked for, as the caller: each fact once, and side by side.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;

use super::gatherer::{Gatherer, found};
use super::impact::Roots;
use crate::cluster::client::{Client, Failure, TIMEOUT};
use crate::cluster::discovery::kinds::Kinds;
use crate::k8s::discovery::{Endpoint, Kind};
use crate::k8s::object::{
    ACCEPT_JSON, ACCEPT_METADATA, ACCEPT_METADATA_LIST, List, Metadata, Object, conditions,
};
use crate::k8s::pod::Pod;
use crate::k8s::query;
use crate::k8s::request::{Removal, Verb};
use crate::policy::rules::facts::{Facts, Found, Needs, Pods, Source};
use crate::policy::rules::grant::Grant;
use crate::proxy::pins::Pin;
use crate::proxy::pods::{PodRemoval, look_by_dry_run};
use crate::proxy::state::reads::Key;

/// How long the apiserver itself gives a request.
const APISERVER_TIMEOUT: Duration = Duration::from_secs(60);

/// The objects that a request names or selects, and the apiserver's time when it showed them.
#[derive(Default)]
struct Targets {
    metadata: Vec<Metadata>,
    pods: Vec<Pod>,
    /// Of a single object, if all of it was read.
    whole: Value,
    now: Timestamp,
}

impl Targets {
    fn of_one(object: Value) -> Self {
        let pods = vec![Pod::from_json(&object).unwrap_or_default()];
        Self { metadata: vec![Metadata::of(&object)], pods, whole: object, now: Timestamp::now() }
    }
}

impl Gatherer<'_> {
    /// `remembered` is the UID that the caller knows by the name, which spares a lookup.
    pub async fn gather(&self, needs: Needs, remembered: Option<&Pin>) -> Facts {
        let is_removal = self.request.info.removal().is_some();
        let wants_all = needs.save && is_removal && !self.request.is_of_container();
        let needs_impact = needs.impact || wants_all;
        let meant =
            self.request.delete().and_then(|delete| delete.uid()).or(remembered.map(|pin| pin.uid.as_str()));
        let saves_its_own = needs.save && (is_removal || self.request.info.is_update());
        let saves_one = saves_its_own && !self.is_collection();
        let tries_update = needs.trial && self.request.info.is_update();
        // What is saved is read whole, and that read is then the one that is judged.
        let whole =
            needs.pods || needs.object || needs.held_by || needs.contents || tries_update || saves_one;
        let wants_metadata = needs.members || needs.subjects || needs_impact || saves_its_own;
        let must_read = whole || wants_metadata || needs.uid && remembered.is_none();
        // A pin can do without its lookup, so that is cut short. A guard or a save cannot.
        let mut client = self.client();
        if needs.save || needs.grants {
            client = client.patient();
            client.timeout = APISERVER_TIMEOUT;
        }
        let targets = async {
            if !must_read {
                return Found::default();
            }
            match Box::pin(self.copy(needs, meant, whole)).await {
                Some(copy) => Found::Yes(Targets::of_one(copy)),
                None => found(self.targets(&client, whole).await),
            }
        };
        let may_replace_guarded = async { needs.trial && Box::pin(self.may_replace_guarded()).await };
        let stale_groups = async {
            if needs.stale_groups { self.cached_kinds(&[Endpoint::Groups]).await.stale } else { Vec::new() }
        };
        let grants = async { if needs.grants { self.grants().await } else { Vec::new() } };
        let lists = async {
            if needs_impact {
                Box::pin(self.look_ahead(wants_all)).await;
            }
        };
        let cluster_uid = async { if needs.save { self.cluster_uid().await } else { String::new() } };
        let (targets, stale_groups, grants, (), cluster_uid, may_replace_guarded) =
            tokio::join!(targets, stale_groups, grants, lists, cluster_uid, may_replace_guarded);

        let mut facts = Facts { stale_groups, grants, cluster_uid, ..Facts::default() };
        facts.subjects = targets.then(|targets| Found::Yes(targets.metadata.clone()));
        if needs_impact {
            facts.impact = match &facts.subjects {
                Found::Yes(own) => Box::pin(self.impact(&Roots::named(own), &facts.grants, wants_all)).await,
                lacking => lacking.then(|_| Found::No),
            };
        }
        facts.uid =
            targets.then(|targets| looked_up(targets.metadata.first().map_or("", |first| &first.uid)));
        facts.members = targets.then(|targets| Found::Yes(targets.metadata.clone()));
        if needs.pods {
            facts.pods =
                targets.known().map(|targets| Pods { items: targets.pods.clone(), now: targets.now });
        }
        let counts_one_pod =
            needs.members && !self.is_collection() && self.request.subject().target.is("", "pods");
        let is_forbidden =
            matches!(targets, Found::Unknown { status: Some(http::StatusCode::FORBIDDEN), .. });
        if is_forbidden && (needs.pods || counts_one_pod) {
            self.pods_without_reading(&mut facts).await;
        }
        if let Some(pin) = remembered {
            facts.uid = Found::Yes((pin.uid.clone(), pin.source));
        }
        if let Some(namespace) = targets.known().filter(|_| needs.held_by || needs.contents) {
            facts.held_by = self.held_by(&namespace.whole, needs).await;
        }
        facts.object = targets.then(|targets| Found::Yes(targets.whole.clone()));
        if needs.trial {
            Box::pin(self.try_write(needs, may_replace_guarded, &mut facts)).await;
        }
        facts
    }

    /// Without the store, nothing is allowed.
    async fn grants(&self) -> Vec<Grant> {
        let grants = self.cluster.grants.usable_by(self.command).await;
        grants
            .inspect_err(|error| tracing::error!(error = error.to_string(), "grants cannot be read"))
            .unwrap_or_default()
    }

    /// The objects that the request's selectors choose now, whatever its other list options say.
    pub async fn still_there(&self) -> Found<Vec<Metadata>> {
        let client = &self.client();
        let targets = match self.request.info.removal() {
            Some(Removal::Collection) if self.lists_a_snapshot() => self.list(client, "", false).await,
            Some(Removal::Collection) => {
                self.list(client, &query::selectors(self.request.query()), false).await
            }
            _ => self.targets(client, false).await,
        };
        found(targets.map(|targets| targets.metadata))
    }

    async fn targets(&self, client: &Client<'_>, whole: bool) -> Result<Targets, Failure> {
        if self.is_collection() {
            let listed = self.list(client, &query::list_options(self.request.query()), whole).await?;
            return if self.lists_a_snapshot() {
                self.namesakes(client, &listed, whole).await
            } else {
                Ok(listed)
            };
        }
        if matches!(self.request.info.verb, Verb::List | Verb::Watch)
            && self.request.subject().target.name.is_empty()
        {
            return self.list(client, &query::selectors(self.request.query()), false).await;
        }
        let url = self.object_url();
        if !whole {
            let (object, now) = client.json::<Object>(&url, ACCEPT_METADATA).await?;
            return Ok(Targets { metadata: vec![object.metadata], now, ..Targets::default() });
        }
        let (object, now) = if self.request.info.is_update() {
            (self.about_to_change(client, &url).await?, Timestamp::now())
        } else {
            client.json::<Value>(&url, ACCEPT_JSON).await?
        };
        Ok(Targets { now, ..Targets::of_one(object) })
    }

    /// kubectl and helm read an object just before they write it. Any other read serves the write's record too.
    async fn about_to_change(&self, client: &Client<'_>, url: &str) -> Result<Value, Failure> {
        let (reads, headers) = (&self.cluster.reads, &self.request.parts.headers);
        let target = self.request.subject().target;
        let key = Key::new(headers, target);
        let recent = reads
            .find(key)
            .filter(|read| self.own_command().is_some() && read.is_fresh(&self.request.user_agent, target));
        match recent.filter(|read| !read.is_own).and_then(|read| read.object()) {
            Some(found) => found,
            None => {
                reads.look_up(client, key, url).await?.object().unwrap_or_else(|| Err(Failure::unexpected()))
            }
        }
    }

    fn is_collection(&self) -> bool {
        self.request.info.removal() == Some(Removal::Collection)
    }

    /// Whether it chooses a collection's members as they were. The apiserver then deletes whatever has their names.
    pub fn lists_a_snapshot(&self) -> bool {
        let is_set = |key| query::first(self.request.query(), key).is_some_and(|value| !value.is_empty());
        self.is_collection() && (is_set("continue") || is_set("resourceVersion"))
    }

    async fn namesakes(
        &self,
        client: &Client<'_>,
        snapshot: &Targets,
        as_pods: bool,
    ) -> Result<Targets, Failure> {
        let names: HashSet<_> = snapshot.metadata.iter().map(|object| &object.name).collect();
        let mut now = self.list(client, "", as_pods).await?;
        now.metadata.retain(|object| names.contains(&object.name));
        let uids: HashSet<_> = now.metadata.iter().map(|object| &object.uid).collect();
        now.pods.retain(|pod| uids.contains(&pod.uid));
        Ok(now)
    }

    async fn list(&self, client: &Client<'_>, options: &str, as_pods: bool) -> Result<Targets, Failure> {
        let mut targets = Targets::default();
        let page = |page: Vec<Value>| {
            targets.metadata.extend(page.iter().map(Metadata::of));
            if as_pods {
                targets.pods.extend(page.iter().map(|pod| Pod::from_json(pod).unwrap_or_default()));
            }
            true
        };
        let accept = if as_pods { ACCEPT_JSON } else { ACCEPT_METADATA_LIST };
        let now = client.list(self.request.parts.uri.path(), options, accept, page).await?;
        Ok(Targets { now, ..targets })
    }

    /// The caller's own spelling where it can be kept, so that a gateway takes both to the same object.
    fn object_url(&self) -> String {
        let target = self.request.subject().target;
        match (target.subresource, self.request.info.removal()) {
            ("", Some(_)) => self.request.parts.uri.path().trim_end_matches('/').into(),
            (_, Some(removal)) => self.pod(removal).url(),
            (_, None) => Kind::assumed(target).url(target.namespace, &self.request.aim().name),
        }
    }

    fn pod(&self, removal: Removal) -> PodRemoval {
        let target = self.request.subject().target;
        PodRemoval { removal, namespace: target.namespace.into(), name: target.name.into() }
    }

    async fn pods_without_reading(&self, facts: &mut Facts) {
        let (client, removal) = (self.client(), self.request.info.removal());
        if removal == Some(Removal::Collection) {
            let url =
                format!("{}?{}", self.request.parts.uri.path(), query::list_options(self.request.query()));
            facts.pods = look_by_dry_run(&client, &url).await.ok();
            return;
        }
        let mut member = None;
        match look_by_dry_run(&client, &self.object_url()).await {
            Ok(pods) => {
                member = pods.items.first().map(|pod| Metadata {
                    uid: pod.uid.clone(),
                    // With no grace period, the mark may be the dry run's own.
                    deletion_timestamp: pod
                        .deletion_timestamp
                        .filter(|_| pod.deletion_grace_seconds != Some(0)),
                    ..Metadata::default()
                });
                facts.pods = Some(pods);
            }
            Err(Failure::NOT_FOUND) => facts.members = Found::No,
            Err(_) if removal == Some(Removal::Eviction) => {
                let uid = self.pod(Removal::Eviction).uid_by_dry_eviction(&client).await;
                member = uid.map(|uid| Metadata { uid, ..Metadata::default() });
            }
            Err(_) => {}
        }
        if let Some(member) = member {
            let target = self.request.subject().target;
            facts.uid = looked_up(&member.uid);
            facts.members = Found::Yes(vec![Metadata {
                name: target.name.into(),
                namespace: target.namespace.into(),
                ..member
            }]);
        }
    }

    async fn held_by(&self, namespace: &Value, needs: Needs) -> Option<Vec<String>> {
        let causes = conditions(namespace, "True").map(|(_, message)| message.to_owned());
        let reported = namespace["metadata"]["deletionTimestamp"].is_string().then(|| causes.collect());
        // The namespace controller reports nothing while it is down, or while it waits for pods.
        if namespace["status"]["conditions"].is_null() && (needs.contents || reported.is_some()) {
            return timeout(TIMEOUT, self.contents()).await.ok().or(reported);
        }
        reported
    }

    /// The first few resource types that have an object in the namespace.
    async fn contents(&self) -> Vec<String> {
        let mut kinds = self.cached_kinds(&[Endpoint::Core, Endpoint::Groups]).await.all;
        kinds.retain(|kind| kind.namespaced && kind.holds_things);
        // The namespace controller deletes nothing else until they have gone.
        kinds.sort_by_key(|kind| kind.name != "pods");
        let (client, namespace) = (&self.client(), self.request.subject().target.name);
        let lists = stream::iter(kinds).map(|kind| async move {
            let url = format!("{}?limit=1", kind.url(namespace, ""));
            let (list, _) = client.json::<List<Object>>(&url, ACCEPT_METADATA_LIST).await.ok()?;
            list.items?.first().map(|_| format!("it holds {}", kind.name))
        });
        lists.buffered(8).filter_map(std::future::ready).take(3).collect().await
    }

    /// From the cache, as the apiserver says it. What cannot be had is missing.
    async fn cached_kinds(&self, endpoints: &[Endpoint]) -> Kinds {
        let (cluster, caller, settings) =
            (self.cluster, &self.request.parts.headers, self.policy.cache.discovery);
        let read = |endpoint: &Endpoint| {
            cluster.cache.aggregated(&cluster.upstream, caller, *endpoint, settings, self.observer.clone())
        };
        Kinds::of_documents(
            join_all(endpoints.iter().map(read).collect::<Vec<_>>()).await.into_iter().flatten(),
        )
    }
}

fn looked_up(uid: &str) -> Found<(String, Source)> {
    if uid.is_empty() {
        Found::unknown("the object has no UID")
    } else {
        Found::Yes((uid.into(), Source::Lookup))
    }
}
