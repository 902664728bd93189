//! Reads all of a delete's impact, and writes it to the store as it comes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::mpsc::{self, Receiver};

use super::unseen::Unseen;
use crate::cluster::client::{Client, Failure};
use crate::cluster::discovery::kinds::Kinds;
use crate::cluster::discovery::version::lossless;
use crate::cluster::impact::whole::{self, Sink, Whole};
use crate::cluster::impact::{Lister, survey, throttled};
use crate::k8s::catalog::Catalog;
use crate::k8s::discovery::Kind;
use crate::k8s::graph::Item;
use crate::k8s::helm;
use crate::k8s::impact::{Cascade, Gone, Impact, Reason};
use crate::policy::rules::engine::Configured;
use crate::policy::rules::scope::Subject;
use crate::policy::rules::undo::Undo;
use crate::undo::history::{Save, SavedObject};

/// Up to so many objects of a type are read one by one, and more by a list.
const FEW: usize = 16;
const PROGRESS: Duration = Duration::from_secs(2);
/// The longest that a delete waits for its save.
const PATIENCE: Duration = Duration::from_secs(300);

/// By UID, the objects whose content is stored, each with its type in the version that it was read in.
type Written = HashMap<String, Arc<Kind>>;

/// One request's save, while it is filled.
pub struct Contents<'a> {
    /// As the caller.
    pub client: Client<'a>,
    pub undo: &'a Configured<Undo>,
    /// Why Secrets and helm's records are left out, if they are.
    pub why_no_secrets: Option<&'static str>,
    pub caller: Subject<'a>,
    /// The request's own object, as the rules have judged it.
    pub judged: Option<&'a Value>,
    pub save: &'a Save,
}

/// What a request removes.
pub enum Going {
    Known(Arc<Impact>),
    /// Namespaces or CRDs. What they hold is listed only once, whole, while it is saved.
    Containers {
        kinds: Arc<Kinds>,
        roots: Vec<Arc<Item>>,
        cascade: Option<Cascade>,
    },
}

/// What is to be said of a save.
#[derive(Default)]
pub struct Gathered {
    pub objects: Vec<Described>,
    /// What goes, and could not be read.
    pub failures: Vec<String>,
    /// Where the caller may not look for more.
    pub gaps: Vec<String>,
}

/// What will be a [`SavedObject`], in a tenth of the memory.
#[derive(Clone)]
pub struct Described {
    item: Arc<Item>,
    root: Arc<Item>,
    /// In the version that was saved.
    kind: Arc<Kind>,
    unsaved: &'static str,
    is_erased: bool,
    trigger: Option<Reason>,
}

impl From<Described> for SavedObject {
    fn from(Described { item, root, kind, unsaved, is_erased, trigger }: Described) -> Self {
        let (version, unsaved) = (kind.version.clone(), unsaved.into());
        Self { version, unsaved, is_erased, trigger, ..Self::of(&item, &root.metadata.uid) }
    }
}

impl Contents<'_> {
    pub async fn gather(&self, going: Going) -> anyhow::Result<Gathered> {
        let gather = async {
            let mut written = Written::new();
            let impact = self.impact(going, &mut written).await?;
            let missing = impact.gone.iter().map(|gone| &gone.item);
            let missing = missing.filter(|item| {
                !written.contains_key(&item.metadata.uid) && self.why_not(item, &impact.types).is_none()
            });
            let missing: Vec<_> = missing.cloned().collect();
            let read = async |sink| self.read_all(missing, &impact, &sink).await;
            let failures = self.writing(&mut written, &impact.types, read).await?;
            let notes = Unseen::of(&impact.unknown).notes;
            if !notes.is_empty() {
                self.save.note(notes).await?;
            }
            Ok(self.describe(&impact, &written, failures))
        };
        tokio::time::timeout(PATIENCE, gather).await.map_err(|_| anyhow!("it took over {PATIENCE:?}"))?
    }

    async fn impact(&self, going: Going, written: &mut Written) -> anyhow::Result<Arc<Impact>> {
        let (kinds, roots, cascade) = match going {
            Going::Known(impact) => return Ok(impact),
            Going::Containers { kinds, roots, cascade } => (kinds, roots, cascade),
        };
        let list = async |sink| {
            let lister = Lister { sink: Some(sink), ..Lister::new(self.client.clone()) };
            survey(&lister, &kinds, roots, cascade, &|_, _| true).await
        };
        Ok(self.writing(written, &kinds.catalog, list).await?.into())
    }

    /// Runs `read`, and stores what it sends. `types` tell what `undo.except` keeps off the disk.
    async fn writing<T>(
        &self,
        written: &mut Written,
        types: &Catalog,
        read: impl AsyncFnOnce(Sink) -> T,
    ) -> anyhow::Result<T> {
        let (sink, pages) = mpsc::channel(1);
        tokio::try_join!(async { Ok(read(sink).await) }, self.write(pages, written, types))
            .map(|(result, ())| result)
    }

    async fn write(
        &self,
        mut pages: Receiver<Vec<Whole>>,
        written: &mut Written,
        types: &Catalog,
    ) -> anyhow::Result<()> {
        let mut told = Instant::now();
        while let Some(page) = pages.recv().await {
            let kept = page.into_iter().filter(|(item, _)| self.why_not(item, types).is_none());
            let mut bodies = Vec::new();
            for (item, json) in kept {
                // The store keeps the first copy too.
                written.entry(item.metadata.uid.clone()).or_insert_with(|| item.kind.clone());
                bodies.push((item.metadata.uid.clone(), json));
            }
            self.save.add(bodies).await?;
            if told.elapsed() > PROGRESS {
                told = Instant::now();
                tracing::warn!(objects = written.len(), "the delete waits while what it takes is saved");
            }
        }
        Ok(())
    }

    fn why_not(&self, item: &Item, types: &Catalog) -> Option<&'static str> {
        let (undo, object) = (self.undo, item.resource());
        if self.why_no_secrets.is_some() && (object.is("", "secrets") || helm::is_record(object)) {
            return self.why_no_secrets;
        }
        let subject = Subject { types: Some(types), ..self.caller.about(object, None) };
        undo.scope.excepts(subject).then_some("undo.except leaves them out")
    }

    /// Returns why some could not be read. One that has gone meanwhile is no failure.
    async fn read_all(
        &self,
        items: Vec<Arc<Item>>,
        impact: &Impact,
        sink: &Sink,
    ) -> Vec<(Arc<Item>, Failure)> {
        let (mut groups, mut listed) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let judged = self.judged.map(|object| &object["metadata"]["uid"]);
        for item in items {
            // Of the request's own object, only the version that was judged will do.
            let uid = &item.metadata.uid;
            match impact.content_of(uid).filter(|_| judged.is_none_or(|judged| judged != uid)) {
                Some(json) => listed.push((item, json.into())),
                None => groups
                    .entry((item.kind.name.clone(), item.metadata.namespace.clone()))
                    .or_default()
                    .push(item),
            }
        }
        if !listed.is_empty() {
            // It fails only if the writer has, which reports that itself.
            _ = sink.send(listed).await;
        }
        let (many, few): (Vec<_>, Vec<_>) = groups.into_values().partition(|group| group.len() > FEW);
        let lists = join_all(many.iter().map(|group| self.read_group(group, sink)).collect::<Vec<_>>());
        let reads = join_all(few.iter().flatten().map(|item| self.read_one(item, sink)).collect::<Vec<_>>());
        let (lists, reads) = tokio::join!(lists, reads);
        let lists = many
            .iter()
            .zip(lists)
            .flat_map(|(group, result)| group.iter().map(move |item| (item, result.clone())));
        let all = lists.chain(few.iter().flatten().zip(reads));
        all.filter_map(|(item, result)| {
            Some((item.clone(), result.err().filter(|it| *it != Failure::NOT_FOUND)?))
        })
        .collect()
    }

    async fn read_group(&self, group: &[Arc<Item>], sink: &Sink) -> Result<(), Failure> {
        let (uids, first): (HashSet<_>, _) =
            (group.iter().map(|item| &item.metadata.uid).collect(), &group[0]);
        let (client, wanted) =
            (self.client.clone().patient(), |item: &Item| uids.contains(&item.metadata.uid));
        throttled(|| whole::list(&client, &first.kind, &first.metadata.namespace, sink, wanted))
            .await
            .map(drop)
    }

    async fn read_one(&self, item: &Arc<Item>, sink: &Sink) -> Result<(), Failure> {
        let (client, uid) = (self.client.clone().patient(), &item.metadata.uid);
        let kind = throttled(|| lossless(&client, &item.kind)).await?;
        let item = Arc::new(Item { kind, metadata: item.metadata.clone() });
        // An OpenShift project has the UID of its namespace, and the request may be for a version that lacks fields.
        let is_judged = |whole: &&Value| {
            whole["metadata"]["uid"] == *uid
                && whole["kind"] == item.kind.kind
                && whole["apiVersion"] == item.kind.api_version()
        };
        let Some(judged) = self.judged.filter(is_judged) else {
            return throttled(|| Box::pin(whole::one(&client, &item, sink))).await;
        };
        let json = judged.to_string().into();
        sink.send(vec![(item, json)]).await.map_err(|error| Failure::Other(error.to_string()))
    }

    fn describe(&self, impact: &Impact, written: &Written, unread: Vec<(Arc<Item>, Failure)>) -> Gathered {
        let unread_uids: HashSet<_> = unread.iter().map(|(item, _)| &item.metadata.uid).collect();
        let object = |(index, Gone { item, .. }): (usize, &Gone)| {
            let (uid, root) = (&item.metadata.uid, &impact.chain(index).last()?.item);
            let unsaved = self
                .why_not(item, &impact.types)
                .or(unread_uids.contains(uid).then_some("they could not be read"));
            // What was on its way out already did not go by this delete.
            let counts = (written.contains_key(uid) || unsaved.is_some())
                && root.metadata.deletion_timestamp.is_none();
            counts.then(|| Described {
                item: item.clone(),
                root: root.clone(),
                kind: written.get(uid).unwrap_or(&item.kind).clone(),
                unsaved: unsaved.unwrap_or_default(),
                is_erased: impact.erases(&impact.gone[index]),
                trigger: impact.trigger.as_ref().map(|trigger| trigger.reason),
            })
        };
        let mut failures: BTreeSet<_> = unread
            .iter()
            .map(|(item, failure)| format!("{} cannot be read ({failure})", item.kind.name))
            .collect();
        let unseen = Unseen::of(&impact.unknown);
        failures.extend(unseen.failures);
        // Growing by steps would take twice the room, and there may be tens of thousands.
        let mut objects = Vec::with_capacity(impact.gone.len());
        objects.extend(impact.gone.iter().enumerate().filter_map(object));
        Gathered { objects, failures: failures.into_iter().collect(), gaps: unseen.gaps }
    }
}
