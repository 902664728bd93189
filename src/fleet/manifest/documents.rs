//! The documents of a file, read as kubectl reads them, and written back with the least change.

use serde_json::Value;

use crate::k8s::yaml;

/// One document as it was read.
struct Source<'a> {
    /// The document's text, from its `---` on.
    text: &'a str,
    /// The text after it, from a `...` line on, which kubectl ignores.
    ignored: &'a str,
    content: Value,
}

/// A file of manifests.
pub struct Documents<'a> {
    /// The YAML documents as they were read. `None` if the file is JSON.
    sources: Option<Vec<Source<'a>>>,
    /// The documents, for editing. More may be added, and one that is made null is left out.
    pub contents: Vec<Value>,
}

impl<'a> Documents<'a> {
    pub fn read(text: &'a str) -> Result<Self, yaml::Error> {
        let json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>().ok();
        if let Some(contents) = json.filter(|_| text.trim_start().starts_with('{')) {
            return Ok(Self { sources: None, contents });
        }
        let cuts: Vec<_> = [0].into_iter().chain(markers(text, "---")).chain([text.len()]).collect();
        let read = |cut: &[usize]| {
            let whole = &text[cut[0]..cut[1]];
            let (own, ignored) = whole.split_at(markers(whole, "...").next().unwrap_or(whole.len()));
            let located = |error: yaml::Error| yaml::Error {
                line: error.line + text[..cut[0]].matches('\n').count(),
                ..error
            };
            Ok(Source { text: own, ignored, content: yaml::manifest::read(own).map_err(located)? })
        };
        let sources = cuts.windows(2).map(read).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { contents: sources.iter().map(|it| it.content.clone()).collect(), sources: Some(sources) })
    }

    /// In the format that they came in.
    pub fn write(&self) -> String {
        let Some(sources) = &self.sources else {
            return self.contents.iter().filter(|it| !it.is_null()).map(|it| format!("{it:#}\n")).collect();
        };
        let mut out = String::new();
        for (number, content) in self.contents.iter().enumerate() {
            match sources.get(number) {
                Some(source) if source.content == *content => out.extend([source.text, source.ignored]),
                _ if content.is_null() => {}
                Some(source) => out.extend([&rewritten(source.text, content), source.ignored]),
                None => {
                    let marker = if out.ends_with('\n') { "---\n" } else { "\n---\n" };
                    out.extend([marker, &yaml::to_string(content)]);
                }
            }
        }
        out
    }
}

/// The offsets of the lines, other than the first, that start with `marker`.
fn markers<'a>(text: &'a str, marker: &'a str) -> impl Iterator<Item = usize> + 'a {
    text.match_indices(marker).map(|(at, _)| at).filter(move |at| {
        let next = text[at + marker.len()..].chars().next();
        text[..*at].ends_with(['\n', '\r'])
            && next.is_none_or(|c| c.is_whitespace() || c == '#' && marker == "---")
    })
}

/// Keeps the marker and the comments above a document, such as helm's `# Source`.
fn rewritten(source: &str, document: &Value) -> String {
    let marker = if source.starts_with("---") { "---\n" } else { "" };
    let lines = source.split_terminator(['\n', '\r']).filter(|line| !line.is_empty());
    let above = lines.skip(usize::from(!marker.is_empty())).take_while(|line| line.starts_with('#'));
    format!(
        "{marker}{}{}",
        above.map(|line| format!("{line}\n")).collect::<String>(),
        yaml::to_string(document)
    )
}
