//! The generated kubeconfig on disk. Clients edit it, and nothing that they do to it is lost in silence.

use std::collections::HashSet;
use std::fs::{self};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::edits::{Chosen, Edits};
use crate::app::state_dir::StateDir;
use crate::cluster::crypto::sha256;
use crate::cluster::upstream::kubeconfig::document;
use crate::cluster::upstream::kubeconfig::{Kubeconfig, Source};
use crate::k8s::fields::text;
use crate::k8s::yaml;
use crate::store::create_private_dir;
use crate::store::files::{self, Stored, write_atomically};
use crate::store::migrations::one_context;

const FILE: &str = "kubeconfig";
const HISTORY: &str = "kubeconfig.json";

/// What `serve` must know of its kubeconfig at the next start.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct History {
    /// The kubeconfig as the proxy wrote it. Edits are measured against this.
    written: Value,
    /// Every switch of context or namespace since the first start.
    chosen: Chosen,
    context_flag: Option<String>,
}

/// Where a change of current context or namespace lasts.
pub enum Choices {
    /// In the user's own kubeconfig.
    CarriedTo(Source),
    /// Nowhere, since the clients are not the user.
    Discarded,
    /// In the generated one, across restarts. `--context`, if it has changed, wins.
    Kept { context_flag: Option<String> },
}

/// The generated kubeconfig, and which of the clients' edits have been handled.
pub struct Generated {
    pub path: PathBuf,
    choices: Choices,
    /// What edits are measured against. It is parsed from `settled` when the first edit is seen.
    baseline: Option<Value>,
    /// The file's content when edits were last handled.
    settled: Vec<u8>,
    /// New content that the last poll saw. It is handled if the next poll sees the same.
    unsettled: Option<Vec<u8>>,
    since: SystemTime,
    copies_dir: PathBuf,
    copy: Option<PathBuf>,
    reported: HashSet<String>,
    pub current_context: String,
    /// The contexts that clients have added, or pointed elsewhere.
    pub around: Vec<String>,
    /// Whether a switch of context or namespace could not be written to the user's own kubeconfig.
    pub has_unsaved_switch: bool,
    /// Whether there is one that is not meant to be.
    pub has_discarded_switch: bool,
}

impl Generated {
    /// Writes the file. Edits that cannot last, such as an added context, will be copied to `copies_dir`.
    pub fn write(
        state_dir: &StateDir,
        mut content: String,
        current_context: &str,
        choices: Choices,
        copies_dir: PathBuf,
    ) -> anyhow::Result<Self> {
        let dir = state_dir.path();
        let mut generated = Self {
            path: dir.join(FILE),
            choices,
            baseline: None,
            settled: Vec::new(),
            unsettled: None,
            since: SystemTime::now(),
            copies_dir,
            copy: None,
            reported: HashSet::new(),
            current_context: current_context.into(),
            around: Vec::new(),
            has_unsaved_switch: false,
            has_discarded_switch: false,
        };
        let mut history = generated.history(dir, &content)?;
        if let Choices::Kept { context_flag } = &generated.choices {
            if context_flag.is_some() && *context_flag != history.context_flag {
                history.chosen.current = None;
            }
            let mut document = document::parse(content.as_bytes())?;
            history.chosen.apply_to(&mut document);
            content = yaml::to_string(&document);
            generated.current_context = text(&document["current-context"]).into();
            (history.written, history.context_flag) = (document, context_flag.clone());
        }
        // `run` needs no history. But in the state directory of a `serve`, it must keep what the next `serve`
        // restores.
        if !history.written.is_null() || history.chosen != Chosen::default() || dir.join(HISTORY).exists() {
            files::store(&dir.join(HISTORY), &history)?;
        }
        state_dir.write(FILE, content.as_bytes(), 0o600)?;
        Ok(Self { settled: content.into_bytes(), copy: None, reported: HashSet::new(), ..generated })
    }

    fn baseline(&mut self) -> &mut Value {
        self.baseline.get_or_insert_with(|| document::parse(&self.settled).unwrap_or_default())
    }

    /// The stored history, plus the switches made in the file that is about to be replaced. Its other edits are
    /// reported.
    fn history(&mut self, dir: &Path, new: &str) -> anyhow::Result<History> {
        let mut history = match files::load::<History>(&dir.join(HISTORY))? {
            Stored::Found(history) => history,
            Stored::Missing | Stored::Damaged(_) => History::default(),
        };
        let written = history.written.take();
        if let Some(old) = fs::read(&self.path).ok().and_then(|content| self.read(&content)) {
            let written = if written.is_null() {
                one_context::as_written(&old, &document::parse(new.as_bytes())?)
            } else {
                written
            };
            let edits = Edits::between(&written, &old);
            self.report_others(&edits);
            history.chosen.add(edits.chosen);
        }
        Ok(history)
    }

    /// Handles a change once two polls in a row have seen it, since kubectl empties a file before it writes it.
    pub fn poll(&mut self) {
        match (self.unsettled.take(), self.new_content()) {
            (Some(before), Some(content)) if before == content => self.settle(content),
            (_, content) => self.unsettled = content,
        }
    }

    fn new_content(&self) -> Option<Vec<u8>> {
        fs::read(&self.path).ok().filter(|content| *content != self.settled)
    }

    /// Handles the last edits, once no client is left. Unless switches are kept in the file, it is then removed.
    pub fn finish(&mut self) {
        let content = if self.has_unsaved_switch { fs::read(&self.path).ok() } else { self.new_content() };
        if let Some(content) = content {
            self.settle(content);
        }
        if !matches!(self.choices, Choices::Kept { .. }) {
            _ = fs::remove_file(&self.path);
        }
        if let Choices::CarriedTo(source) = &self.choices {
            self.note_switch_from_outside(&source.clone());
        }
    }

    /// Warns if the user's own kubeconfig now has another current context. A switch to the one that is current here
    /// cannot have undone that: kubectl writes nothing for it, so we never see it.
    fn note_switch_from_outside(&mut self, source: &Source) {
        let Source::Kubeconfig { files, context: None } = source else { return };
        let is_changed = |file: &PathBuf| {
            fs::metadata(file).and_then(|it| it.modified()).is_ok_and(|time| time >= self.since)
        };
        if files.iter().any(is_changed)
            && !self.has_unsaved_switch
            && let Ok(own) = Kubeconfig::read(source)
            && let Some(context) =
                own.chosen_context().filter(|own| self.baseline()["current-context"] != *own)
        {
            tracing::warn!(
                context,
                "your own kubeconfig was switched meanwhile, and the next command uses this context"
            );
        }
    }

    /// Whether the file has edits that end with the proxy.
    pub fn has_other_edits(&self) -> bool {
        !self.reported.is_empty()
    }

    fn settle(&mut self, content: Vec<u8>) {
        // The baseline is parsed from `settled`, so do that before it changes, even if the new content cannot be read.
        self.baseline();
        if let Some(now) = self.read(&content) {
            let edits = Edits::between(self.baseline(), &now);
            self.current_context = text(&now["current-context"]).into();
            self.carry(&edits.chosen);
            for context in edits.around.iter().filter(|context| !self.around.contains(context)) {
                tracing::warn!(context, "this context goes around the proxy, and no rule applies to it");
            }
            self.report_others(&edits);
            self.around = edits.around;
        }
        self.settled = content;
    }

    /// Parses the file. Content that is not a kubeconfig is reported, and copied whole.
    fn read(&mut self, content: &[u8]) -> Option<Value> {
        let read = document::parse(content).and_then(|document| {
            ensure!(!document.is_null(), "it is empty");
            Ok(document)
        });
        read.inspect_err(|error| self.report(&[format!("it cannot be read: {error:#}")], content)).ok()
    }

    /// Writes switches of context and namespace to the user's own kubeconfig, if that is where they last.
    fn carry(&mut self, chosen: &Chosen) {
        self.has_discarded_switch =
            matches!(self.choices, Choices::Discarded) && *chosen != Chosen::default();
        let Choices::CarriedTo(source) = &self.choices else { return };
        let carry = || {
            if *chosen == Chosen::default() {
                return Ok(());
            }
            let own = Kubeconfig::read(source)?;
            chosen.current.iter().try_for_each(|name| own.set_current_context(name))?;
            chosen
                .namespaces
                .iter()
                .try_for_each(|(context, namespace)| own.set_namespace(context, namespace))
        };
        let carried = carry();
        self.has_unsaved_switch = carried.is_err();
        match carried {
            Ok(()) => chosen.apply_to(self.baseline()),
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

    /// Saves edits to a file. Its name has this process's id, so that no other proxy removes it as its own.
    fn keep_copy(&self, content: &[u8]) -> anyhow::Result<Option<PathBuf>> {
        if content.is_empty() {
            return Ok(None);
        }
        let copy = self.copies_dir.join(format!(
            "kubeconfig-edits-{}-{}.yaml",
            std::process::id(),
            &sha256(content)[..8]
        ));
        create_private_dir(&self.copies_dir)
            .with_context(|| format!("cannot make {}", self.copies_dir.display()))?;
        write_atomically(&copy, content, 0o600).map(|()| Some(copy))
    }
}
