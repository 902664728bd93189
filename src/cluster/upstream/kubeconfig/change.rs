//! Changes the user's own kubeconfig: in the file that kubectl would choose, and under kubectl's lock.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::document;
use super::merged::Kubeconfig;
use super::source::Source;
use crate::k8s::fields::{items, text};
use crate::k8s::yaml::{self, Content, Node};

/// kubectl holds its lock for the length of one write.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

impl Kubeconfig {
    /// An empty name unsets it.
    pub fn set_current_context(&self, name: &str) -> anyhow::Result<()> {
        self.check_is_in_files()?;
        let mut files = self.files.iter();
        let file = if name.is_empty() {
            files.find(|(_, document)| !document.current_context.is_empty())
        } else {
            self.context(name)?;
            files.next()
        };
        file.map_or(Ok(()), |(file, _)| change(file, None, "current-context", name))
    }

    pub fn set_namespace(&self, context: &str, namespace: &str) -> anyhow::Result<()> {
        self.check_is_in_files()?;
        change(self.context(context)?.file, Some(context), "namespace", namespace)
    }

    fn check_is_in_files(&self) -> anyhow::Result<()> {
        ensure!(matches!(self.source, Source::Kubeconfig { .. }), "this pod has no kubeconfig of its own");
        Ok(())
    }
}

/// Runs `work` while kubectl will not write the file.
pub fn locked<T>(file: &Path, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let (lock, start) = (file.with_added_extension("lock"), Instant::now());
    while let Err(error) = File::create_new(&lock) {
        if error.kind() != ErrorKind::AlreadyExists || start.elapsed() > LOCK_TIMEOUT {
            return Err(error).with_context(|| format!("cannot take kubectl's lock {}", lock.display()));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let result = work();
    fs::remove_file(&lock)?;
    result
}

/// In place, as kubectl writes, so that links, owner and mode stay.
fn change(file: &Path, context: Option<&str>, key: &str, value: &str) -> anyhow::Result<()> {
    let write = || {
        let old = fs::read(file)?;
        let new = with_value(&old, context, key, value)?;
        if new != old {
            let mut file = File::options().write(true).open(file)?;
            file.write_all(&new)?;
            file.set_len(new.len() as u64)?;
        }
        Ok(())
    };
    locked(file, write).with_context(|| format!("cannot change {}", file.display()))
}

/// Changes only the value's bytes. If that is not safe, the whole file is written anew, as kubectl would.
fn with_value(old: &[u8], context: Option<&str>, key: &str, value: &str) -> anyhow::Result<Vec<u8>> {
    let mut wanted = document::parse(old)?;
    let fields = match context {
        None => &mut wanted,
        Some(name) => {
            let mut entries = wanted["contexts"].as_array_mut().into_iter().flatten();
            &mut entries.find(|entry| text(&entry["name"]) == name).context("the context has gone")?["context"]
        }
    };
    if text(&fields[key]) == value {
        return Ok(old.into());
    }
    fields[key] = value.into();
    let edited = edit(old, &wanted, context, key, value);
    // Read it back, to be sure that the splice has changed nothing else.
    let edited = edited.filter(|new| document::parse(new).is_ok_and(|read| read == wanted));
    Ok(edited.unwrap_or_else(|| yaml::to_string(&wanted).into()))
}

fn edit(old: &[u8], document: &Value, context: Option<&str>, key: &str, value: &str) -> Option<Vec<u8>> {
    let whole = str::from_utf8(old).ok()?;
    let (byte_order_mark, rest) = whole.split_at(whole.len() - whole.trim_start_matches('\u{feff}').len());
    let root = yaml::parse(rest).ok()?.into_iter().next()?;
    let is_json = matches!(root.content, Content::Mapping { indent: None, .. });
    let value = if is_json { Value::from(value).to_string() } else { yaml::to_string(&value.into()) };
    let edited = match context {
        None => yaml::edit::set(rest.as_bytes(), &root, &[key], value.trim_end()),
        Some(name) => {
            let index = items(&document["contexts"]).iter().position(|entry| text(&entry["name"]) == name)?;
            yaml::edit::set(rest.as_bytes(), context_at(&root, index)?, &["context", key], value.trim_end())
        }
    };
    Some([byte_order_mark.as_bytes(), &edited?].concat())
}

fn context_at(root: &Node, index: usize) -> Option<&Node> {
    let (_, contexts) = root.entries()?.into_iter().rfind(|(key, _)| key.text() == Some("contexts"))?;
    let Content::Sequence(contexts) = &contexts.content else { return None };
    contexts.get(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(old: &str, context: Option<&str>, key: &str, value: &str) -> String {
        String::from_utf8(with_value(old.as_bytes(), context, key, value).unwrap()).unwrap()
    }

    #[test]
    fn only_the_value_changes() {
        for (old, value, new) in [
            ("# mine\ncurrent-context: 'a' # now\n", "b", "# mine\ncurrent-context: b # now\n"),
            ("\u{feff}kind: Config\r\n", "no", "\u{feff}current-context: \"no\"\r\nkind: Config\r\n"),
            (r#"{"current-context": "a"}"#, "b", r#"{"current-context": "b"}"#),
            ("current-context: a\n", "x: y\n#", "current-context: \"x: y\\n#\"\n"),
        ] {
            assert_eq!(changed(old, None, "current-context", value), new);
        }
        let old =
            "contexts:\n- name: a\n  context: {cluster: c}\n- name: b\n  context:\n    cluster: d # why\n";
        let new = old.replace("    cluster: d", "    namespace: web\n    cluster: d");
        assert_eq!(changed(old, Some("b"), "namespace", "web"), new);
    }

    #[test]
    fn a_value_that_an_alias_shares_changes_in_one_place() {
        let old = "contexts:\n- {name: a, context: &c {namespace: web}}\n- {name: b, context: *c}\n";
        let new = document::parse(changed(old, Some("b"), "namespace", "db").as_bytes()).unwrap();
        assert_eq!([0, 1].map(|index| text(&new["contexts"][index]["context"]["namespace"])), ["web", "db"]);
    }
}
