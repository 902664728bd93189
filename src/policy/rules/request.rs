//! A request as the rules see it, and as their edits leave it.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::decision::{Edit, Finding};
use super::own::{Created, Own};
use super::scope::Subject;
use crate::k8s::IN_CLUSTER;
use crate::k8s::body::{Document, MAX_BYTES, Unreadable, cheap_size};
use crate::k8s::catalog::Catalog;
use crate::k8s::change::{self, Change};
use crate::k8s::delete::Delete;
use crate::k8s::discovery::DEFINITIONS;
use crate::k8s::encoding::Encoding;
use crate::k8s::helm;
use crate::k8s::object::{Metadata, created_name};
use crate::k8s::query;
use crate::k8s::request::{Action, RequestInfo, Verb};
use crate::k8s::status::Status;
use crate::k8s::workload;
use crate::text::escape::{shell_command, shell_word};

/// What is known of a request before its body is read. Every request has one, so it only borrows.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub info: &'a RequestInfo,
    pub headers: &'a HeaderMap,
    pub user_agent: &'a str,
    pub contexts: &'a [String],
    pub types: Option<&'a Catalog>,
}

impl<'a> Head<'a> {
    pub fn subject(self) -> Subject<'a> {
        Subject {
            target: self.info.resource().unwrap_or_default(),
            user_agent: self.user_agent,
            contexts: self.contexts,
            types: self.types,
            ..Subject::default()
        }
    }

    /// See [`Request::may_remove_others_by_write`].
    pub fn may_remove_others_by_write(self) -> bool {
        let acts_on_others = || workload::acts_on_others(&self.subject().target.type_name());
        self.info.is_update() || self.info.verb == Verb::Create && acts_on_others()
    }

    /// The largest body that the rules read. `None` if they do not read it, as with an exec.
    pub fn body_limit(self) -> Option<usize> {
        if self.info.removal().is_some() {
            return Some(cheap_size(Encoding::of(self.headers)));
        }
        matches!(self.info.action, Action::Write | Action::Review).then_some(MAX_BYTES)
    }

    /// The answer to a body over [`Self::body_limit`], which must not pass unread.
    pub fn too_large(self) -> Status {
        let (what, limit) = (self.info.verb.as_str(), self.body_limit().unwrap_or(0) >> 10);
        let message = format!("in this encoding, the body of this {what} may be at most {limit} KiB");
        Status::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }
}

/// A command of ours, ready to paste, that is about one context.
pub fn command_in(context: &str, words: &[&str]) -> String {
    let mut words = [&["kubepawl"], words].concat();
    if !["", IN_CLUSTER].contains(&context) {
        words.extend(["--context", context]);
    }
    shell_command(words)
}

/// A request that at least one rule concerns.
#[derive(Clone, Debug)]
pub struct Request {
    pub info: RequestInfo,
    pub user_agent: String,
    /// As in [`Subject`]. Messages name the first.
    pub contexts: Arc<[String]>,
    pub parts: Parts,
    /// Empty if the rules do not read it.
    pub body: Bytes,
    /// The cluster's resource types, if a selector needed them.
    pub types: Option<Arc<Catalog>>,
    /// Whether refusals must not say how to lift them.
    pub is_locked: bool,
    /// The flag and its value by which a command finds this proxy, or its store.
    pub found_by: Option<[String; 2]>,
    /// What was created through this proxy, and the command whose part of that counts, unless all of it does.
    pub created: Option<(Arc<Created>, Option<u128>)>,
    /// Set where the type's server might make the change all the same.
    pub distrusts_dry_run: bool,
    /// `None` unless it is a delete or an eviction.
    delete: Option<Result<Delete, Unreadable>>,
    /// Shared with its clones, since a large body is decoded on another thread.
    change: Arc<OnceLock<Change>>,
}

impl Request {
    pub fn new(info: RequestInfo, user_agent: String, parts: Parts, body: Bytes) -> Self {
        let (query, encoding) = (parts.uri.query().unwrap_or(""), Encoding::of(&parts.headers));
        let delete = info.removal().map(|removal| Delete::read(removal, query, encoding, body.clone()));
        Self {
            info,
            user_agent,
            contexts: Arc::default(),
            parts,
            body,
            types: None,
            is_locked: false,
            found_by: None,
            created: None,
            distrusts_dry_run: false,
            delete,
            change: Arc::default(),
        }
    }

    /// Another request, with all that is known of this one's caller.
    pub fn of_same_caller(&self, info: RequestInfo, parts: Parts, body: Bytes) -> Self {
        let Self { info, parts, body, delete, change, .. } = Self::new(info, String::new(), parts, body);
        Self { info, parts, body, delete, change, distrusts_dry_run: false, ..self.clone() }
    }

    pub fn head(&self) -> Head<'_> {
        Head {
            info: &self.info,
            headers: &self.parts.headers,
            user_agent: &self.user_agent,
            contexts: &self.contexts,
            types: self.types.as_deref(),
        }
    }

    pub fn subject(&self) -> Subject<'_> {
        self.head().subject()
    }

    pub fn own(&self) -> Own<'_> {
        let own =
            self.created.as_ref().map(|(created, command)| Own { created: Some(created), command: *command });
        own.unwrap_or_default()
    }

    pub fn context(&self) -> &str {
        self.contexts.first().map_or("", String::as_str)
    }

    /// A command of ours, ready to paste, that is about this request's cluster.
    pub fn command(&self, words: &[&str]) -> String {
        let flag = self.found_by.iter().flatten();
        command_in(self.context(), words)
            + &flag.map(|word| format!(" {}", shell_word(word))).collect::<String>()
    }

    pub fn query(&self) -> &str {
        self.parts.uri.query().unwrap_or("")
    }

    pub fn encoding(&self) -> Option<Encoding> {
        Encoding::of(&self.parts.headers)
    }

    /// The options of a delete or an eviction, if they can be read.
    pub fn delete(&self) -> Option<&Delete> {
        self.delete.as_ref()?.as_ref().ok()
    }

    /// What a rule says of a delete whose options cannot be read.
    pub fn unreadable(&self) -> Vec<Finding> {
        let why = self.delete.iter().filter_map(|delete| delete.as_ref().err());
        why.map(|why| Finding::Note(format!("forwarded unchanged and unchecked, because {why}"))).collect()
    }

    /// Whether it marks a release's record as being uninstalled, as helm does before it deletes anything.
    pub fn marks_uninstall(&self) -> bool {
        let status = || self.change().stated.as_ref()?.labels.get("status");
        self.info.verb == Verb::Update
            && helm::is_record(self.subject().target)
            && status().is_some_and(|status| status == helm::UNINSTALLING)
    }

    /// Whether its target is a namespace or a CRD.
    pub fn is_of_container(&self) -> bool {
        let target = self.subject().target;
        target.is_namespace() || target.type_name() == DEFINITIONS
    }

    /// Whether the apiserver will change nothing for it. An exec with `?dryRun=All` is real.
    pub fn is_dry_run(&self) -> bool {
        let asks = match self.info.action {
            Action::Write => query::first(self.query(), "dryRun").is_some(),
            _ => self.delete().is_some_and(Delete::is_dry_run),
        };
        asks && self.can_be_dry_run() && !self.distrusts_dry_run
    }

    /// Other subresources, and other URLs, act whatever the query says.
    pub fn can_be_dry_run(&self) -> bool {
        let with_dry_run = [
            "",
            "status",
            "scale",
            "eviction",
            "binding",
            "finalize",
            "approval",
            "resize",
            "ephemeralcontainers",
        ];
        self.info.resource().is_some_and(|target| with_dry_run.contains(&target.subresource))
    }

    /// Whether it is an update, or the create of an object that has the cluster remove another.
    pub fn may_remove_others_by_write(&self) -> bool {
        self.head().may_remove_others_by_write()
    }

    /// What it may change, if it is a create, an update or a patch.
    pub fn change(&self) -> &Change {
        let subresource = self.subject().target.subresource;
        self.change.get_or_init(|| Change::read(self.info.verb, subresource, &self.parts.headers, &self.body))
    }

    /// The target's namespace and name, which are not always in the path. What the request does not say is empty.
    pub fn aim(&self) -> Metadata {
        let target = self.subject().target;
        // A backslash escapes a comma or an `=`, which the plain split below would misread.
        let selector =
            query::first(self.query(), "fieldSelector").filter(|it| !it.contains('\\')).unwrap_or_default();
        let selected = |key: &str| {
            let value = selector.split(',').find_map(|term| term.strip_prefix(key)?.strip_prefix('='));
            value
                .filter(|_| matches!(self.info.verb, Verb::List | Verb::Watch))
                .map(|value| value.trim_start_matches('=').to_owned())
        };
        let name = match (target.name, target.subresource) {
            ("", _) if self.info.verb == Verb::Create => created_name(self.encoding(), self.body.clone()),
            ("", _) => selected("metadata.name"),
            // `NAME:PORT`, or `SCHEME:NAME:PORT`.
            (name, "proxy") => name.rsplit(':').nth(1).or(Some(name)).map(String::from),
            (name, _) => Some(name.into()),
        };
        let namespace = Some(target.namespace.to_owned())
            .filter(|it| !it.is_empty())
            .or_else(|| selected("metadata.namespace"));
        Metadata {
            namespace: namespace.unwrap_or_default(),
            name: name.unwrap_or_default(),
            ..Metadata::default()
        }
    }

    /// An edit that fails leaves the request as it was.
    pub fn apply(&mut self, edit: Edit) -> Result<(), Unreadable> {
        match edit {
            Edit::AddBody => self.edit_delete(|delete| {
                delete.make_explicit();
                Ok(())
            }),
            Edit::DryRun => self.edit_delete(Delete::set_dry_run),
            Edit::GracePeriod(seconds) => self.edit_delete(|delete| delete.set_grace_period(seconds)),
            Edit::Uid(uid) => self.edit_delete(|delete| delete.set_uid(&uid)),
            Edit::Version(version) if self.delete.is_some() => {
                self.edit_delete(|delete| delete.set_resource_version(&version))
            }
            Edit::Version(version) => {
                self.replace_body(change::for_version(&self.parts.headers, &self.body, &version)?);
                Ok(())
            }
            Edit::Field { schema, path, value } => {
                let mut document = Document::read(self.encoding(), self.body.clone(), schema)?;
                document.set(&path, value)?;
                self.replace_body(document.bytes().clone());
                Ok(())
            }
        }
    }

    fn edit_delete(
        &mut self,
        edit: impl FnOnce(&mut Delete) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        let mut delete = self.delete().cloned().ok_or_else(|| Unreadable::new("it has no delete options"))?;
        edit(&mut delete)?;
        if delete.query() != self.query() {
            let url = format!("{}?{}", self.parts.uri.path(), delete.query());
            self.parts.uri = url.parse().map_err(|_| Unreadable::new("the URL would be too long"))?;
        }
        if let Some(body) = delete.rewritten_body() {
            self.replace_body(body.clone());
        }
        if !delete.came_with_body() {
            self.parts.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        self.delete = Some(Ok(delete));
        Ok(())
    }

    fn replace_body(&mut self, body: Bytes) {
        self.parts.headers.insert(CONTENT_LENGTH, body.len().into());
        self.body = body;
    }
}
