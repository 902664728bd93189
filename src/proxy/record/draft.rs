//! What is known of one write, from before it is sent until its record is final.

use http::{HeaderMap, Response, StatusCode};
use serde_json::Value;

use super::revision;
use super::write::Write;
use crate::cluster::body::{Body, inflate};
use crate::cluster::client::{Client, Failure};
use crate::k8s::body::{Document, Kind, MAX_BYTES, Schema, field};
use crate::k8s::catalog::Catalog;
use crate::k8s::encoding::Encoding;
use crate::k8s::fields::text;
use crate::k8s::object::Metadata;
use crate::k8s::{helm, json};
use crate::proxy::state::reads::{Key, Read, Reads, is_whole};
use crate::undo::difference;
use crate::undo::history::{Change, Content, SavedObject, Versions};

const IDENTITY: Schema = &[field(
    1,
    "metadata",
    Kind::Message(&[
        field(1, "name", Kind::Text),
        field(5, "uid", Kind::Text),
        field(6, "resourceVersion", Kind::Text),
    ]),
)];
const REPLICAS: Schema = &[field(2, "spec", Kind::Message(&[field(1, "replicas", Kind::Int)]))];

pub struct Draft<'a> {
    write: &'a Write,
    reads: &'a Reads,
    client: Client<'a>,
    pub object: SavedObject,
    versions: Versions,
    /// Why there is no version from before the write, if the object may have existed.
    pub unread: Option<Failure>,
    /// How the version from before was come by.
    read: Option<Read>,
    /// What a scale has set.
    replicas: Option<i64>,
}

impl<'a> Draft<'a> {
    /// Finds the version that the write is about to replace. It takes one round trip, or none.
    pub async fn before(write: &'a Write, reads: &'a Reads, client: Client<'a>) -> Self {
        let change = if write.is_create { Change::Created } else { Change::Changed };
        let object = SavedObject { change, is_uncertain: true, ..write.object.clone() };
        let mut draft = Self {
            write,
            reads,
            client,
            object,
            versions: Versions::default(),
            unread: None,
            read: None,
            replicas: None,
        };
        if write.is_create {
            return draft;
        }
        match draft.find().await {
            Ok(before) => draft.set_before(before),
            Err(Failure::NOT_FOUND) => draft.object.change = Change::Created,
            Err(failure) => draft.unread = Some(failure),
        }
        // The write is about to outdate it.
        reads.forget(draft.key());
        draft
    }

    async fn find(&mut self) -> Result<Value, Failure> {
        if let Some(read) = self.reads.find(self.key())
            && let Some(found) = read.object()
            && match self.write.stated_version.as_str() {
                "" => read.is_fresh(&self.write.user_agent, self.object.resource()),
                _ => found.as_ref().is_ok_and(|it| self.is_stated(it)),
            }
        {
            self.read = Some(read);
            return found;
        }
        let read = self.reads.look_up(&self.client, self.key(), &self.object.url()).await?;
        self.read.insert(read).object().unwrap_or_else(|| Err(Failure::unexpected()))
    }

    fn key(&self) -> Key {
        Key::new(&self.write.headers, self.object.resource())
    }

    fn is_helms_own(&self) -> bool {
        helm::is_its_own_record(&self.write.user_agent, self.object.resource())
    }

    fn is_stated(&self, object: &Value) -> bool {
        object["metadata"]["resourceVersion"] == self.write.stated_version
    }

    fn set_before(&mut self, before: Value) {
        self.object.describe(&before);
        (self.versions.before, self.unread) = (Some(before), None);
        self.scale_if_known();
    }

    fn set_after(&mut self, after: Value) {
        self.object.describe(&after);
        self.versions.after = Some(after);
    }

    /// A built-in type keeps its count in one place, so the object need not be read back.
    fn scale_if_known(&mut self) {
        if let Some((mut after, replicas)) = self.versions.before.clone().zip(self.replicas)
            && Catalog::built_in().has(self.object.resource())
            && after["spec"].is_object()
        {
            after["spec"]["replicas"] = replicas.into();
            after["metadata"]["resourceVersion"] = self.object.version_after.as_str().into();
            self.versions.after = Some(after);
        }
    }

    /// Takes what a successful answer shows. If it cannot be read, the write stays uncertain.
    pub fn answered(&mut self, response: &Response<Body>) -> Option<()> {
        let encoding = Encoding::of(response.headers());
        let body = inflate(response.headers(), response.body().as_full()?, MAX_BYTES)?;
        let parsed =
            (encoding == Some(Encoding::Json)).then(|| json::from_slice::<Value>(&body).ok()).flatten();
        let metadata = match &parsed {
            Some(answer) => Metadata::of(answer),
            None => Metadata::of(Document::read(encoding, body.clone(), IDENTITY).ok()?.fields()),
        };
        let is_new = self.write.is_create || response.status() == StatusCode::CREATED;
        if is_new {
            (self.object.change, self.versions.before, self.unread) = (Change::Created, None, None);
        } else if self.object.change == Change::Created
            || !metadata.uid.is_empty() && metadata.uid != self.object.uid
        {
            // Someone has made it, or made it anew, since it was read.
            (self.object.change, self.versions.before) = (Change::Changed, None);
            self.unread.get_or_insert(Failure::NOT_FOUND);
        }
        if !metadata.uid.is_empty() {
            (self.object.root, self.object.uid, self.object.name) =
                (metadata.uid.clone(), metadata.uid, metadata.name);
        }
        (self.object.version_after, self.object.is_uncertain) = (metadata.resource_version, false);
        let revision = self.object.version_after.parse().unwrap_or(0);
        self.reads.note_revision(revision);
        // It was forgotten when this write was sent, so the same caller has been at the object meanwhile.
        if self.reads.find(self.key()).is_some() {
            self.read.iter_mut().for_each(|read| read.is_own = false);
        }
        if self.write.is_scale() {
            // A Scale leaves a count of 0 out. A table of one has no count either, and no UID.
            let scale = Document::read(encoding, body, REPLICAS).ok();
            let is_a_view = parsed.is_some_and(|answer| !is_whole(&answer));
            self.replicas =
                scale.filter(|_| !is_a_view).map(|it| it.fields()["spec"]["replicas"].as_i64().unwrap_or(0));
            self.scale_if_known();
        } else if let Some(after) = parsed.filter(is_whole) {
            self.set_after(after);
            self.reads.keep(self.key(), Read::new(Some(body), HeaderMap::new(), revision));
        }
        Some(())
    }

    /// Whether the write has left nothing to take back.
    pub fn is_void(&self) -> bool {
        let Versions { before, after } = &self.versions;
        let is_unchanged = before.as_ref().is_some_and(|before| {
            text(&before["metadata"]["resourceVersion"]) == self.object.version_after
                // Nothing can keep it from going.
                || before["metadata"]["deletionTimestamp"].is_string()
                || after.as_ref().is_some_and(|after| difference::is_none(before, after))
        });
        // A POST that stores nothing gets no version. helm runs its hooks anew each time, and deletes them itself.
        !self.object.is_uncertain
            && (is_unchanged
                || self.object.version_after.is_empty() && self.write.is_create
                || self.write.user_agent.starts_with(helm::AGENT)
                    && after.as_ref().is_some_and(helm::is_hook))
    }

    /// After a 500, which most often means that the write was not applied.
    pub async fn is_as_before(&self) -> bool {
        if self.object.name.is_empty() {
            return false;
        }
        match (self.client.get(&self.object.url()).await, &self.versions.before) {
            (Ok(now), Some(before)) => difference::is_none(before, &now),
            (now, _) => now == Err(Failure::NOT_FOUND) && self.object.change == Change::Created,
        }
    }

    /// Whether someone else may have written the object between its read and this write.
    fn is_in_doubt(&self) -> bool {
        let Some(before) = &self.versions.before else {
            return self.unread.as_ref().is_some_and(|failure| *failure != Failure::FORBIDDEN);
        };
        let (Some(read), Ok(made)) = (&self.read, self.object.version_after.parse::<u64>()) else {
            return false;
        };
        let is_next = [revision::of(before), Some(read.floor)].contains(&made.checked_sub(1));
        let after = self.versions.after.as_ref();
        let has_other_writer =
            after.is_some_and(|it| difference::has_other_writer(before, it, &self.object.manager));
        // The next revision may be someone else's, with which a write that changes nothing is answered.
        if is_next && !has_other_writer || self.is_stated(before) {
            return false;
        }
        // After a read of our own, a check of every write would be a second round trip at the end of each command.
        let generation = |object: &Value| object["metadata"]["generation"].as_u64().unwrap_or(0);
        !(read.is_own || self.is_helms_own())
            || !self.write.stated_version.is_empty()
            || has_other_writer
            || after.is_some_and(|after| generation(after) > generation(before) + 1)
    }

    /// Whether [`Self::read_the_rest`] has anything to do.
    pub fn lacks_a_version(&self) -> bool {
        let is_kept = self.write.object.unsaved.is_empty() && self.unread != Some(Failure::FORBIDDEN);
        is_kept && !self.object.is_uncertain && (self.versions.after.is_none() || self.is_in_doubt())
    }

    /// Reads what the answer did not show. The caller has its answer by now. Returns whether the write did anything.
    pub async fn read_the_rest(&mut self) -> bool {
        let is_unseen = self.versions.after.is_none();
        if is_unseen && let Some(after) = revision::made(&self.client, &self.object).await {
            self.set_after(after);
        }
        if self.is_in_doubt()
            && let Some(before) = revision::replaced(&self.client, &self.object).await
        {
            self.set_before(before);
            // A write that changes nothing is answered with the version that someone else has made. A manager's name
            // that is only guessed from the User-Agent, which a gateway may change, must be borne out by the object.
            let manager = &self.object.manager;
            if let Versions { before: Some(before), after: Some(after) } = &self.versions
                && (self.write.names_its_manager || difference::has_manager(after, manager))
                && difference::is_all_by_others(before, after, manager)
            {
                return false;
            }
        }
        !self.is_void()
    }

    pub fn content(&self) -> Content {
        let is_unseen = self.object.change == Change::Changed
            && !self.object.is_uncertain
            && self.versions.after.is_none();
        let unsaved = match &self.unread {
            _ if !self.object.unsaved.is_empty() => &self.object.unsaved,
            Some(Failure::NOT_FOUND) => "someone made it just before this change",
            Some(Failure::FORBIDDEN) => "you may not read it",
            Some(_) => "it could not be read before the change",
            None if is_unseen => "it could not be read after the change",
            None => "",
        };
        Content::new(&SavedObject { unsaved: unsaved.into(), ..self.object.clone() }, &self.versions)
    }
}
