//! What every scanner is told, and what it reports.

use http::HeaderMap;
use http::header::ACCEPT;

use crate::k8s::request::Verb;

/// What an answer is made of. The request says so; the content could mislead.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub list: bool,
    pub watch: bool,
    /// The caller asked for a Table, whose objects are in its rows.
    pub table: bool,
}

impl Shape {
    pub fn of(verb: Verb, request: &HeaderMap) -> Self {
        let mut accepted = request.get_all(ACCEPT).into_iter().flat_map(|value| value.to_str());
        Self {
            list: matches!(verb, Verb::List | Verb::DeleteCollection),
            watch: verb == Verb::Watch,
            table: accepted.any(|accept| accept.contains("as=Table")),
        }
    }
}

/// One object that an answer shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting<'a> {
    pub namespace: &'a [u8],
    pub name: &'a [u8],
    pub uid: &'a [u8],
    pub resource_version: &'a [u8],
    /// A watch said that the object is gone.
    pub deleted: bool,
}

/// Where a scanner reports what it finds.
pub type Sink<'a> = &'a mut dyn FnMut(Sighting<'_>);

/// The input is not what its headers said, and the scanner cannot follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_asked_for_in_any_accept_header() {
        let accepted = ["application/cbor", "application/json;as=Table"];
        let headers = accepted.iter().map(|accept| (ACCEPT, accept.parse().unwrap())).collect();
        assert!(Shape::of(Verb::List, &headers).table && !Shape::of(Verb::List, &HeaderMap::new()).table);
    }
}
