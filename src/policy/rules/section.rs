//! Reads a mapping key by key, and gathers every mistake in it with its line.

use std::fmt;

use crate::k8s::yaml::{Content, Node};
use crate::text::escape::{Syntax, escape};
use crate::text::keyword::Keyword;

const MAX_VIOLATIONS: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// As in `rules.deleteBudget.limits[0].max`. Empty for the whole document.
    pub path: String,
    pub line: Option<usize>,
    pub message: String,
    /// An entry that can never match. The rest of the policy means what it says all the same.
    pub is_dead_entry: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub struct Invalid(pub Vec<Violation>);

impl Invalid {
    pub fn at(path: &str, line: Option<usize>, message: impl Into<String>) -> Self {
        Self(vec![Violation { path: path.into(), line, message: message.into(), is_dead_entry: false }])
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |Violation { path, line, message, .. }: &Violation| {
            let parts =
                [line.map_or(String::new(), |line| format!("line {line}")), path.clone(), message.clone()];
            let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
            escape(&parts.join(": "), Syntax::Line)
        };
        f.write_str(&self.0.iter().map(describe).collect::<Vec<_>>().join("\n"))
    }
}

pub fn unknown(text: &str, valid: &[&str]) -> String {
    let text: String = text.chars().take(80).collect();
    let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &text.to_lowercase());
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
    format!("{text:?} is unknown; did you mean {nearest}? (valid: {})", valid.join(", "))
}

/// A mapping that is being read. The keys that are asked for are the valid ones.
pub struct Section<'a> {
    entries: Vec<(&'a Node, &'a Node)>,
    path: String,
    line: usize,
    asked: Vec<&'static str>,
    violations: &'a mut Vec<Violation>,
}

impl<'a> Section<'a> {
    pub fn read(
        node: &'a Node,
        path: String,
        violations: &'a mut Vec<Violation>,
        read: impl FnOnce(&mut Section<'_>),
    ) {
        let entries = node.entries().unwrap_or_default();
        let mut section = Self { entries, path, line: node.line, asked: Vec::new(), violations };
        let Content::Mapping { entries: own, .. } = &node.content else {
            // An item of a list with nothing after its dash is a mapping with no keys.
            if node.is_null() && !section.path.is_empty() {
                return read(&mut section);
            }
            return section.fail("", node.line, "expected keys and values".into());
        };
        read(&mut section);
        // Only after `read` is it known which keys are valid: those that it has asked for.
        let mut seen = std::collections::HashSet::new();
        for (key, name) in own.iter().filter_map(|(key, _)| Some((key, key.text()?))) {
            if !seen.insert(name) {
                section.fail(name, key.line, "this key is given twice".into());
            }
        }
        for (key, name) in
            std::mem::take(&mut section.entries).into_iter().filter_map(|(key, _)| Some((key, key.text()?)))
        {
            if !section.asked.contains(&name) && section.has_room(false) {
                section.fail(name, key.line, format!("the key {}", unknown(name, &section.asked)));
            }
        }
    }

    fn path_to(&self, key: &str) -> String {
        format!("{}.{}", self.path, key.escape_debug()).trim_matches('.').to_owned()
    }

    fn fail(&mut self, key: &str, line: usize, message: String) {
        self.report(key, line, message, false);
    }

    /// Dead entries have a limit of their own. A stored policy may have them, and they must not crowd out a real error.
    fn report(&mut self, key: &str, line: usize, message: String, is_dead_entry: bool) {
        if self.has_room(is_dead_entry) {
            self.violations.push(Violation {
                path: self.path_to(key),
                line: Some(line),
                message,
                is_dead_entry,
            });
        }
    }

    fn has_room(&self, is_dead_entry: bool) -> bool {
        self.violations.iter().filter(|it| it.is_dead_entry == is_dead_entry).count() < MAX_VIOLATIONS
    }

    /// `entries` are those that [`Self::patterns`] gave for the key.
    pub fn refuse_dead_entries(
        &mut self,
        key: &str,
        entries: &[String],
        why: impl Fn(&str) -> Option<String>,
    ) {
        let Some(Content::Sequence(items)) = self.written(key).map(|node| &node.content) else { return };
        let mut entries = entries.iter().peekable();
        for item in items {
            let entry = entries.next_if(|entry| item.text().map(str::trim) == Some(entry));
            if let Some(message) = entry.and_then(|entry| why(entry)) {
                self.report(key, item.line, message, true);
            }
        }
    }

    pub fn missing(&mut self, key: &str, message: &str) {
        self.fail(key, self.line, message.into());
    }

    /// Whether the key is written, even with no value.
    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, _)| name.text() == Some(key))
    }

    /// Whether the key is written with a value.
    pub fn is_given(&self, key: &str) -> bool {
        self.written(key).is_some()
    }

    /// Whether the key is written with nothing in it.
    pub fn is_empty_list(&self, key: &str) -> bool {
        let is_empty = |node: &Node| {
            node.is_null() || matches!(&node.content, Content::Sequence(items) if items.is_empty())
        };
        self.entries.iter().any(|(name, node)| name.text() == Some(key) && is_empty(node))
    }

    fn get(&mut self, key: &'static str) -> Option<&'a Node> {
        self.asked.push(key);
        self.written(key)
    }

    fn written(&self, key: &str) -> Option<&'a Node> {
        self.entries
            .iter()
            .rfind(|(name, _)| name.text() == Some(key))
            .map(|(_, node)| *node)
            .filter(|node| !node.is_null())
    }

    /// Says whether the key was given.
    pub fn value<T>(
        &mut self,
        key: &'static str,
        into: &mut T,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> bool {
        let Some(node) = self.get(key) else { return false };
        match node
            .text()
            .ok_or_else(|| "expected a single value".to_owned())
            .and_then(|text| parse(text.trim()))
        {
            Ok(value) => *into = value,
            Err(message) => self.fail(key, node.line, message),
        }
        true
    }

    pub fn section(&mut self, key: &'static str, read: impl FnOnce(&mut Section<'_>)) {
        if let Some(node) = self.get(key) {
            Section::read(node, self.path_to(key), self.violations, read);
        }
    }

    fn list(&mut self, key: &'static str) -> &'a [Node] {
        match self.get(key) {
            Some(Node { content: Content::Sequence(items), .. }) => return items,
            Some(other) => self.fail(key, other.line, "expected a list; put it in [ ]".into()),
            None => {}
        }
        &[]
    }

    pub fn sections(&mut self, key: &'static str, mut read: impl FnMut(&mut Section<'_>)) {
        for (index, item) in self.list(key).iter().enumerate() {
            Section::read(item, format!("{}[{index}]", self.path_to(key)), self.violations, &mut read);
        }
    }

    pub fn patterns(&mut self, key: &'static str, check: impl Fn(&str) -> Result<(), String>) -> Vec<String> {
        let mut patterns = Vec::new();
        for item in self.list(key) {
            let text = item.text().map(str::trim).filter(|text| !text.is_empty());
            match text
                .ok_or_else(|| "expected a name or a pattern".to_owned())
                .and_then(|text| check(text).map(|()| text))
            {
                Ok(text) => patterns.push(text.to_owned()),
                Err(message) => self.fail(key, item.line, message),
            }
        }
        patterns
    }
}

/// The name of a `what`. It goes into printed commands and metric labels.
pub fn name<'a>(text: &str, what: &str, mut taken: impl Iterator<Item = &'a str>) -> Result<String, String> {
    if taken.any(|other| other == text) {
        return Err(format!("another {what} is named {text:?}"));
    }
    let is_plain = text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !is_plain {
        return Err(format!(
            "{text:?} must be up to 63 letters, digits, '-', '_' or '.', and start with a letter or digit"
        ));
    }
    Ok(text.into())
}

pub fn flag(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(unknown(text, &["true", "false"])),
    }
}

pub fn count(text: &str, least: u32) -> Result<u32, String> {
    match text.parse::<u32>() {
        // YAML versions disagree on whether it is octal.
        Ok(number) if text.starts_with('0') && text.len() > 1 => {
            Err(format!("{text} is ambiguous; did you mean {number}?"))
        }
        Ok(number) if (least..=i32::MAX.unsigned_abs()).contains(&number) => Ok(number),
        _ => Err(format!("{text:?} is not a whole number from {least} to {}", i32::MAX)),
    }
}

pub fn choice<T: Keyword>(text: &str) -> Result<T, String> {
    T::parse(text).ok_or_else(|| match text.to_lowercase().as_str() {
        "off" | "false" | "no" if T::parse("disabled").is_some() => unknown(text, &["disabled"]),
        _ => unknown(text, &T::ALL.iter().map(|value| value.as_str()).collect::<Vec<_>>()),
    })
}
