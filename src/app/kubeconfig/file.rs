//! The generated kubeconfig on disk. Clients edit it, and nothing that they do to it is lost in silence.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::edits::{Edits, entries};
use crate::crypto::sha256;
use crate::k8s::yaml;
use crate::state::write_atomically;
use crate::store::create_private_dir;
use crate::upstream::kubeconfig::document::{self, text};
use crate::upstream::kubeconfig::{Kubeconfig, Source};
use crate::upstream::target::OWN_EXTENSION;

const FILE: &str = "kubeconfig";
/// What a lasting proxy generated, before any choice of a client's. Edits are measured against it at a restart.
const ORIGINAL: &str = "kubeconfig.original";

/// Where a change of current context or namespace lasts.
pub enum Choices {
    /// In the user's own kubeconfig.
    CarriedTo(Source),
    /// In the generated one, across restarts. `--context`, if it has changed, wins.
    Kept { context_flag: Option<String> },
}

/// The file, and what has been made of its edits.
pub struct Generated {
    pub path: PathBuf,
    choices: Choices,
    /// What edits are measured against.
    baseline: Value,
    /// The content when it was last dealt with.
    settled: Vec<u8>,
    /// The content at the last look, if that was new.
    unsettled: Option<Vec<u8>>,
    copies_dir: PathBuf,
    copy: Option<PathBuf>,
    reported: HashSet<String>,
    pub current_context: String,
    /// The contexts that clients have added, or pointed elsewhere.
    pub around: Vec<String>,
    /// Whether a choice is missing from the user's own kubeconfig.
    pub has_lost_a_choice: bool,
}

/// The context of the last proxy to leave a kubeconfig in this directory.
pub fn last_context(dir: &Path) -> Option<String> {
    let document = document::read(&dir.join(FILE)).ok()?;
    let (name, _) = entries(&document, "context").find(|(_, fields)| fields["cluster"] == OWN_EXTENSION)?;
    Some(name.into())
}

impl Generated {
    /// Other edits than choices are copied to `copies_dir`.
    pub fn write(dir: &Path, document: Value, choices: Choices, copies_dir: PathBuf) -> anyhow::Result<Self> {
        let mut generated = Self {
            path: dir.join(FILE),
            choices,
            baseline: Value::Null,
            settled: Vec::new(),
            unsettled: None,
            copies_dir,
            copy: None,
            reported: HashSet::new(),
            current_context: text(&document["current-context"]).into(),
            around: Vec::new(),
            has_lost_a_choice: false,
        };
        let earlier = generated.edits_left_in(dir, &document);
        generated.settled = yaml::to_string(&document).into();
        if matches!(generated.choices, Choices::Kept { .. }) {
            let mut chosen = document.clone();
            earlier.choose_in(&mut chosen);
            generated.current_context = text(&chosen["current-context"]).into();
            let original = std::mem::replace(&mut generated.settled, yaml::to_string(&chosen).into());
            write_atomically(&dir.join(ORIGINAL), &original, 0o600)?;
        }
        write_atomically(&generated.path, &generated.settled, 0o600)?;
        Ok(Self { baseline: document, copy: None, reported: HashSet::new(), ..generated })
    }

    /// Reports the edits in the file that is about to be replaced.
    fn edits_left_in(&mut self, dir: &Path, new: &Value) -> Edits {
        let Ok(content) = fs::read(&self.path) else { return Edits::default() };
        let Some(old) = self.read(&content) else { return Edits::default() };
        let original =
            document::read(&dir.join(ORIGINAL)).unwrap_or_else(|_| as_release_0_1_wrote(&old, new));
        let mut edits = Edits::between(&original, &old);
        if let Choices::Kept { context_flag: Some(named) } = &self.choices
            && original["current-context"] != *named
        {
            edits.current = None;
        }
        self.report_others(&edits);
        edits
    }

    /// Deals with a change once it has stood still between two looks, since kubectl empties a file to write it.
    pub fn look(&mut self) {
        let content = fs::read(&self.path).ok().filter(|content| *content != self.settled);
        match (self.unsettled.take(), content) {
            (Some(before), Some(content)) if before == content => self.settle(content),
            (_, content) => self.unsettled = content,
        }
    }

    /// For when no client is left. A file whose choices are carried is of no more use, and is removed.
    pub fn finish(&mut self) {
        let content = fs::read(&self.path).ok();
        if let Some(content) = content.filter(|content| *content != self.settled || self.has_lost_a_choice) {
            self.settle(content);
        }
        if matches!(self.choices, Choices::CarriedTo(_)) {
            _ = fs::remove_file(&self.path);
            _ = fs::remove_file(self.path.with_file_name(ORIGINAL));
        }
    }

    fn settle(&mut self, content: Vec<u8>) {
        if let Some(now) = self.read(&content) {
            let edits = Edits::between(&self.baseline, &now);
            self.current_context = text(&now["current-context"]).into();
            self.carry(&edits);
            for context in edits.around.iter().filter(|context| !self.around.contains(context)) {
                tracing::warn!(context, "this context goes around the proxy, and no rule applies to it");
            }
            self.report_others(&edits);
            self.around = edits.around;
        }
        self.settled = content;
    }

    /// What is not a kubeconfig is copied whole.
    fn read(&mut self, content: &[u8]) -> Option<Value> {
        let read = document::parse(content).and_then(|document| {
            ensure!(!document.is_null(), "it is empty");
            Ok(document)
        });
        read.inspect_err(|error| self.report(&[format!("it cannot be read: {error:#}")], content)).ok()
    }

    fn carry(&mut self, edits: &Edits) {
        let Choices::CarriedTo(source) = &self.choices else { return };
        let carry = || {
            if edits.current.is_none() && edits.namespaces.is_empty() {
                return Ok(());
            }
            let own = Kubeconfig::read(source)?;
            edits.current.iter().try_for_each(|name| own.set_current_context(name))?;
            edits.namespaces.iter().try_for_each(|(context, namespace)| own.set_namespace(context, namespace))
        };
        let carried = carry();
        self.has_lost_a_choice = carried.is_err();
        match carried {
            Ok(()) => edits.choose_in(&mut self.baseline),
            Err(error) => tracing::error!(
                error = format!("{error:#}"),
                "your own kubeconfig keeps its old context and namespace, and the next command will use those"
            ),
        }
    }

    fn report_others(&mut self, edits: &Edits) {
        let mut document = json!({"apiVersion": "v1", "kind": "Config"});
        edits.content.iter().for_each(|(key, value)| document[key] = value.clone());
        let content = if edits.content.is_empty() { String::new() } else { yaml::to_string(&document) };
        self.report(&edits.others, content.as_bytes());
    }

    fn report(&mut self, phrases: &[String], content: &[u8]) {
        let copy = self.keep_copy(content);
        let is_new_copy = copy.as_ref().is_ok_and(|copy| copy.is_some() && *copy != self.copy);
        let has_news = phrases.iter().any(|phrase| !self.reported.contains(phrase));
        self.reported = phrases.iter().cloned().collect();
        if has_news || is_new_copy {
            tracing::warn!(
                edits = phrases.join("; ").replace('"', "'"),
                copy = copy.as_ref().ok().and_then(Option::as_ref).map(|copy| copy.display().to_string()),
                error = copy.as_ref().err().map(|error| format!("{error:#}")),
                "these edits of the generated kubeconfig end with the proxy; make them in your own, outside kubepawl"
            );
        }
        if let Ok(Some(copy)) = copy
            && let Some(outdated) = self.copy.replace(copy.clone()).filter(|earlier| *earlier != copy)
        {
            _ = fs::remove_file(outdated);
        }
    }

    /// Named by its content, so that a restart makes no second copy.
    fn keep_copy(&self, content: &[u8]) -> anyhow::Result<Option<PathBuf>> {
        if content.is_empty() {
            return Ok(None);
        }
        let copy = self.copies_dir.join(format!("kubeconfig-edits-{}.yaml", &sha256(content)[..8]));
        create_private_dir(&self.copies_dir)
            .with_context(|| format!("cannot make {}", self.copies_dir.display()))?;
        write_atomically(&copy, content, 0o600).map(|()| Some(copy))
    }
}

/// That release kept no original. It wrote one context, whose cluster and user were named `kubepawl`.
fn as_release_0_1_wrote(old: &Value, new: &Value) -> Value {
    let only = |kind, wanted: fn(&str, &Value) -> bool| -> Value {
        let kept = entries(old, kind).filter(|(name, fields)| wanted(name, fields));
        kept.map(|(name, fields)| json!({"name": name, kind: fields})).collect()
    };
    let mut contexts = only("context", |_, fields| fields["cluster"] == OWN_EXTENSION);
    let Some(context) = contexts.get_mut(0) else { return old.clone() };
    let name = context["name"].clone();
    let now = entries(new, "context").find(|(own, _)| name == *own);
    context["context"]["namespace"] = now.map_or(Value::Null, |(_, fields)| fields["namespace"].clone());
    let [clusters, users] = ["cluster", "user"].map(|kind| only(kind, |name, _| name == OWN_EXTENSION));
    json!({"current-context": name, "contexts": contexts, "clusters": clusters, "users": users})
}
