//! A read-only document in one array, whose strings stay where they are in its source.
//!
//! A `Value` takes several allocations for each field. A kubeconfig of many clusters has thousands of fields, and a
//! start needs few of them.

use std::ops::Range;

use serde_json::{Number, Value};

/// The key of what is not in a mapping.
pub(super) const NO_KEY: Range<usize> = 0..0;

/// A whole document.
pub struct Flat {
    source: String,
    cells: Cells,
}

/// Values in the order of the text: a list or a mapping is followed by all that it holds.
pub(super) struct Cells {
    all: Vec<Cell>,
    /// The strings that the source does not spell out. Their places go on from its end.
    added: String,
    source_length: usize,
}

struct Cell {
    key: Range<usize>,
    content: Content,
}

enum Content {
    Null,
    Bool(bool),
    Number(Number),
    Text(Range<usize>),
    /// With the number of cells within it, at any depth.
    List(usize),
    Mapping(usize),
}

/// A value within a [`Flat`]. One that is missing is null.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    flat: &'a Flat,
    /// Its own, and then those within it.
    cells: &'a [Cell],
}

/// What a [`Part`] is.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    Null,
    Bool(bool),
    Number(&'a Number),
    Text(&'a str),
    List,
    Mapping,
}

impl Cells {
    pub fn for_source(source: &str) -> Self {
        // A line can begin an item and give its first field.
        let most = 2 * memchr::memchr_iter(b'\n', source.as_bytes()).count();
        Self { all: Vec::with_capacity(most.min(1 << 16)), added: String::new(), source_length: source.len() }
    }

    /// Both are places in the source.
    pub fn push_text(&mut self, key: Range<usize>, text: Range<usize>) {
        self.all.push(Cell { key, content: Content::Text(text) });
    }

    pub fn push_json(&mut self, key: Range<usize>, value: &Value) {
        let content = match value {
            Value::Null => Content::Null,
            Value::Bool(flag) => Content::Bool(*flag),
            Value::Number(number) => Content::Number(number.clone()),
            Value::String(text) => Content::Text(self.add(text)),
            Value::Array(items) => {
                let list = self.open(key);
                items.iter().for_each(|item| self.push_json(NO_KEY, item));
                return self.close_list(list);
            }
            Value::Object(entries) => {
                let mapping = self.open(key);
                for (key, value) in entries {
                    let key = self.add(key);
                    self.push_json(key, value);
                }
                return self.close_mapping(mapping);
            }
        };
        self.all.push(Cell { key, content });
    }

    /// What is pushed until this index is closed goes within it.
    pub fn open(&mut self, key: Range<usize>) -> usize {
        self.all.push(Cell { key, content: Content::Null });
        self.all.len() - 1
    }

    pub fn close_list(&mut self, index: usize) {
        self.all[index].content = Content::List(self.all.len() - index - 1);
    }

    pub fn close_mapping(&mut self, index: usize) {
        self.all[index].content = Content::Mapping(self.all.len() - index - 1);
    }

    fn add(&mut self, text: &str) -> Range<usize> {
        let start = self.source_length + self.added.len();
        self.added.push_str(text);
        start..start + text.len()
    }

    pub fn with_source(self, source: String) -> Flat {
        Flat { source, cells: self }
    }
}

impl Flat {
    pub fn from_json(value: &Value) -> Self {
        let mut cells = Cells::for_source("");
        cells.push_json(NO_KEY, value);
        cells.with_source(String::new())
    }

    pub fn root(&self) -> Part<'_> {
        Part { flat: self, cells: &self.cells.all }
    }

    fn text_at(&self, place: &Range<usize>) -> &str {
        match place.start.checked_sub(self.source.len()) {
            Some(start) => &self.cells.added[start..start + place.len()],
            None => &self.source[place.clone()],
        }
    }
}

impl<'a> Part<'a> {
    pub fn null() -> Self {
        static NOTHING: Flat = Flat {
            source: String::new(),
            cells: Cells { all: Vec::new(), added: String::new(), source_length: 0 },
        };
        NOTHING.root()
    }

    pub fn kind(self) -> Kind<'a> {
        match self.cells.first().map(|cell| &cell.content) {
            None | Some(Content::Null) => Kind::Null,
            Some(Content::Bool(flag)) => Kind::Bool(*flag),
            Some(Content::Number(number)) => Kind::Number(number),
            Some(Content::Text(place)) => Kind::Text(self.flat.text_at(place)),
            Some(Content::List(_)) => Kind::List,
            Some(Content::Mapping(_)) => Kind::Mapping,
        }
    }

    pub fn is_null(self) -> bool {
        self.kind() == Kind::Null
    }

    pub fn is_true(self) -> bool {
        self.kind() == Kind::Bool(true)
    }

    /// Empty, unless it is a string.
    pub fn text(self) -> &'a str {
        if let Kind::Text(text) = self.kind() { text } else { "" }
    }

    pub fn get(self, key: &str) -> Self {
        let is_key = |own: &Range<usize>| own.len() == key.len() && self.flat.text_at(own) == key;
        self.fields().find(|part| is_key(&part.cells[0].key)).unwrap_or(Self::null())
    }

    /// Empty, unless it is a mapping.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.fields().map(move |part| (self.flat.text_at(&part.cells[0].key), part))
    }

    /// Empty, unless it is a list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.children_if(matches!(self.cells, [Cell { content: Content::List(_), .. }, ..]))
    }

    fn fields(self) -> impl Iterator<Item = Self> {
        self.children_if(matches!(self.cells, [Cell { content: Content::Mapping(_), .. }, ..]))
    }

    fn children_if(self, has_some: bool) -> impl Iterator<Item = Self> {
        let mut rest = if has_some { &self.cells[1..] } else { &[] };
        std::iter::from_fn(move || {
            let within = match rest.first()?.content {
                Content::List(within) | Content::Mapping(within) => within,
                _ => 0,
            };
            Some(Self { flat: self.flat, cells: rest.split_off(..=within)? })
        })
    }

    pub fn to_json(self) -> Value {
        match self.kind() {
            Kind::Null => Value::Null,
            Kind::Bool(flag) => flag.into(),
            Kind::Number(number) => number.clone().into(),
            Kind::Text(text) => text.into(),
            Kind::List => self.items().map(Self::to_json).collect(),
            Kind::Mapping => self.entries().map(|(key, part)| (key, part.to_json())).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::k8s::arbitrary;

    #[test]
    fn a_key_is_found_at_its_own_level_only() {
        let flat = Flat::from_json(&json!({"a": {"b": "inner", "c": [{"b": "deep"}, "x"]}, "b": "outer"}));
        let root = flat.root();
        assert_eq!([root.get("b").text(), root.get("a").get("b").text()], ["outer", "inner"]);
        assert_eq!(root.get("a").get("c").items().map(Part::text).collect::<Vec<_>>(), ["", "x"]);
        for missing in [root.get("c"), root.get("b").get("b"), root.get("a").get("c").get("")] {
            assert!(missing.is_null() && missing.get("b").is_null());
        }
        assert_eq!(root.items().count(), 0);
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn any_value_comes_out_as_it_went_in(value in arbitrary::json()) {
            prop_assert_eq!(Flat::from_json(&value).root().to_json().to_string(), value.to_string());
        }
    }
}
